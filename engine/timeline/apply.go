package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
)

// An Edit changes one of a key's records. An empty Was creates it and an empty Value deletes it.
type Edit struct{ Name, Was, Value string }

// An Update is what Apply asks to be stored.
type Update struct {
	// Head is the buffer given to Apply, with the new head appended.
	Head  []byte
	Edits []Edit
	// Since is the earliest time affected: every version that ends before it is as it was,
	// and so is the start of any other that began before it. It is schema.Forever if no
	// version changed.
	Since schema.Time
}

// Apply adds changes, as Steps returns them, and calls note for each that is late, a duplicate or a conflict.
// model is the key's model from now on: the timeline's own, or a model that also has the sweep or the revert that the
// changes come from. Apply reorders the changes in place.
func (t Timeline) Apply(buffer []byte, model *Model, changes []Change, note func(Position, Class)) (Update, error) {
	defer t.borrow().release()
	r := rewrite{Timeline: t, model: model, update: Update{Head: buffer, Since: schema.Forever}}
	if err := r.run(changes, note); err != nil {
		return Update{}, err
	}
	return r.end(len(buffer)), nil
}

func (r *rewrite) run(changes []Change, note func(Position, Class)) error {
	err := r.begin()
	if err != nil || r.appendPlain(changes) {
		return err
	}
	r.classifier = r.Model.newClassifier(r.oldHead, changes, note)
	changes = r.model.sorted(r.markFloor(changes))
	r.places = len(changes) > 0 && r.model.needsPlacing(r.oldHead, changes)
	if r.places {
		if err := r.joinTail(changes); err != nil {
			return err
		}
	}
	if r.rebuild || r.places {
		_, err = r.rewriteSegment(r.oldHead, r.oldHead.base.at, changes)
		return err
	}
	for len(changes) > 0 && err == nil {
		var seg *segment
		seg, err = r.segmentAt(r.oldHead, changes[0].Position)
		if err == nil {
			changes, err = r.rewriteSegment(seg, changes[0].justBefore(), changes)
		}
	}
	return err
}

// A rewrite reads the key as it is stored and gathers the update.
type rewrite struct {
	Timeline
	model   *Model
	oldHead *segment
	// rebuild is set if the stored states were made under another definition. oldHead then holds every change.
	rebuild bool
	// places is set if pinned steps may move. All that is rewritten is then in oldHead.
	places     bool
	classifier classifier
	update     Update
	edited     map[string]int // index in update.Edits by name

	// listsUnmarked is set if the rewrite is only to fill unmarked.
	listsUnmarked bool
	unmarked      []Version
}

func (r *rewrite) begin() (err error) {
	r.oldHead, err = r.head()
	if err != nil {
		return err
	}
	r.rebuild = r.Former != nil || r.oldHead.base.hasLives != r.model.usesLives
	if !r.rebuild {
		return nil
	}
	if r.oldHead.base.at != r.start() {
		for name := ""; ; {
			record, err := r.Archive.Seek(name)
			if err != nil {
				return err
			} else if record.Name == "" {
				break
			}
			r.edit(record.Name).Was, name = record.Value, record.Name+"\x00"
		}
	}
	r.oldHead, err = r.join(r.oldHead)
	return err
}

// end completes the update. prefix is the length of the buffer that Apply was given.
func (r *rewrite) end(prefix int) Update {
	if len(r.update.Head) == prefix {
		r.update.Head = append(r.update.Head, r.Head...)
	}
	r.update.Edits = slices.DeleteFunc(r.update.Edits, func(e Edit) bool { return e.Was == e.Value })
	return r.update
}

// rewriteSegment rewrites from seg until a segment ends as it did before, and returns the changes past that segment.
// Nothing differs up to the position same.
func (r *rewrite) rewriteSegment(seg *segment, same Position, changes []Change) ([]Change, error) {
	now := r.model.fold(r.arena, &seg.base)
	folded := len(seg.changes) - len(now.run(seg.changes, same))
	if len(changes) > 0 && max(r.ScheduledUntil, r.model.sweeps.scheduledUntil) > r.Now {
		r.update.Since = min(r.update.Since, r.cutSince(&now.state, changes))
	}
	was := r.Model.fold(r.arena, &now.state)
	before, after := was.record(r.arena, first.Time, last.Time), now.record(r.arena, first.Time, last.Time)
	changes, err := r.refold(seg, seg.base, seg.rawBase, was, now, folded, changes)
	if r.listsUnmarked {
		r.listUnmarked(after.versions)
	}
	r.update.Since = min(r.update.Since, r.model.firstDifference(before, after))
	return changes, err
}

// refold folds the old changes (was) and the new ones (now) side by side, and stores the new segments. It starts in
// seg, whose new base state is base, and stops once both folds end a segment in the same state. Both have already
// applied the first folded changes of seg.
func (r *rewrite) refold(
	seg *segment, base state, rawBase string, was, now *fold, folded int, changes []Change,
) (_ []Change, err error) {
	for {
		var merged []Change
		merged, changes = r.merge(seg, base.listing, changes)
		if r.places {
			merged = r.model.place(r.arena, &base, merged)
		}
		was.complete(seg.changes[folded:], seg.end)
		now.complete(merged[folded:], seg.end)
		if err := r.remove(seg, &was.state); err != nil {
			return nil, err
		}
		// A refresh may empty a chunk. The next segment then takes its place, and its base.
		if len(merged) == 0 && !seg.isHead() && r.model.schema.IsDerived() {
			seg, err = r.segmentAfter(r.oldHead, seg)
			if err != nil {
				return nil, err
			}
			continue
		}
		if !r.listsUnmarked {
			r.store(&segment{base: base, rawBase: rawBase, changes: merged, end: seg.end}, now.steps)
		}
		if seg.isHead() {
			return changes, nil
		}
		rawBase = now.encode()
		if rawBase == was.encode() {
			return changes, nil
		}
		seg, err = r.segmentAfter(r.oldHead, seg)
		if err != nil {
			return nil, err
		}
		base, folded, now.steps = now.clone(r.arena), 0, 0
	}
}

// merge returns the segment's changes together with the new ones that belong in it, and the new ones that are left. It
// drops a snapshot's row if that repeats the current listing, which implies it anyway.
func (r *rewrite) merge(seg *segment, current listing, changes []Change) (merged, rest []Change) {
	m, stored := r.model, seg.changes
	merged = r.arena.changes.room(len(stored) + min(len(changes), maxSteps))
	for len(stored) > 0 || (len(changes) > 0 && m.compare(changes[0].Position, seg.end) <= 0) {
		var c Change
		if len(changes) == 0 || (len(stored) > 0 && m.compare(stored[0].Position, changes[0].Position) <= 0) {
			c, stored = stored[0], stored[1:]
		} else {
			c, changes = changes[0], changes[1:]
			r.classifier.classify(&c, merged)
		}
		if n := len(merged); c.Op == revise && n > 0 && merged[n-1].Position == c.Position {
			merged[n-1].Reverted, merged[n-1].Scheduled = c.Reverted, c.Scheduled
			if m.schema.IsDerived() {
				merged = merged[:n-1]
			}
		}
		l, fromSnapshot := c.listing()
		if c.Op == truncated || c.Op == revise || (fromSnapshot && l == current) {
			continue
		}
		if fromSnapshot {
			current = l
		}
		merged = append(merged, c)
	}
	return merged, changes
}

// remove deletes the records of a stored chunk, which ends in the state end.
func (r *rewrite) remove(seg *segment, end *state) error {
	if seg.isHead() {
		return nil
	}
	records := []Record{seg.stored, pointerTo(seg.stored.Name)}
	if r.Model.endsEarlierLife(&seg.base, end) {
		record, err := r.lifeRecord(seg.base.life.from)
		if err != nil {
			return err
		}
		records = append(records, record)
	}
	for _, record := range records {
		r.edit(record.Name).Was = record.Value
	}
	return nil
}

// endsEarlierLife reports whether a life that started before a chunk ends in it. Such a life has a record of its own.
// base and end are the chunk's first and last states.
func (m *Model) endsEarlierLife(base, end *state) bool {
	return m.usesLives && base.span.kind == liveVersion &&
		(end.span.kind != liveVersion || end.life.from != base.life.from)
}

func (r *rewrite) put(record Record) { r.edit(record.Name).Value = record.Value }

func (r *rewrite) edit(name string) *Edit {
	i, ok := r.edited[name]
	if !ok {
		if r.edited == nil {
			r.edited = map[string]int{}
		}
		i = len(r.update.Edits)
		r.edited[name] = i
		r.update.Edits = append(r.update.Edits, Edit{Name: name})
	}
	return &r.update.Edits[i]
}
