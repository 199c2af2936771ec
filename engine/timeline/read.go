package timeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// A Version is a row as it was during [ValidFrom, ValidTo).
type Version struct {
	// Values has one value for each of the schema's Fields.
	Values []schema.Value
	ID     string
	// ValidTo is schema.Forever while the version is open.
	ValidFrom, ValidTo, UpdatedAt schema.Time
	Deleted                       bool
	// Current is set on the key's current row. That is the open version, unless a change is waiting.
	Current bool
}

// A closedVersion is a version as a fold sees it. It lacks the values that later changes of its life give it.
type closedVersion struct {
	span
	to schema.Time
	// life is as it was at the version's end. For a deleted version that is final.
	life life
}

// A recording keeps the versions that overlap [from, to), and the lives that close after them.
type recording struct {
	arena    *arena
	from, to schema.Time
	withLife bool
	versions []closedVersion
	lives    []life
}

// record returns a recording of the versions and lives that the fold closes from now on.
func (f *fold) record(a *arena, from, to schema.Time) *recording {
	r := a.recordings.one()
	r.arena, r.from, r.to, r.withLife, r.versions = a, from, to, f.usesLives, a.versions.room(2)
	f.observer = r
	return r
}

func (r *recording) versionClosed(s *span, to schema.Time, l *life) {
	if s.from < r.to && to > r.from {
		r.versions = append(r.versions, closedVersion{*s, to, l.clone(r.arena)})
	}
}

func (r *recording) lifeClosed(l *life) {
	if r.withLife && len(r.versions) > 0 && l.from < r.to {
		r.lives = append(r.lives, l.clone(r.arena))
	}
}

// Versions calls yield with each version that overlaps [from, to), oldest first, until it
// returns false. The first costs at most two reads of the archive.
func (t Timeline) Versions(key schema.Key, from, to schema.Time, yield func(Version) bool) error {
	defer t.borrow().release()
	return t.versions(key, nil, from, to, schema.MinTime, yield)
}

func (t Timeline) keyParts(key schema.Key) ([]schema.Value, error) {
	s := t.Model.schema
	return s.DecodeKey(t.arena.values.room(len(s.KeyColumns)), key)
}

// AsOf returns the row at a time, which may be Present, or nil.
func (t Timeline) AsOf(key schema.Key, at schema.Time) (found *Version, err error) {
	if at == Present {
		at, err = t.Due()
		if err != nil {
			return nil, err
		}
		at--
	}
	defer t.borrow().release()
	var seg *segment
	if !t.Model.usesLives && (t.Floor == nil || at >= t.Floor.Horizon) {
		seg, err = t.segmentClosing(nil, at)
		if err != nil {
			return nil, err
		} else if t.isPlain(seg) {
			return t.plainAsOf(key, seg, at)
		}
	}
	err = t.versions(key, seg, at, at+1, at, func(v Version) bool {
		if !v.Deleted {
			found = &v
		}
		return false
	})
	return found, err
}

// versions shows each version as it is at the latest of Now, its start and moment. seg, unless it is nil, is the
// segment in which the first closes.
func (t Timeline) versions(key schema.Key, seg *segment, from, to, moment schema.Time, yield func(Version) bool) error {
	m := t.Model
	present, err := t.cutAt(t.Now)
	if err != nil {
		return err
	}
	cut := present
	parts, err := t.keyParts(key)
	if err != nil {
		return err
	}

	var head *segment // only a version that shows its whole life needs it beside a chunk
	if m.usesLives {
		head, err = t.head()
		if err != nil {
			return err
		}
	}
	if t.Floor != nil {
		from = max(from, t.Floor.Horizon-1)
	}
	var whole *life // the life of the last version, as it is at its end
	for at := from; at < to; seg = nil {
		if seg == nil {
			seg, err = t.segmentClosing(head, at)
			if err != nil {
				return err
			}
		}
		f := m.fold(t.arena, &seg.base)
		seen := f.record(t.arena, from, to)
		if m.usesLives {
			f.complete(seg.changes, seg.end)
		} else {
			f.closeBefore(to, seg.changes, seg.end)
		}
		for i := range seen.versions {
			v := &seen.versions[i]
			if !m.usesLives || !head.base.hasLives || v.kind == deletedVersion {
				whole = &v.life
			} else if whole == nil || whole.from != v.life.from {
				whole, err = t.wholeLife(head, seen, v.life.from)
				if err != nil {
					return err
				}
			}
			if later := max(moment, v.from); later >= cut.due && m.overwrites { // or else a cut hides nothing
				cut, err = t.cutAt(later)
				if err != nil {
					return err
				}
			}
			version := m.version(key, parts, v, cut.hide(m, v, whole))
			version.Current = !version.Deleted && v.from < present.due && present.due <= v.to
			if !yield(version) {
				return nil
			}
		}
		if seg.isHead() {
			break
		} else if f.span.from <= at { // it was chosen for closing a version that covers at
			return errMissingChunk
		}
		at = f.span.from
	}
	return nil
}

// wholeLife returns the life that started at from, as it is at its end.
func (t Timeline) wholeLife(head *segment, seen *recording, from schema.Time) (*life, error) {
	if i, ok := slices.BinarySearchFunc(seen.lives, from,
		func(l life, t schema.Time) int { return cmp.Compare(l.from, t) }); ok {
		return &seen.lives[i], nil
	}
	if head.base.span.kind == liveVersion && head.base.life.from == from {
		f, end := t.Model.fold(t.arena, &head.base), &firstLife{arena: t.arena}
		f.observer = end
		f.complete(head.changes, head.end)
		return end.life, nil
	}
	record, err := t.lifeRecord(from)
	if err != nil {
		return nil, err
	}
	l, r := t.Model.newState(t.arena).life, wire.NewReader(record.Value)
	l.read(&r)
	return &l, r.Err()
}

// firstLife keeps the first life that closes.
type firstLife struct {
	arena *arena
	life  *life
}

func (*firstLife) versionClosed(*span, schema.Time, *life) {}

func (o *firstLife) lifeClosed(l *life) {
	if o.life == nil {
		o.life = new(l.clone(o.arena))
	}
}

func (m *Model) version(key schema.Key, parts []schema.Value, v *closedVersion, whole *life) Version {
	values := make([]schema.Value, len(m.schema.Fields))
	for i := range values {
		switch f := &m.schema.Fields[i]; f.Source {
		case schema.FromKey:
			values[i] = parts[f.Index]
		case schema.FromVersion:
			values[i] = v.life.row[f.Index]
		case schema.FromLatest:
			values[i] = whole.row[f.Index]
		case schema.FromFirst, schema.FromPrevious:
			values[i] = whole.kept[f.Index]
		}
	}
	id := v.id
	if id == "" {
		id = deriveID(key, v.from)
	}
	return Version{values, id, v.from, v.to, v.updatedAt, v.kind == deletedVersion, false}
}

// deriveID must never change: users keep these ids in their fact tables.
func deriveID(key schema.Key, from schema.Time) string {
	var buffer [64]byte
	sum := sha256.Sum256(wire.AppendOrderedInt(append(buffer[:0], key...), int64(from)))
	return string(hex.AppendEncode(buffer[:0], sum[:16]))
}
