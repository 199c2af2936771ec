package engine

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// TestMain seeds the property tests. For a longer search: -rapid.seed=0 -rapid.checks=5000.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "150")
	os.Exit(m.Run())
}

const keyCount = 3

var propertyColumns = []string{"id", "a", "b", "c"}

func drawDefinition(t *rapid.T) schema.Definition {
	d := schema.Definition{
		Key:         []string{"id"},
		Columns:     []schema.Column{intColumn("id", 2)},
		Nulls:       rapid.SampledFrom([]schema.Nulls{"set", "ignore"}).Draw(t, "nulls"),
		HardDeletes: rapid.SampledFrom([]schema.HardDeletes{"invalidate", "new_record", "ignore"}).Draw(t, "hard_deletes"),
		Type1:       rapid.SampledFrom([]schema.Type1{"all_versions", "within_version"}).Draw(t, "type1"),
		Order:       rapid.SampledFrom([]schema.Order{"time", "sequence"}).Draw(t, "order"),
	}
	for _, name := range propertyColumns[1:] {
		c := intColumn(name, rapid.SampledFrom([]int{2, 1, 0, 3, 6}).Draw(t, "scd"))
		c.Nulls = rapid.SampledFrom([]schema.Nulls{"", "set", "ignore"}).Draw(t, "column nulls")
		d.Columns = append(d.Columns, c)
	}
	return d
}

// A workload makes events. Its settings are drawn, so that some runs are all ties, some
// have long lives, and some are mostly sweeps.
type workload struct {
	*rand.Rand
	times, sequences, deletes, sweeps int
	rising                            bool
	clock                             int
}

func drawWorkload(t *rapid.T) *workload {
	return &workload{
		Rand:      rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		times:     rapid.SampledFrom([]int{300, 30, 2}).Draw(t, "times"),
		sequences: rapid.SampledFrom([]int{1, 3, 300}).Draw(t, "sequences"),
		deletes:   rapid.SampledFrom([]int{0, 3, 25}).Draw(t, "deletes in 100"),
		sweeps:    rapid.SampledFrom([]int{0, 15, 85}).Draw(t, "sweeps in 100"),
		rising:    rapid.Bool().Draw(t, "mostly in order"),
	}
}

func (w *workload) event(op string) event {
	e := event{op: op, time: schema.Time(w.IntN(w.times)), sequence: w.Uint64N(uint64(w.sequences))}
	if w.clock++; w.rising && w.IntN(10) > 0 {
		e.time, e.sequence = schema.Time(w.clock+w.IntN(3)), uint64(w.clock/2)
	}
	return e
}

func (w *workload) values(odds int) map[string]int {
	values := map[string]int{}
	for _, name := range propertyColumns[1:] {
		if w.IntN(odds) == 0 {
			values[name] = w.IntN(3)
		}
	}
	return values
}

// batch returns a sweep, or the changes of an upsert.
func (w *workload) batch() []event {
	if w.IntN(100) < w.sweeps {
		if w.IntN(4) == 0 {
			return []event{w.event("truncate")}
		}
		e := w.event("snapshot")
		e.rows = map[int]map[string]int{}
		for key := 1; key <= keyCount; key++ {
			if w.IntN(6) > 0 {
				e.rows[key] = w.values(12)
			}
		}
		return []event{e}
	}
	changes := make([]event, 1+w.IntN(1+w.IntN(40)))
	for i := range changes {
		e := w.event("upsert")
		if n := w.IntN(100); n < w.deletes {
			e.op = "delete"
		} else if n > 94 {
			e.op = "replace"
		}
		if w.IntN(30) == 0 {
			e.versionID = fmt.Sprint("v", w.clock)
		}
		e.key, e.values = 1+w.IntN(1+w.IntN(keyCount)), w.values(2)
		changes[i] = e
	}
	return changes
}

func cellsOf(key int, values map[string]int) []Cell {
	cells := []Cell{{0, number(key)}}
	for i, name := range propertyColumns {
		if value, named := values[name]; named && value != 0 {
			cells = append(cells, Cell{i, number(value)})
		} else if named {
			cells = append(cells, Cell{Column: i})
		}
	}
	return cells
}

var opsByName = map[string]timeline.Op{"upsert": timeline.Upsert, "replace": timeline.Replace, "delete": timeline.Delete}

func (r *rig) send(t fataler, name string, events []event) {
	var err error
	switch e := events[0]; e.op {
	case "truncate":
		_, err = r.Truncate(t.Context(), name, Sweep{Time: &e.time, Sequence: e.sequence})
	case "snapshot":
		var rows []Change
		for key, values := range e.rows {
			rows = append(rows, Change{Values: cellsOf(key, values)})
		}
		_, err = r.snapshot(t.Context(), name, Sweep{Time: &e.time, Sequence: e.sequence}, true, propertyColumns, rows)
	default:
		batch := &Batch{Columns: propertyColumns}
		for _, e := range events {
			batch.Changes = append(batch.Changes, Change{
				Op: opsByName[e.op], Time: &e.time, Sequence: e.sequence, VersionID: e.versionID, Values: cellsOf(e.key, e.values),
			})
		}
		_, err = r.Upsert(t.Context(), name, batch)
	}
	check(t, err)
}

// lines lists the versions that keep accepts, one to a line.
func (n *naive) lines(keep func(key int, v naiveVersion) bool) string {
	var b strings.Builder
	for key := 1; key <= keyCount; key++ {
		for _, v := range n.history(key) {
			if keep == nil || keep(key, v) {
				fmt.Fprintln(&b, key, v)
			}
		}
	}
	return b.String()
}

func lines(s *schema.Schema, versions []timeline.Version) string {
	var b strings.Builder
	for i := range versions {
		key, v := asNaive(s, &versions[i])
		fmt.Fprintln(&b, key, v)
	}
	return b.String()
}

func same(t fataler, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\ngot\n%swant\n%s", what, got, want)
	}
}

// A follower keeps a copy by what the log says has changed, as a destination does.
type follower struct {
	cursor   string
	versions map[int][]timeline.Version
	incoming []timeline.Version
	needless int // keys that were named although nothing differed
}

func (f *follower) Version(v *timeline.Version) error {
	f.incoming = append(f.incoming, *v)
	return nil
}

func (f *follower) Key(parts []schema.Value, since schema.Time) error {
	key := int(parts[0].Int())
	kept := slices.DeleteFunc(slices.Clone(f.versions[key]), func(v timeline.Version) bool {
		return v.ValidFrom >= since || (len(f.incoming) > 0 && v.ValidFrom == f.incoming[0].ValidFrom)
	})
	kept = append(kept, f.incoming...)
	if fmt.Sprint(kept) == fmt.Sprint(f.versions[key]) {
		f.needless++
	}
	f.versions[key], f.incoming = kept, nil
	return nil
}

func (f *follower) follow(t fataler, r *rig, name string) (all []timeline.Version) {
	cut, err := r.Cut(t.Context(), name)
	check(t, err)
	defer cut.Close()
	if f.cursor != "" {
		touches, err := cut.Changed(f.cursor)
		check(t, err)
		check(t, cut.Visit(touches, f))
	}
	f.cursor = cut.Cursor
	for _, key := range slices.Sorted(maps.Keys(f.versions)) {
		all = append(all, f.versions[key]...)
	}
	return all
}

func TestEngineAgreesWithTheNaiveModel(t *testing.T) {
	r, runs := newRig(t), 0
	rapid.Check(t, func(t *rapid.T) {
		model, w := &naive{definition: drawDefinition(t)}, drawWorkload(t)
		runs++
		model.definition.Name = fmt.Sprint("d", runs)
		s, copied := r.define(t, model.definition), &follower{versions: map[int][]timeline.Version{}}
		copied.follow(t, r, s.Name)

		var sent [][]event
		for range rapid.SampledFrom([]int{3, 10, 40}).Draw(t, "batches") {
			batch := w.batch()
			if len(sent) > 0 && w.IntN(6) == 0 { // a replay, shuffled
				batch = slices.Clone(sent[w.IntN(len(sent))])
				w.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
			}
			r.send(t, s.Name, batch)
			sent, model.events = append(sent, batch), append(model.events, batch...)
			if w.IntN(150) == 0 {
				r.restart(t)
			}
			want := model.lines(nil)
			same(t, "history", lines(s, r.history(t, s.Name, always, 0)), want)
			same(t, "a copy kept from the log", lines(s, copied.follow(t, r, s.Name)), want)
		}
		compareReads(t, r, s, model, w)
	})
}

func compareReads(t *rapid.T, r *rig, s *schema.Schema, model *naive, w *workload) {
	same(t, "history in small pages", lines(s, r.history(t, s.Name, always, 7)), model.lines(nil))

	from := schema.Time(w.IntN(w.times))
	to := from + schema.Time(1+w.IntN(w.times))
	same(t, "a range of one key's history",
		lines(s, r.history(t, s.Name, HistoryQuery{[]schema.Literal{number(1)}, from, to}, 3)),
		model.lines(func(key int, v naiveVersion) bool { return key == 1 && v.from < to && v.to > from }))

	for _, at := range []schema.Time{from, Current} {
		page, err := r.Scan(t.Context(), s.Name, at, Paging{})
		check(t, err)
		same(t, "scan", lines(s, page.Versions),
			model.lines(func(_ int, v naiveVersion) bool { return !v.deleted && v.from <= at && at < v.to }))
	}

	for key := 1; key <= keyCount; key++ {
		history := model.history(key)
		var lookups []Lookup
		for _, v := range history {
			for _, at := range []schema.Time{v.from - 1, v.from, v.to - 1, min(v.to, Current)} {
				lookups = append(lookups, Lookup{[]schema.Literal{number(key)}, at})
			}
		}
		_, found, err := r.Lookup(t.Context(), s.Name, lookups)
		check(t, err)
		for i, l := range lookups {
			got, want := "", ""
			if found[i] != nil {
				_, v := asNaive(s, found[i])
				got = v.String()
			}
			for _, v := range history {
				if !v.deleted && v.from <= l.AsOf && l.AsOf < v.to {
					want = v.String()
				}
			}
			same(t, fmt.Sprint("key ", key, " as of ", int64(l.AsOf)), got, want)
		}
	}
}

// Without ties, the history and its ids do not depend on arrival, and a replay logs no change.
func TestArrivalOrderDoesNotMatter(t *testing.T) {
	r, runs := newRig(t), 0
	rapid.Check(t, func(t *rapid.T) {
		definition, w := drawDefinition(t), drawWorkload(t)
		var batches [][]event
		serial := uint64(0)
		for range 8 {
			batch := w.batch()
			for i := range batch {
				serial++
				batch[i].sequence = batch[i].sequence*1000 + serial
			}
			batches = append(batches, batch)
		}
		var histories []string
		for range 2 {
			runs++
			definition.Name = fmt.Sprint("d", runs)
			r.define(t, definition)
			for _, i := range w.Perm(len(batches)) {
				r.send(t, definition.Name, batches[i])
			}
			histories = append(histories, fmt.Sprintln(r.history(t, definition.Name, always, 0)))
		}
		same(t, "history after a shuffle", histories[1], histories[0])

		copied := &follower{versions: map[int][]timeline.Version{}}
		copied.follow(t, r, definition.Name)
		r.send(t, definition.Name, batches[w.IntN(len(batches))])
		if named := copied.follow(t, r, definition.Name); len(named) > 0 || copied.needless > 0 {
			t.Fatal("a replay was logged as a change")
		}
	})
}
