package engine

import (
	"slices"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// A Source says that a batch is read from a file or a topic, which may have been read before.
// The zero value is for a direct write.
type Source struct {
	// KeepCorrections leaves out each change that repeats one which a later batch has overruled: by a change
	// with the same time (see timeline.Tie), or by the op Correct.
	KeepCorrections bool
	// Since is set if the source has brought earlier batches: those with this batch's tag, recorded at or after this time.
	Since *schema.Time
	// Undated says that the changes have no time of their own. So they may be older than any erasure,
	// and are suppressed for an erased key.
	Undated bool
	// IsPresent says that an undated snapshot was read at its time. A key that has come back since its erasure then
	// takes its row.
	IsPresent bool
}

// maxOverruledKeys bounds the keys that a Receipt names.
const maxOverruledKeys = 20

// noteOverruled counts a change that was left out to keep a correction.
func (r *Receipt) noteOverruled(s *schema.Schema, key schema.Key) {
	r.Overruled++
	if text := s.DescribeKey(key); len(r.OverruledKeys) < maxOverruledKeys && !slices.Contains(r.OverruledKeys, text) {
		r.OverruledKeys = append(r.OverruledKeys, text)
	}
}

// sourceBatches tells which batches a source has brought. It reads the store only when asked.
type sourceBatches struct {
	d     *catalog.Dimension
	tag   string
	since *schema.Time
	// known has the answers so far, and those for the batches that are not stored yet.
	known map[uint64]bool
	err   error
}

func batchesOf(d *catalog.Dimension, source Source, tag string, own uint64) *sourceBatches {
	return &sourceBatches{d: d, tag: tag, since: source.Since, known: map[uint64]bool{own: true}}
}

// add takes a batch's header.
func (s *sourceBatches) add(batch uint64, h *changelog.Header) {
	s.known[batch] = s.known[batch] || (s.since != nil && h.Tag == s.tag && h.RecordedAt >= *s.since)
}

// has notes a failure in err.
func (s *sourceBatches) has(batch uint64) bool {
	if _, ok := s.known[batch]; !ok && s.since != nil && batch > s.d.Trimmed && s.err == nil {
		var h changelog.Header
		h, s.err = changelog.ReadHeader(s.d, batch)
		s.add(batch, &h)
	}
	return s.known[batch]
}

// hasOnlySequence reports whether a change comes from a file that has positions in a log, and no times.
func (g *upsertGroup) hasOnlySequence(c *timeline.Change) bool {
	if g.From.Schema.Order != schema.OrderSequence || c.Op.IsPinned() {
		return false
	}
	u := g.batchOf(c)
	return u.Undated && u.Changes[c.Index].Time == nil
}

// keepStamps gives an undated change that is replayed in sequence order the time that it was first stamped with.
// With a new stamp it would hold the key's later changes back to the present, and so move their versions.
func (g *upsertGroup) keepStamps(k *keyrecord.Key, changes []timeline.Change) error {
	if k.Stored == "" {
		return nil
	}
	var hasNew map[uint64]bool // by sequence
	for i := range changes {
		c := &changes[i]
		if !g.hasOnlySequence(c) || hasNew[c.Sequence] {
			continue
		}
		tie, err := k.Timeline().TieOfSequence(c.Sequence)
		switch {
		case err != nil:
			return err
		case tie.EndsWith(c) && tie[len(tie)-1].Time >= g.From.HorizonAt(g.now):
			u := g.batchOf(c)
			c.Time = tie[len(tie)-1].Time
			g.counting.Lock()
			u.header.Earliest = min(u.header.Earliest, c.Time)
			g.counting.Unlock()
		case hasNew == nil:
			hasNew = map[uint64]bool{c.Sequence: true}
		default:
			hasNew[c.Sequence] = true
		}
	}
	return nil
}

// dropOverruled returns a key's changes, in order of arrival, without those that would undo a correction.
func (g *upsertGroup) dropOverruled(k *keyrecord.Key, changes []timeline.Change) ([]timeline.Change, error) {
	if !g.keepsCorrections || (k.Stored == "" && len(g.admitted) == 1) {
		return changes, nil
	}
	changes, err := g.dropRepeatedCorrections(k, changes)
	if err != nil {
		return nil, err
	}
	var ties map[timeline.Position]timeline.Tie // with the changes that have been kept so far
	if len(changes) > 1 {
		ties = map[timeline.Position]timeline.Tie{}
	}
	kept := make([]timeline.Change, 0, len(changes))
	for _, c := range changes {
		if c.Op.IsPinned() { // it ties with nothing
			kept = append(kept, c)
			continue
		}
		at := timeline.Position{Time: c.Time, Sequence: c.Sequence}
		bySequence := g.hasOnlySequence(&c) // its time is only a stamp
		if bySequence {
			at.Time = schema.Forever
		}
		tie, ok := ties[at]
		var err error
		switch {
		case ok:
		case bySequence:
			tie, err = k.Timeline().TieOfSequence(c.Sequence)
		default:
			tie, err = k.Timeline().TieAt(at)
		}
		if err != nil {
			return nil, err
		}
		entry := timeline.Entry{Change: c}
		if undoes, err := g.undoes(tie, &entry); err != nil {
			return nil, err
		} else if undoes {
			g.countOverruled(k.Encoded, &c)
		} else {
			kept, tie = append(kept, c), append(tie, entry)
		}
		if ties != nil {
			ties[at] = tie
		}
	}
	return kept, nil
}

// dropRepeatedCorrections is dropOverruled for the changes with the op Correct. If one of a key's repeats would undo a
// later correction, all of them are left out: the others could otherwise win over the one that is.
func (g *upsertGroup) dropRepeatedCorrections(k *keyrecord.Key, changes []timeline.Change) ([]timeline.Change, error) {
	mayRepeat := func(c timeline.Change) bool { return c.Op == timeline.Correct && g.batchOf(&c).KeepCorrections }
	if !slices.ContainsFunc(changes, mayRepeat) {
		return changes, nil
	}
	all, err := k.Timeline().Corrections()
	repeats, undoes := map[timeline.Position]bool{}, false
	for i := 0; i < len(changes) && err == nil; i++ {
		if c := (&timeline.Entry{Change: changes[i]}); mayRepeat(c.Change) {
			tie := all.Overlapping(&c.Change)
			repeats[c.Position] = tie.Has(c)
			if !undoes {
				undoes, err = g.undoes(tie, c)
			}
		} else if c.Op == timeline.Correct {
			all = append(all, *c)
		}
	}
	return slices.DeleteFunc(changes, func(c timeline.Change) bool {
		if undoes && repeats[c.Position] {
			g.countOverruled(k.Encoded, &c)
		}
		return undoes && repeats[c.Position]
	}), err
}

func (g *upsertGroup) countOverruled(key schema.Key, c *timeline.Change) {
	g.counting.Lock()
	defer g.counting.Unlock()
	u := g.batchOf(c)
	u.answer.noteOverruled(g.From.Schema, key)
	u.header.Changes--
}

// undoes reports whether a change is to be left out.
func (g *upsertGroup) undoes(tie timeline.Tie, c *timeline.Entry) (bool, error) {
	u := g.batchOf(&c.Change)
	if !u.KeepCorrections || len(tie) < 2 || tie[0].Batch == c.Batch {
		return false, nil
	}
	g.counting.Lock()
	defer g.counting.Unlock()
	if seeking := g.From.ViewLock; seeking != nil { // since headers may be read
		seeking.Lock()
		defer seeking.Unlock()
	}
	if u.sourceBatches == nil {
		u.sourceBatches = batchesOf(g.From, u.Source, u.Tag, c.Batch)
		for _, other := range g.admitted {
			u.sourceBatches.add(other.answer.batch, &other.header)
		}
	}
	undoes := tie.Undoes(c, u.sourceBatches.has)
	return undoes, u.sourceBatches.err
}

// firstStamp returns the time of an earlier snapshot that an undated one repeats, by its sequence, or else nil.
// See keepStamps.
func (s *sweepPlan) firstStamp(now schema.Time) *schema.Time {
	r, d := s.request, s.d
	if !r.Undated || d.Schema.Order != schema.OrderSequence {
		return nil
	}
	for _, earlier := range slices.Backward(d.Sweeps) {
		if earlier.Sequence == r.Sequence && !earlier.Truncate && earlier.Reverted == 0 && earlier.Time >= d.HorizonAt(now) {
			return &earlier.Time
		}
	}
	return nil
}

// undoes reports whether the snapshot's row for a key, or its lack of one, would undo a correction.
func (s *sweepPlan) undoes(k *keyrecord.Key, row *schema.Cells) (bool, error) {
	if s.sourceBatches == nil {
		return false, nil
	}
	entry, isChange := s.d.Model.SnapshotEntry(s.sweep, row)
	tie, err := k.Timeline().TieAt(s.sweep.Position)
	if err != nil || !isChange {
		return false, err
	}
	s.d.ViewLock.Lock() // since headers may be read
	defer s.d.ViewLock.Unlock()
	return tie.Undoes(&entry, s.sourceBatches.has), s.sourceBatches.err
}
