package engine

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/spill"
)

type sweepRequest struct {
	Sweep
	kind change.Kind

	// For a snapshot:
	force     bool
	parsedFor catalog.Record
	extended  *schema.Schema // is set if it adds columns to that definition
	width     int            // of the schema that its rows were read by
	rows      spill.Sorter   // key to the row's index and cells
	count     int
	content   digest
	err       error
}

// extend returns the dimension with the columns that the snapshot adds.
func (r *sweepRequest) extend(d *catalog.Dimension) *catalog.Dimension {
	if r.extended == nil {
		return d
	}
	return d.Extend(r.extended)
}

// Without force, a snapshot may not delete more than half of this many live rows or more.
const minCheckedRows = 20

// checkDeletes is the guard against a snapshot that has lost rows.
func (r *sweepRequest) checkDeletes(a *Receipt) error {
	live := a.Unchanged + a.Updated + a.Deleted
	switch {
	case r.kind != change.KindSnapshot || r.force:
	case r.count == 0:
		return refusal.New(refusal.SnapshotNeedsForce, "the snapshot is empty: set force if the source really has no rows")
	case live >= minCheckedRows && 2*a.Deleted > live:
		return refusal.New(refusal.SnapshotNeedsForce,
			"the snapshot would delete %d of %d live rows: set force if it is complete", a.Deleted, live)
	}
	return nil
}

func (e *Engine) commitSweep(ctx context.Context, name string, r *sweepRequest) (Receipt, error) {
	content := r.content
	content.add([]uint64{uint64(r.kind), stampOf(r.Time), r.Sequence}, r.Tag)
	var a *storedReceipt
	var of catalog.Record
	if err := e.interleave(ctx, name, func(c *catalog.Commit) (_ batchPlan, err error) {
		of = c.Record
		a, err = firstReceipt(c.From, r.Labels)
		switch err := cmp.Or(c.From.CheckWritable(), err); {
		case err != nil:
			return nil, err
		case a != nil:
			return nil, a.checkRepeat(r.Labels, content.String())
		}
		a = &storedReceipt{content: content.String(), definition: r.parsedFor.Definition}
		plan, err := e.planSweep(c, r, a)
		if err != nil {
			return nil, err
		}
		return plan, nil
	}); err != nil {
		return Receipt{}, err
	}
	receipt := a.Receipt
	receipt.Batch = of.BatchID(a.batch, a.RecordedAt)
	return receipt, nil
}

// check refuses a request whose time or rows no longer suit the dimension.
func (r *sweepRequest) check(d *catalog.Dimension, now schema.Time) error {
	if r.Time != nil && (*r.Time < schema.MinTime || *r.Time > schema.MaxTime) {
		return refusal.New(refusal.InvalidRequest, "the time is outside the years 1 to 9999")
	}
	if cause := change.TooFarAhead(d.Schema, r.Time, now); cause != "" {
		return refusal.New(refusal.InvalidRequest, "time %s %s", r.Time, cause)
	}
	if r.Time != nil {
		if err := d.CheckHorizon("time", *r.Time, now); err != nil {
			return err
		}
	}
	switch {
	case r.kind == change.KindTruncate:
	case r.parsedFor.ID != d.ID:
		return refusal.New(refusal.DimensionChanged,
			"dimension %s was dropped and defined anew while the snapshot arrived: send it again", d.Schema.Name)
	case r.extended != nil && r.parsedFor.Definition != d.Definition:
		return refusal.New(refusal.DimensionChanged,
			"dimension %s was altered while a snapshot that adds columns arrived: send it again", d.Schema.Name)
	}
	return nil
}
