package engine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
)

// clockedRig has a clock that starts at 1 and counts microseconds.
func clockedRig(t *testing.T) (*rig, *atomic.Int64) {
	r, clock := newRig(t), &atomic.Int64{}
	clock.Store(1)
	r.options.Now = func() time.Time { return time.UnixMicro(clock.Load()) }
	r.restart(t)
	return r, clock
}

func (r *rig) get(t *testing.T, id int) Row {
	_, row, err := r.Get(t.Context(), "d", Lookup{Key: []schema.Literal{number(id)}, AsOf: Current}, Current)
	if refusal.ReasonOf(err) != refusal.RowNotFound && err != nil {
		t.Error(err)
	}
	return row
}

// addOne adds 1 to a counter, so many times, each after reading it.
func (r *rig) addOne(t *testing.T, times int) {
	for tries := 0; times > 0 && tries < 10_000; tries++ {
		c := set(1, 1, 0)
		c.Time, c.IfRevision = nil, NoRow
		if row := r.get(t, 1); row.Version != nil {
			c.Values[1].Value, c.IfRevision = number(int(row.Values[1].Int())+1), row.Revision.String()
		}
		_, err := r.Upsert(t.Context(), "d", &Batch{Columns: simpleColumns, Changes: []change.Change{c}})
		if err == nil {
			times--
		} else if refusal.ReasonOf(err) != refusal.RevisionMismatch {
			t.Error(err)
			return
		}
	}
}

func countTo100(t *testing.T, rigs ...*rig) {
	var wg sync.WaitGroup
	for _, r := range rigs {
		wg.Go(func() { r.addOne(t, 100/len(rigs)) })
	}
	wg.Wait()
	if got := rigs[0].get(t, 1).Values[1].Int(); got != 100 {
		t.Fatal("the count is", got)
	}
}

func TestConditionalWritesLoseNoUpdate(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	countTo100(t, r, r, r, r)

	// The row comes from a producer whose clock is ahead.
	r = newRig(t)
	r.simple(t, "d")
	r.upsert(t, "d", set(1, 0, r.now()+schema.ClockSkew-1e6))
	countTo100(t, r, r)
}

func TestConditionalWritesThroughTwoServersLoseNoUpdate(t *testing.T) {
	rigs := newRigs(t, time.Now, offBy(-time.Second))
	rigs[0].simple(t, "d")
	countTo100(t, rigs...)
}

// queued commits batches of one change as if they had queued together.
func (r *rig) queued(t *testing.T, changes ...change.Change) (group []*upsert) {
	for _, c := range changes {
		u, _, err := r.newUpsert(t.Context(), "d", &Batch{Columns: simpleColumns, Changes: []change.Change{c}})
		check(t, err)
		group = append(group, u)
	}
	r.commitUpserts("d", group)
	return group
}

func TestAConditionSeesTheBatchesThatQueuedBeforeIt(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.upsert(t, "d", set(1, 1, 1), set(2, 1, 1))
	ifSame := func(id, a int) change.Change {
		c := set(id, a, 5)
		c.IfRevision = r.get(t, id).Revision.String()
		return c
	}
	var got []refusal.Reason
	for _, u := range r.queued(t, set(1, 2, 2), ifSame(2, 3), ifSame(1, 4), ifSame(2, 5), set(3, 1, 1)) {
		got = append(got, refusal.ReasonOf(u.err))
	}
	if want := []refusal.Reason{"", "", refusal.RevisionMismatch, refusal.RevisionMismatch, ""}; !slices.Equal(got, want) {
		t.Error(got)
	}
}

func TestARepeatOfAConditionalWriteGetsTheFirstAnswer(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	batch := &Batch{Labels: Labels{RequestID: "r"}, Columns: simpleColumns, Changes: []change.Change{set(1, 1, 1)}}
	var answers []string
	for _, revision := range []string{"stale", NoRow, NoRow, "other"} {
		batch.Changes[0].IfRevision = revision
		receipt, err := r.Upsert(t.Context(), "d", batch)
		answers = append(answers, fmt.Sprint(receipt.Accepted, refusal.ReasonOf(err)))
	}
	if got := fmt.Sprint(answers); got != "[0revision_mismatch 1 1 0request_id_reused]" {
		t.Error(got)
	}
}

func (r *rig) numbered(t *testing.T) {
	r.define(t, schema.Definition{
		Name: "d", Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 2)},
		VersionIDs: schema.IDsInteger,
	})
}

func TestVersionsHaveTheirIntegersAsKnownAfterEachBatchThatQueued(t *testing.T) {
	r := newRig(t)
	r.numbered(t)
	group := r.queued(t, set(1, 1, 20), set(2, 1, 20), set(1, 1, 10))
	for i, want := range []string{"1", "12", "312"} {
		page, err := r.History(t.Context(), "d", HistoryQuery{From: schema.MinTime, To: schema.Forever},
			group[i].answer.RecordedAt, Paging{})
		check(t, err)
		var ids string
		for _, v := range page.Versions {
			ids += v.ID
		}
		if ids != want {
			t.Errorf("after batch %d the ids are %s, want %s", i, ids, want)
		}
	}
}

func TestARestoreMovesTheCounterOn(t *testing.T) {
	r, clock := clockedRig(t)
	check(t, r.SetNote(t.Context(), store.RestoreNote, "before the dimension"))
	r.numbered(t)
	r.upsert(t, "d", set(1, 1, 1))
	check(t, r.SetNote(t.Context(), store.RestoreNote, "again"))
	clock.Store(502)
	r.upsert(t, "d") // which gives out no id
	r.upsert(t, "d", set(2, 1, 1), set(3, 1, 1))
	for key, want := range map[int]int{1: 1, 2: 1 + restoreGap + 500 + 1, 3: 1 + restoreGap + 500 + 2} {
		if got := r.get(t, key).ID; got != strconv.Itoa(want) {
			t.Errorf("key %d has the id %s, want %d", key, got, want)
		}
	}
}

func TestFallingDueCostsWhatIsDue(t *testing.T) {
	const keys = 2000
	r, clock := clockedRig(t)
	spy := r.spy(t)
	r.Close() // the janitor, whose reads would count
	r.sizes = defaultSizes
	r.simple(t, "d")
	rows := rowsOf(keys, 1)
	_, err := r.snapshot(t.Context(), "d", at(0), false, simpleColumns, rows)
	check(t, err)
	r.upsert(t, "d", set(5, 2, 100e6))
	rows[5], rows[7] = set(5, 2, 0), set(7, 2, 0)
	_, err = r.snapshot(t.Context(), "d", at(200e6), false, simpleColumns, rows)
	check(t, err)
	var cursor string
	for now, want := range []string{"[]", "[{6 1970-01-01T00:01:40Z}]", "[{8 1970-01-01T00:03:20Z}]", "[]"} {
		clock.Store(int64(now) * 100e6)
		spy.reads.Store(0)
		check(t, r.Follower().WithReadSnapshots(t.Context(), []string{"d"}, func(s []*follow.ReadSnapshot) error {
			changes, err := s[0].Changed(cursor)
			if got := fmt.Sprint(changes.Touches); got != want || spy.reads.Load() > keys/20 {
				t.Errorf("at %d: %s, from %d records", now, got, spy.reads.Load())
			}
			cursor = s[0].Cursor
			return err
		}))
	}
}

// The store fails from its nth commit on, for each n in turn.
func TestChangesFallDueAcrossACrash(t *testing.T) {
	const keys = 12
	r, clock := clockedRig(t)
	spy, crash := r.spy(t), errors.New("crash")
	for n, interrupted := 0, true; interrupted; n += 3 {
		name, rows := fmt.Sprint("d", n), rowsOf(keys, 1)
		for i := range rows {
			rows[i].Time = new(r.now() + 100e6)
		}
		r.simple(t, name)
		r.upsert(t, name, rows...)
		cursor, _, err := r.Follower().Reached(t.Context(), name, "")
		check(t, err)
		r.Close() // the janitor
		clock.Add(100e6)
		left := n
		spy.before(func(store.Commit) error {
			left--
			if left < 0 {
				return crash
			}
			return nil
		})
		interrupted = errors.Is(r.awaitWriters(t.Context(), name), crash)
		spy.before(nil)
		r.restart(t)
		check(t, r.Follower().WithReadSnapshots(t.Context(), []string{name}, func(s []*follow.ReadSnapshot) error {
			changes, err := s[0].Changed(cursor)
			if len(changes.Touches) != keys {
				t.Errorf("after %d commits: %v", n, changes.Touches)
			}
			return err
		}))
		if waiting, err := r.Waiting(t.Context()); len(waiting) > 0 || err != nil || (!interrupted && n == 0) {
			t.Fatal(n, waiting, err)
		}
	}
}

func partsOf(a int, names ...string) (parts []Part) {
	for _, name := range names {
		changes := []change.Change{{Values: set(1, a, 0).Values}}
		parts = append(parts, Part{Dimension: name, Columns: simpleColumns, Changes: changes})
	}
	return parts
}

func TestAWriteToSeveralDimensionsIsSeenWhole(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.simple(t, "e")
	var wg sync.WaitGroup
	var done atomic.Int64
	for w, names := range [][]string{{"d", "e"}, {"e", "d"}} { // in both orders, which must not deadlock
		wg.Go(func() {
			defer done.Add(1)
			for i := range 20 {
				if _, err := r.Write(t.Context(), Labels{}, partsOf(2*i+w, names...)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for more := true; more; {
		more = done.Load() < 2
		check(t, r.Follower().WithReadSnapshots(t.Context(), []string{"d", "e"}, func(s []*follow.ReadSnapshot) error {
			var d, e valueList
			err := errors.Join(s[0].VisitRange(1, 1, &d), s[1].VisitRange(1, 1, &e))
			if !slices.Equal(d, e) || (!more && len(d) != 40) {
				t.Error(d, e)
			}
			return err
		}))
	}
	wg.Wait()
}

// A valueList visits versions, and keeps the column a.
type valueList []schema.Value

func (l *valueList) Version(_ uint64, v *timeline.Version) error {
	*l = append(*l, v.Values[1])
	return nil
}

func (*valueList) Key([]schema.Value, schema.Time) error { return nil }

func TestARequestIDCoversAWholeWrite(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"d", "e", "f"} {
		r.simple(t, name)
	}
	labels := Labels{RequestID: "r", Tag: "t"}
	first, err := r.Write(t.Context(), labels, partsOf(1, "d", "e"))
	check(t, err)
	repeat, err := r.Write(t.Context(), labels, partsOf(1, "e", "d"))
	if err != nil || repeat[0].Batch != first[1].Batch || repeat[1].Batch != first[0].Batch {
		t.Error(first, repeat, err)
	}
	for want, all := range map[refusal.Reason][][]Part{
		refusal.RequestIDReused: {
			partsOf(1, "d"), partsOf(1, "d", "e", "f"), append(partsOf(1, "d"), partsOf(2, "e")...),
		},
		refusal.InvalidRequest:    {nil, partsOf(1, "f", "f")},
		refusal.DimensionNotFound: {partsOf(1, "f", "g")},
	} {
		for _, parts := range all {
			if _, err := r.Write(t.Context(), labels, parts); refusal.ReasonOf(err) != want {
				t.Errorf("%v: got %v, want %s", parts, err, want)
			}
		}
	}
	// Each part is a batch of its own.
	_, err = r.Revert(t.Context(), "d", Revert{Batch: first[0].Batch})
	check(t, err)
	if got := fmt.Sprint(len(r.history(t, "d")), len(r.history(t, "e")), len(r.history(t, "f"))); got != "0 1 0" {
		t.Error(got)
	}
}
