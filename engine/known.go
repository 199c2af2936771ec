package engine

import (
	"context"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/schema"
)

// A ReadOption changes what a read sees.
type ReadOption func(*catalog.Dimension)

// AsReceived has a read answer as if every column were of type 2, if it is on.
func AsReceived(on bool) ReadOption {
	return func(d *catalog.Dimension) {
		if on {
			d.ReadAsReceived()
		}
	}
}

// withKnown runs a read that sees only the batches which were recorded, and not reverted, by knownAt.
func (e *Engine) withKnown(
	ctx context.Context, name string, knownAt schema.Time, step func(*catalog.Dimension) error, options ...ReadOption,
) error {
	return e.withRows(ctx, name, func(d *catalog.Dimension) error {
		if err := changelog.SetKnownAt(d, knownAt, e.now()); err != nil {
			return err
		}
		for _, option := range options {
			option(d)
		}
		return step(d)
	})
}

// pastViews serves a request whose lookups each have their own known_at.
type pastViews struct {
	present, past *catalog.Dimension
	now           schema.Time
}

// at returns the dimension as it was known at a time. It is valid until the next call.
func (p *pastViews) at(knownAt schema.Time) (*catalog.Dimension, error) {
	if p.past == nil {
		p.past = new(*p.present)
		p.past.RecordedAt = map[uint64]schema.Time{}
	}
	return p.past, changelog.SetKnownAt(p.past, knownAt, p.now)
}
