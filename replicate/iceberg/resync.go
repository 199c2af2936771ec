package iceberg

import (
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/internal/compare"
)

// Where the log does not tell which keys have changed, a comparison does. After a column is dropped that may be none,
// and then no file is written.

// maxResyncKeys bounds the memory of a resync, which has 9 bytes for each key.
const maxResyncKeys = 8 << 20

// canResync reports whether the table's rows can be found by key id, and what is left in its files may stay there.
// A dropped column of a derived dimension may not: no erasure would find the values in it.
func (p *pending) canResync(delta *replicate.Delta) bool {
	return p.isSound && !p.purges && !p.layout.replaces && !p.hasForeignData() &&
		!delta.Snapshot.Schema.IsDerived() && delta.Snapshot.Keys <= maxResyncKeys
}

// findDiffering sets the keys that a resync replaces, and those of them that it ships. If they are many, it has every
// row written instead.
func (s *stagedSync) findDiffering(ctx context.Context) error {
	snapshot := s.delta.Snapshot
	hasher, isAhead := compare.NewHasher(snapshot.Schema), false
	sums, isWanted := make([]uint64, snapshot.Keys+1), make([]bool, snapshot.Keys+1)
	_, err := s.tables.eachRow(ctx, snapshot, func(keyID int64, row []schema.Value, side compare.Side) {
		if uint64(keyID) > snapshot.Keys { // as after a restore
			isAhead = true
			return
		}
		sums[keyID] += hasher.RowHash(row, side)
		isWanted[keyID] = isWanted[keyID] || side == compare.Wanted
	})
	s.replaced.Altered = sums[unknownKeyID] != 0
	for id := uint64(1); id <= snapshot.Keys; id++ {
		touch := change.Touch{Key: id, Since: schema.MinTime}
		if sums[id] != 0 {
			s.replaced.Touches = append(s.replaced.Touches, touch)
		}
		if sums[id] != 0 && isWanted[id] { // otherwise the store may no longer have the key
			s.shipped = append(s.shipped, touch)
		}
	}
	if isAhead || 2*uint64(len(s.replaced.Touches)) > snapshot.Keys {
		s.delta.ShipAll(replicate.Full, s.delta.Reason)
	}
	return err
}
