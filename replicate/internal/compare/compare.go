// Package compare finds the keys whose rows differ between a destination's files and the store, in whatever order
// the rows come. It adds the hash of each row that is wanted, and subtracts that of each row that is held.
package compare

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/internal/wire"
	"github.com/scd/scd/replicate"
)

// A Side says where a row is from.
type Side int64

// The values of Side.
const (
	Wanted Side = 1
	Held   Side = -1
)

// A Hasher takes rows of both of a dimension's tables, and tells them apart by their length.
type Hasher struct {
	schema *schema.Schema
	seed   maphash.Seed
	key    []schema.Value
	buffer []byte
}

// NewHasher returns one with a seed of its own.
func NewHasher(s *schema.Schema) *Hasher {
	return &Hasher{schema: s, seed: maphash.MakeSeed(), key: make([]schema.Value, len(s.Key))}
}

// RowHash returns what a row adds to a sum.
func (h *Hasher) RowHash(row []schema.Value, side Side) uint64 {
	return uint64(side) * maphash.Bytes(h.seed, h.encode(row))
}

// KeyHash is the same for all rows of a key.
func (h *Hasher) KeyHash(row []schema.Value) uint64 {
	return maphash.Bytes(h.seed, h.encode(h.keyOf(row)))
}

// encode and keyOf return what is valid until their next call.
func (h *Hasher) encode(values []schema.Value) []byte {
	h.buffer = h.buffer[:0]
	for _, value := range values {
		h.buffer = wire.AppendString(h.buffer, value)
	}
	return h.buffer
}

func (h *Hasher) keyOf(row []schema.Value) []schema.Value {
	for i := range h.schema.Fields {
		if f := &h.schema.Fields[i]; f.Source == schema.FromKey {
			h.key[f.Index] = row[i]
		}
	}
	return h.key
}

// Keys keeps a sum for each key.
type Keys struct {
	hasher  *Hasher
	sums    map[string]*sum
	unknown uint64
}

type sum struct {
	key   []schema.Value
	value uint64
}

// NewKeys returns one that has seen no row.
func NewKeys(h *Hasher) *Keys { return &Keys{hasher: h, sums: map[string]*sum{}} }

// Add takes in a row. It reports whether that is the unknown member's.
func (k *Keys) Add(row []schema.Value, side Side) (isUnknown bool) {
	h := k.hasher
	if h.schema.UnknownRow != nil && (parquet.History{Schema: h.schema}).IsUnknown(row) {
		k.unknown += h.RowHash(row, side)
		return true
	}
	key := h.keyOf(row)
	s := k.sums[string(h.encode(key))]
	if s == nil {
		s = &sum{key: slices.Clone(key)}
		k.sums[string(h.encode(key))] = s
	}
	s.value += h.RowHash(row, side)
	return false
}

// Report adds what differs to a finding, and returns whether anything does.
func (k *Keys) Report(found *replicate.Finding) bool {
	before := found.Differing
	for _, name := range slices.Sorted(maps.Keys(k.sums)) {
		if s := k.sums[name]; s.value != 0 {
			found.Differing++
			if len(found.Keys) < replicate.MaxListed {
				found.Keys = append(found.Keys, s.key)
			}
		}
	}
	if k.unknown != 0 {
		found.Problem = cmp.Or(found.Problem, replicate.UnknownDiffers)
	}
	return found.Differing > before || k.unknown != 0
}
