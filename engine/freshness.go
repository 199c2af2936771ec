package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// A Freshness says when a dimension last had a batch that brought rows: an upsert, a snapshot, a truncate or a refresh.
type Freshness struct {
	Dimension string
	// LastBatch is Forever if there has been none. Age is then 0.
	LastBatch schema.Time
	Age       time.Duration
	// LatestBatch is the id of the newest batch of any kind up to which every batch has reached all its keys, or empty.
	// So whatever was read before it changed may be stale, and nothing else is.
	LatestBatch string
}

// Freshness returns that of every dimension, in order of name. It reads no key, and waits for no writer.
func (e *Engine) Freshness(ctx context.Context) (all []Freshness, err error) {
	err = e.catalog.WithView(ctx, func(view store.View) error {
		var failure error
		all = nil
		err := e.catalog.Each(ctx, view, func(d *catalog.Dimension) {
			latest, err := latestBatchID(d)
			f := Freshness{Dimension: d.Schema.Name, LastBatch: schema.Forever, LatestBatch: latest}
			if d.FedAt != 0 {
				f.LastBatch, f.Age = d.FedAt, time.Duration(max(0, e.now()-d.FedAt))*time.Microsecond
			}
			all, failure = append(all, f), cmp.Or(failure, err)
		})
		return cmp.Or(err, failure)
	})
	return all, err
}

func latestBatchID(d *catalog.Dimension) (string, error) {
	latest := d.Batch
	if d.HalfApplied() {
		latest = d.PendingBatch() - 1
	}
	if latest == 0 {
		return "", nil
	}
	ids, err := batchIDs(d, []uint64{latest})
	return ids[latest], err
}
