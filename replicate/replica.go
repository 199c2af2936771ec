package replicate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
)

// A replica is the state of one dimension in one target. The target's mutex guards it.
type replica struct {
	name   string
	policy Policy
	note

	// The backlog, from the note's Base up to scanned:
	scanned string
	touched keySet
	pending uint64 // keys
	full    bool
	erased  bool
	// dropping is set while the tables are marked to be dropped.
	dropping bool
	// unavailable is the refusal of a derived dimension that has no result. purged is set until its tables have followed.
	unavailable error
	purged      bool

	// inspected is when this process last saw the destination in order, or zero.
	inspected time.Time
	// failures counts the rounds that have failed in a row. blames counts those that this dimension caused.
	failures, blames int
	retryAt          time.Time
	totals           Totals
	// suppressionsCopied is the cursor up to which the destination has the suppressions, or empty if that is unknown.
	suppressionsCopied string
	// slow is set if the last sync took longer than other dimensions can wait.
	slow bool
	// preempted counts the attempts that erasures have preempted since the last sync.
	preempted int
	// syncedBy is the number of the attempt that made the last sync.
	syncedBy uint64
	round    *round // that is working on it
	reading  reading
}

// A note is the part of a replica that outlasts a restart.
type note struct {
	// Checkpoint is the destination's cursor, as last seen. Base is a cursor at or after it, and no version changed
	// between the two. Moving the checkpoint past such batches is not worth waking a warehouse.
	Checkpoint string `json:"checkpoint"`
	Base       string `json:"base"`
	// Oldest is when the oldest change that the destination lacks was recorded, or zero.
	Oldest time.Time `json:"oldest,omitzero"`
	// Unannounced is set until Announce has followed the last change of the tables.
	Unannounced bool      `json:"unannounced,omitempty"`
	Synced      time.Time `json:"synced,omitzero"`
	Error       string    `json:"error,omitempty"`
	// DroppedAt is the erasure mark of the last purge for which the tables were dropped.
	DroppedAt uint64 `json:"dropped_at,omitempty"`
	// Damage is what Verify has found, until that is mended.
	Damage string `json:"damage,omitempty"`
	// Advice is the destination's, as of the last sync.
	Advice    string    `json:"advice,omitempty"`
	Refreshes []Refresh `json:"refreshes"` // newest first
	Lags      lags      `json:"lags"`
}

const keptRefreshes = 50

// A keySet has a bit for each key id, in the words that are not zero.
type keySet map[uint64]uint64

// poll brings the list of dimensions and their backlogs up to date. The caller holds mu.
func (t *target) poll(ctx context.Context) error {
	schemas, err := t.engine.Dimensions(ctx)
	if err != nil {
		return err
	}
	if err := t.pollMarks(ctx); err != nil {
		return err
	}
	gone := maps.Clone(t.replicas)
	for _, s := range schemas {
		delete(gone, s.Name)
		if failure := t.pollOne(ctx, s.Name); refusal.ReasonOf(failure) != refusal.DimensionNotFound {
			err = errors.Join(err, failure)
		}
	}
	for name, rep := range gone {
		if rep.round == nil && !rep.dropping {
			delete(t.replicas, name)
			err = errors.Join(err, t.engine.SetNote(ctx, t.noteName(name), ""))
		}
	}
	return err
}

// pollNamed polls some dimensions, and returns those that exist or have tables to drop. The caller holds mu.
func (t *target) pollNamed(ctx context.Context, names []string) (found []*replica, _ error) {
	if err := t.pollMarks(ctx); err != nil {
		return nil, err
	}
	for _, name := range names {
		err := t.pollOne(ctx, name)
		if err != nil && refusal.ReasonOf(err) != refusal.DimensionNotFound {
			return nil, err
		}
		if rep := t.replicas[name]; err == nil || rep.dropping {
			found = append(found, rep)
		}
	}
	return found, nil
}

// replicaOf returns what the target knows of a dimension, and reads its note the first time. The caller holds mu.
func (t *target) replicaOf(ctx context.Context, name string) (*replica, error) {
	if rep := t.replicas[name]; rep != nil {
		return rep, nil
	}
	rep := &replica{name: name, policy: t.policyOf(name)}
	if err := t.load(ctx, name, &rep.note); err != nil {
		return nil, err
	}
	rep.rescan()
	t.replicas[name] = rep
	return rep, nil
}

func (t *target) pollOne(ctx context.Context, name string) error {
	rep, err := t.replicaOf(ctx, name)
	if err != nil {
		return err
	}
	b, err := t.engine.Follower().Backlog(ctx, name, rep.scanned, rep.touch)
	if err != nil {
		return err
	}
	now := time.Now()
	rep.noteAvailability(b.State)
	rep.erased = rep.erased || b.Erased
	rep.scanned, rep.full = b.Cursor, rep.full || b.Full
	switch {
	case !rep.Oldest.IsZero():
	case b.Oldest != schema.Forever:
		// It may have been recorded by a clock that is ahead of ours.
		rep.Oldest = min(b.Oldest, schema.Time(now.UnixMicro())).UTC()
	case rep.full:
		rep.Oldest = now
	case rep.round == nil:
		rep.Base = rep.scanned
	}
	if rep.full {
		rep.pending = b.Keys
	}
	rep.observe(now)
	return nil
}

func (rep *replica) rescan() {
	rep.scanned, rep.touched, rep.pending = rep.Base, keySet{}, 0
	rep.full, rep.erased = false, false
}

func (rep *replica) touch(key uint64) {
	if bit := uint64(1) << (key % 64); rep.touched[key/64]&bit == 0 {
		rep.touched[key/64] |= bit
		rep.pending++
	}
}

// idle reports whether there is no reason to go to the destination.
func (rep *replica) idle() bool {
	return rep.Oldest.IsZero() && !rep.inspected.IsZero() && !rep.Unannounced
}

func (rep *replica) lag(now time.Time) time.Duration {
	if rep.Oldest.IsZero() {
		return 0
	}
	return max(0, now.Sub(rep.Oldest))
}

func (rep *replica) observe(now time.Time) { rep.Lags.observe(now, rep.lag(now), rep.policy.TargetLag) }

// reached records that the tables hold a read snapshot, and have a checkpoint.
func (rep *replica) reached(cursor, checkpoint string, now time.Time) {
	rep.observe(now)
	rep.Checkpoint, rep.Base, rep.Oldest, rep.Synced, rep.inspected = checkpoint, cursor, time.Time{}, now, now
	rep.rescan()
}

func (rep *replica) remember(r Refresh) {
	r.Lag = rep.lag(r.Start.Add(r.Duration))
	rep.Refreshes = slices.Insert(rep.Refreshes[:min(len(rep.Refreshes), keptRefreshes-1)], 0, r)
	if r.Error != "" {
		rep.totals.Failures++
		return
	}
	rep.totals.Syncs++
	rep.totals.Rows += r.Rows
}
