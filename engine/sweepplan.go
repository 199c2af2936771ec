package engine

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/parallel"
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

// A sweepPlan is the batchPlan of a sweep. It walks the stored keys and the snapshot's rows side by side, both in order
// of key.
type sweepPlan struct {
	*turn
	engine  *Engine
	request *sweepRequest
	sweep   timeline.Sweep
	answer  *storedReceipt
	now     schema.Time
	// mayRepeat is set if the snapshot may repeat an earlier one, and is to keep corrections. sourceBatches is then set
	// for each turn.
	mayRepeat     bool
	sourceBatches *sourceBatches

	// row is the next row, or the zero Pair after the last.
	row      spill.Pair
	pullRow  func() (spill.Pair, error, bool)
	stopRows func()
	// The keys that were last planned again, and their rows as the request has sorted them:
	replanned, replannedRows []string

	// The keys that are yet to be visited, and their rows in the snapshot or nil:
	keys []keyrecord.Key
	rows []*schema.Cells
	// skips has the indexes of the keys that the snapshot leaves unchanged.
	skips map[int]bool
	size  int
	plans []keyPlan
	work  []byte
}

// planSweep stamps a sweep that has no time. So an upsert that is stamped while the sweep is planned overrules it.
func (e *Engine) planSweep(c *catalog.Commit, r *sweepRequest, answer *storedReceipt) (*sweepPlan, error) {
	s := &sweepPlan{turn: &turn{d: c.From}, engine: e, request: r, answer: answer, now: e.now()}
	if r.Time == nil && s.isUnsequenced() {
		return nil, refusal.New(refusal.InvalidRequest, needsSequence)
	} else if err := cmp.Or(r.check(s.d, s.now), r.checkDeletes(&Receipt{})); err != nil {
		return nil, err
	}
	position := timeline.Position{Sequence: r.Sequence, Batch: staging.Provisional}
	s.sweep = timeline.Sweep{Position: position, Truncate: r.kind == change.KindTruncate, Width: r.width}
	at := cmp.Or(r.Time, s.firstStamp(s.now))
	if at != nil {
		s.sweep.Time = *at
	} else {
		s.sweep.Time = c.NextTime(s.now)
	}
	s.mayRepeat = r.KeepCorrections && r.kind == change.KindSnapshot && at != nil
	return s, nil
}

func (s *sweepPlan) extend(d *catalog.Dimension) *catalog.Dimension { return s.request.extend(d) }

func (s *sweepPlan) close() {
	if s.stopRows != nil {
		s.stopRows()
	}
}

// isScheduled is for when the commit's clock is at the sweep's recorded_at.
func (s *sweepPlan) isScheduled(c *catalog.Commit) bool {
	return c.From.Schema.Order == schema.OrderTime && s.sweep.Time > c.ScheduledAfter()
}

func (s *sweepPlan) accept(w *staging.Writer) error {
	r, a := s.request, s.answer
	if first, err := firstReceipt(w.From, r.Labels); err != nil {
		return err
	} else if first != nil { // an upsert has taken the request id meanwhile
		return first.checkRepeat(r.Labels, a.content)
	} else if err := r.checkDeletes(&a.Receipt); err != nil {
		return err
	}
	if r.extended != nil {
		if err := logNewColumns(w.Commit, s.engine.now()); err != nil {
			return err
		}
		a.definition = w.Definition
	}
	h := changelog.Header{Kind: r.kind, Tag: r.Tag, Changes: r.count - a.Suppressed, Earliest: s.sweep.Time}
	w.Accept(&h, catalog.ApplyChanges, s.engine.now())
	s.sweep.Batch, s.sweep.Scheduled = w.Batch, s.isScheduled(w.Commit)
	if s.sweep.Scheduled {
		a.Scheduled = 1
		schedule.Add(w.Commit, schedule.Entry{Position: s.sweep.Position})
	}
	w.SweepCount, w.SweepBatch = w.SweepCount+1, w.Batch
	a.batch, a.Accepted, a.RecordedAt = w.Batch, r.count, h.RecordedAt
	w.Write(store.Sweeps, wire.Ordered(w.Batch), "", catalog.EncodeSweep(s.sweep))
	if r.RequestID != "" {
		w.Write(store.Requests, r.requestName(), "", a.encode())
	}
	return nil
}

func (s *sweepPlan) begin(t *turn) {
	s.turn = t
	if s.mayRepeat {
		s.sourceBatches = batchesOf(t.d, s.request.Source, s.request.Tag, s.sweep.Batch)
	}
}

func (s *sweepPlan) walk(t *turn) (done bool, err error) {
	s.begin(t)
	if s.pullRow == nil {
		s.pullRow, s.stopRows = iter.Pull2(s.request.rows.All())
		if err := s.nextRow(); err != nil {
			return false, err
		}
	}
	for head, err := range t.d.Scan(store.Heads, "", string(t.from())) {
		if err == nil {
			err = s.gatherUpTo(head)
		}
		if err != nil {
			return false, unlessStopped(err)
		}
	}
	if err := s.gatherUpTo(store.Record{}); err != nil {
		return false, unlessStopped(err)
	}
	return true, s.visitGathered()
}

// gatherUpTo gathers the rows that come before a stored key, and then that key. With the zero Record it gathers all the
// rows that are left. It returns ErrStop once the turn is over.
func (s *sweepPlan) gatherUpTo(head store.Record) error {
	for s.row.Key != "" && (head.Name == "" || s.row.Key <= head.Name) {
		record, cells := store.Record{Name: s.row.Key}, cellsOf(s.row.Value)
		if err := s.nextRow(); err != nil {
			return err
		} else if record.Name == head.Name {
			return s.gather(head, cells)
		} else if err := s.gather(record, cells); err != nil {
			return err
		}
	}
	if head.Name == "" {
		return nil
	}
	return s.gather(head, nil)
}

// cellsOf takes a row as the request has sorted it: its index, and its cells.
func cellsOf(row string) *schema.Cells { return new(schema.Cells(row[8:])) }

func (s *sweepPlan) nextRow() (err error) {
	previous := s.row
	s.row, err, _ = s.pullRow()
	if err != nil || s.row.Key == "" || s.row.Key != previous.Key {
		return err
	}
	first, second := wire.NewReader(previous.Value), wire.NewReader(s.row.Value)
	return refusal.New(refusal.InvalidChange, "rows %d and %d both have the key %s",
		first.Ordered(), second.Ordered(), s.d.Schema.DescribeKey(schema.Key(s.row.Key)))
}

// gather collects keys, so that many can share their reads.
func (s *sweepPlan) gather(head store.Record, row *schema.Cells) error {
	s.keys, s.rows = append(s.keys, *keyrecord.Decode(s.d, schema.Key(head.Name), head.Value)), append(s.rows, row)
	s.size += len(head.Value)
	if row != nil {
		s.size += len(*row)
	}
	if len(s.keys) < keyrecord.AtOnce && s.size < s.engine.sizes.PageBytes {
		return nil
	}
	s.reached = schema.Key(head.Name)
	if err := s.visitGathered(); err != nil || !s.isOver() {
		return err
	}
	return keyrecord.ErrStop
}

// ignores is true of the usual upsert, which is dated after the sweep. A plan rests only on the changes up to it.
func (s *sweepPlan) ignores(upsert *changelog.Header) bool {
	return s.d.Schema.Order == schema.OrderTime && upsert.Earliest > s.sweep.Time
}

func (s *sweepPlan) replan(t *turn, keys []string, sign int) (err error) {
	if !slices.Equal(keys, s.replanned) { // each list comes twice
		s.replanned = keys
		s.replannedRows, err = s.request.rows.GetAll(keys)
		if err != nil {
			return err
		}
	}
	rows := s.replannedRows
	answer, part := s.answer, &storedReceipt{}
	s.answer = part
	defer func() { s.answer = answer }()
	s.begin(t)
	for some := range slices.Chunk(keys, keyrecord.AtOnce) {
		records, err := keyrecord.GetAll(t.d, some)
		for i := range records {
			if row := rows[i]; row != "" {
				s.keys, s.rows = append(s.keys, records[i]), append(s.rows, cellsOf(row))
			} else if records[i].Stored != "" { // or else no walk would meet the key
				s.keys, s.rows = append(s.keys, records[i]), append(s.rows, nil)
			}
		}
		if err == nil {
			err = s.visitGathered()
		}
		if err != nil {
			return err
		}
		rows = rows[len(some):]
	}
	addCounts(answer.counts(), part.counts(), sign)
	if sign < 0 {
		answer.OverruledKeys = slices.DeleteFunc(answer.OverruledKeys, func(key string) bool {
			return slices.Contains(part.OverruledKeys, key)
		})
	} else {
		all := append(answer.OverruledKeys, part.OverruledKeys...) //nolint:gocritic // it is cut and put back
		answer.OverruledKeys = all[:min(len(all), maxOverruledKeys)]
	}
	return nil
}

func (s *sweepPlan) visitGathered() error {
	err := s.dropSuppressed()
	if err == nil {
		err = keyrecord.Prefetch(s.d, s.keys, func(i int, k *keyrecord.Key) {
			_, _, _ = k.Timeline().PlanSweep(s.sweep, s.rows[i])
			_ = s.checkHoldsBack(k, s.rows[i])
		})
	}
	if err == nil {
		err = s.planGathered()
	}
	for i := 0; i < len(s.keys) && err == nil; i++ {
		err = s.visit(&s.keys[i], &s.plans[i])
	}
	s.keys, s.rows, s.skips, s.size = s.keys[:0], s.rows[:0], nil, 0
	return err
}

// A keyPlan is what the sweep does to one key.
type keyPlan struct {
	effect    timeline.Effect
	changes   []timeline.Change
	overruled bool
}

// planGathered spreads the keys over the cores.
func (s *sweepPlan) planGathered() error {
	s.plans = slices.Grow(s.plans[:0], len(s.keys))[:len(s.keys)]
	s.d.ViewLock = new(sync.Mutex)
	return parallel.Split(len(s.keys), s.engine.sizes.shareKeys, func(start, end int) (err error) {
		for i := start; i < end; i++ {
			s.plans[i], err = s.planKey(&s.keys[i], s.rows[i], s.skips[i])
			if err != nil {
				return s.keys[i].RefuseFolded(err, "the sequence")
			}
		}
		return nil
	})
}

// visit counts what the sweep does to a key, and stages its changes.
func (s *sweepPlan) visit(k *keyrecord.Key, plan *keyPlan) error {
	if plan.overruled {
		s.answer.noteOverruled(s.d.Schema, k.Encoded)
	}
	switch a := s.answer; plan.effect {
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
	if len(plan.changes) == 0 {
		return nil
	}
	s.work = timeline.AppendChanges(s.work[:0], plan.changes)
	return s.stage(k.Encoded, s.work, len(k.Stored))
}

func (s *sweepPlan) planKey(k *keyrecord.Key, row *schema.Cells, skip bool) (plan keyPlan, err error) {
	if !skip {
		plan.overruled, err = s.undoes(k, row)
		skip = plan.overruled
	}
	if err == nil && !skip {
		err = s.checkHoldsBack(k, row)
	}
	switch {
	case err != nil:
	case skip:
		plan.effect, plan.changes, err = k.Timeline().PlanSkipped(s.sweep)
	default:
		plan.effect, plan.changes, err = k.Timeline().PlanSweep(s.sweep, row)
	}
	return plan, err
}

// dropSuppressed takes the rows of erased keys out of those gathered. It converts the others to the present
// definition.
func (s *sweepPlan) dropSuppressed() (err error) {
	d, r, now := s.d, s.request, s.now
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
