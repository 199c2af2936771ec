package timeline

import (
	"slices"
	"sort"

	"github.com/scd/scd/engine/schema"
)

// A Sweep is a snapshot or a truncate: a change for every key, also for keys not yet seen.
//
// A truncate stores nothing with a key. A snapshot stores something only where it differs
// from the snapshot before it in the dimension's order: a listed change holds the row and an
// unlisted one says that the key is missing, and either stands for all snapshots up to the
// next such change. So an unchanged row costs nothing, yet every snapshot is known to hold
// it: if a late upsert lands between two of them, the second restores the row.
type Sweep struct {
	// Position has an Index of zero.
	Position
	Truncate bool
}

type sweepIndex struct{ snapshots, truncates sweepList }

// A sweepList holds the positions of one kind of sweep, in order.
type sweepList []sweepEntry

type sweepEntry struct {
	Position
	// later is the index of the nearest earlier entry with a later time, or -1.
	later int
}

func (m *Model) arrange(sweeps []Sweep) (index sweepIndex) {
	for _, s := range slices.SortedFunc(slices.Values(sweeps), func(a, b Sweep) int { return m.compare(a.Position, b.Position) }) {
		list := &index.snapshots
		if s.Truncate {
			list = &index.truncates
		}
		later := len(*list) - 1
		for later >= 0 && (*list)[later].Time <= s.Time {
			later = (*list)[later].later
		}
		*list = append(*list, sweepEntry{s.Position, later})
	}
	return index
}

// after returns the index of the first entry past p.
func (m *Model) after(list sweepList, p Position) int {
	if len(list) == 0 || m.compare(list[len(list)-1].Position, p) <= 0 {
		return len(list)
	}
	return sort.Search(len(list), func(i int) bool { return m.compare(list[i].Position, p) > 0 })
}

// next returns the first position in list past p.
func (m *Model) next(list sweepList, p Position) (Position, bool) {
	if i := m.after(list, p); i < len(list) {
		return list[i].Position, true
	}
	return Position{}, false
}

// latest returns the latest time among the entries past from and up to until.
func (m *Model) latest(list sweepList, from, until Position) schema.Time {
	latest, low := first.Time, m.after(list, from)
	for i := m.after(list, until) - 1; i >= low; i = list[i].later {
		latest = list[i].Time
	}
	return latest
}

// A listing is what a snapshot says of a key. The zero listing says that it is missing.
type listing struct {
	listed bool
	cells  schema.Cells
}

func (l listing) changeAt(p Position) Change {
	if l.listed {
		return Change{Position: p, Op: listed, Cells: l.cells}
	}
	return Change{Position: p, Op: unlisted}
}

// listing returns what c records, if it comes from a snapshot.
func (c *Change) listing() (listing, bool) {
	return listing{c.Op == listed, c.Cells}, c.Op == listed || c.Op == unlisted
}

// speaks reports whether a snapshot with this listing is a change of the key at all.
func (m *Model) speaks(l listing) bool {
	return l.listed || m.schema.HardDeletes != schema.DeletesIgnore
}

// An Effect is what a sweep does to the row as it stands just before it.
type Effect uint8

// The values of Effect.
const (
	Absent Effect = iota // there is no live row before or after
	Unchanged
	Inserted
	Updated
	Deleted
)

// Survey works out what a sweep that the model lacks will do to the key. row is the key's
// row in the snapshot, or nil. The changes are for Apply; there are none if the sweep
// leaves both the key's records and its versions as they are.
func (t Timeline) Survey(sweep Sweep, row *schema.Cells) (Effect, []Change, error) {
	defer t.borrow().release()
	m, p := t.Model, sweep.Position
	before, final, err := t.stateAt(p)
	if err != nil {
		return 0, nil, err
	}
	var says listing
	if row != nil {
		says = listing{true, *row}
	}
	own := says.changeAt(p)
	if sweep.Truncate {
		own.Op = truncated
	}
	effect := m.effect(before, &own)

	if !sweep.Truncate && says != before.listing {
		// The next snapshot may have relied on the listing that this one now interrupts.
		next, ok := m.next(m.sweeps.snapshots, p)
		if !ok {
			return effect, []Change{own}, nil
		}
		then, _, err := t.stateAt(next)
		return effect, []Change{own, then.listing.changeAt(next)}, err
	}
	if effect == Absent || effect == Unchanged {
		// Even so, in sequence order its time holds back whatever follows it.
		if !m.bySequence || p.Time <= before.instant || (final && !m.sweptAfter(p, listing{listed: true})) {
			return effect, nil, nil
		}
	}
	return effect, []Change{own}, nil
}

func (m *Model) effect(s *state, c *Change) Effect {
	switch {
	case c.Op == listed && !s.live:
		return Inserted
	case c.Op == listed && !s.row.Holds(c.Cells):
		return Updated
	case !s.live:
		return Absent
	case c.Op == listed || (c.Op == unlisted && !m.speaks(listing{})):
		return Unchanged
	}
	return Deleted
}

// sweptAfter reports whether a sweep past p is a change of a key whose last listing is l.
func (m *Model) sweptAfter(p Position, l listing) bool {
	_, truncate := m.next(m.sweeps.truncates, p)
	_, snapshot := m.next(m.sweeps.snapshots, p)
	return truncate || (snapshot && m.speaks(l))
}

// stateAt folds everything up to and including p. final reports that nothing stored follows.
func (t Timeline) stateAt(p Position) (s *state, final bool, err error) {
	head, err := t.head()
	if err != nil {
		return s, false, err
	}
	seg, err := t.segmentAt(head, p)
	if err != nil {
		return s, false, err
	}
	f := t.Model.fold(t.arena, &seg.base)
	rest := f.run(seg.changes, p)
	f.pass(p)
	return &f.state, seg.isHead() && len(rest) == 0, nil
}
