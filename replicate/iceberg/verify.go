package iceberg

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/internal/compare"
)

// Verify reads every row as a reader would. A repair writes every row again.
func (s *session) Verify(
	ctx context.Context, snapshot *follow.ReadSnapshot, repair bool,
) (found replicate.Finding, err error) {
	both := s.inspected[snapshot.Schema.Name]
	found.Problem = cmp.Or(both[history].unusable, both[current].unusable)
	if found.Problem == "" {
		found, err = both.compare(ctx, snapshot)
	}
	if isDamage(err) {
		found, err = replicate.Finding{Problem: err.Error()}, nil
	}
	if err != nil || !repair || (found.Differing == 0 && found.Problem == "") {
		return found, err
	}
	delta := &replicate.Delta{Snapshot: snapshot}
	delta.ShipAll(replicate.Full, "")
	staged, err := both.stage(ctx, delta)
	if err != nil {
		return found, err
	}
	return found, staged.commit(ctx)
}

// buckets is how many parts the keys are hashed into.
const buckets = 1 << 16

// compare first finds the buckets that differ, and then the keys in those, as many at a time as fit in memory.
// The rows of another engine's files are in no order, so each pass reads all rows.
func (both tables) compare(ctx context.Context, snapshot *follow.ReadSnapshot) (found replicate.Finding, _ error) {
	hasher, sums := compare.NewHasher(snapshot.Schema), make([]uint64, buckets)
	versions, err := both.eachRow(ctx, snapshot, func(_ int64, row []schema.Value, side compare.Side) {
		sums[hasher.KeyHash(row)%buckets] += hasher.RowHash(row, side)
	})
	var differing []uint64
	for bucket, sum := range sums {
		if sum != 0 {
			differing = append(differing, uint64(bucket))
		}
	}
	atOnce := max(1, both[history].limits.ComparedKeys*buckets/int(snapshot.Keys+1))
	for some := range slices.Chunk(differing, atOnce) {
		if err != nil {
			break
		}
		keys := compare.NewKeys(hasher)
		_, err = both.eachRow(ctx, snapshot, func(_ int64, row []schema.Value, side compare.Side) {
			if _, wanted := slices.BinarySearch(some, hasher.KeyHash(row)%buckets); wanted {
				keys.Add(row, side)
			}
		})
		keys.Report(&found)
	}
	found.Versions = versions
	return found, err
}

// eachRow passes on the rows that the tables have, and those that they should have. It counts the versions.
// The key id is zero in another engine's file.
func (both tables) eachRow(
	ctx context.Context, snapshot *follow.ReadSnapshot, each func(keyID int64, row []schema.Value, side compare.Side),
) (uint64, error) {
	for _, t := range both {
		l := t.layoutFor(snapshot)
		columns := append([]parquet.Column{l.keyID()}, l.columns...)
		for _, f := range t.files {
			err := t.eachRow(ctx, f, columns, func(_ int64, row []schema.Value) { each(row[0].Int(), row[1:], compare.Held) })
			if err != nil {
				return 0, err
			}
		}
	}
	rows := int64(0)
	v := both.newVisitor(snapshot.Schema, func(_ int, row []schema.Value) error {
		each(row[0].Int(), row[1:], compare.Wanted)
		rows++
		return checkIn(ctx, rows)
	})
	err := cmp.Or(v.unknownMember(), snapshot.VisitRange(1, snapshot.Keys, v))
	return v.versions, err
}
