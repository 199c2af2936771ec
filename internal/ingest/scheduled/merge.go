package scheduled

import (
	"context"
	"fmt"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// merge stores the rows of a query that has a time column.
func (r *run) merge(ctx context.Context, rows source.Rows, l *source.Layout, timeColumn int) (engine.Receipt, error) {
	merge, err := r.engine.BeginMerge(ctx, r.Dimension, engine.MergeOptions{
		Tag: r.Tag, TagPrefix: r.tagPrefix(), Time: r.progress.Clock, Full: r.Full, Force: r.force,
	})
	if err != nil {
		return engine.Receipt{}, err
	}
	defer merge.Close()
	for {
		row, err := rows.Next()
		if row == nil && err == nil {
			return merge.Commit(ctx)
		}
		var c change.Change
		if err == nil {
			c.Time, err = r.date(row[timeColumn])
		}
		if err == nil {
			c.Values, err = l.Cells(row, nil)
		}
		if err == nil {
			err = merge.Add(l.Columns, l.Added, c)
		}
		if err != nil {
			return engine.Receipt{}, err
		}
	}
}

// date returns a row's time, or nil if that is null, and notes it as seen.
func (r *run) date(value schema.Literal) (none *schema.Time, _ error) {
	if value.Kind == schema.Null {
		return none, nil
	}
	t, err := schema.ParseTime(value.Text)
	if err != nil {
		return nil, fmt.Errorf("row %d: column %s: %w", r.Rows-1, quote.Text(r.TimeColumn), err)
	}
	// A time that has not come says nothing of which rows have been seen.
	if seen := r.progress.Seen; t <= r.progress.Clock && (seen == nil || t > *seen) {
		r.progress.Seen = &t
	} else if t > r.progress.Clock+schema.ClockSkew {
		r.Ahead++
	}
	return &t, nil
}
