package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// internal/ingest/scheduled tests which rows a merge writes.

// merge is a full one.
func merge(ctx context.Context, e *Engine, name, tag string, at schema.Time, rows []change.Change) (Receipt, error) {
	m, err := e.BeginMerge(ctx, name, MergeOptions{Tag: "source:" + tag, TagPrefix: "source:", Time: at, Full: true})
	if err != nil {
		return Receipt{}, err
	}
	defer m.Close()
	for _, row := range rows {
		if err := m.Add(simpleColumns, nil, row); err != nil {
			return Receipt{}, err
		}
	}
	return m.Commit(ctx)
}

func TestAnInterruptedMergeIsAllOrNothing(t *testing.T) {
	r, crash := newRig(t), errors.New("crash")
	spy, outcomes := r.spy(t), map[bool]int{}
	var first, second []change.Change
	for id := range 14 {
		first, second = append(first, set(id, 1, 10)), append(second, set(20-id, 1+id%2, schema.Time(10+id%3)))
	}
	load := func(name string) []string {
		r.simple(t, name)
		_, err := merge(t.Context(), r.Engine, name, "1", 50, first)
		check(t, err)
		return r.historyByKey(t, name)
	}
	before := load("whole")
	receipt, err := merge(t.Context(), r.Engine, "whole", "2", 60, second)
	check(t, err)
	if receipt.Inserted != 7 || receipt.Updated != 6 || receipt.Unchanged != 1 || receipt.Deleted != 7 {
		t.Fatalf("%+v", receipt)
	}
	after := r.historyByKey(t, "whole")
	_, err = r.Revert(t.Context(), "whole", Revert{Batch: receipt.Batch})
	if err != nil || !slices.Equal(r.historyByKey(t, "whole"), before) {
		t.Fatal("the revert has not taken back every page:", err)
	}

	for n := 0; ; n++ {
		name := fmt.Sprint("d", n)
		load(name)
		spy.failAfter(n, crash)
		if _, err := merge(t.Context(), r.Engine, name, "2", 60, second); !errors.Is(err, crash) {
			check(t, err)
			break
		}
		spy.before(nil)
		r.restart(t)
		got := r.historyByKey(t, name)
		accepted := slices.Equal(got, after)
		outcomes[accepted]++
		if !accepted && !slices.Equal(got, before) {
			t.Fatalf("after %d commits and a restart:\n%s", n, got)
		}
		again, err := merge(t.Context(), r.Engine, name, "3", 60, second)
		if err != nil || (again.Batch == "") != accepted || !slices.Equal(r.historyByKey(t, name), after) {
			t.Fatalf("after %d commits, the next merge gives %+v, %v", n, again, err)
		}
	}
	if outcomes[false] < 2 || outcomes[true] < 2 {
		t.Fatalf("the merge was not interrupted on both sides of its commit point: %v", outcomes)
	}
}

func TestAMergeSeesAWriteThatCameFirst(t *testing.T) {
	r := newRig(t)
	spy, commits, rows := r.spy(t), 0, []change.Change{set(1, 1, 1)}
	r.simple(t, "d")
	rival, err := Open(t.Context(), spy.Store, Options{})
	check(t, err)
	defer rival.Close()
	spy.before(func(store.Commit) (err error) {
		commits++
		if commits == 1 {
			_, err = merge(t.Context(), rival, "d", "1", 5, rows)
		}
		return err
	})
	if receipt, err := merge(t.Context(), r.Engine, "d", "2", 5, rows); err != nil || receipt.Accepted != 0 {
		t.Fatalf("%+v, %v", receipt, err)
	}
}
