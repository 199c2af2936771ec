package replicate

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/scd/scd/engine"
)

// A round syncs some dimensions from one moment, in one session and one commit.
type round struct {
	*target
	ctx     context.Context //nolint:containedctx // a round is one call
	members []*followed
	request Request
	start   time.Time
	ended   chan struct{}
	// released is closed when members leave. The target's mutex guards it, and verifying.
	released chan struct{}
	// verifying is set once the round only compares, which may take long.
	verifying bool
	// halt ends the round, and interrupt the attempt at hand. attempt is closed when that has let go
	// of its cuts and files. The target's mutex guards those two.
	halt, interrupt context.CancelCauseFunc
	attempt         chan struct{}

	deltas map[string]*Delta
}

// begin takes the members, which no round may have. The caller holds mu, and must run the round.
func (t *target) begin(ctx context.Context, members []*followed, request Request) *round {
	r := &round{target: t, members: members, request: request, start: time.Now(), ended: make(chan struct{}), released: make(chan struct{})}
	r.ctx, r.halt = context.WithCancelCause(ctx)
	for _, f := range members {
		f.round = r
	}
	return r
}

// claim waits until it can begin a round with those of the dimensions that still exist.
func (t *target) claim(ctx context.Context, names []string, request Request) (*round, error) {
	for {
		r, released, err := t.tryClaim(ctx, names, request)
		if released == nil {
			return r, err
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (t *target) tryClaim(ctx context.Context, names []string, request Request) (ours *round, released chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var members []*followed
	for _, name := range names {
		if err := t.pollOne(ctx, name); engine.ReasonOf(err) == engine.DimensionNotFound {
			continue
		} else if err != nil {
			return nil, nil, err
		}
		if other := t.followed[name].round; other != nil {
			return nil, other.released, nil
		}
		members = append(members, t.followed[name])
	}
	return t.begin(ctx, members, request), nil, nil
}

func (r *round) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.members {
		f.round = nil
	}
	r.halt(nil)
	close(r.released)
	close(r.ended)
}

// keepOnly lets the other members go.
func (r *round) keepOnly(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.members {
		f.round = nil
	}
	r.members = []*followed{r.followed[name]}
	r.members[0].round, r.verifying = r, true
	close(r.released)
	r.released = make(chan struct{})
}

// withCuts starts again whenever an erasure overtakes it.
func (r *round) withCuts(work func(context.Context, []*engine.Cut) error) error {
	var names []string
	for _, f := range r.members {
		names = append(names, f.name)
	}
	for {
		ctx, interrupt := context.WithCancelCause(r.ctx)
		done := make(chan struct{})
		r.mu.Lock()
		r.interrupt, r.attempt = interrupt, done
		r.mu.Unlock()
		err := r.engine.WithCuts(ctx, names, func(cuts []*engine.Cut) (err error) {
			defer r.contain(&err)
			return work(ctx, cuts)
		})
		overtaken := errors.Is(err, engine.ErrCutEnded) || (err != nil && errors.Is(context.Cause(ctx), engine.ErrCutEnded))
		interrupt(nil)
		if close(done); err != nil && r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		} else if !overtaken {
			return err
		}
	}
}

// contain turns a panic, as in a driver, into a failure. Otherwise it would end the writes too.
func (r *round) contain(err *error) {
	if value := recover(); value != nil {
		r.log.ErrorContext(r.ctx, "panic", "value", value, "stack", string(debug.Stack()))
		*err = errors.New("internal error: the server's log has the cause")
	}
}

func (r *round) run() (results []Result, err error) {
	defer r.end()
	if err = r.withCuts(r.ship); err != nil {
		r.recordFailure(err)
	}
	for _, f := range r.members {
		result := Result{r.Name, f.name, Refresh{Action: None}}
		if delta := r.deltas[f.name]; delta != nil {
			result.Refresh = delta.Refresh
		}
		results = append(results, result)
	}
	return results, err
}

// needing returns the cuts that are worth a session.
func (r *round) needing(ctx context.Context, cuts []*engine.Cut) (needed []*engine.Cut, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cut := range cuts {
		if err := r.pollOne(ctx, cut.Schema.Name); engine.ReasonOf(err) == engine.DimensionNotFound {
			continue
		} else if err != nil {
			return nil, Blame(cut.Schema.Name, err)
		}
		if r.asksAll() || !r.followed[cut.Schema.Name].idle() {
			needed = append(needed, cut)
		}
	}
	return needed, nil
}

func (r *round) ship(ctx context.Context, cuts []*engine.Cut) error {
	r.deltas = map[string]*Delta{}
	cuts, err := r.needing(ctx, cuts)
	if err != nil || len(cuts) == 0 {
		return err
	}
	session, err := r.Destination.Open(ctx, r.engine.Identity())
	if err != nil {
		return err
	}
	defer session.Close()
	return r.shipIn(ctx, session, cuts)
}

func (r *round) shipIn(ctx context.Context, session Session, cuts []*engine.Cut) error {
	checkpoints := map[string]string{}
	for _, cut := range cuts {
		name := cut.Schema.Name
		held, err := session.Inspect(ctx, cut, r.request.TakeOver)
		if err == nil {
			r.deltas[name], err = r.plan(cut, held)
		}
		if checkpoints[name] = held.Cursor; err == nil && r.deltas[name].Action != None {
			err = session.Stage(ctx, r.deltas[name])
		}
		if err != nil {
			return Blame(name, err)
		}
	}
	if err := session.Commit(ctx); err != nil {
		return err
	}
	return r.announce(ctx, session, r.recordCommit(ctx, checkpoints))
}

// unannounced marks an error that came after the commit.
type unannounced struct{ error }

func (u unannounced) Unwrap() error { return u.error }

func (r *round) announce(ctx context.Context, session Session, changed []string) error {
	var failures map[string]error
	if len(changed) > 0 {
		failures = session.Announce(ctx, changed)
	}
	r.update(ctx, func(f *followed) bool {
		if failures[f.name] != nil {
			return false
		}
		differs := f.Unannounced || f.Error != ""
		f.Unannounced, f.Error, f.failures, f.strikes = false, "", 0, 0
		return differs
	})
	for _, name := range changed {
		if err := failures[name]; err != nil {
			return unannounced{fmt.Errorf("the tables are up to date, but %w", err)}
		}
	}
	return nil
}
