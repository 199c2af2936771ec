// Package keyrecord reads and writes the records of one key: its head, which has the latest changes, and its chunks,
// which have the older ones. Package timeline decides what is in them, and this package where they are stored.
package keyrecord

import (
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/prefetch"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// A Key is a key with its record from the table of heads. That record has the key's id, its floor if retention has
// folded any changes, and the head of its timeline.
//
// Ids count up from 1. Records that several keys share, such as the log, name a key only by its id. So erasing a key
// rewrites none of them.
type Key struct {
	Dimension *catalog.Dimension
	Encoded   schema.Key
	Stored    string // empty for a key that has no changes
	ID        uint64
	Floor     *timeline.Floor
	ExpiredBy uint64 // the batch that logged the last loss of a version to retention
	Head      string

	// Most records have none of these. The first two follow a zero, which no id is, and the third another.
	scheduledUntil schema.Time // the latest time of a scheduled step
	revised        uint64      // counts the batches that changed the key and would have left this record as it was
	reachedBy      uint64      // the last interleaved batch that was applied to the key out of turn

	reached bool // the pending batch has been applied to the key out of turn
	cache   *prefetch.Cache
}

// Decode takes the stored record of a key, which is empty if the key has none.
func Decode(d *catalog.Dimension, key schema.Key, stored string) *Key {
	r := wire.NewReader(stored)
	k := &Key{Dimension: d, Encoded: key, Stored: stored, ID: r.Uint()}
	if k.ID == 0 && stored != "" {
		k.scheduledUntil, k.revised, k.ID = schema.Time(r.Int()), r.Uint(), r.Uint()
	}
	if k.ID == 0 && stored != "" {
		k.reachedBy, k.ID = r.Uint(), r.Uint()
	}
	if d.CaughtUp && key > d.AppliedKey { // the pending batch has no work left for the key, and may have had none
		k.MarkReached()
	}
	k.reached = k.reachedBy != 0 && k.reachedBy == d.Interleaved.Batch
	if k.ID&1 != 0 {
		k.Floor, k.ExpiredBy = timeline.ReadFloor(&r), r.Uint()
	}
	k.ID, k.Head = k.ID>>1, r.Rest()
	return k
}

// AppendStart appends what comes before the head.
func (k *Key) AppendStart(b []byte) []byte {
	if k.scheduledUntil != 0 || k.revised != 0 || k.reachedBy != 0 {
		b = wire.AppendUint(wire.AppendInt(append(b, 0), int64(k.scheduledUntil)), k.revised)
	}
	if k.reachedBy != 0 {
		b = wire.AppendUint(append(b, 0), k.reachedBy)
	}
	if k.Floor == nil {
		return wire.AppendUint(b, k.ID<<1)
	}
	return wire.AppendUint(k.Floor.Append(wire.AppendUint(b, k.ID<<1|1)), k.ExpiredBy)
}

// MarkReached has the key's next write note that the pending batch has been applied to it.
func (k *Key) MarkReached() { k.reachedBy = k.Dimension.Interleaved.Batch }

// AwaitsBatch reports whether the dimension's pending work has yet to reach the key.
func (k *Key) AwaitsBatch() bool {
	return k.Dimension.Pending != catalog.NoWork && k.Encoded > k.Dimension.AppliedKey && !k.reached
}

// KnownModel is the dimension's, or nil if the key has no batch that a read with known_at leaves out.
func (k *Key) KnownModel() *timeline.Model {
	if d := k.Dimension; !k.AwaitsBatch() || d.KnownBatch < d.PendingBatch() {
		return d.KnownModel
	}
	return nil
}

// Timeline returns the key as it is stored.
func (k *Key) Timeline() timeline.Timeline {
	d := k.Dimension
	t := timeline.Timeline{
		Model: d.Model, Head: k.Head, Archive: k, Floor: k.Floor, Now: d.Now, ScheduledUntil: k.scheduledUntil,
	}
	switch {
	case !k.AwaitsBatch():
	case d.Pending == catalog.ApplyChanges && d.SweepBatch == d.PendingBatch():
		t.Model = d.Previous
	case d.Pending == catalog.RederiveKeys:
		t.Former = d.Former
	}
	return t
}

// Visible returns the timeline that a read is to see: as of its known_at, under the latest definition, and as received
// if it asks for that.
func (k *Key) Visible() (t timeline.Timeline, err error) {
	t = k.Timeline()
	if then := k.KnownModel(); then != nil {
		t, err = t.KnownAt(then)
	} else if t.Former != nil {
		t, err = t.Whole()
	}
	if err != nil {
		return t, k.RefuseFolded(err, "known_at")
	} else if k.Dimension.AsReceived {
		return t.AsReceived()
	}
	return t, nil
}

// RefuseFolded turns timeline.ErrFolded into a refusal. what names the part of the request that is to blame.
func (k *Key) RefuseFolded(err error, what string) error {
	if errors.Is(err, timeline.ErrFolded) {
		return refusal.New(refusal.BehindHorizon,
			"%s reaches behind the horizon: retain has folded away changes of key %s that it would need",
			what, k.Dimension.Schema.DescribeKey(k.Encoded))
	}
	return err
}

// Versions yields the key's versions that overlap [from, to).
func (k *Key) Versions(from, to schema.Time, yield func(timeline.Version) bool) error {
	if k.Stored == "" {
		return nil
	}
	t, err := k.Visible()
	if err != nil {
		return err
	}
	return t.Versions(k.Encoded, from, to, yield)
}

// AsOf returns the row at a time, which may be timeline.Present, or nil.
func (k *Key) AsOf(at schema.Time) (found *timeline.Version, err error) {
	if k.Stored == "" {
		return found, nil
	}
	t, err := k.Visible()
	if err != nil {
		return nil, err
	}
	return t.AsOf(k.Encoded, at)
}

// Revision returns a number that changes whenever a batch changes the key, or one of its changes falls due.
// It is a hash of the record, so it takes no room there.
func (k *Key) Revision() (_ uint64, err error) {
	due := schema.Forever
	if t := k.Timeline(); k.Stored != "" && t.MayWait() {
		t, err = k.Visible()
		if err == nil {
			due, err = t.Due()
		}
	}
	return xxhash.Sum64String(k.Stored) ^ k.Dimension.ID ^ uint64(due), err
}

// Parts returns the values of the key's columns.
func (k *Key) Parts() ([]schema.Value, error) { return k.Dimension.Schema.DecodeKey(nil, k.Encoded) }
