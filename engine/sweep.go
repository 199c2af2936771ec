package engine

import (
	"cmp"
	"context"
	"iter"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/schedule"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/internal/suppression"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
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

func (e *Engine) commitSweep(ctx context.Context, name string, r *sweepRequest) (receipt Receipt, err error) {
	content := r.content
	content.add([]uint64{uint64(r.kind), stampOf(r.Time), r.Sequence}, r.Tag)
	err = e.withLock(ctx, name, func(d *catalog.Dimension) error {
		if err := d.CheckWritable(); err != nil {
			return err
		}
		a, err := firstReceipt(d, r.Labels)
		if err != nil {
			return err
		}
		if a != nil {
			err = a.checkRepeat(r.Labels, content.String())
		} else {
			a = &storedReceipt{content: content.String(), definition: r.parsedFor.Definition}
			err = e.stage(r.extend(d), func(st *staging.Writer) error {
				return (&sweepPlan{Writer: st, engine: e, request: r, answer: a}).run()
			})
		}
		receipt = a.Receipt
		receipt.Batch = d.BatchID(a.batch, a.RecordedAt)
		return err
	})
	if err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// A sweepPlan works out what a sweep does to each key, and stages it. It walks the stored keys and the snapshot's rows
// side by side, both in order of key.
type sweepPlan struct {
	*staging.Writer
	engine  *Engine
	request *sweepRequest
	sweep   timeline.Sweep
	answer  *storedReceipt
	// dryRun is set if the plan only counts.
	dryRun bool
	// sourceBatches is nil unless the snapshot may repeat an earlier one, and is to keep corrections.
	sourceBatches *sourceBatches

	// The keys that are yet to be visited, and their rows in the snapshot or nil:
	keys []keyrecord.Key
	rows []*schema.Cells
	// skips has the indexes of the keys that the snapshot leaves unchanged.
	skips map[int]bool
	size  int
}

func (s *sweepPlan) run() error {
	r, now := s.request, s.engine.now()
	if err := s.checkRequest(now); err != nil {
		return err
	}
	position := timeline.Position{Sequence: r.Sequence, Batch: s.Batch + 1}
	if r.extended != nil {
		position.Batch++ // the new columns come first
	}
	s.sweep = timeline.Sweep{Position: position, Truncate: r.kind == change.KindTruncate, Width: r.width}
	at := cmp.Or(r.Time, s.firstStamp(now))
	if at != nil {
		s.sweep.Time = *at
	} else {
		s.sweep.Time = s.NextTime(now)
	}
	if r.KeepCorrections && r.kind == change.KindSnapshot && at != nil {
		s.sourceBatches = batchesOf(s.From, r.Source, r.Tag, s.sweep.Batch)
	}
	if err := s.walk(); err != nil {
		return err
	}
	if err := r.checkDeletes(&s.answer.Receipt); err != nil {
		return err
	}
	if s.dryRun {
		s.NextTime(now)
		s.noteScheduled()
		return nil
	}
	return s.accept()
}

func (s *sweepPlan) noteScheduled() {
	s.sweep.Scheduled = s.From.Schema.Order == schema.OrderTime && s.sweep.Time > s.ScheduledAfter()
	if s.sweep.Scheduled {
		s.answer.Scheduled = 1
		schedule.Add(s.Commit, schedule.Entry{Position: s.sweep.Position})
	}
}

func (s *sweepPlan) accept() error {
	r, a := s.request, s.answer
	if r.extended != nil {
		if err := logNewColumns(s.Commit, s.engine.now()); err != nil {
			return err
		}
		a.definition = s.Definition
	}
	h := changelog.Header{Kind: r.kind, Tag: r.Tag, Changes: r.count - a.Suppressed, Earliest: s.sweep.Time}
	s.Accept(&h, catalog.ApplyChanges, s.engine.now())
	s.noteScheduled()
	s.SweepCount, s.SweepBatch = s.SweepCount+1, s.Batch
	a.batch, a.Accepted, a.RecordedAt = s.Batch, r.count, h.RecordedAt
	s.Write(store.Sweeps, wire.Ordered(s.Batch), "", catalog.EncodeSweep(s.sweep))
	if r.RequestID != "" {
		s.Write(store.Requests, r.requestName(), "", a.encode())
	}
	return s.Send(s.From.Ctx)
}

func (s *sweepPlan) checkRequest(now schema.Time) error {
	r := s.request
	if r.Time == nil && s.isUnsequenced() {
		return refusal.New(refusal.InvalidRequest, needsSequence)
	}
	return cmp.Or(r.check(s.From, now), r.checkDeletes(&Receipt{}))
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

// walk visits every key that is stored or in the snapshot, in order.
func (s *sweepPlan) walk() error {
	d := s.From
	nextHead, stop := iter.Pull2(d.Scan(store.Heads, "", ""))
	defer stop()
	head, err, more := nextHead()
	// visitBefore visits the stored keys below key, or all that are left if it is empty.
	visitBefore := func(key string) error {
		for ; err == nil && more && (key == "" || head.Name < key); head, err, more = nextHead() {
			if err := s.gather(head, nil); err != nil {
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
			return refusal.New(refusal.InvalidChange, "rows %d and %d both have the key %s",
				first.Ordered(), index, d.Schema.DescribeKey(schema.Key(row.Key)))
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
		if err := s.gather(record, &cells); err != nil {
			return err
		}
	}
	if err := visitBefore(""); err != nil {
		return err
	}
	return s.visitGathered()
}

// gather collects keys, so that many can share their reads.
func (s *sweepPlan) gather(head store.Record, row *schema.Cells) error {
	s.keys, s.rows = append(s.keys, *keyrecord.Decode(s.From, schema.Key(head.Name), head.Value)), append(s.rows, row)
	s.size += len(head.Value)
	if row != nil {
		s.size += len(*row)
	}
	if len(s.keys) < keyrecord.AtOnce && s.size < s.engine.sizes.PageBytes {
		return nil
	}
	return s.visitGathered()
}

func (s *sweepPlan) visitGathered() error {
	err := s.dropSuppressed()
	if err == nil {
		err = keyrecord.Prefetch(s.From, s.keys, func(i int, k *keyrecord.Key) {
			_, _, _ = k.Timeline().PlanSweep(s.sweep, s.rows[i])
			_ = s.checkHoldsBack(k, s.rows[i])
		})
	}
	for i := 0; i < len(s.keys) && err == nil; i++ {
		err = s.visit(&s.keys[i], s.rows[i], s.skips[i])
	}
	s.keys, s.rows, s.skips, s.size = s.keys[:0], s.rows[:0], nil, 0
	return err
}

// visit counts what the sweep does to a key, and stages its changes.
func (s *sweepPlan) visit(k *keyrecord.Key, row *schema.Cells, skip bool) error {
	effect, changes, err := s.planKey(k, row, skip)
	switch a := s.answer; effect {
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
	if err != nil || len(changes) == 0 || s.dryRun {
		return k.RefuseFolded(err, "the sequence")
	}
	var buffer [512]byte
	return s.Add(k.Encoded, timeline.AppendChanges(buffer[:0], changes), len(k.Stored))
}

func (s *sweepPlan) planKey(
	k *keyrecord.Key, row *schema.Cells, skip bool,
) (_ timeline.Effect, _ []timeline.Change, err error) {
	if !skip {
		skip, err = s.undoes(k, row)
		if skip {
			s.answer.noteOverruled(s.From.Schema, k.Encoded)
		}
	}
	if err == nil && !skip {
		err = s.checkHoldsBack(k, row)
	}
	switch {
	case err != nil:
		return timeline.Absent, nil, err
	case skip:
		return k.Timeline().PlanSkipped(s.sweep)
	}
	return k.Timeline().PlanSweep(s.sweep, row)
}

// dropSuppressed takes the rows of erased keys out of those gathered. It converts the others to the present
// definition.
func (s *sweepPlan) dropSuppressed() (err error) {
	d, r, now := s.From, s.request, s.engine.now()
	undated := r.Time == nil || r.Undated
	var found []suppression.Times
	if r.kind == change.KindSnapshot && d.HasErasures() && (undated || s.sweep.Time <= d.SuppressedUntil) {
		keys := make([]string, len(s.keys))
		for i := range keys {
			keys[i] = string(s.keys[i].Encoded)
		}
		found, err = suppression.Open(d).Of(keys)
		if err != nil {
			return err
		}
		s.skips = map[int]bool{}
	}
	for i, row := range s.rows {
		isUndated := undated && (!r.IsPresent || s.keys[i].Stored == "")
		switch {
		case row == nil:
		case found != nil && found[i].IsErased() && (isUndated || found[i].Covers(s.sweep.Time, now)):
			s.answer.Suppressed++
			// If the key has come back since, the loss of its row must not delete it.
			s.rows[i], s.skips[i] = nil, s.keys[i].Stored != "" && (undated || s.sweep.Time > found[i].Until)
		case r.parsedFor.Definition != d.Definition:
			*row = d.Schema.Conform(*row)
		}
	}
	return nil
}
