package continuous

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/scd/scd/internal/objectstore"
)

// Now and then a task looks at the whole target. It lets old chains expire, and finds what no write would: that the
// current chain has lost objects, or that another server is writing too. In between, it only looks for a new chain.
type upkeepState struct {
	task *task[findings]
	// The next task is due at due. It looks at the whole target if that is after wholeDue.
	due, wholeDue time.Time
	// ended has the complete chains that the task has described, but for the current one.
	ended map[chainID]*chain

	err error
	// rival is the latest restorable chain that is newer than the server's own, if any.
	rival chainID
}

// findings are zero if the task has only looked for a new chain, and seen none.
type findings struct {
	own, rival chainID
	isWhole    bool
}

func (u *upkeepState) advice() string {
	if u.rival == "" {
		return ""
	}
	return "another server has backed up a copy of this store here, as chain " + string(u.rival) +
		", so a restore needs --chain: give each server a target of its own"
}

// lookAfterTarget starts the task if it is due, and acts on what the last one has found. It returns true if the current
// chain is to get a segment even if the store is idle: that shows a restore, and the rival, that this server is alive.
func (s *Shipper) lookAfterTarget(ctx context.Context) (isRivalled bool) {
	u, now := &s.upkeep, time.Now()
	if u.task.hasEnded() {
		found := u.task.result
		u.err, u.task = u.task.err, nil
		switch {
		case u.err != nil:
			u.wholeDue = now
		case s.current == nil || s.current.id != found.own:
		case !found.isWhole:
			s.Log.WarnContext(ctx, "the backup needs a new base", "cause", "objects that it needs are missing or cut off")
			s.current, s.erasures.known, s.erasures.areDue = nil, map[string]uint64{}, true
			s.queue.noteUnrestorable()
		case s.next == nil || s.next.id != found.rival:
			u.rival, isRivalled = found.rival, found.rival != ""
		}
	}
	if u.task != nil || s.current == nil || now.Before(u.due) || s.engine.Health().Reads != nil {
		return isRivalled
	}
	own, segments, known := s.current.id, s.current.segments, []chainID{s.current.id, u.rival}
	if s.next != nil {
		known = append(known, s.next.id)
	}
	u.due = now.Add(min(s.Retain/8, time.Minute))
	if !now.Before(u.wholeDue) {
		u.wholeDue, s.erasures.areDue, known = now.Add(min(s.Retain/8, time.Hour)), true, nil
	}
	u.task = start(ctx, func(ctx context.Context) (findings, error) {
		ids, err := s.Target.chainIDs(ctx)
		if err != nil || (len(ids) > 0 && slices.Contains(known, ids[len(ids)-1])) {
			return findings{}, err
		}
		return s.inspect(ctx, own, segments)
	})
	return isRivalled
}

// inspect lets nothing expire unless the server's own chain is whole, as far as it had come with so many segments.
func (s *Shipper) inspect(ctx context.Context, own chainID, segments int) (findings, error) {
	c, err := s.Target.describeUpTo(ctx, own, segments)
	if err != nil {
		return findings{}, err
	}
	erasures, err := s.Target.listErasures(ctx)
	found := findings{own: own, isWhole: c.segments.last == segments && c.isWhole()}
	found.isWhole = found.isWhole && s.Target.hasErasures(erasures, c.Segment.ErasuresBefore, c.Segment.Erasures)
	if err != nil || !found.isWhole {
		return found, cmp.Or(err, s.Target.checkMounted(ctx, own))
	}
	chains, err := s.describeAll(ctx, c)
	if err != nil {
		return found, err
	}
	newer := slices.Index(chains, c) + 1
	for _, other := range chains[newer:] {
		if other.Segment.isRestorable() {
			found.rival = other.id
		}
	}
	return found, s.expire(ctx, chains[:newer], chains, erasures)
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
func (s *Shipper) expire(ctx context.Context, upToOwn, all []*chain, erasures []objectstore.Object) error {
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
	needed := s.Target.seriesIn(erasures, erasuresFolder).last // which stays, so that no number is used again
	for _, c := range all {
		if !removed[c.id] && c.Segment.isComplete() {
			needed = min(needed, c.Segment.ErasuresBefore+1)
		}
	}
	return s.Target.delete(ctx, erasures, func(o objectstore.Object) bool {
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
