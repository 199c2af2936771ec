package timeline

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/scd/scd/engine/schema"
)

// A state is all that is remembered of the changes up to a position. It can be taken in the
// middle of an instant, so a chunk can end anywhere, however many changes share a time.
type state struct {
	at      Position
	listing listing

	// The instant in progress. Nothing here is seen until settle.
	instant   schema.Time
	row       schema.Row
	live      bool
	ended     bool   // a delete has met a live row
	versionID string // that a change has brought
	markID    string

	// effective is when the last step that is not pinned took effect.
	effective   schema.Time
	corrections corrections
	// hasPinned is set, in sequence order, once there has been a pinned step.
	hasPinned bool

	// As things were at the end of the instant before.
	span span
	life life

	// hasLives is usesLives of the model that stored the key. Adding a column rewrites no key, so it can be false under a
	// model that uses lives. The key is then null in every column that needs its life.
	hasLives bool
}

// A span is a version or a gap that has started. Spans follow each other without a break.
type span struct {
	kind            spanKind
	from, updatedAt schema.Time
	id              string // empty if derived
	// imported is set if the id is a change's and not a mark's. It is not stored.
	imported bool
}

type spanKind uint8

const (
	gap spanKind = iota
	liveVersion
	deletedVersion
)

// A life is the time from a key's first write until its delete. Columns of types 0, 1, 3 and 6 show values from the
// whole life in each of its versions, so the state carries this summary of it so far.
//
// In a gap it is empty. During a deleted version it is still that of the life that has ended, whose last values the
// version shows.
type life struct {
	from schema.Time
	row  schema.Row
	// kept holds the first value of type 0 columns and the previous value of type 3 ones.
	kept schema.Row
}

// newState leaves out the kept values if no column has any.
func (m *Model) newState(a *arena) state {
	row := func() schema.Row { return a.values.room(m.schema.Width)[:m.schema.Width] }
	s := state{
		at: first, instant: first.Time, effective: first.Time, span: span{from: first.Time}, row: row(),
		life: life{row: row()}, hasLives: m.usesLives,
	}
	if m.usesLives {
		s.life.kept = row()
	}
	return s
}

func (s *state) clone(a *arena) state {
	clone := *s
	clone.row, clone.life, clone.corrections = a.copyRow(s.row), s.life.clone(a), slices.Clone(s.corrections)
	return clone
}

func (l *life) clone(a *arena) life { return life{l.from, a.copyRow(l.row), a.copyRow(l.kept)} }

// An observer is told of each version and life as it closes. It must copy any row that it keeps.
type observer interface {
	versionClosed(s *span, to schema.Time, l *life)
	lifeClosed(l *life)
}

// A fold applies steps to a state, in order. A step is a stored change, or a sweep that has an effect on the key. The
// changes of one instant are collected in the row, and only then compared with the row before. With a column a of type
// 2:
//
//	step               when the next instant starts
//	@1 a=1             a version opens at 1
//	@2 a=1             nothing: the row is equal
//	@3 a=2, @3 a=1     nothing: only the end of an instant counts
//	@4 delete          the version closes at 4, and a gap starts
//	@5 a=1             a new life and its first version open at 5
type fold struct {
	*Model
	state
	observer  observer // may be nil
	steps     int
	implied   Change     // the step that peek last made from a sweep
	corrected schema.Row // the row that shown last made
}

func (m *Model) fold(a *arena, base *state) *fold {
	f := a.folds.one()
	f.Model, f.state = m, base.clone(a)
	return f
}

// run applies the steps up to and including until, and returns the changes past it.
func (f *fold) run(changes []Change, until Position) []Change {
	for {
		step, rest := f.peek(changes, until)
		if step == nil {
			return changes
		}
		f.apply(step)
		changes = rest
	}
}

// peek returns the next step up to until, or nil, and the changes that are left after it.
// Sweeps without an effect are passed over, so their number does not add to a key's cost.
func (f *fold) peek(changes []Change, until Position) (step *Change, rest []Change) {
	if len(changes) > 0 && f.compare(changes[0].Position, until) <= 0 {
		step, rest, until = &changes[0], changes[1:], changes[0].justBefore()
	}
	if s := f.next(f.sweeps.truncates, f.at); s != nil && f.live && f.compare(s.Position, until) <= 0 {
		f.implied = Change{Position: s.Position, Op: truncated}
		step, rest, until = &f.implied, changes, s.Position
	}
	// After a snapshot without an effect, only one that sets more columns can have any.
	for s := f.next(f.sweeps.snapshots, f.at); s != nil && f.compare(s.Position, until) <= 0; s = s.wider {
		repeat := f.listing.changeAt(s.Position)
		if effect := f.effect(&f.state, &repeat, s.Width); effect != Absent && effect != Unchanged {
			f.implied = repeat
			return &f.implied, changes
		}
	}
	return step, rest
}

// apply takes a step, and reports whether it counted as a change of the key.
func (f *fold) apply(c *Change) bool {
	f.steps++
	counts, width := f.applies(c.Batch, c.Reverted), 0
	if l, ok := c.listing(); ok {
		// The sweeps before this one still go by the old listing. The new one holds for
		// those after it even if this snapshot is reverted.
		f.pass(c.justBefore())
		f.listing = l
		s := f.next(f.sweeps.snapshots, f.at)
		counts = s != nil && s.Position == c.Position && f.affectsKey(l)
		if counts && l.listed {
			width = s.Width
		}
	}
	f.pass(c.Position)
	f.hasPinned = f.hasPinned || (f.bySequence && c.Op.IsPinned())
	if !counts {
		return false
	} else if c.Op.IsPinned() {
		f.applyPinned(c)
		return true
	}
	f.advance(c.Time)
	switch c.Op {
	case Upsert, Replace, listed:
		f.live = true
		clear(f.row[:width])
		f.row.Set(c.Cells)
		if c.VersionID != "" {
			f.versionID = c.VersionID
		}
	case Delete, unlisted, truncated:
		if f.live {
			f.live, f.ended, f.versionID = false, true, c.VersionID
			clear(f.row)
		}
	default: // no other ever counts
	}
	return true
}

// pass moves to p over sweeps that have no effect on the row. In sequence order their
// times still count: nothing after them takes effect earlier.
func (f *fold) pass(p Position) {
	if f.bySequence {
		f.advance(f.latest(f.sweeps.truncates, f.at, p))
		if f.affectsKey(f.listing) {
			f.advance(f.latest(f.sweeps.snapshots, f.at, p))
		}
	}
	f.at = p
}

// advance moves on to a step with the time t that is not pinned.
func (f *fold) advance(t schema.Time) {
	f.effective = max(f.effective, t)
	f.startInstant(t)
}

// startInstant ends the instant in progress if t is later.
func (f *fold) startInstant(t schema.Time) {
	if t > f.instant {
		f.settle()
		f.instant = t
	}
}

// settle ends an instant. It compares the row with the row before, and opens and closes versions.
func (f *fold) settle() {
	wasLive, row := f.span.kind == liveVersion, f.row
	if f.corrections != nil {
		row = f.shown()
	}
	switch {
	case wasLive && !f.ended:
		f.continueLife(row)
	case wasLive:
		f.closeSpan(f.instant)
		f.closeLife()
		f.afterDelete(row)
	case f.live:
		f.closeSpan(f.instant)
		f.startLife(row)
	}
	f.ended, f.versionID, f.markID = false, "", ""
}

func (f *fold) afterDelete(row schema.Row) {
	switch {
	case f.live:
		f.startLife(row)
	case f.schema.HardDeletes == schema.DeletesNewRecord:
		f.openSpan(deletedVersion)
	default:
		f.span, f.life.from = span{from: f.instant}, 0
		clear(f.life.row)
		clear(f.life.kept)
	}
}

func (f *fold) startLife(row schema.Row) {
	f.openSpan(liveVersion)
	if f.usesLives { // otherwise an earlier start need not rewrite every chunk of the life
		f.life.from = f.instant
	}
	copy(f.life.row, row)
	clear(f.life.kept)
	for i := range f.schema.Stored {
		if c := &f.schema.Stored[i]; c.SCD == 0 {
			f.life.kept[c.ID] = row[c.ID]
		}
	}
}

func (f *fold) continueLife(row schema.Row) {
	opens, updated := f.versionID != "" || f.markID != "", false
	for id, was := range f.life.row {
		now := row[id]
		if isSame(was, now) {
			continue
		}
		switch scd := f.types[id]; {
		case scd == droppedColumn, scd == 0 && f.life.kept[id] != "":
			continue
		case scd == 0:
			f.life.kept[id] = now
		case scd == 3:
			f.life.kept[id] = was
		case scd == 2, scd == 6:
			opens = true
		}
		updated = true
	}
	if opens {
		f.closeSpan(f.instant)
		f.openSpan(liveVersion)
	} else if updated {
		f.span.updatedAt = f.instant
	}
	copy(f.life.row, row)
}

// isSame is ==, without a call for the many values that are the very same bytes.
func isSame(a, b schema.Value) bool {
	return len(a) == len(b) && (unsafe.StringData(string(a)) == unsafe.StringData(string(b)) || a == b)
}

func (f *fold) openSpan(kind spanKind) {
	f.span = span{kind, f.instant, f.instant, cmp.Or(f.markID, f.versionID), f.markID == "" && f.versionID != ""}
}

func (f *fold) closeSpan(to schema.Time) {
	if f.observer != nil && f.span.kind != gap {
		f.observer.versionClosed(&f.span, to, &f.life)
	}
}

func (f *fold) closeLife() {
	if f.observer != nil {
		f.observer.lifeClosed(&f.life)
	}
}

// closeBefore is complete for a reader that needs only the versions which start before a time.
func (f *fold) closeBefore(at schema.Time, changes []Change, end Position) {
	for f.span.from < at {
		step, rest := f.peek(changes, end)
		if step == nil {
			f.complete(changes, end)
			return
		}
		f.apply(step)
		changes = rest
	}
}

// complete folds the rest of a segment. After the head, what is still open closes at Forever.
func (f *fold) complete(changes []Change, end Position) {
	f.run(changes, end)
	if end != last {
		f.pass(end)
		return
	}
	f.settle()
	f.closeSpan(schema.Forever)
	if f.span.kind == liveVersion {
		f.closeLife()
	}
}
