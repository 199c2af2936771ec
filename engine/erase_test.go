package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
)

func (r *rig) erase(t testing.TB, name string, id int) Erased {
	t.Helper()
	erased, err := r.Erase(t.Context(), name, [][]schema.Literal{{number(id)}})
	check(t, err)
	return erased
}

// withClock gives the rig a clock that the test sets, in seconds.
func (r *rig) withClock(t testing.TB, start int64) *atomic.Int64 {
	var seconds atomic.Int64
	seconds.Store(start)
	r.options.Now = func() time.Time { return time.Unix(seconds.Load(), 0) }
	r.restart(t)
	return &seconds
}

// restored returns a rig on a copy of the store.
func (r *rig) restored(t testing.TB) *rig {
	copied := &rig{place: teststore.New(t), options: r.options}
	s := copied.place.Open(t, nil)
	check(t, r.WithView(t.Context(), func(view store.View) error {
		var writes []store.Write
		for w, err := range view.All(t.Context()) {
			check(t, err)
			writes = append(writes, w)
		}
		return s.Commit(t.Context(), store.Commit{VersionCheck: writes[0], Writes: writes[1:]})
	}))
	check(t, s.Close())
	copied.restart(t)
	t.Cleanup(func() { copied.stop(t) })
	return copied
}

func (r *rig) readSnapshot(t *testing.T, name string, use func(*follow.ReadSnapshot)) {
	t.Helper()
	check(t, r.Follower().WithReadSnapshots(t.Context(), []string{name}, func(snapshots []*follow.ReadSnapshot) error {
		use(snapshots[0])
		return nil
	}))
}

// events returns those up to CaughtUp, and its cursor.
func (r *rig) events(t *testing.T, start WatchStart) (events []Event, cursor string, err error) {
	err = r.Watch(t.Context(), "d", start, func(e *Event) error {
		if e.Kind == CaughtUp {
			cursor = e.Cursor
			return keyrecord.ErrStop
		}
		events = append(events, *e)
		return nil
	})
	if errors.Is(err, keyrecord.ErrStop) {
		err = nil
	}
	return events, cursor, err
}

// gatedPurges lets a test hold a purge up.
type gatedPurges struct {
	store.Store
	count          atomic.Int32
	begun, proceed chan struct{}
}

func (s *gatedPurges) Purge(ctx context.Context, spans []store.Span) error {
	if s.count.Add(1) == 1 {
		close(s.begun)
		<-s.proceed
	}
	return s.Store.Purge(ctx, spans)
}

func TestErasuresThatWaitTogetherShareAPurge(t *testing.T) {
	teststore.OnlyBadger(t)
	synctest.Test(t, func(t *testing.T) {
		r, gate := newRig(t), &gatedPurges{begun: make(chan struct{}), proceed: make(chan struct{})}
		r.wrap = func(inner store.Store) store.Store { gate.Store = inner; return gate }
		r.restart(t)
		r.simple(t, "d")
		r.upsert(t, "d", rowsOf(10, 1)...)

		var calls sync.WaitGroup
		var found atomic.Int64
		erase := func(id int) { calls.Go(func() { found.Add(int64(r.erase(t, "d", id).Keys)) }) }
		erase(0)
		<-gate.begun
		for _, id := range []int{1, 2, 3, 3, 4} {
			erase(id)
		}
		calls.Go(func() {
			if _, err := r.Erase(t.Context(), "d",
				[][]schema.Literal{{text("five")}}); refusal.ReasonOf(err) != refusal.InvalidRequest {
				t.Error("a bad key gave", err)
			}
		})
		synctest.Wait()
		r.readSnapshot(t, "d", func(*follow.ReadSnapshot) {}) // which does not wait for the purge
		close(gate.proceed)
		calls.Wait()
		if left := len(r.history(t, "d")); gate.count.Load() != 2 || found.Load() != 5 || left != 5 {
			t.Errorf("%d purges erased %d keys and left %d", gate.count.Load(), found.Load(), left)
		}
	})
}

// So many keys that the store would rather merge its levels.
func TestAnErasureEndsNoReadSnapshotOfAnotherDimension(t *testing.T) {
	r := newRig(t)
	r.sizes = defaultSizes
	var keys [][]schema.Literal
	for _, name := range []string{"d", "other"} {
		r.simple(t, name)
		r.upsert(t, name, rowsOf(200, 1)...)
	}
	for id := range 200 {
		keys = append(keys, []schema.Literal{number(id)})
	}
	r.restart(t)
	r.readSnapshot(t, "other", func(c *follow.ReadSnapshot) {
		_, err := r.Erase(t.Context(), "d", keys)
		check(t, err)
		var left keyCount
		if err := c.VisitRange(1, c.Keys, &left); err != nil || left != 200 {
			t.Fatal(left, err)
		}
	})
}

type keyCount int

func (*keyCount) Version(uint64, *timeline.Version) error { return nil }

func (n *keyCount) Key([]schema.Value, schema.Time) error {
	*n++
	return nil
}

func TestSlowRetentionAndDropsAbortNoBackup(t *testing.T) {
	slow.SkipUnlessAsked(t)
	teststore.OnlyBadger(t)
	r := newRig(t)
	clock := r.withClock(t, 100)
	r.Close() // the janitor
	r.simple(t, "dropped")
	r.upsert(t, "dropped", rowsOf(5, 1)...)
	r.define(t, schema.Definition{
		Name: "d", Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 2)}, Retain: "1s",
	})
	for id := range 5 {
		gone := set(id, 1, r.now()+1)
		gone.Op = opsByName["delete"]
		r.upsert(t, "d", set(id, 1, r.now()), gone)
	}
	chores := func() (expired int) {
		clock.Add(3)
		r.upsert(t, "d", set(9, 1, r.now()))
		check(t, r.expire(t.Context(), "d"))
		check(t, r.catalog.With(t.Context(), "d", func(d *catalog.Dimension) error {
			list, _, err := removedSpans(d)
			expired = len(list)
			return err
		}))
		return expired
	}
	check(t, r.WithView(t.Context(), func(view store.View) error {
		check(t, r.Drop(t.Context(), "dropped"))
		if wait, err := r.removeDropped(t.Context()); err != nil || wait != purgeRetry {
			t.Error("the drop's purge was not put off:", wait, err)
		}
		for passes := 0; chores() == 0; passes++ {
			if passes == 5 {
				t.Fatal("retention has removed no key")
			}
		}
		for _, err := range view.All(t.Context()) {
			check(t, err)
		}
		return nil
	}))
	if wait, err := r.removeDropped(t.Context()); err != nil || wait != idleWait || chores() != 0 {
		t.Error("the purges were not made up for:", wait, err)
	}
}

func TestTheVersionIDsOfAnErasedKeyLeaveTheStore(t *testing.T) {
	r := newRig(t)
	clock := r.withClock(t, 100)
	r.simple(t, "d")
	r.upsert(t, "d", set(1, 1, 1), set(2, 1, 1))
	id := r.history(t, "d")[0].ID
	_, before, err := r.events(t, WatchStart{})
	check(t, err)
	var checkpoint string
	r.readSnapshot(t, "d", func(c *follow.ReadSnapshot) { checkpoint = c.Cursor })
	r.erase(t, "d", 1)
	pass := func(d time.Duration) {
		clock.Add(int64(d.Seconds()))
		r.restart(t)
		r.Close() // the janitor, which would do the same
		_, err := r.expireErasedIDs(t.Context())
		check(t, err)
	}

	pass(DefaultKeepErasedIDs - time.Minute)
	events, after, err := r.events(t, WatchStart{Cursor: before})
	if err != nil || len(events) != 1 || !slices.Equal(events[0].VersionIDs, []string{id}) {
		t.Fatal(events, err)
	}
	if r.place.URL == "" && len(filetest.Holding(t, r.place.Dir, id)) == 0 {
		t.Fatal("the id is not found while it is kept")
	}

	pass(2 * time.Minute)
	if files := filetest.Holding(t, r.place.Dir, id); len(files) > 0 {
		t.Error("the id is left in", files)
	}
	if _, _, err := r.events(t, WatchStart{Cursor: before}); refusal.ReasonOf(err) != refusal.CursorExpired {
		t.Error("a watch that has missed the erasure gave", err)
	}
	if events, _, err := r.events(t, WatchStart{Cursor: after}); err != nil || len(events) > 0 {
		t.Error("a watch that has seen it gave", events, err)
	}
	events, _, err = r.events(t, WatchStart{Beginning: true})
	if err != nil || len(events) != 1 || events[0].Key[0].Int() != 2 {
		t.Fatal("a watch from the beginning gave", events, err)
	}
	if events, _, err := r.events(t, WatchStart{Cursor: events[0].Cursor}); err != nil || len(events) > 0 {
		t.Error("resumed, it gave", events, err)
	}
	r.readSnapshot(t, "d", func(c *follow.ReadSnapshot) {
		changes, err := c.Changed(checkpoint)
		if err != nil || !slices.Equal(changes.Erasures, []follow.Erasure{{Key: 1, Held: true}}) {
			t.Error("a destination that is behind is told", changes, err)
		}
	})
}

func (r *rig) suppressions(t *testing.T, name, since string) (lines []string, id, cursor string) {
	r.readSnapshot(t, name, func(c *follow.ReadSnapshot) {
		for line, err := range c.Suppressions(since) {
			check(t, err)
			lines = append(lines, line)
		}
		id, cursor = c.Dimension, c.Cursor
	})
	return lines, id, cursor
}

func (r *rig) keys(t *testing.T, name string) (keys []int64) {
	for _, v := range r.history(t, name) {
		keys = append(keys, v.Values[0].Int())
	}
	return keys
}

func TestARestoredStoreCatchesUpWithErasures(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.upsert(t, "d", rowsOf(4, 1)...)
	r.erase(t, "d", 0)
	r.upsert(t, "d", change.Change{Values: set(0, 2, 0).Values}) // comes back before the backup
	_, _, checkpoint := r.suppressions(t, "d", "")
	restored := r.restored(t)
	r.erase(t, "d", 1)
	r.erase(t, "d", 7)
	if newer, _, _ := r.suppressions(t, "d", checkpoint); len(newer) != 2 {
		t.Error("since the checkpoint there are", newer)
	}
	lines, id, _ := r.suppressions(t, "d", "")

	for i, want := range []int{2, 0} {
		if learned, err := restored.CatchUpErasures(t.Context(), "d", id, lines); err != nil || learned != want {
			t.Fatal("call", i, "learned", learned, err)
		}
	}
	if suppressed := restored.upsert(t, "d", set(1, 1, 0), set(7, 1, 0)).Suppressed; suppressed != 2 {
		t.Error(suppressed, "were suppressed")
	}
	if keys := restored.keys(t, "d"); fmt.Sprint(keys) != "[0 2 3]" {
		t.Error("it has the keys", keys)
	}
}

func TestARebuiltDimensionKeepsTheSuppressions(t *testing.T) {
	r := newRig(t)
	names := []string{"first", "second", "third"}
	for i, name := range names {
		r.simple(t, name)
		if i > 0 {
			check(t, r.ExportSuppressions(t.Context(), names[i-1], func(secrets, lines []string) error {
				_, err := r.ImportSuppressions(t.Context(), name, secrets, lines)
				return err
			}))
		}
		r.erase(t, name, i)
	}
	r.upsert(t, "third", rowsOf(4, 1)...)
	if keys := r.keys(t, "third"); fmt.Sprint(keys) != "[3]" {
		t.Error("it has the keys", keys)
	}
	for _, line := range []string{
		"", "00 1", "zz 1", "000102030405060708090a0b0c0d0e0f", "000102030405060708090a0b0c0d0e0f x",
	} {
		if _, err := r.ImportSuppressions(t.Context(), "third", []string{"s"},
			[]string{line}); refusal.ReasonOf(err) != refusal.InvalidRequest {
			t.Errorf("%q gave %v", line, err)
		}
	}
}
