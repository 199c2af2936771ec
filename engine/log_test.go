package engine

import (
	"fmt"
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
)

func TestABatchIDIsNotGivenAgainAfterARestore(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	kept := r.upsert(t, "d", set(1, 1, 1))
	restored := r.restored(t)
	lost, other := r.upsert(t, "d", set(2, 1, 1)), restored.upsert(t, "d", set(3, 1, 1))
	if _, err := restored.Revert(t.Context(),
		"d", Revert{Batch: lost.Batch}); refusal.ReasonOf(err) != refusal.BatchNotFound {
		t.Errorf("reverting %s beside %s gave %v", lost.Batch, other.Batch, err)
	}
	for _, batch := range []string{kept.Batch, other.Batch} {
		done, err := restored.Revert(t.Context(), "d", Revert{Batch: batch})
		if err != nil || done.Keys != 1 {
			t.Error(batch, done, err)
		}
	}
}

func TestWatchTellsOfEachNewShape(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.upsert(t, "d", set(1, 1, 1))
	renamed := intColumn("c", 2)
	renamed.RenamedFrom = "a"
	for _, columns := range [][]schema.Column{
		{intColumn("a", 2), intColumn("b", 2)}, {renamed, intColumn("b", 2)}, {renamed},
	} {
		_, cursor, err := r.events(t, WatchStart{})
		check(t, err)
		applied, err := r.Apply(t.Context(), definitionWith("d", columns...), ApplyOptions{AllowDrop: true})
		check(t, err)
		events, _, err := r.events(t, WatchStart{Cursor: cursor})
		if err != nil || len(events) != 1 || events[0].Kind != Altered ||
			fmt.Sprint(events[0].Schema.Columns) != fmt.Sprint(applied.Schema.Columns) {
			t.Fatal(applied.Plan, "gave", events, err)
		}
		if again, _, err := r.events(t, WatchStart{Cursor: events[0].Cursor}); err != nil || len(again) > 0 {
			t.Fatal("resumed, it gave", again, err)
		}
	}
}

func TestAPageDoesNotReadTheWholeList(t *testing.T) {
	const length, size = 1000, 20
	r := newRig(t)
	spy := r.spy(t)
	r.simple(t, "d")
	var last Receipt
	for i := range length / 5 {
		changes := make([]change.Change, 5)
		for j := range changes {
			changes[j] = set(1, j, schema.Time(5*i+j))
		}
		var err error
		last, err = r.Upsert(t.Context(), "d", &Batch{Labels: Labels{Tag: "t"}, Columns: simpleColumns, Changes: changes})
		check(t, err)
	}
	changes := func(knownAt schema.Time) func(Paging) (int, string, error) {
		return func(paging Paging) (int, string, error) {
			page, err := r.Changes(t.Context(), "d", []schema.Literal{number(1)}, knownAt, paging)
			check(t, err)
			return len(page.Changes), page.NextToken, nil
		}
	}
	for name, list := range map[string]struct {
		read func(Paging) (int, string, error)
		want int
	}{
		"changes":          {changes(Current), length},
		"changes as known": {changes(last.RecordedAt - 1), length - 5},
		"a tag's batches": {func(paging Paging) (int, string, error) {
			page, token, err := r.Batches(t.Context(), "d", BatchFilter{Tag: "t"}, Current, paging)
			return len(page), token, err
		}, length / 5},
	} {
		total := 0
		for paging, more := (Paging{Size: size}), true; more; more = paging.Token != "" {
			spy.reads.Store(0)
			n, token, err := list.read(paging)
			total, paging.Token = total+n, token
			if err != nil || spy.reads.Load() > 3*size {
				t.Fatalf("%s: a page read %d records: %v", name, spy.reads.Load(), err)
			}
		}
		if total != list.want {
			t.Errorf("%s: there are %d", name, total)
		}
	}
}
