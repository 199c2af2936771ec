package engine

import (
	"cmp"
	"maps"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// This file decides which of a key's rows a Merge writes, and at which times. Nothing remembers what a source has read
// but the key's own changes, so the answer is still right after a crash, a restore or an erasure.

// An origin is where a stored batch has come from.
type origin int

const (
	fromSource origin = iota // the merge's own
	fromOther
	// fromUnknown is another writer's snapshot or truncate, which is about no key in particular, or a batch that
	// retention has trimmed from the log.
	fromUnknown
)

func (m *mergePlan) originOf(batch uint64) (origin, error) {
	const maxRemembered = 1 << 20
	if o, ok := m.origins[batch]; ok {
		return o, nil
	} else if batch <= m.From.Trimmed {
		return fromUnknown, nil
	} else if len(m.origins) == maxRemembered {
		clear(m.origins)
	}
	h, err := changelog.ReadHeader(m.From, batch)
	switch {
	case strings.HasPrefix(h.Tag, m.TagPrefix):
		m.origins[batch] = fromSource
	case h.Kind == change.KindUpsert:
		m.origins[batch] = fromOther
	default:
		m.origins[batch] = fromUnknown
	}
	return m.origins[batch], err
}

// eachEntry visits a key's changes from a time on, with those that are reverted and without its corrections.
func eachEntry(k *keyrecord.Key, from schema.Time, visit func(*timeline.Entry) (more bool)) error {
	if k.Stored == "" {
		return nil
	}
	start := &timeline.Bookmark{After: timeline.Position{Time: from}}
	return k.Timeline().EntriesAfter(nil, start, func(e timeline.Entry, _ timeline.Bookmark) bool {
		return e.Op == timeline.Correct || visit(&e)
	})
}

// repeats reports whether a stored change has the values of a row. A column that it lacks counts as null.
func (m *mergePlan) repeats(e *timeline.Entry, row *mergeRow) bool {
	if e.Op == timeline.Delete || e.Cells == row.cells {
		return e.Op != timeline.Delete
	}
	stored := maps.Collect(m.From.Schema.Conform(e.Cells).All())
	for id, v := range row.cells.All() {
		if stored[id] != v {
			return false
		}
	}
	return true
}

// A mergeHistory sums up some of a key's changes.
type mergeHistory struct {
	// read is what the source read last: its change that arrived last, reverted or not. It may be nil.
	read *timeline.Entry
	// written is the latest time of the source's changes that are not reverted, or less than any time.
	written schema.Time
	// swept is the last change that is not reverted, if that is a delete of unknown origin.
	swept *timeline.Entry
	// hasRow is set if any change repeats the row.
	hasRow bool
}

// historyOf looks at the changes from a time on. row may be nil.
func (m *mergePlan) historyOf(k *keyrecord.Key, from schema.Time, row *mergeRow) (h mergeHistory, failed error) {
	h.written = schema.MinTime - 1
	err := eachEntry(k, from, func(e *timeline.Entry) bool {
		var o origin
		o, failed = m.originOf(e.Batch)
		if o == fromSource && (h.read == nil || e.Batch >= h.read.Batch) {
			h.read = e
		}
		if e.Reverted == 0 {
			h.swept = nil
			if o == fromSource {
				h.written = e.Time
			} else if o == fromUnknown && e.Op == timeline.Delete {
				h.swept = e
			}
		}
		h.hasRow = h.hasRow || (row != nil && m.repeats(e, row))
		return failed == nil
	})
	return h, cmp.Or(err, failed)
}

// planDelete is for a key that the source lacks. If it has lacked the key before, a user has brought the row back.
func (m *mergePlan) planDelete(k *keyrecord.Key, isLive bool) ([]timeline.Change, error) {
	last, err := k.Timeline().Last()
	if err != nil || (!isLive && last.Time <= m.Time) {
		return nil, err
	}
	h, err := m.historyOf(k, schema.MinTime, nil)
	if err != nil || (h.read != nil && h.read.Op == timeline.Delete) || (!isLive && h.written <= m.Time) {
		return nil, err
	}
	return []timeline.Change{{Position: timeline.Position{Time: max(m.Time, h.written+1)}, Op: timeline.Delete}}, nil
}

// planRows takes a key's rows in order of time. The last is the source's present row, and any others are its history.
func (m *mergePlan) planRows(k *keyrecord.Key, rows []mergeRow) (changes []timeline.Change, _ error) {
	for i := range rows {
		date := m.dateEarlier
		if i == len(rows)-1 {
			date = m.datePresent
		}
		at, err := date(k, &rows[i])
		if err != nil {
			return nil, err
		} else if at != readBefore {
			changes = append(changes,
				timeline.Change{Position: timeline.Position{Time: at}, Op: timeline.Upsert, Cells: rows[i].cells})
		}
	}
	return changes, nil
}

// readBefore is the time of a row that is not to be written.
const readBefore = schema.Forever

// dateEarlier returns the time at which to write a row that a later one follows.
func (m *mergePlan) dateEarlier(k *keyrecord.Key, row *mergeRow) (at schema.Time, failed error) {
	if row.time < m.From.HorizonAt(m.now) {
		return readBefore, nil
	}
	at = row.time
	err := eachEntry(k, row.time, func(e *timeline.Entry) bool {
		if e.Time != row.time {
			return false
		}
		var o origin
		o, failed = m.originOf(e.Batch)
		if o == fromSource || m.repeats(e, row) {
			at = readBefore
		}
		return failed == nil
	})
	return at, cmp.Or(err, failed)
}

// datePresent returns the time at which to write a key's present row.
func (m *mergePlan) datePresent(k *keyrecord.Key, row *mergeRow) (schema.Time, error) {
	from, isDated := schema.MinTime, row.time != schema.Forever
	if isDated {
		from = row.time
	}
	if ends, err := m.endsWith(k, from, row); err != nil || ends {
		return readBefore, err
	}
	h, err := m.historyOf(k, from, row)
	horizon := m.From.HorizonAt(m.now)
	switch floor := k.Timeline().Floor; {
	case err != nil:
		return 0, err
	case h.swept != nil:
		return max(m.Time, h.swept.Time+1), nil
	case h.read != nil && m.repeats(h.read, row):
		return readBefore, nil
	case h.read == nil && isDated && h.hasRow: // as after an import of history
		return readBefore, nil
	case h.read == nil && floor != nil && row.time <= floor.At.Time: // retention has folded away what was read
		if folded, err := k.AsOf(horizon); err != nil || folded != nil {
			return readBefore, err
		}
	}
	if isDated && row.time > h.written && row.time >= horizon {
		return row.time, nil
	}
	return max(m.Time, h.written+1), nil
}

// endsWith reports whether a key's last change is no earlier than from, and stands for a row. That settles most rows
// without a look at the key's history.
func (m *mergePlan) endsWith(k *keyrecord.Key, from schema.Time, row *mergeRow) (bool, error) {
	if k.Stored == "" {
		return false, nil
	}
	end, err := k.Timeline().Last()
	if err != nil || end.Time < from {
		return false, err
	}
	var last *timeline.Entry
	count := 0
	err = eachEntry(k, end.Time, func(e *timeline.Entry) bool {
		last, count = e, count+1
		return true
	})
	if err != nil || last == nil || last.Reverted != 0 || !m.repeats(last, row) {
		return false, err
	} else if count == 1 && last.Time == row.time { // whoever wrote it
		return true, nil
	}
	// If a user has written the row first, the source must still write it: its next change is compared with that.
	o, err := m.originOf(last.Batch)
	return o != fromOther, err
}
