package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/internal/wire"
)

// A BatchInfo describes a batch. One that retention has trimmed from the log has only the start of its ID.
type BatchInfo struct {
	ID         string
	Kind       change.Kind
	RecordedAt schema.Time // Forever if it was trimmed
	Tag        string
	// Caller is the name that WithCaller gave its request.
	Caller string
	// Changes counts an upsert's changes, a snapshot's rows, the changes that a revert took back, an erasure's keys
	// or the versions that a refresh altered.
	Changes int
	// Earliest is the earliest time among its changes, or Forever.
	Earliest   schema.Time
	RevertedBy string
	// A revert counts the batches that it retracted, and has the ids of the first few.
	RevertsCount int
	Reverts      []string
}

// WithCaller has the batches that are written under a context record who sent them.
func WithCaller(ctx context.Context, name string) context.Context {
	return changelog.WithCaller(ctx, name)
}

// batchNumberIn returns 0 for text that is no batch's id.
func batchNumberIn(id string) uint64 {
	_, rest, _ := strings.Cut(id, "-")
	digits, _, _ := strings.Cut(rest, "-")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}

// parseBatchID returns the number of the batch with an id. The id ends in the batch's time, which cannot be checked
// once the batch has left the log.
func parseBatchID(d *catalog.Dimension, id string) (uint64, error) {
	if number := batchNumberIn(id); number > 0 && number <= d.Batch {
		ids, err := batchIDs(d, []uint64{number})
		if err != nil || ids[number] == id || (number <= d.Trimmed && strings.HasPrefix(id, ids[number]+"-")) {
			return number, err
		}
	}
	return 0, refusal.New(refusal.BatchNotFound, "dimension %s has no batch %s", d.Schema.Name, quote.Text(id))
}

func refuseUnknownTag(d *catalog.Dimension, tag string) error {
	return refusal.New(refusal.BatchNotFound, "dimension %s has no batch with the tag %s in its log",
		d.Schema.Name, quote.Text(tag))
}

// loggedHeaders returns, by number, the headers of those among the batches that are in the log.
func loggedHeaders(d *catalog.Dimension, batches []uint64) (map[uint64]*changelog.Header, error) {
	kept := slices.Compact(slices.Sorted(slices.Values(batches)))
	kept = slices.DeleteFunc(kept, func(batch uint64) bool { return batch <= d.Trimmed })
	headers, err := changelog.ReadHeaders(d, kept)
	byNumber := make(map[uint64]*changelog.Header, len(headers))
	for i := range headers {
		byNumber[kept[i]] = &headers[i]
	}
	return byNumber, err
}

// idOfBatch takes a nil header for a batch that has left the log, and then returns only the start of its id.
func idOfBatch(d *catalog.Dimension, batch uint64, h *changelog.Header) string {
	if h == nil {
		return string(d.AppendBatchNumber(nil, batch))
	}
	return d.BatchID(batch, h.RecordedAt)
}

// batchIDs returns the batches' ids by number.
func batchIDs(d *catalog.Dimension, batches []uint64) (map[uint64]string, error) {
	headers, err := loggedHeaders(d, batches)
	ids := map[uint64]string{}
	for _, batch := range batches {
		ids[batch] = idOfBatch(d, batch, headers[batch])
	}
	return ids, err
}

// describeBatches returns the batches' descriptions by number.
func describeBatches(d *catalog.Dimension, batches []uint64) (map[uint64]*BatchInfo, error) {
	headers, err := loggedHeaders(d, batches)
	if err != nil {
		return nil, err
	}
	var named []uint64
	for _, h := range headers {
		if h.Reverted > d.KnownBatch {
			h.Reverted = 0
		}
		named = append(append(named, h.Reverted), h.Reverts...)
	}
	ids, err := batchIDs(d, named)
	infos := map[uint64]*BatchInfo{}
	for _, batch := range batches {
		h := headers[batch]
		info := &BatchInfo{ID: idOfBatch(d, batch, h), RecordedAt: schema.Forever, Earliest: schema.Forever}
		infos[batch] = info
		if h == nil {
			continue
		}
		info.Kind, info.RecordedAt, info.Tag, info.Caller = h.Kind, h.RecordedAt, h.Tag, h.Caller
		info.Changes, info.Earliest, info.RevertsCount = h.Changes, h.Earliest, h.RevertsCount
		if h.Reverted != 0 {
			info.RevertedBy = ids[h.Reverted]
		}
		for _, reverted := range h.Reverts {
			info.Reverts = append(info.Reverts, ids[reverted])
		}
	}
	return infos, err
}

// A BatchFilter picks the batches that pass each of its fields that is set.
type BatchFilter struct {
	ID, RequestID, Tag, Caller string
	Kinds                      []change.Kind
	Reverted                   bool
}

func (f *BatchFilter) passes(b *BatchInfo) bool {
	return (f.ID == "" || f.ID == b.ID) && (f.Tag == "" || f.Tag == b.Tag) && (f.Caller == "" || f.Caller == b.Caller) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, b.Kind)) && (!f.Reverted || b.RevertedBy != "")
}

// candidates returns up to count batches that may pass, from newest backwards. It uses an index if there is one.
func (f *BatchFilter) candidates(d *catalog.Dimension, newest uint64, count int) ([]uint64, error) {
	var only uint64
	switch {
	case f.RequestID != "":
		a, err := firstReceipt(d, Labels{RequestID: f.RequestID})
		if a == nil || err != nil {
			return nil, err
		}
		only = a.batch
	case f.ID != "":
		only = batchNumberIn(f.ID)
	default:
		return changelog.Newest(d, f.Tag, newest, count)
	}
	if only <= d.Trimmed || only > newest {
		return nil, nil
	}
	return []uint64{only}, nil
}

// Batches returns a page of the batches that pass a filter, newest first. A page that is not the last may be empty.
func (e *Engine) Batches(
	ctx context.Context, name string, filter BatchFilter, knownAt schema.Time, paging Paging,
) (page []*BatchInfo, nextToken string, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		p, bookmark, err := newPager(d, paging, "batches", fmt.Sprintf("%#v", filter), knownAt)
		if err != nil {
			return err
		}
		newest := d.KnownBatch
		if bookmark.More() {
			newest = min(newest, bookmark.Uint())
		}
		page, nextToken = nil, ""
		for seen := 0; ; {
			count := min(p.size+1+seen, maxPageSize+1) // more at a time if few pass
			batches, err := filter.candidates(d, newest, count)
			if err != nil {
				return err
			}
			infos, err := describeBatches(d, batches)
			if err != nil {
				return err
			}
			for _, batch := range batches {
				b := infos[batch]
				passes := filter.passes(b)
				if (seen >= e.sizes.pageWork && !passes) || (passes && !p.fits(sizeOfBatch(b))) {
					nextToken = p.token(wire.AppendUint(nil, batch))
					return nil
				} else if passes {
					page = append(page, b)
				}
				seen, newest = seen+1, batch-1
			}
			if len(batches) < count {
				return nil
			}
		}
	})
	return page, nextToken, err
}

// sizeOfBatch is at least what a batch takes in an answer.
func sizeOfBatch(b *BatchInfo) int { return len(b.Tag) + len(b.Caller) + 64*(3+len(b.Reverts)) }
