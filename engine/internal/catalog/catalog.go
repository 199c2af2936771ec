// Package catalog finds a dimension in a store, and commits writes to it.
//
// Each dimension has one Record in the catalog, and every commit rewrites that record. A commit succeeds only if the
// record is still the one that was read. This version check is all that keeps concurrent writers correct:
//
//	err := c.With(ctx, "customers", func(d *catalog.Dimension) error {
//		was, err := d.Get(store.Heads, key)
//		...
//		commit := d.Begin()
//		commit.Write(store.Heads, key, was, value)
//		return commit.Send(ctx) // if another commit came first, With calls this function again
//	})
package catalog

import (
	"context"
	"errors"
	"sync"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/quote"
)

// Space holds the Record of each dimension, under its name.
var Space = store.Space{Table: store.Catalog}

// Creations names the record that is the version check for creating a dimension. Without it, two dimensions whose
// tables collide could be created at the same time. It sorts before every dimension.
const Creations = "#"

// A Catalog finds the dimensions in a store. It is safe for concurrent use.
type Catalog struct {
	Store store.Store
	Now   func() schema.Time
	// ClockSkew is how far ahead of its batch a change may be dated without being scheduled.
	ClockSkew schema.Time
	// OnFull is called when a full disk leaves a batch unfinished.
	OnFull func()
	// cached maps a dimension's id to the *Metadata that was last loaded.
	cached sync.Map
	// waiting maps a dimension's id to the channel that its next commit closes.
	waiting sync.Map
}

// Forget frees what is cached of a dimension that has been dropped.
func (c *Catalog) Forget(id uint64) { c.cached.Delete(id) }

// WithView calls step with a view, and with a new one for as long as step reports a conflict.
func (c *Catalog) WithView(ctx context.Context, step func(store.View) error) error {
	for {
		err := func() error {
			view, err := c.Store.View(ctx)
			if err != nil {
				return err
			}
			defer view.Close()
			return step(view)
		}()
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// With is WithView for a step on one dimension.
func (c *Catalog) With(ctx context.Context, name string, step func(*Dimension) error) error {
	return c.WithView(ctx, func(view store.View) error {
		d, err := c.Load(ctx, view, name)
		if err != nil {
			return err
		}
		return step(d)
	})
}

// Each visits the dimensions in order of name.
func (c *Catalog) Each(ctx context.Context, view store.View, visit func(*Dimension)) error {
	for record, err := range view.Scan(ctx, Space, "", Creations+"\x00") {
		if err != nil {
			return err
		}
		d, err := c.Load(ctx, view, record.Name)
		if err != nil {
			return err
		}
		visit(d)
	}
	return nil
}

// Load reads a dimension from a view, or refuses its name.
func (c *Catalog) Load(ctx context.Context, view store.View, name string) (*Dimension, error) {
	records, err := view.Get(ctx, Space, name)
	if err != nil {
		return nil, err
	}
	if records[0] == "" || name == Creations {
		return nil, refusal.New(refusal.DimensionNotFound, "there is no dimension %s", quote.Text(name))
	}
	d := &Dimension{catalog: c, Ctx: ctx, View: view, Stored: records[0]}
	if err := d.decode(d.Stored); err != nil {
		return nil, err
	}
	d.KnownBatch, d.Now = d.Batch, max(c.Now(), d.LoggedUntil())
	numbers := metadataVersion{d.Definition, d.SweepCount, d.SweepBatch}
	cached, _ := c.cached.Load(d.ID)
	if s, ok := cached.(*Metadata); ok && s.version == numbers {
		d.Metadata = s
	} else {
		d.Metadata, err = d.loadMetadata(numbers)
		if err != nil {
			return nil, err
		}
		c.cached.Store(d.ID, d.Metadata)
	}
	if d.HalfApplied() || (d.IsInterleaved() && d.Applied > 0) {
		reached, err := d.Get(store.Staged, AppliedKeyName)
		d.AppliedKey = schema.Key(reached)
		return d, err
	}
	return d, nil
}

// Await returns a channel that the next commit of a dimension closes.
func (c *Catalog) Await(id uint64) <-chan struct{} {
	committed, _ := c.waiting.LoadOrStore(id, make(chan struct{}))
	return committed.(chan struct{})
}

// Wake tells those who wait for a dimension's next commit.
func (c *Catalog) Wake(id uint64) {
	if committed, ok := c.waiting.LoadAndDelete(id); ok {
		close(committed.(chan struct{}))
	}
}
