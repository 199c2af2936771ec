package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
)

// A scheduled change is stored and folded like any other, so the versions have it at once. Until its time it is
// waiting, and reads cut the key's history at the first instant that has such a change:
//
//	versions   [ price 10          )[ price 12
//	                      now       due
//
// The current row is the one just before the cut. A version shows no value from past the cut, not even in the columns
// that take theirs from the whole life. A read of a later time has its own cut, as if that time were now.

// Present is the time as of which a read finds the current row.
const Present = schema.Forever

// Schedules reports whether a change of one key is scheduled. after is the latest time that is current at once.
// In sequence order the log rules, but a correction is no part of the log. A refresh flags its own steps.
func (m *Model) Schedules(c *Change, after schema.Time) bool {
	if m.schema.IsDerived() {
		return false
	}
	isOwn := c.Op <= Delete || c.Op == Mark
	return c.Time > after && (c.Op == Correct || c.Op == correctionEnd || (isOwn && !m.bySequence))
}

// Steps returns new changes as Apply takes them. A correction gains its end, an imported integer id becomes a mark,
// and the scheduled steps are flagged. after is as for Schedules.
func (m *Model) Steps(changes []Change, after schema.Time) []Change {
	isPlain := true
	for i := 0; i < len(changes) && isPlain; i++ {
		isPlain = changes[i].Op != Correct && changes[i].VersionID == "" && changes[i].Time <= after
	}
	if isPlain {
		return changes
	}
	steps, marked := make([]Change, 0, len(changes)+1), map[schema.Time]bool{}
	for _, c := range changes {
		if c.VersionID != "" && (c.Op == Mark || m.schema.HasIntegerIDs()) {
			if !marked[c.Time] {
				steps, marked[c.Time] = append(steps, NewMark(c.Time, c.Batch, c.VersionID)), true
			}
			c.VersionID = ""
		}
		if c.Op != Mark {
			steps = append(steps, c)
		}
		if c.Op == Correct && c.Until > c.Time { // a stamp may have overtaken its until
			c.Time, c.Op, c.Cells, c.Until = c.Until, correctionEnd, "", 0
			steps = append(steps, c)
		}
	}
	for i := range steps {
		steps[i].Scheduled = steps[i].Scheduled || m.Schedules(&steps[i], after)
	}
	return steps
}

// Schedule returns the step with which Apply flags a stored change as scheduled.
func Schedule(p Position) Change { return Change{Position: p, Op: revise, Scheduled: true} }

// Stored returns the key's own steps that are not reverted: those that no sweep has brought.
func (t Timeline) Stored() (changes []Change, err error) {
	defer t.borrow().release()
	whole, err := t.whole()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(whole.changes, func(c Change) bool { return c.Reverted != 0 || c.Op.fromSweep() }), nil
}

// MayWait reports whether any of the key's changes may be waiting.
func (t Timeline) MayWait() bool { return t.mayWaitAt(t.Now) }

func (t Timeline) mayWaitAt(now schema.Time) bool {
	return max(t.ScheduledUntil, t.Model.sweeps.scheduledUntil) > now
}

// A cut is a key just before its first waiting change.
type cut struct {
	due  schema.Time // Forever if no change is waiting
	span span
	life life
}

var uncut = &cut{due: schema.Forever}

// cutAt returns the cut as it is at the time now.
func (t Timeline) cutAt(now schema.Time) (*cut, error) {
	if !t.mayWaitAt(now) {
		return uncut, nil
	}
	w, err := t.walkAfter(now)
	if err != nil {
		return nil, err
	}
	for step, err := range w.rest() {
		if err != nil {
			return nil, err
		}
		if step.Time > now && w.waits(&step) {
			w.startInstant(step.Time)
			return &cut{step.Time, w.span, w.life}, nil
		}
		w.apply(&step.Change)
	}
	return uncut, nil
}

// walkAfter returns a walk that has taken no step which takes effect after a time.
func (t Timeline) walkAfter(at schema.Time) (walk, error) {
	if !t.Model.bySequence {
		return t.walkFrom(Position{at, last.Sequence, last.Batch, last.Index})
	}
	head, err := t.head()
	seg := head
	for err == nil && seg.base.instant > at && seg.base.at != t.start() {
		// Pinned steps of the future mostly share one sequence, so one seek passes them all.
		before := seg.base.at
		if p := (Position{Time: at, Sequence: before.Sequence}); before.Time > at && t.Model.Before(t.start(), p) {
			before = p
		}
		seg, err = t.segmentAt(head, before)
	}
	if err != nil {
		return walk{}, err
	}
	return t.walkOf(head, seg), nil
}

// waits reports whether a step of the future holds the key back. A sweep does only if it changes the row.
func (f *fold) waits(step *Entry) bool {
	if !step.Scheduled || !f.applies(step.Batch, step.Reverted) {
		return false
	}
	return !step.Op.fromSweep() || f.effect(&f.state, &step.Change, step.Width) > Unchanged
}

// hide takes what is past the cut out of a version, and returns the life that it shows in place of whole.
func (c *cut) hide(m *Model, v *closedVersion, whole *life) *life {
	if c.span.kind != liveVersion || v.kind != liveVersion {
		return whole
	}
	if c.span.from == v.from {
		v.life, v.updatedAt = c.life, c.span.updatedAt
	}
	if m.usesLives && c.life.from == v.life.from {
		return &c.life
	}
	return whole
}

// Due returns the time of the key's first waiting change, or Forever.
func (t Timeline) Due() (schema.Time, error) {
	if !t.MayWait() {
		return schema.Forever, nil
	}
	defer t.borrow().release()
	c, err := t.cutAt(t.Now)
	if err != nil {
		return 0, err
	}
	return c.due, nil
}

// A FutureRow is what AsOf gives for the times in [From, To).
type FutureRow struct {
	Version
	From, To schema.Time
}

// Future returns the key's rows from its first waiting change on. It returns none if each of those changes opens a
// version or ends one, because Versions then has the same rows.
func (t Timeline) Future(key schema.Key) (rows []FutureRow, err error) {
	defer t.borrow().release()
	due, err := t.Due()
	if err == nil {
		err = t.rowsFrom(key, due, func(row FutureRow) { rows = append(rows, row) })
	}
	if !slices.ContainsFunc(rows, func(row FutureRow) bool { return row.From > row.ValidFrom }) {
		return nil, err
	}
	return rows, err
}

// rowsFrom visits what AsOf gives for each time from one on, in order.
func (t Timeline) rowsFrom(key schema.Key, from schema.Time, visit func(FutureRow)) error {
	for later := t; from != schema.Forever; {
		later.Now = max(t.Now, from)
		to, err := later.Due()
		if err != nil {
			return err
		}
		err = t.versions(key, nil, from, to, from, func(v Version) bool {
			if !v.Deleted {
				visit(FutureRow{v, max(from, v.ValidFrom), min(to, v.ValidTo)})
			}
			return true
		})
		if err != nil {
			return err
		}
		from = to
	}
	return nil
}

// LastAhead returns the time of the key's last step that is dated after Now and does not wait, or else Now.
func (t Timeline) LastAhead() (schema.Time, error) {
	defer t.borrow().release()
	w, err := t.walkAfter(t.Now)
	if err != nil {
		return 0, err
	}
	ahead := t.Now
	for step, err := range w.rest() {
		if err != nil || (step.Time > t.Now && w.waits(&step)) {
			return ahead, err
		} else if w.apply(&step.Change) && !step.Scheduled {
			ahead = max(ahead, step.Time)
		}
	}
	return ahead, nil
}

// FallDue returns the earliest time affected, as in Update, when Now moves on to a later time.
func (t Timeline) FallDue(key schema.Key, later schema.Time) (schema.Time, error) {
	defer t.borrow().release()
	c, err := t.cutAt(t.Now)
	if err != nil || c.due > later {
		return schema.Forever, err
	}
	before, err := t.AsOf(key, Present)
	if err != nil || before == nil {
		return c.due, err
	}
	t.Now = later
	after, err := t.AsOf(key, c.due-1)
	switch {
	case err != nil:
		return 0, err
	case !slices.Equal(before.Values, after.Values):
		return t.Model.overwrittenFrom(&c.span, &c.life), nil
	case after.Current && after.UpdatedAt == before.UpdatedAt:
		return schema.Forever, nil
	}
	return c.due, nil
}

// overwrittenFrom returns how far back a change during a live version can alter what versions show.
func (m *Model) overwrittenFrom(s *span, l *life) schema.Time {
	if m.usesLives {
		return l.from
	}
	return s.from
}

// cutSince is for new changes of a key in which some may be waiting. Comparing whole histories misses what they do to
// the cut, so this returns a time before which they can do nothing. s is a state before them.
func (r *rewrite) cutSince(s *state, changes []Change) schema.Time {
	c := &changes[0]
	switch {
	case r.rebuild:
		return schema.MinTime
	case r.places && s.span.kind != liveVersion:
		return max(s.instant, schema.MinTime)
	case r.places: // s is the state at the start of the segment
		return r.model.overwrittenFrom(&s.span, &s.life)
	case !r.model.overwrites || (c.Scheduled && c.Op != revise):
		return c.Time
	case s.span.kind == liveVersion:
		return r.model.overwrittenFrom(&s.span, &s.life)
	case s.live:
		return s.instant
	}
	return c.Time
}
