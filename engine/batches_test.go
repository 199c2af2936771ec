package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/schema"
)

// A sentBatch is what the test knows of a batch without asking the log.
type sentBatch struct {
	id, requestID, tag, caller string
	kind                       change.Kind
	recordedAt, revertedAt     schema.Time
}

func TestFiltersOfBatchesCombine(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	r.simple(t, "d")
	var sent []sentBatch
	for i := range 70 {
		b := sentBatch{caller: fmt.Sprint("c", random.IntN(2)), revertedAt: schema.Forever}
		ctx := WithCaller(t.Context(), b.caller)
		if i%10 == 9 {
			target := &sent[i-1-random.IntN(9)]
			done, err := r.Revert(ctx, "d", Revert{Batch: target.id})
			check(t, err)
			b.id, b.kind, b.recordedAt, target.revertedAt = done.Batch, change.KindRevert, done.RecordedAt, done.RecordedAt
			sent = append(sent, b)
			continue
		}
		b.requestID, b.tag = fmt.Sprint("r", i), fmt.Sprint("t", random.IntN(2))
		labels := Labels{RequestID: b.requestID, Tag: b.tag}
		write := func() (Receipt, error) {
			return r.Upsert(ctx, "d", &Batch{Labels: labels, Columns: simpleColumns, Changes: rowsOf(1, i)})
		}
		if random.IntN(20) == 0 {
			b.kind, write = change.KindTruncate, func() (Receipt, error) { return r.Truncate(ctx, "d", Sweep{Labels: labels}) }
		}
		receipt, err := write()
		check(t, err)
		b.id, b.recordedAt = receipt.Batch, receipt.RecordedAt
		sent = append(sent, b)
	}
	emptyPages := 0
	for range 200 {
		sometimes := func(odds int, field func(sentBatch) string) string {
			if random.IntN(odds) > 0 {
				return ""
			}
			return field(sent[random.IntN(len(sent))])
		}
		f := BatchFilter{
			ID: sometimes(8, func(b sentBatch) string { return b.id }), Reverted: random.IntN(4) == 0,
			RequestID: sometimes(8, func(b sentBatch) string { return b.requestID }),
			Tag:       sometimes(2, func(b sentBatch) string { return b.tag }),
			Caller:    sometimes(2, func(b sentBatch) string { return b.caller }),
		}
		if random.IntN(2) == 0 {
			f.Kinds = []change.Kind{change.Kind(random.IntN(4))}
		}
		knownAt := sent[len(sent)-1-random.IntN(1+random.IntN(len(sent)))].recordedAt
		is := func(filter, value string) bool { return filter == "" || filter == value }
		var got, want []string
		for _, b := range slices.Backward(sent) {
			if is(f.ID, b.id) && is(f.RequestID, b.requestID) && is(f.Tag, b.tag) && is(f.Caller, b.caller) &&
				(f.Kinds == nil || f.Kinds[0] == b.kind) && (!f.Reverted || b.revertedAt <= knownAt) && b.recordedAt <= knownAt {
				want = append(want, b.id)
			}
		}
		for paging, more := (Paging{Size: 1 + random.IntN(30)}), true; more; more = paging.Token != "" {
			page, token, err := r.Batches(t.Context(), "d", f, knownAt, paging)
			check(t, err)
			for _, b := range page {
				got = append(got, b.ID)
			}
			if len(page) == 0 && token != "" {
				emptyPages++
			}
			paging.Token = token
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v:\ngot  %v\nwant %v", f, got, want)
		}
	}
	if emptyPages == 0 {
		t.Error("no page has stopped short of the end of the log")
	}
}

func TestARevertNamesItsFirstBatches(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	var ids []string
	for i := range changelog.NamedReverts + 2 {
		batch := &Batch{Labels: Labels{Tag: "t"}, Columns: simpleColumns, Changes: rowsOf(1, i)}
		receipt, err := r.Upsert(t.Context(), "d", batch)
		check(t, err)
		ids = append(ids, receipt.Batch)
	}
	done, err := r.Revert(t.Context(), "d", Revert{Tag: "t"})
	check(t, err)
	page, _, err := r.Batches(t.Context(), "d", BatchFilter{ID: done.Batch}, Current, Paging{})
	check(t, err)
	if page[0].RevertsCount != len(ids) || !slices.Equal(page[0].Reverts, ids[:changelog.NamedReverts]) {
		t.Fatalf("%+v", page[0])
	}
}
