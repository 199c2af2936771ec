package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// A sweep or a revert can take minutes, so it takes turns with the upserts to its dimension. Other writers wait for all
// of it. With a snapshot S of the keys a to z:
//
//	turn    S is planned for a to m
//	upsert  batch 7 changes c and x
//	turn    S is planned again for c, and then for n to z. It is accepted as batch 8.
//	turn    S is applied to a to m
//	upsert  S is applied to x. Batch 9 then changes c and x.
//	turn    S is applied to n to z, but for x
//
// The rows, the log and every answer are those of the batches 7, 8 and 9, one after the other.

// A batchPlan works out what a batch does to each key. Until it is accepted, its number is staging.Provisional.
type batchPlan interface {
	// extend returns the dimension with the columns that the batch adds.
	extend(d *catalog.Dimension) *catalog.Dimension
	// walk plans the keys after the one that the turn has reached, in order, until the turn is over.
	walk(t *turn) (done bool, err error)
	// ignores reports whether an upsert's batch is sure to leave the plan as it is.
	ignores(upsert *changelog.Header) bool
	// replan plans some keys again, which are in order. It adds what it counts to the answer, times sign.
	replan(t *turn, keys []string, sign int) error
	// accept logs the batch, or refuses it. It does not send the commit.
	accept(w *staging.Writer) error
	close()
}

// A turn is the time for which a plan holds the lock.
type turn struct {
	d *catalog.Dimension
	// stage takes a key's work, which rewrites about weight bytes.
	stage   func(key schema.Key, work []byte, weight int) error
	reached schema.Key
	// ends is zero if the turn has no end.
	ends time.Time
}

func (t *turn) isOver() bool { return !t.ends.IsZero() && !time.Now().Before(t.ends) }

// from returns the least key that is yet to be planned.
func (t *turn) from() schema.Key {
	if t.reached == "" {
		return ""
	}
	return t.reached + "\x00"
}

// dryRunOf walks all keys, and stages nothing.
func dryRunOf(plan batchPlan, d *catalog.Dimension) error {
	defer plan.close()
	_, err := plan.walk(&turn{d: plan.extend(d), stage: func(schema.Key, []byte, int) error { return nil }})
	return err
}

// An interleaving is one attempt at such a batch.
type interleaving struct {
	*Engine
	name  string
	queue *writeQueue
	// start returns the plan, or nil if there is nothing to do. It may take a time from the commit's clock.
	start func(*catalog.Commit) (batchPlan, error)

	plan    batchPlan
	began   uint64 // as in catalog.Interleaved
	reached schema.Key
	// last is the dimension as the last turn saw it. Its view is still open.
	last *catalog.Dimension
	// paused is when the last turn ended.
	paused time.Time
}

// interleave plans a batch, and then applies or discards its staged pages, even if the caller has gone.
func (e *Engine) interleave(ctx context.Context, name string, start func(*catalog.Commit) (batchPlan, error)) error {
	q, err := e.queueNamed(ctx, name)
	if err != nil {
		return err
	}
	done, err := e.lockBulk(ctx, q, name)
	if err != nil {
		return err
	}
	defer done()
	for {
		x := &interleaving{Engine: e, name: name, queue: q, start: start}
		err := x.inTurns(ctx, x.planSome)
		x.close()
		if x.began != 0 {
			err = cmp.Or(err, x.inTurns(context.WithoutCancel(ctx), x.finishSome))
		}
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (x *interleaving) close() {
	if x.plan != nil {
		x.plan.close()
	}
	x.keep(nil)
}

func (x *interleaving) keep(d *catalog.Dimension) {
	if x.last != nil {
		x.last.View.Close()
	}
	x.last = d
}

// inTurns calls step with the lock, until it is done.
func (x *interleaving) inTurns(ctx context.Context, step func(context.Context) (bool, error)) error {
	for {
		x.paused = time.Now()
		unlock, err := x.lockWrites(ctx, x.queue, x.name)
		if err != nil {
			return err
		}
		done, err := func() (bool, error) {
			defer unlock()
			return step(ctx)
		}()
		if done || err != nil {
			return err
		} else if x.options.betweenTurns != nil {
			x.options.betweenTurns()
		}
	}
}

// deadline returns the end of a turn whose own work starts now. The batch gets as long as the upserts have just cost
// it, within bounds, so that neither starves the other.
func (x *interleaving) deadline() time.Time {
	least := x.sizes.turn
	if x.shared != nil { // where the lock alone takes several round trips
		least *= 4
	}
	return time.Now().Add(min(max(time.Since(x.paused), least), 6*x.sizes.turn))
}

func (x *interleaving) planSome(ctx context.Context) (done bool, err error) {
	w, err := x.resume(ctx)
	if w == nil || err != nil {
		return true, err
	}
	t := &turn{d: w.From, stage: w.Add, reached: x.reached, ends: x.deadline()}
	done, err = x.plan.walk(t)
	x.reached = t.reached
	switch {
	case err != nil:
		return true, err
	case !done:
		return false, w.Pause()
	}
	if err := x.plan.accept(w); err != nil {
		return true, err
	}
	return true, w.Send(ctx)
}

// resume returns a turn's writer, once the plan is right for every key so far. It returns nil if there is no plan.
func (x *interleaving) resume(ctx context.Context) (*staging.Writer, error) {
	view, err := x.store.View(ctx)
	if err != nil {
		return nil, err
	}
	d, err := x.catalog.Load(ctx, view, x.name)
	if err != nil {
		view.Close()
		return nil, err
	}
	defer x.keep(d)
	if x.plan == nil {
		return x.begin(d)
	} else if d.ID != x.last.ID || d.Interleaved.Began != x.began || d.Applied > 0 {
		return nil, store.ErrConflict // another writer has taken it for abandoned
	}
	w := staging.Begin(x.plan.extend(d), x.sizes.Sizes)
	return w, x.replan(w)
}

func (x *interleaving) begin(d *catalog.Dimension) (*staging.Writer, error) {
	if err := x.checkReady(d, new(x.now())); err != nil {
		return nil, err
	}
	c := d.Begin()
	plan, err := x.start(c)
	if plan == nil || err != nil {
		return nil, err
	}
	w := staging.Begin(plan.extend(d), x.sizes.Sizes)
	w.Clock = c.Clock
	w.Interleave()
	x.plan, x.began = plan, w.Interleaved.Began
	return w, nil
}

// replan mends the plan for the keys that upserts have changed since the last turn.
func (x *interleaving) replan(w *staging.Writer) error {
	keys, err := x.changedKeys(w.From)
	if err != nil || len(keys) == 0 {
		return err
	}
	was, now := map[string]string{}, map[string]string{}
	into := func(d *catalog.Dimension, all map[string]string) *turn {
		return &turn{d: d, stage: func(key schema.Key, work []byte, _ int) error {
			all[string(key)] = string(work)
			return nil
		}}
	}
	if err := x.plan.replan(into(x.plan.extend(x.last), was), keys, -1); err != nil {
		return err
	} else if err := x.plan.replan(into(w.From, now), keys, +1); err != nil {
		return err
	}
	changed := map[string]string{}
	for _, key := range keys {
		if was[key] != now[key] {
			changed[key] = now[key]
		}
	}
	return w.Restage(changed)
}

// changedKeys returns those that the plan has passed, in order.
func (x *interleaving) changedKeys(d *catalog.Dimension) (keys []string, _ error) {
	if d.Batch == x.last.Batch {
		return nil, nil
	}
	var ids []uint64
	ignored := false
	for part, err := range changelog.Read(d, x.last.Batch+1, 0) {
		if err != nil {
			return nil, err
		} else if part.Number == 0 {
			ignored = x.plan.ignores(&part.Header)
		}
		if !ignored {
			ids = append(ids, change.KeyIDs(part.Touches)...)
		}
	}
	keys, err := keyrecord.KeysOf(d, ids)
	keys = slices.DeleteFunc(keys, func(key string) bool { return schema.Key(key) > x.reached })
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (x *interleaving) finishSome(ctx context.Context) (done bool, err error) {
	ends := x.deadline()
	for more := true; more && !done && err == nil; more = time.Now().Before(ends) {
		err = x.catalog.With(ctx, x.name, func(d *catalog.Dimension) error {
			done = d.Interleaved.Began != x.began
			if done {
				return nil
			}
			left, err := x.applyNext(d)
			done = err == nil && !left.IsInterleaved()
			return err
		})
	}
	return done, err
}

// passInterleaved is checkReady for upserts that come between the turns of a batch. It first applies that batch to
// their keys. What falls due meanwhile is left to a later writer.
func (e *Engine) passInterleaved(d *catalog.Dimension, upserts []*upsert) error {
	if d.Schema.HasIntegerIDs() {
		if err := e.skipLostIDs(d); err != nil {
			return err
		}
	}
	if d.Pending == catalog.NoWork {
		return nil
	}
	var keys []string
	for _, u := range upserts {
		keys = append(keys, change.Keys(u.parsed)...)
	}
	slices.Sort(keys)
	c := d.Begin()
	if err := staging.ApplyKeys(c, slices.Compact(keys)); err != nil {
		return err
	} else if len(c.Writes) > 0 {
		return cmp.Or(c.Send(d.Ctx), store.ErrConflict)
	}
	d.CaughtUp = true
	return nil
}

// readyForUpserts takes the place of checkReady. Upserts pass an interleaved batch, unless one of them adds columns.
func (e *Engine) readyForUpserts(d *catalog.Dimension, dueBy *schema.Time, upserts ...*upsert) error {
	passes := d.IsInterleaved()
	for i := 0; i < len(upserts) && passes; i++ {
		u := upserts[i]
		if u.parsedFor.ID != d.ID || u.parsedFor.Definition != d.Definition {
			u.parse(d.Record, d.Schema, e.now())
		}
		passes = u.extended == nil
	}
	if passes {
		return e.passInterleaved(d, upserts)
	}
	return e.checkReady(d, dueBy)
}

// unlessStopped returns nil for the error with which a walk ends its turn.
func unlessStopped(err error) error {
	if errors.Is(err, keyrecord.ErrStop) {
		return nil
	}
	return err
}

func addCounts(to, counts []*int, sign int) {
	for i, n := range counts {
		*to[i] += sign * *n
	}
}
