package modeltest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

var always = engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}

func (d *Driver) same(what, got, want string) {
	d.t.Helper()
	if got != want {
		d.t.Fatalf("%s:\ngot\n%s\nwant\n%s", what, got, want)
	}
}

// history reads every page.
func (d *Driver) history(query engine.HistoryQuery, knownAt schema.Time, size int) []timeline.Version {
	versions, err := d.tryHistory(query, knownAt, size)
	d.check(err)
	return versions
}

func (d *Driver) tryHistory(
	query engine.HistoryQuery, knownAt schema.Time, size int, options ...engine.ReadOption,
) (versions []timeline.Version, err error) {
	for paging := (engine.Paging{Size: size}); ; {
		page, err := d.Engine.History(d.t.Context(), d.name, query, knownAt, paging, options...)
		if err != nil {
			return nil, err
		}
		versions = append(versions, page.Versions...)
		paging.Token = page.NextToken
		if paging.Token == "" {
			return versions, nil
		}
	}
}

// lines lists the versions that retention must keep, one to a line.
func (d *Driver) lines(versions []timeline.Version) string {
	var b strings.Builder
	for i := range versions {
		if key, v := asNaive(d.schema, &versions[i]); v.to >= d.horizon {
			fmt.Fprintln(&b, key, v)
		}
	}
	return b.String()
}

// want is lines for the model's versions that keep accepts.
func (d *Driver) want(knownAt schema.Time, keep func(key int, v naiveVersion) bool) string {
	var b strings.Builder
	model := d.model
	model.knownAt = knownAt
	for key := 1; key <= keyCount; key++ {
		for _, v := range model.history(key) {
			if v.to >= d.horizon && (keep == nil || keep(key, v)) {
				fmt.Fprintln(&b, key, v)
			}
		}
	}
	return b.String()
}

func (d *Driver) compare() {
	versions := d.history(always, engine.Current, 0)
	if !d.loose {
		d.same("history", d.lines(versions), d.want(engine.Current, nil))
	}
	if !d.mayMeetAFloor() &&
		slices.ContainsFunc(versions, func(v timeline.Version) bool { return v.ValidTo < d.horizon }) {
		d.t.Fatal("a version that ended behind the horizon is still there")
	}
	d.copy.follow(d)
	d.same("a copy kept from the log", fmt.Sprint(d.copy.all()), fmt.Sprint(versions))
	d.watcher.follow(d, versions)
	d.compareRevisions(versions)
	d.compareIDs(versions)
	d.compareWaiting()
}

// compareIDs reads a version by its integer id. No two versions have the same.
func (d *Driver) compareIDs(versions []timeline.Version) {
	if !d.integerIDs || len(versions) == 0 {
		return
	}
	seen := map[int]bool{0: true}
	for _, v := range versions {
		if seen[integerOf(v.ID)] {
			d.t.Fatal("an id is taken, or no integer: ", versions)
		}
		seen[integerOf(v.ID)] = true
	}
	if v := versions[d.IntN(len(versions))]; v.ValidTo > d.horizonNow() {
		_, found, err := d.Engine.GetVersion(d.t.Context(), d.name, v.ID, engine.Current)
		d.check(err)
		d.same("a version by its id", fmt.Sprint(*found.Version), fmt.Sprint(v))
		d.Done["by id"]++
	}
}

func (d *Driver) compareWaiting() {
	all, err := d.Engine.Waiting(d.t.Context())
	d.check(err)
	got, want := engine.Waiting{NextDue: schema.Forever}, engine.Waiting{NextDue: schema.Forever}
	if i := slices.IndexFunc(all, func(w engine.Waiting) bool { return w.Dimension == d.name }); i >= 0 {
		got.Changes, got.NextDue = all[i].Changes, all[i].NextDue
	}
	for _, e := range d.model.events {
		for _, t := range []schema.Time{e.time, e.until} {
			if d.model.knows(e) && t > d.model.now && d.model.isScheduled(e, t) {
				want.Changes, want.NextDue = want.Changes+1, min(want.NextDue, t)
			}
		}
	}
	d.same("what is waiting", fmt.Sprint(got), fmt.Sprint(want))
}

// CompareReads holds every kind of read against the model.
func (d *Driver) CompareReads() {
	if d.loose {
		return
	}
	d.compareAffected()
	moments := []schema.Time{engine.Current, d.time.now() + schema.Time(d.IntN(40))}
	for i := 0; i < 4 && len(d.moments) > 0; i++ {
		moments = append(moments, d.moments[len(d.moments)-1-d.IntN(1+d.IntN(len(d.moments)))]-schema.Time(d.IntN(2)))
	}
	for i, knownAt := range moments {
		if i == 0 || i == len(moments)-1 {
			d.compareReceived(knownAt)
		}
		versions, err := d.tryHistory(always, knownAt, 7)
		if refused := refusal.ReasonOf(err) == refusal.BehindHorizon; refused &&
			d.retention > 0 && knownAt != engine.Current {
			continue
		} else if knownAt < d.horizonNow() {
			d.t.Fatal("a known_at behind the horizon gave ", err)
		}
		d.check(err)
		d.same(fmt.Sprint("history known at ", int64(knownAt)), d.lines(versions), d.want(knownAt, nil))
		d.compareRanges(knownAt)
		for key := 1; key <= keyCount; key++ {
			d.compareLookups(key, knownAt)
			d.compareChanges(key, knownAt)
		}
		if knownAt != engine.Current {
			d.Done["known_at"]++
		}
	}
}

// compareChanges reads a key's changes in small pages. It passes over those that are reverted.
func (d *Driver) compareChanges(key int, knownAt schema.Time) {
	var got, want strings.Builder
	corrections, from := map[string]int{}, d.horizonNow()
	if d.mayMeetAFloor() { // an older snapshot that changed nothing is listed as if it took effect at the horizon
		from++
	}
	for paging, more := (engine.Paging{Size: 5}), true; more; more = paging.Token != "" {
		page, err := d.Engine.Changes(d.t.Context(), d.name, keyOf(key), knownAt, paging)
		d.check(err)
		for _, c := range page.Changes {
			switch {
			case c.Reverted != 0 || c.Effective < from:
			case c.Op == timeline.Correct:
				corrections[fmt.Sprint(c.Effective, c.Until, c.Sequence)]++
			default:
				fmt.Fprintln(&got, int64(c.Time), c.Sequence, int64(c.Effective), c.Op == timeline.Delete)
			}
		}
		paging.Token = page.NextToken
	}
	model := d.model
	model.knownAt = knownAt
	effective, live := schema.MinTime, false
	for _, c := range model.changesOf(key) {
		effective = max(effective, c.time)
		// A sweep's delete is listed only if it meets a live row.
		if effective >= from && (c.op != "delete" || c.key == key || live) {
			fmt.Fprintln(&want, int64(c.time), c.sequence, int64(effective), c.op == "delete")
		}
		live = c.op != "delete"
	}
	d.same(fmt.Sprint("the changes of key ", key), got.String(), want.String())
	wanted := map[string]int{}
	for _, e := range model.pinnedTo(key) {
		if e.op == "correct" && e.time >= from {
			wanted[fmt.Sprint(e.time, e.until, 0)]++
		}
	}
	d.same(fmt.Sprint("the corrections of key ", key), fmt.Sprint(corrections), fmt.Sprint(wanted))
}

func covers(v naiveVersion, at schema.Time) bool { return !v.deleted && v.from <= at && at < v.to }

func (d *Driver) compareRanges(knownAt schema.Time) {
	from := max(schema.Time(d.IntN(d.times)), d.horizonNow())
	to := from + schema.Time(1+d.IntN(d.times))
	d.same("a range of one key's history",
		d.lines(d.history(engine.HistoryQuery{Key: keyOf(1), From: from, To: to}, knownAt, 3)),
		d.want(knownAt, func(key int, v naiveVersion) bool { return key == 1 && v.from < to && v.to > from }))

	var rows [2][keyCount + 1]string
	model := d.model
	model.knownAt = knownAt
	for i, at := range []schema.Time{from, engine.Current} {
		page, err := d.Engine.Scan(d.t.Context(), d.name, at, knownAt, engine.Paging{})
		d.check(err)
		var want string
		for key := 1; key <= keyCount; key++ {
			if v, found := model.key(key).asOf(at); found {
				rows[i][key], want = fmt.Sprint(v.values), want+fmt.Sprintln(key, v)
			}
		}
		d.same("scan", d.lines(page.Versions), want)
	}
	var got, want []string
	for key := range rows[0] {
		if rows[0][key] != rows[1][key] {
			want = append(want, fmt.Sprint(key, rows[0][key] != "", rows[1][key] != ""))
		}
	}
	for paging, more := (engine.Paging{Size: 2}), true; more; more = paging.Token != "" {
		page, err := d.Engine.Diff(d.t.Context(), d.name, from, engine.Current, knownAt, paging)
		d.check(err)
		for _, x := range page.Differences {
			got = append(got, fmt.Sprint(x.Key[0].Int(), x.Before != nil, x.After != nil))
		}
		paging.Token = page.NextToken
	}
	d.same("diff", fmt.Sprint(got), fmt.Sprint(want))
}

func (d *Driver) compareLookups(key int, knownAt schema.Time) {
	model := d.model
	model.knownAt = knownAt
	known := model.key(key)
	instants, lookups := known.instants, []engine.Lookup{{Key: keyOf(key), AsOf: engine.Current}}
	for _, v := range known.versions {
		for _, at := range []schema.Time{v.from - 1, v.from, v.to - 1, min(v.to, engine.Current)} {
			lookups = append(lookups, engine.Lookup{Key: keyOf(key), AsOf: max(at, d.horizonNow())})
		}
	}
	if len(lookups) > 24 && knownAt != engine.Current { // each folds the whole history
		d.Shuffle(len(lookups), func(i, j int) { lookups[i], lookups[j] = lookups[j], lookups[i] })
		lookups = lookups[:24]
	}
	overall := knownAt
	if len(lookups)%3 == 0 { // each lookup brings its own
		overall = engine.Current
		if d.retention == 0 {
			overall = 0
		}
		for i := range lookups {
			lookups[i].KnownAt = &knownAt
		}
	}
	_, found, err := d.Engine.Lookup(d.t.Context(), d.name, lookups, overall)
	d.check(err)
	for i, l := range lookups {
		got, want := "", ""
		if found[i].Version != nil {
			_, v := asNaive(d.schema, found[i].Version)
			got = v.String()
		}
		if v, found := known.asOf(l.AsOf); found {
			want = v.String()
		}
		d.same(fmt.Sprint("key ", key, " as of ", int64(l.AsOf)), got, want)
		if found[i].Version != nil && d.IntN(1+len(lookups)/4) == 0 {
			next := slices.IndexFunc(append(instants, instant{time: schema.Forever}), func(in instant) bool {
				return in.time > known.resolve(l.AsOf)
			})
			d.compareExplanation(l, known, instants[next-1].setBy)
		}
	}
}

// compareExplanation knows which batch set each type 2 or 6 column. Of the other fields it checks
// that the change which is named holds the value.
func (d *Driver) compareExplanation(l engine.Lookup, known *naiveKey, setBy map[string]string) {
	x, err := d.Engine.Explain(d.t.Context(), d.name, l, known.knownAt)
	d.check(err)
	d.comparePeriods(x, known, l.AsOf)
	for i, f := range d.schema.Fields {
		last := x.Last[i]
		if f.Source == schema.FromKey || (last.Entry == nil && d.retention > 0) {
			continue
		}
		var value schema.Value
		var batch string
		if last.Entry != nil {
			value, batch = maps.Collect(last.Row)[f.Index], last.Source.ID
		}
		d.same("the value of the change that set "+f.Name, value.String(), x.Row.Values[i].String())
		if at := slices.Index(d.columns, f.Name); at >= 0 &&
			(d.schema.Columns[at].SCD == 2 || d.schema.Columns[at].SCD == 6) {
			want := setBy[f.Name]
			if last.Entry != nil && last.Source.RecordedAt == schema.Forever { // it has left the log
				want = want[:max(0, strings.LastIndex(want, "-"))]
			}
			d.same("the batch that set "+f.Name, batch, want)
		}
	}
}
