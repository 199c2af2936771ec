package engine

import (
	"context"
	"errors"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/store"
)

// stage runs plan, which stages a batch, and then applies or discards the staged pages, even if the caller has gone.
// The caller holds the dimension's lock.
func (e *Engine) stage(d *catalog.Dimension, plan func(*staging.Writer) error) error {
	err := plan(staging.Begin(d, e.sizes.Sizes))
	if errors.Is(err, store.ErrConflict) {
		return err
	}
	if unfinished := e.finish(context.WithoutCancel(d.Ctx), d.Schema.Name); err == nil {
		err = unfinished
	}
	return err
}

func (e *Engine) applyNext(d *catalog.Dimension) (left *catalog.Record, _ error) {
	c := d.Begin()
	if err := staging.ApplyNext(c, e.sizes.Sizes); err != nil {
		return nil, err
	}
	return &c.Record, c.Send(d.Ctx)
}

// finish does what is pending in a dimension, or discards its staged pages.
func (e *Engine) finish(ctx context.Context, name string) error {
	for {
		var left catalog.Record
		err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
			left = d.Record
			if !d.Unfinished() || d.AwaitsPurge() {
				return nil
			}
			_, err := e.applyNext(d)
			return err
		})
		if err == nil && left.AwaitsPurge() {
			err = e.purgeErased(ctx, name, nil)
		}
		if err != nil || !left.Unfinished() {
			return err
		}
	}
}
