package follow

import (
	"cmp"
	"context"
	"fmt"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/schema"
)

// A cursor is the dimension's id, a batch's number and recorded_at, and the highest key id then.
const cursorFormat = "%016x-%d-%d-%d"

func cursorAt(d *catalog.Dimension, batch uint64) (string, error) {
	h, err := changelog.ReadHeader(d, batch)
	return fmt.Sprintf(cursorFormat, d.ID, batch, int64(h.RecordedAt), d.LastKeyID), err
}

const lostToRetention = "the checkpoint is behind the log, which retain has trimmed"

// locate returns a cursor's batch and highest key id, or says why the log cannot be followed from it.
func locate(d *catalog.Dimension, cursor string) (batch, keys uint64, lost string, err error) {
	var id uint64
	var recordedAt schema.Time
	if _, malformed := fmt.Sscanf(cursor, cursorFormat, &id, &batch, &recordedAt, &keys); malformed != nil {
		lost = "there is no checkpoint"
	} else if id != d.ID {
		lost = "the dimension was dropped and defined again"
	}
	follows := false
	if lost == "" {
		follows, err = changelog.Has(d, batch, recordedAt)
	}
	switch {
	case follows || lost != "":
	case batch <= d.Trimmed:
		lost = lostToRetention
	default:
		lost = "the checkpoint is ahead of the store, as after a restore"
	}
	return batch, keys, lost, err
}

// Earlier returns the cursor from which Changed covers the changes since either of two.
func (s *ReadSnapshot) Earlier(a, b string) (string, error) {
	batchA, _, lostA, errA := locate(s.d, a)
	batchB, _, lostB, errB := locate(s.d, b)
	if lostA != "" || (lostB == "" && batchA <= batchB) {
		return a, cmp.Or(errA, errB)
	}
	return b, cmp.Or(errA, errB)
}

// Reached returns a cursor for now, and reports whether the dimension has taken in all that it had at an
// earlier one. It has not if it was dropped and defined again, or restored from an older backup.
func (f *Follower) Reached(ctx context.Context, name, earlier string) (cursor string, reached bool, err error) {
	err = f.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		reached, err = hasReached(d, earlier)
		if err == nil {
			cursor, err = cursorAt(d, d.Batch)
		}
		return err
	})
	return cursor, reached, err
}

// HasReached is Follower.Reached for the read snapshot's moment.
func (s *ReadSnapshot) HasReached(earlier string) (bool, error) { return hasReached(s.d, earlier) }

func hasReached(d *catalog.Dimension, cursor string) (bool, error) {
	_, _, lost, err := locate(d, cursor)
	return lost == "" || lost == lostToRetention, err
}

// DimensionID returns ReadSnapshot.Dimension. Unlike a read snapshot it never waits.
func (f *Follower) DimensionID(ctx context.Context, name string) (id string, err error) {
	err = f.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		id = d.Identity()
		return nil
	})
	return id, err
}
