package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/teststore"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is an engine that can be restarted.
type rig struct {
	*Engine
	place   teststore.Place
	options Options
	// wrap, if set, comes between the engine and the store.
	wrap  func(store.Store) store.Store
	inner store.Store
}

func newRig(t testing.TB) *rig {
	r := &rig{place: teststore.New(t), options: Options{Scratch: t.TempDir()}}
	r.restart(t)
	t.Cleanup(func() { r.stop(t) })
	return r
}

// Restarter is a rig for the tests outside the package. What it returns gives a new engine on the same data,
// and every other one gathers its seeks.
func Restarter(t *testing.T, now func() time.Time) func() *Engine {
	r := newRig(t)
	r.options.Now, r.options.ClockSkew = now, 10
	return func() *Engine {
		if r.wrap == nil {
			r.wrap = func(inner store.Store) store.Store { return &distant{Store: inner} }
		} else {
			r.wrap = nil
		}
		r.restart(t)
		return r.Engine
	}
}

// Crasher is Restarter with a way to fail every commit after so many more, until the returned function is called.
func Crasher(t *testing.T, now func() time.Time, crashed error) (restart func() *Engine, crash func(int) func()) {
	r, gathers := newRig(t), false
	r.options.Now = now
	s := r.spy(t)
	r.wrap = func(inner store.Store) store.Store {
		s.Store, gathers = inner, !gathers
		if gathers {
			return &distant{Store: s}
		}
		return s
	}
	restart = func() *Engine {
		r.restart(t)
		return r.Engine
	}
	return restart, func(commits int) func() {
		s.failAfter(commits, crashed)
		return func() { s.before(nil) }
	}
}

func (s *spy) failAfter(commits int, err error) {
	var made atomic.Int64
	s.before(func(store.Commit) error {
		if made.Add(1) > int64(commits) {
			return err
		}
		return nil
	})
}

func (r *rig) stop(t testing.TB) {
	if r.Engine != nil {
		r.Close()
		_, err := r.inner.Check(context.Background()) // which also holds every write to its Was
		check(t, err)
		check(t, r.inner.Close())
	}
}

func (r *rig) restart(t testing.TB) {
	r.stop(t)
	var err error
	r.inner = r.place.Open(t, nil)
	s := r.inner
	if r.wrap != nil {
		s = r.wrap(s)
	}
	// Small enough that a few rows take several runs, pages and commits.
	r.options.sizes = sizes{
		Sizes: staging.Sizes{PageBytes: 40, StageBytes: 80, KeyedPages: 2}, sortBytes: 200, removedKeys: 2, shareKeys: 1,
		applyKeys: 3, pageWork: 20,
	}
	r.Engine, err = Open(t.Context(), s, r.options)
	check(t, err)
}

func (r *rig) define(t testing.TB, d schema.Definition) {
	t.Helper()
	_, err := r.Apply(t.Context(), d, ApplyOptions{})
	check(t, err)
}

// simple defines a dimension with an int key "id" and a type 2 int column "a".
func (r *rig) simple(t testing.TB, name string) {
	t.Helper()
	r.define(t,
		schema.Definition{Name: name, Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 2)}})
}

var opsByName = map[string]timeline.Op{
	"upsert": timeline.Upsert, "replace": timeline.Replace, "delete": timeline.Delete, "correct": timeline.Correct,
	"mark": timeline.Mark,
}

var simpleColumns = []string{"id", "a"}

func intColumn(name string, scd int) schema.Column {
	return schema.Column{Name: name, Type: schema.Type{Kind: schema.Int}, SCD: scd}
}

func number(n int) schema.Literal { return schema.Literal{Kind: schema.Int, Int: int64(n)} }

// set is an upsert for a simple dimension.
func set(id, a int, at schema.Time) change.Change {
	return change.Change{Time: &at, Values: []change.Cell{{Column: 0, Value: number(id)}, {Column: 1, Value: number(a)}}}
}

func (r *rig) upsert(t testing.TB, name string, changes ...change.Change) Receipt {
	t.Helper()
	receipt, err := r.Upsert(t.Context(), name, &Batch{Columns: simpleColumns, Changes: changes})
	check(t, err)
	return receipt
}

func (r *rig) snapshot(
	ctx context.Context, name string, sweep Sweep, force bool, columns []string, rows []change.Change,
) (Receipt, error) {
	s, err := r.BeginSnapshot(ctx, name, sweep, force)
	if err != nil {
		return Receipt{}, err
	}
	defer s.Close()
	for some := range slices.Chunk(rows, 3) {
		if err := s.Add(columns, some); err != nil {
			return Receipt{}, err
		}
	}
	return s.Commit(ctx)
}

// history reads every page.
func (r *rig) history(t *testing.T, name string) (versions []timeline.Version) {
	t.Helper()
	for paging := (Paging{}); ; {
		page, err := r.History(t.Context(), name, HistoryQuery{From: schema.MinTime, To: schema.Forever}, Current, paging)
		check(t, err)
		versions = append(versions, page.Versions...)
		paging.Token = page.NextToken
		if paging.Token == "" {
			return versions
		}
	}
}
