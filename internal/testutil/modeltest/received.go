package modeltest

import (
	"fmt"
	"slices"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// received returns the model of the same events as known at a moment, with every column of type 2.
func (n naive) received(knownAt schema.Time) *naive {
	n.knownAt, n.definition.Columns = knownAt, slices.Clone(n.definition.Columns)
	for i := range n.definition.Columns {
		n.definition.Columns[i].SCD = 2
	}
	return &n
}

// compareReceived holds the reads with as_received against the model.
func (d *Driver) compareReceived(knownAt schema.Time) {
	ctx, option, model := d.t.Context(), engine.AsReceived(true), d.model.received(knownAt)
	versions, err := d.tryHistory(always, knownAt, 7, option)
	if refusal.ReasonOf(err) == refusal.BehindHorizon && d.retention > 0 && knownAt != engine.Current {
		return
	}
	d.check(err)
	from := max(schema.Time(d.IntN(d.times)), d.horizonNow())
	var differing []int
	for key := 1; key <= keyCount; key++ {
		known := model.key(key)
		want := slices.DeleteFunc(known.history(), func(v naiveVersion) bool { return v.to < d.horizon })
		var got []naiveVersion
		for i := range versions {
			if k, v := asNaive(d.schema.AsReceived(), &versions[i]); k == key && v.to >= d.horizon {
				got = append(got, v)
			}
		}
		// Retention has folded away when the first began. It may be shown from later on, and never from earlier.
		if len(got) > 0 && len(want) > 0 && want[0].from < got[0].from && got[0].from < d.horizon {
			want[0].from, want[0].updatedAt, want[0].id = got[0].from, got[0].from, got[0].id
			d.Done["received behind the horizon"]++
		} else if len(got) > 0 && len(want) > 0 && got[0].from < d.horizon {
			want[0].id = got[0].id // that of the stored version
		}
		d.same(fmt.Sprint("key ", key, " as received"), fmt.Sprint(got), fmt.Sprint(want))

		var rows [2]string
		for i, at := range []schema.Time{from, engine.Current} {
			x, err := d.Engine.Explain(ctx, d.name, engine.Lookup{Key: keyOf(key), AsOf: at}, knownAt, option)
			v, found := known.asOf(at)
			if !found {
				d.same("a missing row", string(refusal.ReasonOf(err)), string(refusal.RowNotFound))
				continue
			}
			d.check(err)
			_, row := asNaive(x.Schema, x.Row)
			rows[i] = fmt.Sprint(v.values)
			d.same("a row as received", fmt.Sprint(row.values), rows[i])
			d.comparePeriods(x, known, at)
		}
		if rows[0] != rows[1] {
			differing = append(differing, key)
		}
	}
	page, err := d.Engine.Diff(ctx, d.name, from, engine.Current, knownAt, engine.Paging{}, option)
	d.check(err)
	var got []int
	for _, x := range page.Differences {
		got = append(got, int(x.Key[0].Int()))
	}
	d.same("diff as received", fmt.Sprint(got), fmt.Sprint(differing))
}

// comparePeriods reads the model as of every instant of the key, outwards from a time.
func (d *Driver) comparePeriods(x *engine.Explanation, k *naiveKey, at schema.Time) {
	times := []schema.Time{}
	for _, in := range k.instants {
		times = append(times, in.time)
	}
	rows := make([]map[string]int, len(times)) // nil where there is none
	for i, t := range times {
		v, _ := k.asOf(t)
		rows[i] = v.values
	}
	here, _ := slices.BinarySearch(times, k.resolve(at)+1)
	here--
	times = append(times, schema.Forever)
	for i, f := range x.Schema.Fields {
		holds := func(j int) bool {
			return j >= 0 && j < len(rows) && rows[j] != nil && rows[j][f.Name] == rows[here][f.Name]
		}
		first, last := here, here
		for holds(first - 1) {
			first--
		}
		for holds(last + 1) {
			last++
		}
		got, want := x.Periods[i], timeline.Period{From: times[first], To: times[last+1]}
		if want.From < got.From && got.From <= d.horizon { // the earlier versions are gone
			want.From = got.From
		}
		d.same(fmt.Sprint("the period of ", f.Name, " as of ", int64(at)), fmt.Sprint(got), fmt.Sprint(want))
	}
	d.Done["periods"]++
}
