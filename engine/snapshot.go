package engine

import (
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// A Sweep is a snapshot or a truncate: a write that applies to every key. It says when that takes effect.
type Sweep struct {
	Labels
	// Time is nil if the engine is to stamp it.
	Time     *schema.Time
	Sequence uint64
	// Source is for a snapshot. One that the engine stamps is always undated.
	Source
	// AddColumns is for a snapshot, and as in Batch.
	AddColumns []schema.Column
}

// Truncate deletes every key, also those whose older changes only arrive later.
func (e *Engine) Truncate(ctx context.Context, name string, sweep Sweep) (Receipt, error) {
	if err := sweep.check(); err != nil {
		return Receipt{}, err
	}
	return e.commitSweep(ctx, name, &sweepRequest{Sweep: sweep, kind: change.KindTruncate})
}

// A Snapshot gathers every row of a dimension, in bounded memory. Nothing is written, and
// no writer waits, until Commit. It is for one goroutine, and must be closed.
type Snapshot struct {
	engine  *Engine
	schema  *schema.Schema
	request sweepRequest
}

// BeginSnapshot starts a snapshot. force allows one that is empty or deletes most rows.
func (e *Engine) BeginSnapshot(ctx context.Context, name string, sweep Sweep, force bool) (*Snapshot, error) {
	if err := sweep.check(); err != nil {
		return nil, err
	}
	s := &Snapshot{engine: e, request: sweepRequest{Sweep: sweep, kind: change.KindSnapshot, force: force}}
	s.request.rows = e.newSorter()
	if err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		if err := d.CheckWritable(); err != nil {
			return err
		}
		s.schema, s.request.parsedFor = d.Schema, d.Record
		// A repeat is read as the first request was.
		first, err := firstReceipt(d, sweep.Labels)
		if err == nil && first != nil && first.definition != d.Definition {
			s.request.parsedFor.Definition = first.definition
			s.schema, err = d.LoadSchema(first.definition)
		}
		return err
	}); err != nil {
		return nil, err
	}
	if err := s.Extend(sweep.AddColumns); err != nil {
		return nil, err
	}
	return s, nil
}

// Extend adds the columns that the schema lacks. The rows so far stay as they are, since they leave out their nulls.
func (s *Snapshot) Extend(columns []schema.Column) error {
	extended, err := extend(s.schema, columns)
	if extended != s.schema {
		s.schema, s.request.extended = extended, extended
	}
	s.request.width = s.schema.Width
	return err
}

// Add takes rows, of which only Values and Unreadable count. columns are the names that
// their cells refer to. After an error the snapshot cannot be committed.
func (s *Snapshot) Add(columns []string, rows []change.Change) error {
	noRoom := s.Extend(change.NewColumns(s.schema, columns, rows))
	p, r := change.NewParser(s.schema, columns), &s.request
	p.OmitNulls, p.NoRoom, p.AddsColumns = true, noRoom, len(r.AddColumns) > 0
	for i := 0; i < len(rows) && r.err == nil; i++ {
		row := change.Change{Op: timeline.Replace, Values: rows[i].Values, Unreadable: rows[i].Unreadable}
		key, cells, f := p.Parse(&row)
		if f != nil {
			f.Index = r.count
			r.err = f.Refusal("row", &row, columns)
			break
		}
		if r.RequestID != "" {
			r.content.add(nil, string(key), string(cells))
		}
		r.err = r.rows.Add(spill.Pair{Key: string(key), Value: wire.Ordered(uint64(r.count)) + string(cells)})
		r.count++
	}
	return r.err
}

// Commit returns once the snapshot is on disk and applied.
func (s *Snapshot) Commit(ctx context.Context) (Receipt, error) {
	if s.request.err != nil {
		return Receipt{}, s.request.err
	}
	return s.engine.commitSweep(ctx, s.schema.Name, &s.request)
}

// DryRun refuses and counts as Commit would, but writes nothing. No writer waits for it.
func (s *Snapshot) DryRun(ctx context.Context) (Receipt, error) {
	if s.request.err != nil {
		return Receipt{}, s.request.err
	}
	var a storedReceipt
	err := s.engine.betweenBatches(ctx, s.schema.Name, func(d *catalog.Dimension) error {
		a = storedReceipt{Receipt: Receipt{RecordedAt: schema.Forever, Accepted: s.request.count}}
		c := d.Begin()
		plan, err := s.engine.planSweep(c, &s.request, &a)
		if err != nil {
			return err
		} else if err := dryRunOf(plan, d); err != nil {
			return err
		}
		c.NextTime(plan.now)
		if plan.isScheduled(c) {
			a.Scheduled = 1
		}
		return s.request.checkDeletes(&a.Receipt)
	})
	return a.Receipt, err
}

// Close frees what the snapshot holds.
func (s *Snapshot) Close() { s.request.rows.Close() }
