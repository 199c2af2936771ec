package timeline

import (
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// A stored segment is its base state, empty for a key's first, and then its changes.
//
// A change is a byte with the op and the flags below; its time less that of the change
// before; its sequence, batch and index; its cells; its version id; what reverted it; and the length of its span.
const (
	opMask       = 0x07
	hasSequence  = 0x08
	hasVersionID = 0x10
	isReverted   = 0x20
	isPinnedOp   = 0x40 // the op counts from Correct
	isScheduled  = 0x80
)

// minChangeBytes is the size of a change with no cells and the smallest numbers.
const minChangeBytes = 5

// AppendChanges appends changes in their stored form.
func AppendChanges(b []byte, changes []Change) []byte { return appendChanges(b, changes, 0) }

// appendChanges goes on after a change with the time previous.
func appendChanges(b []byte, changes []Change, previous schema.Time) []byte {
	for i := range changes {
		c := &changes[i]
		flags := flag(c.Sequence != 0, hasSequence) | flag(c.VersionID != "", hasVersionID)
		flags |= flag(c.Reverted != 0, isReverted) | flag(c.Op.IsPinned(), isPinnedOp) | flag(c.Scheduled, isScheduled)
		b = append(b, byte(c.Op)&opMask|flags)
		b = wire.AppendInt(b, int64(c.Time-previous))
		if c.Sequence != 0 {
			b = wire.AppendUint(b, c.Sequence)
		}
		b = wire.AppendUint(wire.AppendUint(b, c.Batch), uint64(c.Index))
		b = wire.AppendString(b, c.Cells)
		if c.VersionID != "" {
			b = wire.AppendString(b, c.VersionID)
		}
		if c.Reverted != 0 {
			b = wire.AppendUint(b, c.Reverted)
		}
		if c.Op == Correct {
			b = wire.AppendInt(b, int64(c.Until-c.Time))
		}
		previous = c.Time
	}
	return b
}

// DecodeChanges reads what AppendChanges wrote, and appends it to changes.
func DecodeChanges(changes []Change, stored string) ([]Change, error) {
	var previous schema.Time
	r := wire.NewReader(stored)
	for r.More() {
		flags := r.Byte()
		c := Change{Op: Op(flags & opMask), Scheduled: flags&isScheduled != 0}
		if flags&isPinnedOp != 0 {
			c.Op += Correct
		}
		c.Time = previous + schema.Time(r.Int())
		if flags&hasSequence != 0 {
			c.Sequence = r.Uint()
		}
		c.Batch, c.Index, c.Cells = r.Uint(), uint32(r.Uint()), schema.Cells(r.Text())
		if flags&hasVersionID != 0 {
			c.VersionID = r.Text()
		}
		if flags&isReverted != 0 {
			c.Reverted = r.Uint()
		}
		if c.Op == Correct {
			c.Until = c.Time + schema.Time(r.Int())
		}
		changes, previous = append(changes, c), c.Time
	}
	return changes, r.Err()
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func (s *segment) append(b []byte) []byte {
	return AppendChanges(wire.AppendString(b, s.rawBase), s.changes)
}

func (t Timeline) decodeSegment(stored string, end Position) (*segment, error) {
	seg := t.arena.segments.one()
	seg.base, seg.end = t.Model.newState(t.arena), end
	if stored == "" {
		return seg, nil
	}
	r := wire.NewReader(stored)
	seg.rawBase = r.Text()
	if r.Err() != nil {
		return nil, r.Err()
	}
	err := seg.base.decode(seg.rawBase)
	if err == nil {
		seg.changes, err = DecodeChanges(t.arena.changes.room(min(len(r.Rest())/minChangeBytes, maxSteps)), r.Rest())
	}
	return seg, err
}

// The first byte of a stored state holds the span's kind and these flags.
const (
	kindMask  = 0x03
	isLive    = 0x04
	isEnded   = 0x08
	isListed  = 0x10
	hasLives  = 0x20
	isSkipped = 0x40
	hasMore   = 0x80 // the state ends in what pinned steps have left
)

// encode returns equal strings for equal states.
func (s *state) encode() string {
	b := []byte{byte(s.span.kind) | flag(s.live, isLive) | flag(s.ended, isEnded) | flag(s.hasLives, hasLives)}
	b[0] |= flag(s.listing.listed, isListed) | flag(s.listing.skipped, isSkipped)
	b = wire.AppendInt(b, int64(s.at.Time))
	// Most chunks end at the last of a tie, which the added one turns into zeros.
	b = wire.AppendUint(wire.AppendUint(wire.AppendUint(b, s.at.Sequence), s.at.Batch+1), uint64(s.at.Index+1))
	for _, t := range []schema.Time{s.instant, s.span.from, s.span.updatedAt} {
		b = wire.AppendInt(b, int64(s.at.Time-t))
	}
	b = wire.AppendString(wire.AppendString(b, s.versionID), s.span.id)
	b = s.life.append(b)
	b = wire.AppendString(b, s.row.AppendDelta(nil, s.life.row))
	b = wire.AppendString(b, s.listing.cells)
	if corrections := s.corrections.changes(s.instant); corrections != nil ||
		s.hasPinned || s.markID != "" || s.effective != s.instant {
		b[0] |= hasMore
		b = wire.AppendInt(wire.AppendBool(b, s.hasPinned), int64(s.instant-s.effective))
		b = wire.AppendString(wire.AppendString(b, s.markID), AppendChanges(nil, corrections))
	}
	return string(b)
}

// readStart reads a stored state as far as the start of its span.
func (s *state) readStart(r *wire.Reader) (flags byte) {
	flags = r.Byte()
	s.at = Position{schema.Time(r.Int()), r.Uint(), r.Uint() - 1, uint32(r.Uint()) - 1}
	s.instant = s.at.Time - schema.Time(r.Int())
	s.span.from = s.at.Time - schema.Time(r.Int())
	return flags
}

// spanStartOf returns when the span began that is open at the start of a stored segment. For a damaged segment it
// returns the earliest time, so that the reader goes on to decode it.
func spanStartOf(segment string) schema.Time {
	var base state
	r := wire.NewReader(segment)
	r = wire.NewReader(r.Text())
	base.readStart(&r)
	if r.Err() != nil { // also if it is a key's first
		return first.Time
	}
	return base.span.from
}

// decode fills a new state.
func (s *state) decode(stored string) error {
	if stored == "" {
		return nil
	}
	r := wire.NewReader(stored)
	flags := s.readStart(&r)
	s.span.kind, s.live, s.ended = spanKind(flags&kindMask), flags&isLive != 0, flags&isEnded != 0
	s.hasLives = flags&hasLives != 0
	s.span.updatedAt = s.at.Time - schema.Time(r.Int())
	s.versionID, s.span.id = r.Text(), r.Text()
	s.life.read(&r)
	copy(s.row, s.life.row)
	s.row.Set(schema.Cells(r.Text()))
	s.listing = listing{flags&isListed != 0, schema.Cells(r.Text()), flags&isSkipped != 0}
	s.effective = s.instant
	if flags&hasMore != 0 {
		s.hasPinned, s.effective, s.markID = r.Byte() != 0, s.instant-schema.Time(r.Int()), r.Text()
		if err := s.corrections.read(&r, len(s.row)); err != nil {
			return err
		}
	}
	return r.Err()
}

func (l *life) append(b []byte) []byte {
	b = wire.AppendInt(b, int64(l.from))
	b = wire.AppendString(b, l.row.AppendDelta(nil, nil))
	return wire.AppendString(b, l.kept.AppendDelta(nil, nil))
}

// read fills a life whose rows are all null.
func (l *life) read(r *wire.Reader) {
	l.from = schema.Time(r.Int())
	l.row.Set(schema.Cells(r.Text()))
	l.kept.Set(schema.Cells(r.Text()))
}
