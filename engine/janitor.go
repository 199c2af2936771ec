package engine

import (
	"context"
	"errors"
	"time"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/store"
)

func (e *Engine) wakeJanitor() {
	select {
	case e.janitorWake <- struct{}{}:
	default:
	}
}

const (
	// idleWait is the janitor's longest pause.
	idleWait = time.Hour
	// purgeRetry is its pause after a backup or a read snapshot has held up a purge.
	purgeRetry = time.Minute
)

// sharedJanitorWait is how often the janitor looks for work that other processes have left it.
const sharedJanitorWait = 3 * time.Second

// leaseJanitor runs the janitor. On a shared store, only the process that holds the lease does.
func (e *Engine) leaseJanitor(ctx context.Context) {
	if e.shared == nil {
		e.runJanitor(ctx)
	}
	for ctx.Err() == nil {
		lease, err := e.shared.Lease(ctx, "janitor")
		if err == nil {
			held, cancel := lease.Bind(ctx)
			e.runJanitor(held)
			cancel()
			lease.Release()
		} else if ctx.Err() == nil {
			e.options.Log.WarnContext(ctx, "could not ask for the janitor's lease; will try again", "error", err)
			select {
			case <-ctx.Done():
			case <-time.After(time.Minute):
			}
		}
	}
}

// runJanitor completes the batches that a full disk or a dead process has left, removes the records of dropped
// dimensions, the version ids of erased keys and old request ids, and applies retention, also where an earlier run left
// off.
func (e *Engine) runJanitor(ctx context.Context) {
	for {
		wait, err := e.expireDue(ctx)
		idsDue, idsErr := e.expireErasedIDs(ctx)
		droppedDue, droppedErr := e.removeDropped(ctx)
		requestsDue, requestsErr := e.expireRequestIDs(ctx)
		wait = min(wait, idsDue, droppedDue, requestsDue)
		err = errors.Join(err, idsErr, droppedErr, requestsErr, e.finishAll(ctx))
		wake := e.janitorWake
		if e.shared != nil {
			wait = min(wait, sharedJanitorWait)
		}
		if errors.Is(err, store.ErrFull) {
			wait, wake = time.Second, nil // the store has logged it
		} else if err != nil && ctx.Err() == nil {
			e.options.Log.WarnContext(ctx, "could not remove old records; will try again", "error", err)
			wait = time.Minute
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(wait):
		}
	}
}

// forDimensions runs work on each dimension that is due, with no view open. A dimension may be dropped meanwhile.
func (e *Engine) forDimensions(ctx context.Context, due func(*catalog.Dimension) bool, work func(string) error) error {
	var names []string
	err := e.catalog.WithView(ctx, func(view store.View) error {
		names = nil
		return e.catalog.Each(ctx, view, func(d *catalog.Dimension) {
			if due(d) {
				names = append(names, d.Schema.Name)
			}
		})
	})
	for _, name := range names {
		if failure := work(name); refusal.ReasonOf(failure) != refusal.DimensionNotFound {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (e *Engine) finishAll(ctx context.Context) error {
	return e.forDimensions(ctx,
		func(d *catalog.Dimension) bool {
			if d.IsInterleaved() { // if this process is at it, the other dimensions should not wait
				return len(e.queueOf(d).bulk) == 0
			}
			return d.Pending != catalog.NoWork || !d.Migrated || d.NextDue <= d.Now
		},
		func(name string) error { return e.awaitWriters(ctx, name) })
}

// expireDue returns how long it is until the next pass may be due.
func (e *Engine) expireDue(ctx context.Context) (wait time.Duration, err error) {
	wait = idleWait
	isDue := func(d *catalog.Dimension) bool {
		next := nextExpiry(d, e.now())
		wait = min(wait, next)
		return next == 0
	}
	err = e.forDimensions(ctx, isDue, func(name string) error { return e.expire(ctx, name) })
	return wait, err
}
