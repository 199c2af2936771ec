package engine

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
)

func TestOnlyABatchOfRowsMakesADimensionFresh(t *testing.T) {
	var hours atomic.Int64
	now := func() time.Time { return time.Date(2025, 1, 1, int(hours.Load()), 0, 0, 0, time.UTC) }
	r := newRig(t)
	r.options.Now = now
	r.restart(t)
	expect := func(want time.Duration) {
		t.Helper()
		all, err := r.Freshness(t.Context())
		check(t, err)
		if len(all) != 1 || all[0].Age.Round(time.Second) != want || all[0].LastBatch == schema.Forever {
			t.Fatalf("got %v, want an age of %v", all, want)
		}
	}
	d := schema.Definition{
		Name: "d", Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 2)}, Retain: "1d",
	}
	r.define(t, d)
	if all, err := r.Freshness(t.Context()); err != nil || !slices.Equal(all, []Freshness{{"d", schema.Forever, 0, ""}}) {
		t.Fatal(all, err)
	}
	at := schema.Time(now().UnixMicro())
	r.upsert(t, "d", set(1, 1, at), set(2, 1, at))

	hours.Add(1)
	r.erase(t, "d", 2)
	r.asFormat1(t, "d", func(*catalog.Commit) {})
	check(t, r.migrate(t.Context(), "d"))
	expect(time.Hour)

	// After this, a change falls due, a column is added, and the log loses the batch.
	r.upsert(t, "d", set(1, 2, at+schema.Time(3*time.Hour/time.Microsecond)))
	hours.Add(3)
	d.Columns = append(d.Columns, intColumn("b", 2))
	r.define(t, d)
	hours.Add(47)
	check(t, r.expire(t.Context(), "d"))
	r.restart(t)
	batches, _, err := r.Batches(t.Context(), "d", BatchFilter{}, Current, Paging{})
	if err != nil || slices.ContainsFunc(batches, func(b *BatchInfo) bool { return b.Kind == change.KindUpsert }) {
		t.Fatal("the log has not been trimmed", err)
	}
	expect(50 * time.Hour)

	_, err = r.snapshot(t.Context(), "d", Sweep{}, true, simpleColumns, nil)
	check(t, err)
	expect(0)
}

// A client that has read a half-applied snapshot must see the latest batch change afterwards.
func TestTheLatestBatchHasReachedEveryKey(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	latest := func() string {
		all, err := r.Freshness(t.Context())
		check(t, err)
		return all[0].LatestBatch
	}
	before, halfApplied := r.upsert(t, "d", set(0, 1, 1)).Batch, 0
	r.Engine.options.betweenTurns = func() {
		if rows := len(r.history(t, "d")); rows > 1 && rows < 20 {
			halfApplied++
			if latest() != before {
				t.Errorf("with %d rows, the latest batch is %s", rows, latest())
			}
		}
	}
	snapshot, err := r.snapshot(t.Context(), "d", Sweep{}, true, simpleColumns, rowsOf(20, 1))
	if err != nil || latest() != snapshot.Batch || halfApplied == 0 {
		t.Fatal(err, latest(), snapshot.Batch, halfApplied)
	}
	erased, err := r.Erase(t.Context(), "d", [][]schema.Literal{{number(1)}})
	if err != nil || latest() != erased.Batch {
		t.Fatal(err, latest(), erased.Batch)
	}
}
