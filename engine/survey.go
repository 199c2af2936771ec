package engine

import (
	"context"
	"errors"
	"iter"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// A sweep can touch every key, so it takes many commits:
//
//  1. The survey walks the keys and the snapshot's rows side by side, and stages pages
//     with the changes of the keys that are affected. Readers see nothing of it.
//  2. One commit accepts the sweep: it logs the batch and adds it to the dimension's sweeps.
//  3. Each further commit applies a page and moves the reached key. See finishSweep.
//
// Whoever next writes to the dimension, or opens the store, finishes an accepted sweep
// and discards the pages of any other.

type sweepRequest struct {
	Sweep
	kind batchKind

	// For a snapshot:
	force     bool
	parsedFor counters
	rows      spill.Sorter // key to the row's index and cells
	count     int
	content   digest
	err       error
}

// Without force, a snapshot may not delete more than half of this many live rows or more.
const guardedRows = 20

func (e *Engine) commitSweep(ctx context.Context, name string, r *sweepRequest) (receipt Receipt, err error) {
	content := r.content
	content.add([]uint64{uint64(r.kind), stampOf(r.Time), r.Sequence}, r.Tag)
	err = e.takeTurn(ctx, name, func(d *dimension) error {
		a, err := r.recall(d, content.String())
		if err != nil {
			return err
		}
		if a == nil {
			s := survey{commit: d.begin(), engine: e, request: r, answer: answer{content: content.String()}}
			if err = s.run(ctx); errors.Is(err, store.ErrConflict) {
				return err
			}
			// Accepted or refused, what is staged is seen through even if the caller has gone.
			if unfinished := e.finishSweep(context.WithoutCancel(ctx), name); err == nil {
				err = unfinished
			}
			a = &s.answer
		}
		receipt = a.Receipt
		receipt.Batch = d.batchID(a.batch)
		return err
	})
	if err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// recall returns the first answer if the request is a repeat, or else nil.
func (r *sweepRequest) recall(d *dimension, content string) (a *answer, err error) {
	var record string
	if r.RequestID != "" {
		record, err = d.get(store.Requests, r.requestName())
	}
	if err == nil {
		a, err = recall(record)
	}
	if err == nil && a != nil {
		err = a.checkRepeat(r.Labels, content)
	}
	return a, err
}

// A survey takes a sweep through its first two steps.
type survey struct {
	*commit
	engine  *Engine
	request *sweepRequest
	sweep   timeline.Sweep
	answer  answer

	page   []byte
	unsent int // bytes of pages in the commit
}

func (s *survey) run(ctx context.Context) error {
	r, now := s.request, s.engine.now()
	if err := s.checkRequest(now); err != nil {
		return err
	}
	s.sweep = timeline.Sweep{Position: timeline.Position{Sequence: r.Sequence, Batch: s.batch + 1}, Truncate: r.kind == truncateBatch}
	if r.Time != nil {
		s.sweep.Time = *r.Time
	} else {
		s.sweep.Time = s.tick(now)
	}
	if err := s.walk(ctx); err != nil {
		return err
	}
	a := &s.answer
	if live := a.Unchanged + a.Updated + a.Deleted; r.kind == snapshotBatch && !r.force && live >= guardedRows && 2*a.Deleted > live {
		return refuse(SnapshotNeedsForce, "the snapshot would delete %d of %d live rows: set force if it is complete", a.Deleted, live)
	}

	s.closePage()
	s.batch++
	s.sweeps++
	s.accepted = s.staged > 0
	a.batch, a.Accepted, a.RecordedAt = s.batch, r.count, s.tick(s.engine.now())
	s.write(store.Sweeps, wire.Ordered(s.batch), "", encodeSweep(s.sweep))
	s.log(s.batch, 0, &batchHeader{r.kind, a.RecordedAt, r.Tag}, nil)
	if r.RequestID != "" {
		s.write(store.Requests, r.requestName(), "", a.encode())
	}
	return s.engine.send(ctx, s.commit)
}

func (s *survey) checkRequest(now schema.Time) error {
	r, d := s.request, s.from
	if r.Time != nil && (*r.Time < schema.MinTime || *r.Time > schema.MaxTime) {
		return refuse(InvalidRequest, "the time is outside the years 1 to 9999")
	}
	if cause := tooFarAhead(d.schema, r.Time, now); cause != "" {
		return refuse(InvalidRequest, "time %s %s", r.Time, cause)
	}
	switch {
	case r.kind == truncateBatch:
	case r.parsedFor.id != d.id || r.parsedFor.definition != d.definition:
		return refuse(DimensionChanged, "dimension %s was defined anew while the snapshot arrived: send it again", d.schema.Name)
	case r.count == 0 && !r.force:
		return refuse(SnapshotNeedsForce, "the snapshot is empty: set force if the source really has no rows")
	}
	return nil
}

// walk visits every key that is stored or in the snapshot, in order.
func (s *survey) walk(ctx context.Context) error {
	d := s.from
	nextHead, stop := iter.Pull2(d.view.Scan(ctx, d.space(store.Heads), "", ""))
	defer stop()
	head, err, more := nextHead()
	// visitBefore visits the stored keys below key, or all that are left if it is empty.
	visitBefore := func(key string) error {
		for ; err == nil && more && (key == "" || head.Name < key); head, err, more = nextHead() {
			if err := s.visit(ctx, head, nil); err != nil {
				return err
			}
		}
		return err
	}

	var previous spill.Pair
	for row, failure := range s.request.rows.All() {
		if failure != nil {
			return failure
		}
		fields := wire.NewReader(row.Value)
		index, cells := fields.Ordered(), schema.Cells(fields.Rest())
		if row.Key == previous.Key {
			first := wire.NewReader(previous.Value)
			return refuse(InvalidChange, "rows %d and %d both have the key %s", first.Ordered(), index, d.schema.DescribeKey(schema.Key(row.Key)))
		}
		previous = row
		if err := visitBefore(row.Key); err != nil {
			return err
		}
		record := store.Record{Name: row.Key}
		if more && head.Name == row.Key {
			record = head
			head, err, more = nextHead()
		}
		if err := s.visit(ctx, record, &cells); err != nil {
			return err
		}
	}
	return visitBefore("")
}

// visit counts what the sweep does to a key, and stages its changes.
func (s *survey) visit(ctx context.Context, head store.Record, row *schema.Cells) error {
	effect, changes, err := s.from.keyRecord(schema.Key(head.Name), head.Value).timeline().Survey(s.sweep, row)
	switch a := &s.answer; effect {
	case timeline.Inserted:
		a.Inserted++
	case timeline.Updated:
		a.Updated++
	case timeline.Unchanged:
		a.Unchanged++
	case timeline.Deleted:
		a.Deleted++
	case timeline.Absent:
	}
	if err != nil || len(changes) == 0 {
		return err
	}
	var buffer [512]byte
	s.page = wire.AppendString(wire.AppendString(s.page, head.Name), timeline.AppendChanges(buffer[:0], changes))
	if len(s.page) < s.engine.sizes.pageBytes {
		return nil
	}
	if s.closePage(); s.unsent < s.engine.sizes.stageBytes {
		return nil
	}
	s.unsent = 0
	return s.engine.send(ctx, s.commit)
}

func (s *survey) closePage() {
	if len(s.page) > 0 {
		s.write(store.Staged, pageName(s.staged), "", string(s.page))
		s.staged++
		s.unsent += len(s.page)
		s.page = s.page[:0]
	}
}
