package engine

import (
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
)

// Under order: sequence, a write with no sequence comes before all of a key's changes that have one, and none of those
// takes effect earlier than it does. That suits an import of older history. Dated any later, the write would have
// no effect, and would collapse the versions up to its time into one. So it is refused. A write that the server
// stamps is refused in any case: it would hold back whatever has happened and is still to arrive.

const (
	needsSequence = "the dimension has order: sequence, and a write with neither a sequence nor a time " +
		"would come first in its log and hold every later change back to the present: give it a sequence"
	holdsBack = "is later than a change that has a sequence. With no sequence of its own, " +
		"the write would come before that one and hold it back: give it a sequence"
)

// checkUnsequenced returns the faults of such changes. Each is judged by its own batch and those before.
func (g *upsertGroup) checkUnsequenced(changes []change.Parsed) (faults []change.Fault, err error) {
	d := g.From
	if d.Schema.Order != schema.OrderSequence {
		return nil, nil
	}
	var keys []string
	for i := range changes {
		if changes[i].Sequence == 0 && !changes[i].Op.IsPinned() {
			keys = append(keys, string(changes[i].Key))
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	slices.Sort(keys)
	sequencedFrom := map[schema.Key]schema.Time{}
	reads := func(_ int, k *keyrecord.Key) { _, _ = k.Timeline().SequencedFrom() }
	if err := keyrecord.Each(d, slices.Compact(keys), reads, func(_ int, k *keyrecord.Key) (err error) {
		sequencedFrom[k.Encoded], err = k.Timeline().SequencedFrom()
		return err
	}); err != nil {
		return nil, err
	}
	for _, arrived := range [][]change.Parsed{g.changes, changes} {
		for i := range arrived {
			c := &arrived[i]
			if from, ok := sequencedFrom[c.Key]; ok && c.Sequence > 0 {
				sequencedFrom[c.Key] = min(from, c.Time)
			}
		}
	}
	for i := range changes {
		switch c := &changes[i]; {
		case c.Sequence > 0 || c.Op.IsPinned():
		case c.Time == schema.Forever:
			faults = append(faults, change.Fault{Index: int(c.Index), Cause: needsSequence})
		case c.Time > sequencedFrom[c.Key]:
			faults = append(faults, change.Fault{Index: int(c.Index), About: change.AboutTime, Cause: holdsBack})
		}
	}
	return faults, nil
}

// isUnsequenced reports whether the sweep lacks a sequence that the dimension orders by.
func (s *sweepPlan) isUnsequenced() bool {
	return s.request.Sequence == 0 && s.d.Schema.Order == schema.OrderSequence
}

// checkHoldsBack refuses a sweep that would hold back a key's changes.
func (s *sweepPlan) checkHoldsBack(k *keyrecord.Key, row *schema.Cells) error {
	if !s.isUnsequenced() {
		return nil
	}
	holds, err := k.Timeline().HoldsBack(s.sweep, row)
	if holds {
		return refusal.New(refusal.InvalidRequest, "key %s: time %s %s", s.d.Schema.DescribeKey(k.Encoded),
			s.sweep.Time, holdsBack)
	}
	return err
}
