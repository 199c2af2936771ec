// Package replicate keeps destinations in step with an engine.
//
// It ships state, not events: for each key that the log names after a destination's
// checkpoint, the versions as they now are. The checkpoint lives in the destination and
// moves only with the data, so a sync can fail at any point and simply be run again.
package replicate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scd/scd/engine"
)

// ErrOtherStore reports tables that were written from another store. They are left alone.
var ErrOtherStore = errors.New("the tables belong to another scd store")

// A Delta takes a destination from its checkpoint to a cut.
type Delta struct {
	Cut *engine.Cut
	// Store is the store's identity. With the cut's cursor it is the checkpoint to record.
	Store string
	// If Full is set, the tables are to be made equal to the cut, whatever they hold.
	// A destination that has no cheaper way sets it itself.
	engine.Changes
}

func (d *Delta) keys() uint64 {
	if d.Full {
		return d.Cut.Keys
	}
	return uint64(len(d.Touches) + len(d.Erasures))
}

func (d *Delta) isEmpty() bool { return !d.Full && !d.Altered && d.keys() == 0 }

// A Destination holds a current table and a history table for each dimension.
// Its methods are called one at a time.
type Destination interface {
	// Checkpoint returns the cursor of the cut that the tables hold, or "" if they cannot be
	// trusted to hold any, or ErrOtherStore. It is called before every sync, so it must cost
	// nothing while all is well. After an error it must not rely on what it remembers.
	Checkpoint(ctx context.Context, store string, cut *engine.Cut) (cursor string, err error)
	// Apply follows Checkpoint. It must not record the checkpoint before the data.
	Apply(ctx context.Context, delta *Delta) error
}

// A Target is a destination and its schedule.
type Target struct {
	Name        string
	Destination Destination
	// Interval is the pause between one round of syncs and the next.
	Interval time.Duration
	// Local is set if the tables are files of this machine, so that an erasure waits for them.
	Local bool
}

// A Result says what one sync did.
type Result struct {
	Target, Dimension string
	// Keys is how many keys were shipped.
	Keys uint64
	Full bool
}

// A Replicator is safe for concurrent use.
type Replicator struct {
	targets []*target
}

type target struct {
	Target
	engine *engine.Engine
	log    *slog.Logger
	turn   chan struct{} // holds a token during a sync
	// quiet remembers, by dimension, a stretch of log after the checkpoint in which no version
	// changed. Moving the checkpoint past it is not worth waking a warehouse.
	quiet map[string]stretch
	// running is the attempt that has the turn, if any.
	running atomic.Pointer[attempt]
}

type stretch struct{ from, to string }

// New returns a Replicator that does nothing until Run or Sync is called.
func New(e *engine.Engine, log *slog.Logger, targets ...Target) *Replicator {
	r := &Replicator{}
	for _, t := range targets {
		r.targets = append(r.targets, &target{
			Target: t, engine: e, log: log.With("destination", t.Name), turn: make(chan struct{}, 1), quiet: map[string]stretch{},
		})
	}
	return r
}

// Run syncs each target on its schedule until ctx ends. A failure is logged and tried again.
func (r *Replicator) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, t := range r.targets {
		wg.Go(func() { t.run(ctx) })
	}
	wg.Wait()
}

const firstRetry = time.Second

func (t *target) run(ctx context.Context) {
	for retry := firstRetry; ; {
		pause := t.Interval
		if _, err := t.syncAll(ctx, ""); err == nil {
			retry = firstRetry
		} else if ctx.Err() == nil {
			// Backing off stops at the interval, because the other dimensions wait for the same round.
			pause, retry = retry, min(2*retry, max(firstRetry, t.Interval))
			t.log.ErrorContext(ctx, "sync failed", "error", err, "retry_in", pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// Sync returns when every target holds all that was acknowledged of a dimension before the
// call, or of every dimension if the name is empty. One that fails does not stop the others.
func (r *Replicator) Sync(ctx context.Context, dimension string) (results []Result, err error) {
	each, failures := make([][]Result, len(r.targets)), make([]error, len(r.targets))
	var wg sync.WaitGroup
	for i, t := range r.targets {
		wg.Go(func() { each[i], failures[i] = t.syncAll(ctx, dimension) })
	}
	wg.Wait()
	for _, some := range each {
		results = append(results, some...)
	}
	return results, errors.Join(failures...)
}

func (t *target) syncAll(ctx context.Context, only string) (results []Result, err error) {
	schemas, err := t.engine.Dimensions(ctx)
	for _, s := range schemas {
		if only != "" && s.Name != only {
			continue
		}
		switch result, failure := t.sync(ctx, s.Name); {
		case failure == nil:
			results = append(results, result)
		case engine.ReasonOf(failure) != engine.DimensionNotFound: // if so, it was just dropped
			err = errors.Join(err, fmt.Errorf("sync %s to %s: %w", s.Name, t.Name, failure))
		}
	}
	return results, err
}

// sync starts again whenever an erasure overtakes it.
func (t *target) sync(ctx context.Context, dimension string) (Result, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	for {
		result, err := t.attempt(ctx, dimension)
		if !errors.Is(err, engine.ErrCutEnded) || ctx.Err() != nil {
			return result, err
		}
	}
}

func (t *target) ship(ctx context.Context, dimension string) (Result, error) {
	start := time.Now()
	cut, err := t.engine.Cut(ctx, dimension)
	if err != nil {
		return Result{}, err
	}
	defer cut.Close()
	delta, err := t.plan(ctx, cut)
	if err != nil {
		return Result{}, err
	}
	if delta.isEmpty() {
		return Result{Target: t.Name, Dimension: dimension}, nil
	}
	if err := t.Destination.Apply(ctx, delta); err != nil {
		return Result{}, err
	}
	result := Result{t.Name, dimension, delta.keys(), delta.Full}
	t.log.InfoContext(ctx, "synced", "dimension", dimension, "keys", result.Keys, "full", result.Full, "took", time.Since(start).Round(time.Millisecond))
	return result, nil
}

func (t *target) plan(ctx context.Context, cut *engine.Cut) (*Delta, error) {
	delta := &Delta{Cut: cut, Store: t.engine.Identity()}
	held, err := t.Destination.Checkpoint(ctx, delta.Store, cut)
	if err != nil {
		return nil, err
	}
	from, name := held, cut.Schema.Name
	if quiet := t.quiet[name]; quiet.from == from {
		from = quiet.to
	}
	if delta.Changes, err = cut.Changed(from); err == nil && delta.isEmpty() {
		t.quiet[name] = stretch{held, cut.Cursor}
	}
	return delta, err
}
