package follow

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/schema"
)

// A Backlog is what a dimension has taken in after a cursor.
type Backlog struct {
	// Cursor is the place after its last whole batch.
	Cursor string
	// Oldest is the recorded_at of the first batch that changed a version or a field, or Forever.
	// A scheduled change counts from when it fell due, also if no batch shows that yet.
	Oldest schema.Time
	// Full is set if any key may have changed. Oldest may then be unknown, and Forever.
	Full bool
	// Erased is set if an erasure is among the batches, also one that found no key.
	// ErasedKeys has the ids of the keys that they removed.
	Erased     bool
	ErasedKeys []uint64
	// Keys is the highest key id.
	Keys uint64
	// State is the dimension's now.
	State State
}

// Backlog calls touched, perhaps more than once, with the id of each key that changed after a
// cursor. Unlike a read snapshot it never waits.
func (f *Follower) Backlog(ctx context.Context, name, cursor string, touched func(key uint64)) (b Backlog, err error) {
	err = f.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		batch, _, lost, badCursor := locate(d, cursor)
		last := d.Batch
		if d.HalfWritten() && lost == "" { // a refresh may be several batches
			last = batch
		} else if d.HalfApplied() {
			last = d.PendingBatch() - 1
		}
		end, err := cursorAt(d, last)
		b = Backlog{Cursor: end, Oldest: schema.Forever, Full: lost != "", Keys: d.LastKeyID, State: stateOf(d)}
		if d.NextDue <= d.Now {
			b.Oldest = d.NextDue
		}
		err = cmp.Or(badCursor, err)
		if err != nil || b.Full || batch >= last {
			return err
		}
		var recordedAt schema.Time
		for part, err := range changelog.Read(d, batch+1, 0) {
			if err != nil || part.Batch > last {
				return err
			} else if part.Number == 0 {
				recordedAt = part.Header.RecordedAt
			}
			if part.Header.Kind == change.KindDue {
				recordedAt = part.Header.Earliest
			}
			if b.add(part, touched) {
				b.Oldest = min(b.Oldest, recordedAt)
			}
		}
		return nil
	})
	return b, err
}

// add reports whether a part of the log changes anything.
func (b *Backlog) add(part *changelog.Part, touched func(uint64)) bool {
	b.Full = b.Full || part.Header.Kind == change.KindRederive
	b.Erased = b.Erased || part.Header.Kind == change.KindErase
	// An erasure that found no key counts too, since the destinations keep its suppression.
	changes := len(part.Erasures) > 0 || part.Header.Kind == change.KindErase || part.Header.Kind.Alters()
	for _, e := range part.Erasures {
		touched(e.Key)
		b.ErasedKeys = append(b.ErasedKeys, e.Key)
	}
	for _, t := range part.Touches {
		if t.Since != schema.Forever {
			touched(t.Key)
			changes = true
		}
	}
	return changes
}
