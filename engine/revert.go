package engine

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/schedule"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// A Revert names what to retract: one batch, or all that have a tag.
type Revert struct {
	Batch, Tag string
	// DryRun answers the same and writes nothing.
	DryRun bool
}

// Reverted is the answer to a Revert.
type Reverted struct {
	Schema *schema.Schema
	// Batch is the revert's own. It is empty, and RecordedAt is Forever, if nothing was written.
	Batch      string
	RecordedAt schema.Time
	// Batches and Changes count what was retracted, leaving out what already had been.
	Batches, Changes int
	Impact
}

// Revert retracts batches. Their changes stay in the store, for reads with an earlier known_at.
func (e *Engine) Revert(ctx context.Context, name string, request Revert) (answer *Reverted, err error) {
	if (request.Batch == "") == (request.Tag == "") {
		return nil, refusal.New(refusal.InvalidRequest, "a revert needs either a batch or a tag")
	}
	start := func(c *catalog.Commit) (batchPlan, error) {
		d := c.From
		if err := d.CheckWritable(); err != nil {
			return nil, err
		}
		answer = &Reverted{Schema: d.Schema, RecordedAt: schema.Forever}
		r := &revertPlan{turn: &turn{d: d}, engine: e, answer: answer, now: d.Now, touched: e.newSorter()}
		if err := r.choose(request); err != nil || len(r.batches) == 0 {
			return nil, err
		}
		return r, nil
	}
	if !request.DryRun {
		err = e.interleave(ctx, name, start)
		return answer, err
	}
	err = e.betweenBatches(ctx, name, func(d *catalog.Dimension) error {
		plan, err := start(d.Begin())
		if plan == nil {
			return err
		}
		return dryRunOf(plan, d)
	})
	return answer, err
}

// A revertPlan is the batchPlan of a revert.
type revertPlan struct {
	*turn
	engine *Engine
	answer *Reverted
	now    schema.Time // the same for all turns, so that a key counts the same in each

	batches  []uint64
	earliest schema.Time
	sweeping bool
	after    *timeline.Model

	// Without a sweep, only the keys that the log names for the batches are visited. First they are sorted.
	touched  spill.Sorter
	sorted   int    // how many of the batches
	part     uint64 // the next of that batch
	pullKey  func() (spill.Pair, error, bool)
	stopKeys func()
}

// choose finds the batches that the request names and that are not reverted yet.
func (r *revertPlan) choose(request Revert) error {
	named, err := r.named(request)
	if err != nil {
		return err
	}
	horizon := r.d.HorizonAt(r.engine.now())
	if named[0] <= r.d.Trimmed && request.Tag != "" {
		return refusal.New(refusal.BehindHorizon,
			"tag %s has a batch recorded at a time that %s: list its other batches, and revert those by id",
			quote.Text(request.Tag), change.BehindHorizon(horizon))
	} else if named[0] <= r.d.Trimmed {
		return refusal.New(refusal.BehindHorizon, "batch %s was recorded at a time that %s",
			quote.Text(request.Batch), change.BehindHorizon(horizon))
	}
	records, err := changelog.FirstParts(r.d, named...)
	if err != nil {
		return err
	}
	r.earliest = schema.Forever
	for i, batch := range named {
		h, _, err := changelog.DecodeHeader(records[i])
		switch {
		case err != nil:
			return err
		case h.Kind > change.KindTruncate:
			return refusal.New(refusal.InvalidRequest,
				"batch %s is not an upsert, a snapshot or a truncate, and cannot be reverted", r.d.BatchID(batch, h.RecordedAt))
		case h.Reverted != 0:
			continue
		case h.Earliest < horizon:
			return refusal.New(refusal.BehindHorizon, "batch %s cannot be reverted: it has a change at %s, which %s",
				r.d.BatchID(batch, h.RecordedAt), h.Earliest, change.BehindHorizon(horizon))
		}
		r.earliest = min(r.earliest, h.Earliest)
		r.batches, r.answer.Changes = append(r.batches, batch), r.answer.Changes+h.Changes
	}
	r.answer.Batches = len(r.batches)
	r.markSweeps()
	return nil
}

// named returns at least one batch.
func (r *revertPlan) named(request Revert) ([]uint64, error) {
	if request.Batch != "" {
		batch, err := parseBatchID(r.d, request.Batch)
		return []uint64{batch}, err
	}
	batches, err := changelog.Tagged(r.d, request.Tag, 0, r.d.Batch)
	if err == nil && len(batches) == 0 {
		err = refuseUnknownTag(r.d, request.Tag)
	}
	return batches, err
}

// reverts returns whether a sweep is among the batches.
func (r *revertPlan) reverts(s *timeline.Sweep) bool {
	_, chosen := slices.BinarySearch(r.batches, s.Batch)
	return chosen
}

func (r *revertPlan) markSweeps() {
	sweeps := slices.Clone(r.d.Sweeps)
	for i := range sweeps {
		if s := &sweeps[i]; r.reverts(s) {
			s.Reverted, r.sweeping = staging.Provisional, true
		}
	}
	r.after = timeline.NewModel(r.d.Schema, sweeps)
}

func (r *revertPlan) extend(d *catalog.Dimension) *catalog.Dimension {
	d.Now = r.now
	return d
}

func (r *revertPlan) close() {
	if r.stopKeys != nil {
		r.stopKeys()
	}
	r.touched.Close()
}

// accept also marks the batches in the log and among the sweeps.
func (r *revertPlan) accept(w *staging.Writer) error {
	records, err := changelog.FirstParts(w.From, r.batches...)
	if err != nil {
		return err
	}
	own := changelog.Header{
		Kind: change.KindRevert, Changes: r.answer.Changes, Earliest: r.earliest,
		RevertsCount: len(r.batches), Reverts: r.batches[:min(len(r.batches), changelog.NamedReverts)],
	}
	w.Accept(&own, catalog.ApplyChanges, r.engine.now())
	for i, batch := range r.batches {
		h, rest, err := changelog.DecodeHeader(records[i])
		if err != nil {
			return err
		}
		h.Reverted = w.Batch
		w.Write(store.Log, changelog.Name(batch, 0), records[i], string(h.Append(nil))+rest)
	}
	for _, s := range w.From.Sweeps {
		if !r.reverts(&s) {
			continue
		}
		was := catalog.EncodeSweep(s)
		s.Reverted, w.SweepBatch = w.Batch, w.Batch
		w.Write(store.Sweeps, wire.Ordered(s.Batch), was, catalog.EncodeSweep(s))
		if s.Scheduled {
			schedule.Cancel(w.Commit, schedule.Entry{Position: s.Position})
		}
	}
	r.answer.Batch, r.answer.RecordedAt = w.BatchID(w.Batch, own.RecordedAt), own.RecordedAt
	return nil
}

func (r *revertPlan) walk(t *turn) (done bool, err error) {
	r.turn = t
	if !r.sweeping {
		return r.walkTouched()
	}
	done = true
	err = keyrecord.Scan(t.d, t.from(), keyrecord.ReadsAll, func(k *keyrecord.Key) error {
		t.reached, done = k.Encoded, !t.isOver()
		if err := r.visit(k, &r.answer.Impact); err != nil || done {
			return err
		}
		return keyrecord.ErrStop
	})
	return done, err
}

func (*revertPlan) ignores(*changelog.Header) bool { return false }

func (r *revertPlan) replan(t *turn, keys []string, sign int) error {
	r.turn = t
	var part Impact
	err := r.visitEach(keys, &part)
	r.answer.merge(&part, sign)
	return err
}

func (r *revertPlan) visitEach(keys []string, into *Impact) error {
	return keyrecord.Each(r.d, keys, keyrecord.ReadsAll, func(_ int, k *keyrecord.Key) error { return r.visit(k, into) })
}

// visit counts the impact on a key, and stages its marks.
func (r *revertPlan) visit(k *keyrecord.Key, into *Impact) error {
	if k.Stored == "" {
		return nil
	}
	keyPlan, err := k.Timeline().Revert(r.after, staging.Provisional, r.batches)
	if err != nil {
		return k.RefuseFolded(err, "the revert")
	}
	before, failedBefore := versionsOf(keyPlan.Before, k.Encoded)
	after, failedAfter := versionsOf(keyPlan.After, k.Encoded)
	since, err := into.add(k, before, after)
	err = cmp.Or(failedBefore, failedAfter, err)
	if err != nil || len(keyPlan.Steps) == 0 {
		return err
	}
	// A sweep can alter the states in chunks, or the places of pinned steps, and yet no version.
	if since == schema.Forever && keyPlan.Changes == 0 && keyPlan.After.Head == k.Head {
		if hidden, err := differsOnceDue(keyPlan, k.Encoded); err != nil || !hidden {
			return err
		}
	}
	return r.stage(k.Encoded, timeline.AppendChanges(nil, keyPlan.Steps), len(k.Stored))
}

// differsOnceDue reports whether a revert alters what a key's waiting changes do.
func differsOnceDue(plan timeline.RevertPlan, key schema.Key) (bool, error) {
	plan.Before.Now = schema.MinTime
	if !plan.Before.MayWait() {
		return false, nil
	}
	plan.Before.Now, plan.After.Now = schema.Forever, schema.Forever
	before, failedBefore := versionsOf(plan.Before, key)
	after, failedAfter := versionsOf(plan.After, key)
	return new(Impact).addVersions(before, after) != schema.Forever, cmp.Or(failedBefore, failedAfter)
}

// walkTouched is walk for the keys that the log names for the batches.
func (r *revertPlan) walkTouched() (done bool, err error) {
	for ; r.sorted < len(r.batches); r.sorted, r.part = r.sorted+1, 0 {
		if err := r.sortKeys(r.batches[r.sorted]); err != nil {
			return false, unlessStopped(err)
		}
	}
	if r.pullKey == nil {
		r.pullKey, r.stopKeys = iter.Pull2(r.touched.All())
	}
	atOnce := min(keyrecord.AtOnceIn(r.d), r.engine.sizes.PageBytes/16) // so that small sizes make short turns
	for more := true; more; more = !r.isOver() {
		var keys []string
		for len(keys) < atOnce {
			pair, err, ok := r.pullKey()
			if err != nil || !ok {
				return true, cmp.Or(err, r.visitEach(keys, &r.answer.Impact))
			} else if schema.Key(pair.Key) != r.reached {
				keys, r.reached = append(keys, pair.Key), schema.Key(pair.Key)
			}
		}
		if err := r.visitEach(keys, &r.answer.Impact); err != nil {
			return false, err
		}
	}
	return false, nil
}

// sortKeys returns ErrStop once the turn is over.
func (r *revertPlan) sortKeys(batch uint64) error {
	for part, err := range changelog.Read(r.d, batch, r.part) {
		if err != nil || part.Batch != batch {
			return err
		}
		keys, err := keyrecord.KeysOf(r.d, change.KeyIDs(part.Touches))
		for i := 0; i < len(keys) && err == nil; i++ {
			if keys[i] != "" {
				err = r.touched.Add(spill.Pair{Key: strings.Clone(keys[i])})
			}
		}
		r.part = part.Number + 1
		if err != nil {
			return err
		} else if r.isOver() {
			return keyrecord.ErrStop
		}
	}
	return nil
}
