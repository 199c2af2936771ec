package continuous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/keys"
	"github.com/scd/scd/internal/objectstore"
)

var errForeign = errors.New("give this store a target of its own")

// connect finds out how the store relates to what the target has:
//
//	the newest chain ends in a state of the store, and is its own    append to that chain
//	the same, but the store was restored, or the base is missing     start a chain with that one as its parent
//	the store lacks that state, or the commits since                 start a chain that needs its own base
func (s *Shipper) connect(ctx context.Context) error {
	ids, err := s.Target.chainIDs(ctx)
	if err != nil {
		return err
	}
	c, err := s.Target.newest(ctx, ids)
	if err != nil {
		return err
	}
	c = cmp.Or(c, &chain{})
	if c.Store != "" && c.Store != s.source.Identity() {
		return fmt.Errorf("%s holds the backup of another store: %w", s.Target.Location, errForeign)
	} else if c.Store != "" && c.Key != keys.FingerprintOf(s.Target.Secret) { // a restore reads erasures of later chains
		return fmt.Errorf("%s holds a backup under another key, or none: %w", s.Target.Location, errForeign)
	}
	s.restore, err = s.engine.Note(ctx, store.RestoreNote)
	if err != nil {
		return err
	}
	erasures, err := s.Target.listErasures(ctx)
	if err == nil && c.Segment.Restore != s.restore {
		err = s.learnIfNew(ctx, ids, erasures)
	}
	if err != nil {
		return err
	}
	last := max(s.Target.seriesIn(erasures, erasuresFolder).last, c.Segment.Erasures)
	s.erasures = erasureState{last: last, known: map[string]uint64{}, areDue: true}
	s.floor, s.isConnected = c.Segment.Until.Add(time.Microsecond), true
	if _, _, follows := s.queue.after(c.Segment.To); !follows || !c.isWhole() {
		return nil
	}
	maps.Copy(s.erasures.known, c.Segment.Recorded)
	if c.Segment.isComplete() && c.Segment.Restore == s.restore {
		s.current = &writer{Shipper: s, id: c.id, last: c.Segment, segments: c.segments.last, stored: c.segments.bytes}
	} else {
		s.parent = c
	}
	return nil
}

// learnIfNew spares a server that has a chain already. Any erasures that it lacks are those of a copy.
func (s *Shipper) learnIfNew(ctx context.Context, ids []chainID, erasures []objectstore.Object) error {
	for i := len(ids) - 1; i >= 0 && len(erasures) > 0; i-- {
		c, err := s.Target.describe(ctx, ids[i])
		if err != nil || (c.Store != "" && c.Segment.Restore == s.restore) {
			return err
		}
	}
	return s.learnErasures(ctx, erasures)
}

// checkMounted refuses a folder that has lost all of a chain. That is how a disk looks that is no longer mounted, and
// what is written in its place would be hidden once it is back.
func (t Target) checkMounted(ctx context.Context, id chainID) error {
	if !objectstore.IsFolder(t.Location) {
		return nil
	}
	ids, err := t.chainIDs(ctx)
	if err == nil && !slices.Contains(ids, id) {
		return fmt.Errorf("%s has lost the backup: mount its disk again, or restart the server to begin a new one",
			t.Location)
	}
	return err
}
