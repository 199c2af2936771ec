package timeline

import (
	"cmp"
	"errors"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// ErrFolded reports that the answer would need changes that retention has folded away.
var ErrFolded = errors.New("retention has folded the key's older changes away")

// A Floor is where a key's kept changes start. Retention has replaced the changes before it by the state after them,
// with which the first segment starts.
type Floor struct {
	// Horizon is the time before which they all took effect.
	Horizon schema.Time
	// At is the position of the last.
	At Position
	// Known is the latest batch that had a part in that state.
	Known uint64
}

// Append appends the floor in its stored form.
func (f *Floor) Append(b []byte) []byte {
	b = wire.AppendInt(wire.AppendInt(b, int64(f.Horizon)), int64(f.Horizon-f.At.Time))
	for _, n := range []uint64{f.At.Sequence, f.At.Batch, uint64(f.At.Index), f.Known} {
		b = wire.AppendUint(b, n)
	}
	return b
}

// ReadFloor reads what Append wrote.
func ReadFloor(r *wire.Reader) *Floor {
	f := &Floor{Horizon: schema.Time(r.Int())}
	f.At, f.Known = Position{f.Horizon - schema.Time(r.Int()), r.Uint(), r.Uint(), uint32(r.Uint())}, r.Uint()
	return f
}

// start returns the position of the first segment's base.
func (t Timeline) start() Position {
	if t.Floor == nil {
		return first
	}
	return t.Floor.At
}

// Admits reports whether a new change with p's time and sequence is past the floor.
func (t Timeline) Admits(p Position) bool { return t.Model.compare(p.lastTie(), t.start()) > 0 }

// Expire folds away the steps that take effect before horizon, and with them the versions that
// end before it. The floor is nil if there are none. Since is MinTime if any version went.
func (t Timeline) Expire(horizon schema.Time) (*Floor, Update, error) {
	defer t.borrow().release()
	r := rewrite{Timeline: t, model: t.Model, update: Update{Since: schema.Forever}}
	if err := r.begin(); err != nil {
		return nil, Update{}, err
	}
	seg, err := t.firstSegment(r.oldHead)
	if err != nil {
		return nil, Update{}, err
	}
	floor, err := t.findFloor(r.oldHead, seg, horizon)
	if err != nil || floor.At == t.start() {
		return nil, Update{}, err
	}
	was, gone := t.Model.fold(t.arena, &seg.base), &anyVersion{}
	for was.observer = gone; t.Model.compare(seg.end, floor.At) <= 0; {
		was.complete(seg.changes, seg.end)
		if err := r.remove(seg, &was.state); err != nil {
			return nil, Update{}, err
		}
		seg, err = t.segmentAfter(r.oldHead, seg)
		if err != nil {
			return nil, Update{}, err
		}
	}
	seg.changes = was.run(seg.changes, floor.At)
	now := t.Model.fold(t.arena, &was.state)
	now.observer, now.at = gone, floor.At
	now.advance(horizon)
	was.observer, now.observer = nil, nil
	_, err = r.refold(seg, now.clone(t.arena), now.encode(), was, now, 0, nil)
	if gone.closed {
		r.update.Since = schema.MinTime
	}
	return floor, r.end(0), err
}

type anyVersion struct{ closed bool }

func (o *anyVersion) versionClosed(*span, schema.Time, *life) { o.closed = true }
func (*anyVersion) lifeClosed(*life)                          {}

// findFloor walks the steps from the first segment, seg, until one takes effect at the horizon or later.
func (t Timeline) findFloor(head, seg *segment, horizon schema.Time) (_ *Floor, err error) {
	m, floor := t.Model, *cmp.Or(t.Floor, &Floor{At: first})
	f, known, changes := m.fold(t.arena, &seg.base), floor.Known, seg.changes
	for {
		step, rest := f.peek(changes, seg.end)
		if step == nil && !seg.isHead() {
			f.pass(seg.end)
			seg, err = t.segmentAfter(head, seg)
			if err != nil {
				return nil, err
			}
			changes = seg.changes
			continue
		} else if step == nil {
			break
		}
		// In sequence order, a step that does not count can be dated later than those after it.
		f.apply(step)
		if f.instant >= horizon || (step.Time >= horizon && !m.bySequence) {
			break
		}
		changes, known = rest, max(known, step.Batch, step.Reverted)
		if step.Time < horizon {
			floor.At, floor.Known = step.Position, known
		}
	}
	for _, s := range m.sweepsAfter(t.start()) {
		if m.compare(s.Position, floor.At) > 0 {
			break
		}
		floor.Known = max(floor.Known, s.Reverted)
	}
	floor.Horizon = horizon
	return &floor, nil
}

// reachesFloor reports whether, under t's model, a kept change would take effect before the
// floor's horizon. In sequence order it does once the change that held it back is gone.
func (t Timeline) reachesFloor(whole *segment) bool {
	f := t.Model.fold(t.arena, &whole.base)
	f.effective--
	for step, rest := f.peek(whole.changes, last); step != nil; step, rest = f.peek(rest, last) {
		if f.apply(step) && !step.Op.IsPinned() {
			return f.effective < t.Floor.Horizon
		}
	}
	return false
}

// Expired reports whether nothing but its floor is left of the key, so that it can be removed. In sequence order the
// floor is needed for good, to refuse a change whose sequence is before it.
func (t Timeline) Expired() (bool, error) {
	if t.Floor == nil || t.Model.bySequence {
		return false, nil
	}
	defer t.borrow().release()
	head, err := t.head()
	if err != nil {
		return false, err
	}
	return head.base.at == t.Floor.At && len(head.changes) == 0 && head.base.span.kind == gap &&
		head.base.listing == listing{}, nil
}

// convertFloor brings the state at the floor up to the model's definition. What was folded stays as
// it was derived: a column that has become type 0 starts with its value at the horizon, and one
// that has become type 3 with no previous value.
func (t Timeline) convertFloor(s *state) {
	m, now := t.Model, t.Model.schema
	if s.span.kind == deletedVersion && now.HardDeletes != schema.DeletesNewRecord {
		s.span = span{from: s.span.from}
		clear(s.life.row)
		clear(s.life.kept)
	}
	if !m.usesLives || s.span.kind == gap {
		s.life.from = 0
	} else if !s.hasLives {
		s.life.from = s.span.from
	}
	s.hasLives = m.usesLives
	if t.Former == nil {
		return
	}
	for _, row := range []schema.Row{s.row, s.life.row, s.life.kept} {
		cells := now.Conform(schema.Cells(row.AppendDelta(nil, nil)))
		clear(row)
		row.Set(cells)
	}
	s.listing.cells, s.corrections = now.Conform(s.listing.cells), s.corrections.conform(now)
	for _, c := range now.Stored {
		if !m.usesLives ||
			slices.ContainsFunc(t.Former.Stored, func(was schema.Column) bool { return was.ID == c.ID && was.SCD == c.SCD }) {
			continue
		}
		s.life.kept[c.ID] = ""
		if c.SCD == 0 {
			s.life.kept[c.ID] = s.life.row[c.ID]
		}
	}
}

// receivedFloor fits the state at the floor to AsReceived. The row is the one that the last folded step left, and an
// overwritten column may have had other values earlier in the version. So the version starts with that step. In
// sequence order, all that is known of the step is that it took effect before the horizon.
func (t Timeline) receivedFloor(s *state) {
	s.hasLives, s.life.from, s.life.kept = false, 0, nil
	if s.span.kind != liveVersion {
		return
	}
	s.span.from = t.Floor.At.Time
	if t.Model.bySequence {
		s.span.from = t.Floor.Horizon - 1
	}
	s.span.updatedAt = s.span.from
}
