package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
)

// Whole returns the key with all its changes in the head. That takes time and memory in
// proportion to its history, but leaves no state that depends on the model, so the result
// can be read under any other.
func (t Timeline) Whole() (Timeline, error) {
	defer t.borrow().release()
	seg, err := t.whole()
	if err != nil {
		return Timeline{}, err
	}
	return t.with(seg), nil
}

// With is Whole with more steps, as for Apply. It gives no version a mark.
func (t Timeline) With(steps []Change) (Timeline, error) {
	defer t.borrow().release()
	seg, err := t.whole()
	if err != nil {
		return Timeline{}, err
	}
	seg.changes, t.ScheduledUntil = t.Model.sorted(append(seg.changes, steps...)), schema.MaxTime
	return t.with(seg), nil
}

func (t Timeline) with(whole *segment) Timeline {
	placed := *whole
	placed.changes = t.Model.place(t.arena, &whole.base, whole.changes)
	t.Head, t.Archive, t.Former, t.arena = string(placed.append(nil)), nil, nil, nil
	return t
}

func (t Timeline) whole() (*segment, error) {
	head, err := t.head()
	if err != nil {
		return nil, err
	}
	return t.join(head)
}

// join returns all the key's segments as one, brought up to the model's definition.
func (t Timeline) join(head *segment) (*segment, error) {
	seg, err := t.firstSegment(head)
	if err != nil {
		return nil, err
	}
	whole := &segment{base: seg.base, end: last}
	for !seg.isHead() {
		whole.changes = append(whole.changes, seg.changes...)
		seg, err = t.segmentAfter(head, seg)
		if err != nil {
			return nil, err
		}
	}
	whole.changes = append(whole.changes, seg.changes...)
	if t.Floor != nil {
		t.convertFloor(&whole.base)
		whole.rawBase = whole.base.encode()
	}
	if t.Former != nil {
		whole.changes = t.Model.place(t.arena, &whole.base, t.Model.convertChanges(whole.base.listing, whole.changes))
	}
	return whole, nil
}

// convertChanges also drops the listings that differed from the one before only in a dropped column.
func (m *Model) convertChanges(current listing, changes []Change) []Change {
	kept := changes[:0]
	for _, c := range changes {
		c.Cells = m.schema.Conform(c.Cells)
		if l, ok := c.listing(); ok && l == current {
			continue
		} else if ok {
			current = l
		}
		kept = append(kept, c)
	}
	return kept
}

// KnownAt returns the key as it was known after a batch. then is the model's KnownAt or Without.
func (t Timeline) KnownAt(then *Model) (Timeline, error) {
	defer t.borrow().release()
	seg, err := t.whole()
	if err != nil {
		return Timeline{}, err
	}
	t.Model = then
	if len(then.without) > 0 { // a snapshot's row stays, since it may stand for later snapshots too
		seg.changes = slices.DeleteFunc(seg.changes, func(c Change) bool {
			return !c.Op.fromSweep() && then.leavesOut(c.Batch)
		})
	}
	if t.Floor != nil && (then.known < t.Floor.Known || t.reachesFloor(seg)) {
		return Timeline{}, ErrFolded
	}
	return t.with(seg), nil
}

// AsReceived returns the key as it would be if every column were of type 2. Unless they all are, it is as from Whole.
func (t Timeline) AsReceived() (Timeline, error) {
	if !t.Model.overwrites {
		return t, nil
	}
	defer t.borrow().release()
	seg, err := t.whole()
	if err != nil {
		return Timeline{}, err
	}
	received := *t.Model
	received.setColumns(t.Model.schema.AsReceived())
	t.Model = &received
	if t.Floor != nil {
		t.receivedFloor(&seg.base)
		seg.rawBase = seg.base.encode()
	}
	return t.with(seg), nil
}

// A RevertPlan is what a revert does to one key.
type RevertPlan struct {
	// Steps are for Apply.
	Steps []Change
	// Changes counts those that are reverted, leaving out sweeps.
	Changes int
	// Before and After are as from Whole.
	Before, After Timeline
}

// Revert works out what the batch numbered by does, which reverts the given batches, in order.
// model is the key's from then on.
func (t Timeline) Revert(model *Model, by uint64, batches []uint64) (r RevertPlan, err error) {
	defer t.borrow().release()
	seg, err := t.whole()
	if err != nil {
		return r, err
	}
	r.Before = t.with(seg)
	for i := range seg.changes {
		c := &seg.changes[i]
		isForGood := c.Op == Mark && model.schema.HasIntegerIDs()
		if _, reverted := slices.BinarySearch(batches, c.Batch); reverted && !c.Op.fromSweep() && !isForGood {
			c.Reverted = by
			r.Steps = append(r.Steps, Change{Position: c.Position, Op: revise, Reverted: by, Scheduled: c.Scheduled})
		}
	}
	r.Changes = len(r.Steps)
	for _, s := range model.sweepsAfter(seg.base.at) {
		if s.Reverted == by {
			r.Steps = append(r.Steps, Change{Position: s.Position, Op: revise})
		}
	}
	t.Model = model
	if t.Floor != nil && t.reachesFloor(seg) {
		return r, ErrFolded
	}
	r.After = t.with(seg)
	return r, nil
}
