package engine

import (
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
)

func TestTheRowsOfABatchCostWhatItTouchedAndAPageIsBounded(t *testing.T) {
	const keys = 300
	r := newRig(t)
	spy := r.spy(t)
	r.simple(t, "d")
	tagged := func(changes ...change.Change) {
		_, err := r.Upsert(t.Context(), "d", &Batch{Labels: Labels{Tag: "t"}, Columns: simpleColumns, Changes: changes})
		check(t, err)
	}
	var all []change.Change
	for id := range keys {
		all = append(all, set(id, 1, 1))
	}
	tagged(all...)
	r.sizes = defaultSizes // for the snapshot's sake
	all[200] = set(200, 2, 1)
	for i := range all {
		all[i].Time = nil
	}
	_, err := r.snapshot(t.Context(), "d", Sweep{Time: new(schema.Time(2))}, false, simpleColumns, all)
	check(t, err)
	all[100].Values = set(100, 3, 0).Values
	second, err := r.snapshot(t.Context(), "d", Sweep{Time: new(schema.Time(3))}, false, simpleColumns, all)
	check(t, err)
	upsert := r.upsert(t, "d", set(250, 4, 4), set(5, 4, 4))
	r.sizes.pageWork = 20

	read := func(query AffectedQuery, betweenPages func()) (differences, pages int, mostReads int64) {
		for paging, more := (Paging{}), true; more; more = paging.Token != "" {
			spy.reads.Store(0)
			page, err := r.Affected(t.Context(), "d", query, Current, paging)
			check(t, err)
			differences, pages, mostReads = differences+len(page.Differences), pages+1, max(mostReads, spy.reads.Load())
			paging.Token = page.NextToken
			betweenPages()
		}
		return differences, pages, mostReads
	}
	for batch, want := range map[string]int{second.Batch: 1, upsert.Batch: 2} {
		if n, pages, reads := read(AffectedQuery{Batch: batch}, func() {}); n != want || pages != 1 || reads > 20 {
			t.Errorf("batch %s: %d differences in %d pages, with %d reads", batch, n, pages, reads)
		}
	}
	// The tag's later batches are no part of the pages that follow.
	n, pages, reads := read(AffectedQuery{Tag: "t"}, func() { tagged(set(keys, 1, 1)) })
	if n != keys || pages < keys/20 || reads > keys/2 {
		t.Errorf("the tag: %d differences in %d pages, with up to %d reads", n, pages, reads)
	}
}
