// Package timeline turns the changes of one key into its versions. It does no I/O and
// has no clock: stored records come in as strings and edits go out as strings.
//
// A key's changes are kept in order and split into segments. The last segment is the head
// and the others are chunks. Each starts with the full state of the key, so any segment
// can be folded on its own, and each is short:
//
//	chunk                     chunk                     head
//	[state|a@1 b@2 ... a@12]  [state|b@13 ... a@24]     [state|a@25 b@26]
//
// Versions are not stored. A read folds the one segment in which the wanted version
// closes. An append rewrites the head. A late change rewrites its chunk, and the next
// ones only until one ends in the same state as before.
//
// Snapshots and truncates, together called sweeps, are kept once for the dimension and
// not with each key. See Sweep.
//
// A reverted change stays in its place with a flag, so that a model of an earlier moment can
// still apply it. The stored states hold only for the present model: see Whole.
//
// Corrections, the marks of integer version ids, scheduled changes and refreshes each have a file that explains them.
package timeline

import (
	"cmp"
	"math"
	"slices"

	"github.com/scd/scd/engine/schema"
)

// An Op is what a change does. The numbers are part of the storage format.
type Op uint8

// The values of Op.
const (
	Upsert Op = iota
	// Replace folds like Upsert: its cells include the nulls.
	Replace
	Delete
	// listed and unlisted record what this snapshot and those after it say of the key.
	listed
	unlisted
	// truncated is a truncate's delete. It is always implied and never stored.
	truncated
	// revise is never stored. Apply folds again from its position, and copies its flags to the change there.
	// A derived dimension has no known_at, so there it removes the change.
	revise
	// skipped is like listed and unlisted: this snapshot and those after it say nothing of the key.
	skipped
	// Correct starts a correction, and correctionEnd is at its Until.
	Correct
	correctionEnd
	// Mark gives its VersionID to an instant.
	Mark
)

// fromSweep reports whether a step with this op stands for a snapshot or a truncate.
func (op Op) fromSweep() bool { return op > Delete && op < Correct }

// A Position places a change among the others of its key.
type Position struct {
	Time     schema.Time
	Sequence uint64
	// Batch and Index are the arrival: the batch's number and the place in it.
	Batch uint64
	Index uint32
}

var (
	first = Position{Time: schema.MinTime - 1}
	last  = Position{schema.Forever, math.MaxUint64, math.MaxUint64, math.MaxUint32}
)

// ties reports whether only arrival decides between p and q.
func (p Position) ties(q Position) bool { return p.Time == q.Time && p.Sequence == q.Sequence }

// justBefore returns the last position below p. Batches are numbered from 1.
func (p Position) justBefore() Position {
	if p.Index == 0 {
		p.Batch--
	}
	p.Index--
	return p
}

// lastTie returns the last position that ties with p.
func (p Position) lastTie() Position { return Position{p.Time, p.Sequence, last.Batch, last.Index} }

// A Change is one change of a key.
type Change struct {
	Position
	Op Op
	// Scheduled is set if the change is not current before its time.
	Scheduled bool
	Cells     schema.Cells
	// Until is the end of a correction's span.
	Until schema.Time
	// VersionID, if set, opens a version with this id.
	VersionID string
	// Reverted is the number of the batch that reverted the change, or zero.
	Reverted uint64
}

// A Model is everything outside a key that its versions depend on. It is never modified.
type Model struct {
	schema *schema.Schema
	// known is the number of the last batch that counts.
	known uint64
	// without has, in order, the earlier batches that Timeline.KnownAt is to leave out too.
	without []uint64
	sweeps  sweepIndex

	bySequence bool
	// usesLives is set if a version shows anything of its life beyond its own span.
	usesLives  bool
	overwrites bool
	// types has the SCD type of each column, by its ID.
	types []int8
}

const droppedColumn = -1

// NewModel returns the model of a dimension with these sweeps.
func NewModel(s *schema.Schema, sweeps []Sweep) *Model {
	m := &Model{known: math.MaxUint64, bySequence: s.Order == schema.OrderSequence}
	m.setColumns(s)
	m.indexSweeps(slices.SortedFunc(slices.Values(sweeps), func(a, b Sweep) int {
		return m.compare(a.Position, b.Position)
	}))
	return m
}

func (m *Model) setColumns(s *schema.Schema) {
	m.schema, m.usesLives, m.overwrites = s, false, false
	for _, f := range s.Fields {
		m.usesLives = m.usesLives || (f.Source != schema.FromKey && f.Source != schema.FromVersion)
	}
	m.types = slices.Repeat([]int8{droppedColumn}, s.Width)
	for _, c := range s.Stored {
		m.types[c.ID], m.overwrites = int8(c.SCD), m.overwrites || c.SCD != 2
	}
}

// KnownAt returns the model as it was just after a batch, but for the schema.
func (m *Model) KnownAt(batch uint64) *Model {
	then := *m
	then.known = batch
	then.indexSweeps(m.sweeps.all)
	return &then
}

// Without returns the model as it would have been just after the last of some batches, had they never come. They are
// in order. A revert can only be the last.
func (m *Model) Without(batches []uint64) *Model {
	then, sweeps := *m, slices.Clone(m.sweeps.all)
	then.known, then.without = batches[len(batches)-1]-1, batches[:len(batches)-1]
	for i := range sweeps {
		if s := &sweeps[i]; then.leavesOut(s.Batch) {
			s.Reverted = s.Batch
		}
	}
	then.indexSweeps(sweeps)
	return &then
}

func (m *Model) leavesOut(batch uint64) bool {
	_, found := slices.BinarySearch(m.without, batch)
	return found
}

// applies reports whether the changes of a batch count: the model knows the batch, and not its revert.
func (m *Model) applies(batch, reverted uint64) bool {
	return batch <= m.known && (reverted == 0 || reverted > m.known)
}

// Overwrites reports whether a change can alter what is shown for an earlier time.
func (m *Model) Overwrites() bool { return m.overwrites }

// Before reports whether a change at p applies before one at q.
func (m *Model) Before(p, q Position) bool { return m.compare(p, q) < 0 }

// compare orders two positions as the dimension orders changes.
func (m *Model) compare(p, q Position) int {
	switch {
	case m.bySequence && p.Sequence != q.Sequence:
		return cmp.Compare(p.Sequence, q.Sequence)
	case p.Time != q.Time:
		return cmp.Compare(p.Time, q.Time)
	case p.Sequence != q.Sequence:
		return cmp.Compare(p.Sequence, q.Sequence)
	case p.Batch != q.Batch:
		return cmp.Compare(p.Batch, q.Batch)
	}
	return cmp.Compare(p.Index, q.Index)
}

// A Record is something stored for a key beside its head. Names sort as bytes.
type Record struct{ Name, Value string }

// An Archive holds a key's records.
type Archive interface {
	// Seek returns the first record whose name is not below name, or the zero Record.
	Seek(name string) (Record, error)
}

// A Timeline is one key as it is stored.
type Timeline struct {
	Model *Model
	// Head is empty for a key that has no changes yet.
	Head    string
	Archive Archive
	// Floor is nil unless retention has folded some changes away.
	Floor *Floor
	// Former is set if the key is still stored under this earlier definition. Only Whole
	// and Apply can then be called.
	Former *schema.Schema
	// Now decides which scheduled changes are waiting. None of the key's own is dated after ScheduledUntil.
	Now, ScheduledUntil schema.Time

	arena *arena
}
