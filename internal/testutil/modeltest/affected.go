package modeltest

import (
	"fmt"
	"slices"
	"sort"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// compareAffected holds the rows of some batches and tags against the model.
func (d *Driver) compareAffected() {
	log, _, err := d.Engine.Batches(d.t.Context(), d.name, engine.BatchFilter{}, engine.Current, engine.Paging{})
	d.check(err)
	for i := 0; i < 4 && len(log) > 0; i++ {
		b := log[d.IntN(len(log))]
		query, last := engine.AffectedQuery{Batch: b.ID}, b
		if b.Tag != "" && i%2 == 0 {
			query = engine.AffectedQuery{Tag: b.Tag}
			last = log[slices.IndexFunc(log, func(other *engine.BatchInfo) bool { return other.Tag == b.Tag })]
		}
		got, err := d.affected(query)
		switch reason := refusal.ReasonOf(err); {
		case b.Kind > change.KindRevert:
			d.same("the rows of a batch that has none", string(reason), string(refusal.InvalidRequest))
			continue
		case reason == refusal.BehindHorizon && d.retention > 0:
			continue
		}
		d.check(err)
		before, after := d.model.received(last.RecordedAt-1), d.model.received(last.RecordedAt)
		before.events = slices.DeleteFunc(slices.Clone(before.events), func(e event) bool {
			return e.tag == query.Tag && e.recorded >= log[len(log)-1].RecordedAt // a tag that has left the log starts anew
		})
		var want []naiveSpan
		for key := 1; key <= keyCount; key++ {
			want = append(want, differingSpans(key, before.instants(key), after.instants(key), after.definition)...)
		}
		d.same(fmt.Sprintf("the rows of %+v", query), fmt.Sprint(got), fmt.Sprint(want))
		if len(want) > 0 {
			d.Done["affected by "+[]string{"upsert", "snapshot", "truncate", "revert"}[b.Kind]]++
		}
	}
}

// A naiveSpan has its rows as text, which is empty where there is none.
type naiveSpan struct {
	key           int
	from, to      int64
	before, after string
}

// affected reads every page.
func (d *Driver) affected(query engine.AffectedQuery) (spans []naiveSpan, _ error) {
	for paging, more := (engine.Paging{Size: 1 + d.IntN(3)}), true; more; more = paging.Token != "" {
		paging.Size += len(spans) / 2
		page, err := d.Engine.Affected(d.t.Context(), d.name, query, engine.Current, paging)
		if err != nil {
			return nil, err
		}
		text := func(v *timeline.Version) string {
			if v == nil {
				return ""
			}
			_, row := asNaive(page.Schema, v)
			return fmt.Sprint(row.values)
		}
		for _, x := range page.Differences {
			spans = append(spans, naiveSpan{int(x.Key[0].Int()), int64(x.From), int64(x.To), text(x.Before), text(x.After)})
		}
		paging.Token = page.NextToken
	}
	return spans, nil
}

// differingSpans compares a key's rows at each instant of either history.
func differingSpans(key int, before, after []instant, definition schema.Definition) (spans []naiveSpan) {
	rowAt := func(instants []instant, t schema.Time) string {
		row := instants[sort.Search(len(instants), func(i int) bool { return instants[i].time > t })-1].row
		if row == nil {
			return ""
		}
		values := map[string]int{}
		for _, c := range definition.Columns[1:] {
			values[c.Name] = row[c.Name]
		}
		return fmt.Sprint(values)
	}
	times := []schema.Time{schema.Forever}
	for _, in := range slices.Concat(before, after) {
		times = append(times, in.time)
	}
	times = slices.Compact(slices.Sorted(slices.Values(times)))
	for i, t := range times[:len(times)-1] {
		span := naiveSpan{key, int64(t), int64(times[i+1]), rowAt(before, t), rowAt(after, t)}
		if n := len(spans) - 1; n >= 0 && spans[n].before == span.before && spans[n].after == span.after {
			spans[n].to = span.to
		} else {
			spans = append(spans, span)
		}
	}
	return slices.DeleteFunc(spans, func(s naiveSpan) bool { return s.before == s.after })
}
