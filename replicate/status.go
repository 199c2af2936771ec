package replicate

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A State sums up a dimension's replication in a word.
type State string

// The values of State. Each takes precedence over those after it.
const (
	Suspended State = "suspended"
	// Failing: the last sync failed, Verify has found what is not yet mended, or a derived dimension has been purged.
	Failing State = "failing"
	// Lagging: the lag is past its target, or a sync has been running for longer than that.
	Lagging State = "lagging"
	// OnRequest: the dimension is manual.
	OnRequest State = "manual"
	// Starting: this process has yet to see the destination, or a derived dimension awaits its first refresh.
	Starting State = "starting"
	OK       State = "ok"
)

// A Status is the state of one dimension in one destination.
type Status struct {
	Destination, Dimension string
	// Server is the host and id of the process that replicates, on a shared store.
	Server string
	State  State
	Policy
	// Lag is the age of the oldest change that the destination lacks. It comes from the log and
	// the clock, so it grows whatever has become of the sync.
	Lag time.Duration
	// LagSummary is the last day, and Hours has its hours, oldest first.
	LagSummary
	Hours       []LagSummary
	PendingKeys uint64
	// Dropping is set if the dimension was dropped, and its tables have yet to follow.
	Dropping bool
	// Running is how long the sync at hand has taken, or zero.
	Running time.Duration
	// Synced is when the destination was last found or made up to date. RetryAt follows a failure.
	Synced, RetryAt time.Time
	Error           string
	// Advice is what the destination wants the operator to know. It has no bearing on the State.
	Advice    string
	Refreshes []Refresh // newest first
	Totals
}

// Totals count from the start of the process.
type Totals struct{ Syncs, Failures, Rows uint64 }

// Status never waits for a destination.
func (r *Replicator) Status(ctx context.Context, scope Scope) ([]Status, error) {
	done, err := r.broadcast(ctx, opStatus, Request{Scope: scope})
	return done.Statuses, err
}

// OwnStatus is Status for all the destinations that this process replicates to.
func (r *Replicator) OwnStatus(ctx context.Context) (all []Status, err error) {
	for _, t := range r.targets {
		var some []Status
		var failure error
		if t.lease.IfLeader(ctx, func(ctx context.Context) {
			var names []string
			names, failure = dimensionsOf(ctx, t.engine, t)
			if failure == nil {
				some, failure = t.status(ctx, names)
			}
		}) {
			all, err = append(all, some...), errors.Join(err, failure)
		}
	}
	return all, err
}

func (t *target) status(ctx context.Context, names []string) (all []Status, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found, err := t.pollNamed(ctx, names)
	for _, rep := range found {
		all = append(all, t.statusOf(rep, time.Now()))
	}
	return all, err
}

func (t *target) statusOf(rep *replica, now time.Time) Status {
	s := Status{
		Destination: t.Name, Dimension: rep.name, State: OK, Policy: rep.policy, Lag: rep.lag(now), PendingKeys: rep.pending,
		Synced: rep.Synced, Error: rep.Error, Refreshes: slices.Clone(rep.Refreshes), Totals: rep.totals,
		Dropping: rep.dropping, Server: t.lease.Server(), Advice: rep.Advice,
	}
	s.LagSummary, s.Hours = rep.Lags.summary()
	if rep.round != nil {
		s.Running = now.Sub(rep.round.start)
	}
	manual := rep.policy.TargetLag == Manual && !t.mustRemove(rep)
	switch {
	case t.suspension.covers(rep.name):
		s.State = Suspended
	case rep.Error != "":
		s.State = Failing
		if !manual {
			s.RetryAt = rep.retryAt
		}
	case rep.unavailable != nil:
		s.State, s.Error = Starting, rep.unavailable.Error()
		if rep.purged || rep.DroppedAt > 0 {
			s.State = Failing
		}
	case rep.Damage != "":
		s.State, s.Error = Failing, rep.Damage
	case manual:
		s.State = OnRequest
	case rep.dropping || max(s.Lag, s.Running) > rep.policy.TargetLag:
		s.State = Lagging
	case rep.inspected.IsZero():
		s.State = Starting
	}
	return s
}
