package replicate

import (
	"context"
	"errors"
	"time"

	"github.com/scd/scd/engine"
)

// An attempt is one try at syncing a dimension from one cut.
type attempt struct {
	dimension string
	cancel    context.CancelCauseFunc
	ended     chan struct{}
}

// attempt reports engine.ErrCutEnded if an erasure has made it fail.
func (t *target) attempt(ctx context.Context, dimension string) (Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &attempt{dimension, cancel, make(chan struct{})}
	defer close(a.ended)
	t.running.Store(a)
	result, err := t.ship(ctx, dimension)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, engine.ErrCutEnded) {
		err = cause
	}
	return result, err
}

// patience is how long an erasure waits for a remote destination to let go of a sync.
const patience = 5 * time.Second

// Forget is called after keys of a dimension have been erased. It ends the syncs that may have
// read them, with the files that those have staged, and syncs the local targets. The others
// follow on their schedule, so one that is down does not hold it up.
func (r *Replicator) Forget(ctx context.Context, dimension string) (err error) {
	var ending []*attempt
	for _, t := range r.targets {
		if a := t.running.Load(); a != nil && a.dimension == dimension {
			a.cancel(engine.ErrCutEnded)
			ending = append(ending, a)
		}
	}
	deadline, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, t := range r.targets {
		if t.Local {
			_, failure := t.syncAll(ctx, dimension)
			err = errors.Join(err, failure)
		}
	}
	for _, a := range ending {
		select {
		case <-a.ended:
		case <-deadline.Done():
		}
	}
	return err
}
