package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// Most segments are plain: all columns are of type 2, and each change is an upsert at an instant of its own. Every
// change that alters the row then opens a version, and nothing else does. This file has the fast paths of a lookup and
// of an append for that case. They give the same results and the same bytes as a fold.

// isPlain reports whether the fast paths can take a segment.
func (t Timeline) isPlain(seg *segment) bool {
	m, base := t.Model, &seg.base
	if m.overwrites || m.bySequence || len(m.schema.Stored) != m.schema.Width || m.sweptAfter(base.at, base.listing) {
		return false
	}
	isBetweenLives := base.ended || base.span.kind == deletedVersion || base.live != (base.span.kind == liveVersion)
	if isBetweenLives || base.versionID != "" || base.markID != "" || base.corrections != nil || t.MayWait() {
		return false
	}
	return m.arePlain(seg.changes, max(base.at.Time, base.instant))
}

// arePlain reports whether changes are all upserts that count, each later than the one before, and than after.
func (m *Model) arePlain(changes []Change, after schema.Time) bool {
	for i := range changes {
		c := &changes[i]
		if c.Op > Replace || c.Time <= after || c.VersionID != "" || !m.applies(c.Batch, c.Reverted) {
			return false
		}
		after = c.Time
	}
	return true
}

// foldPlain moves the span and the life on to the time at, and returns when that span closes. The rest of the state is
// fit only for another foldPlain.
func (s *state) foldPlain(changes []Change, at schema.Time) (to schema.Time) {
	if !slices.Equal(s.row, s.life.row) {
		if s.instant > at {
			return s.instant
		}
		s.span = span{kind: liveVersion, from: s.instant, updatedAt: s.instant}
	}
	s.life.row = s.row
	for i := range changes {
		c := &changes[i]
		if s.span.kind == liveVersion && s.row.Contains(c.Cells) {
			continue
		} else if c.Time > at {
			return c.Time
		}
		s.row.Set(c.Cells)
		s.span = span{kind: liveVersion, from: c.Time, updatedAt: c.Time}
	}
	return schema.Forever
}

// plainAsOf returns the row at a time, or nil, from the plain segment in which its span closes.
func (t Timeline) plainAsOf(key schema.Key, seg *segment, at schema.Time) (*Version, error) {
	parts, err := t.keyParts(key)
	if err != nil {
		return nil, err
	}
	to := seg.base.foldPlain(seg.changes, at)
	if to == schema.Forever && !seg.isHead() {
		return nil, errMissingChunk
	} else if seg.base.span.kind != liveVersion {
		return nil, nil //nolint:nilnil // there is no row
	}
	version := t.Model.version(key, parts, &closedVersion{seg.base.span, to, seg.base.life}, nil)
	version.Current = to == schema.Forever
	return &version, nil
}

// appendPlain adds changes to the end of the head, and reports whether it could.
func (r *rewrite) appendPlain(changes []Change) bool {
	head := r.oldHead
	if r.rebuild || r.listsUnmarked || r.model != r.Model || len(changes) == 0 || !r.isPlain(head) {
		return false
	}
	previous, latest := schema.Time(0), max(head.base.at.Time, head.base.instant)
	if n := len(head.changes); n > 0 {
		previous, latest = head.changes[n-1].Time, head.changes[n-1].Time
	}
	fits := len(head.changes)+len(changes) <= maxSteps && sizeOf(head.changes)+sizeOf(changes) <= chunkBytes
	if !fits || !r.model.arePlain(changes, latest) {
		return false
	}
	head.base.foldPlain(head.changes, latest)
	r.update.Since = head.base.foldPlain(changes, latest)
	if r.Head == "" {
		r.update.Head = wire.AppendString(r.update.Head, "")
	}
	r.update.Head = appendChanges(append(r.update.Head, r.Head...), changes, previous)
	return true
}
