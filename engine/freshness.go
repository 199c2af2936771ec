package engine

import (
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
}

// Freshness returns that of every dimension, in order of name. It reads only the catalog, and waits for no writer.
func (e *Engine) Freshness(ctx context.Context) (all []Freshness, err error) {
	err = e.catalog.WithView(ctx, func(view store.View) error {
		all = nil
		return e.catalog.Each(ctx, view, func(d *catalog.Dimension) {
			f := Freshness{Dimension: d.Schema.Name, LastBatch: schema.Forever}
			if d.FedAt != 0 {
				f.LastBatch, f.Age = d.FedAt, time.Duration(max(0, e.now()-d.FedAt))*time.Microsecond
			}
			all = append(all, f)
		})
	})
	return all, err
}
