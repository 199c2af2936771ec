package continuous

import (
	"context"
	"slices"
	"time"

	"github.com/scd/scd/internal/objectstore"
)

// Now and then a task looks at the whole target. It lets old chains expire, and finds what no write would: that the
// current chain has lost objects, or that another server is writing too.
type upkeepState struct {
	task *task[findings]
	due  time.Time
	// ended has the complete chains that the task has described, but for the current one.
	ended map[chainID]*chain

	err    error
	advice string
}

type findings struct {
	own     chainID
	isWhole bool
	// rival is a restorable chain that is newer than the server's own.
	rival chainID
}

// lookAfterTarget starts the task if it is due, and acts on what the last one has found. It returns true if the current
// chain is to get a segment even if the store is idle: that shows a restore, and the rival, that this server is alive.
func (s *Shipper) lookAfterTarget(ctx context.Context) (isRivalled bool) {
	u := &s.upkeep
	if u.task.hasEnded() {
		found := u.task.result
		u.err, u.advice, u.task = u.task.err, "", nil
		switch {
		case u.err != nil:
			u.due = time.Now().Add(min(time.Until(u.due), time.Minute))
		case s.current == nil || s.current.id != found.own:
		case !found.isWhole:
			s.Log.WarnContext(ctx, "the backup needs a new base", "cause", "objects of its chain are missing or damaged")
			s.current = nil
			s.queue.noteUnrestorable()
		case found.rival != "" && (s.next == nil || s.next.id != found.rival):
			isRivalled = true
			u.advice = "another server has backed up a copy of this store here, as chain " + string(found.rival) +
				", so a restore needs --chain: give each server a target of its own"
		}
	}
	if u.task == nil && s.current != nil && !time.Now().Before(u.due) && s.engine.Health().Reads == nil {
		own, segments := s.current.id, s.current.segments
		u.due, s.erasures.areDue = time.Now().Add(min(s.Retain/8, time.Hour)), true
		u.task = start(ctx, func(ctx context.Context) (findings, error) { return s.inspect(ctx, own, segments) })
	}
	return isRivalled
}

// inspect lets nothing expire unless the server's own chain is whole. That has at least so many segments.
func (s *Shipper) inspect(ctx context.Context, own chainID, segments int) (findings, error) {
	c, err := s.Target.describe(ctx, own)
	if err != nil {
		return findings{}, err
	}
	// A listing may miss a segment that is written meanwhile, and show the one after it.
	hasSegments := c.segments.last >= segments && c.segments.last-c.segments.count <= max(0, c.segments.last-segments-1)
	c.segments.count = c.segments.last
	found := findings{own: own, isWhole: hasSegments && c.isWhole()}
	if !found.isWhole {
		return found, nil
	}
	chains, err := s.describeAll(ctx, c)
	if err != nil {
		return found, err
	}
	for _, other := range chains[slices.Index(chains, c)+1:] {
		if other.Segment.isRestorable() {
			found.rival = other.id
		}
	}
	return found, s.expire(ctx, chains[:slices.Index(chains, c)+1], chains)
}

func (s *Shipper) describeAll(ctx context.Context, own *chain) (chains []*chain, _ error) {
	ids, err := s.Target.chainIDs(ctx)
	if !slices.Contains(ids, own.id) {
		ids = append(ids, own.id)
	}
	ended := map[chainID]*chain{}
	for i := 0; i < len(ids) && err == nil; i++ {
		c := s.upkeep.ended[ids[i]]
		if ids[i] == own.id {
			c = own
		} else if c == nil {
			c, err = s.Target.describe(ctx, ids[i])
		}
		if err == nil && c != own && c.Segment.isComplete() {
			ended[c.id] = c
		}
		chains = append(chains, c)
	}
	s.upkeep.ended = ended
	return chains, err
}

// expire removes the chains that come before one which reaches back as far as Retain. upToOwn ends in the current one.
func (s *Shipper) expire(ctx context.Context, upToOwn, all []*chain) error {
	reach, removed := upToOwn[len(upToOwn)-1].Segment.Base.Time, map[chainID]bool{}
	for _, c := range slices.Backward(upToOwn[:len(upToOwn)-1]) {
		due, err := s.hasExpired(ctx, c, reach)
		if due {
			removed[c.id], err = true, s.Target.remove(ctx, c.id)
		} else if c.isWhole() && c.Segment.isComplete() {
			reach = c.Segment.Base.Time
		}
		if err != nil {
			return err
		}
	}
	listing, erasures, err := s.Target.listErasures(ctx)
	needed := erasures.last // which stays, so that no number is used again
	for _, c := range all {
		if !removed[c.id] && c.Segment.isComplete() {
			needed = min(needed, c.Segment.ErasuresBefore+1)
		}
	}
	if err != nil {
		return err
	}
	return s.Target.delete(ctx, listing, func(o objectstore.Object) bool {
		n := s.Target.numberOf(o, erasuresFolder)
		return n > 0 && n < needed
	})
}

// hasExpired takes the time from which the later chains can be restored. Another server's chain is kept for as long as
// that server wants, and for as long as it is written to.
func (s *Shipper) hasExpired(ctx context.Context, c *chain, reach time.Time) (bool, error) {
	retain := s.Retain
	if c.Segment.Restore != s.restore {
		retain = max(retain, c.Segment.Retain)
	}
	cutoff := time.Now().Add(-retain)
	if c.expired || reach.After(cutoff) || (c.Store != "" && c.Store != s.source.Identity()) {
		return c.expired, nil
	}
	c, err := s.Target.describe(ctx, c.id)
	return err == nil && c.modified.Before(cutoff), err
}
