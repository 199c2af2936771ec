package keyrecord

import (
	"cmp"
	"errors"
	"slices"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// Get reads the record of one key.
func Get(d *catalog.Dimension, key schema.Key) (*Key, error) {
	stored, err := d.Get(store.Heads, string(key))
	return Decode(d, key, stored), err
}

// GetAll reads the records of many keys at once.
func GetAll(d *catalog.Dimension, keys []string) ([]Key, error) {
	stored, err := d.GetAll(store.Heads, keys...)
	records := make([]Key, len(stored))
	for i := range stored {
		records[i] = *Decode(d, schema.Key(keys[i]), stored[i])
	}
	return records, err
}

// AtOnce bounds how many heads a read holds.
const AtOnce = 1000

// AtOnceIn returns how many heads are best read together: many where that saves round trips, and otherwise no more
// than stay in the processor's cache until they are used.
func AtOnceIn(d *catalog.Dimension) int {
	if _, isRemote := d.View.(store.Seeker); isRemote {
		return AtOnce
	}
	return 128
}

// maxGatheredBytes bounds the heads that a scan holds.
const maxGatheredBytes = 3 << 20

// Each visits the given keys in their order, also those that have no record.
func Each(d *catalog.Dimension, keys []string, reads Reads, visit func(int, *Key) error) error {
	atOnce := AtOnceIn(d)
	for start := 0; start < len(keys); start += atOnce {
		records, err := GetAll(d, keys[start:min(len(keys), start+atOnce)])
		if err == nil {
			err = Prefetch(d, records, func(i int, k *Key) { reads(start+i, k) })
		}
		if err != nil {
			return err
		}
		for i := range records {
			if err := visit(start+i, &records[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// EachID visits the keys with these ids in their order, but for those that are gone.
func EachID(d *catalog.Dimension, ids []uint64, reads Reads, visit func(*Key) error) error {
	for some := range slices.Chunk(ids, AtOnce) {
		keys, err := KeysOf(d, some)
		err = cmp.Or(err, d.Ctx.Err())
		if err == nil {
			keys = slices.DeleteFunc(keys, func(key string) bool { return key == "" })
			err = Each(d, keys, reads, func(_ int, k *Key) error { return visit(k) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ErrStop ends a visit early, and is no failure.
var ErrStop = errors.New("enough keys were visited")

// Scan visits the keys in order, starting at from.
func Scan(d *catalog.Dimension, from schema.Key, reads Reads, visit func(*Key) error) error {
	// Keys are gathered only to prefetch their chunks, and few at first, since a page may soon be full.
	var gathered []Key
	most, size := 1, 0
	_, prefetches := d.View.(store.Seeker)
	flush := func() error {
		err := Prefetch(d, gathered, reads)
		for i := 0; i < len(gathered) && err == nil; i++ {
			err = visit(&gathered[i])
		}
		gathered, size = gathered[:0], 0
		if prefetches {
			most = min(16*most, AtOnce)
		}
		return err
	}
	var err error
	for record, failure := range d.Scan(store.Heads, "", string(from)) {
		err = cmp.Or(failure, d.Ctx.Err())
		if err == nil {
			gathered, size = append(gathered, *Decode(d, schema.Key(record.Name), record.Value)), size+len(record.Value)
			if len(gathered) == most || size > maxGatheredBytes {
				err = flush()
			}
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		err = flush()
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// KeysOf returns the keys with these ids, or "" for one that has been erased or has expired.
func KeysOf(d *catalog.Dimension, ids []uint64) ([]string, error) {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = wire.Ordered(id)
	}
	return d.GetAll(store.Keys, names...)
}

// KeysBetween returns the keys whose ids are from first to last.
func KeysBetween(d *catalog.Dimension, first, last uint64) (ids []uint64, keys []string, err error) {
	for record, err := range d.Scan(store.Keys, "", wire.Ordered(first)) {
		if err != nil || record.Name > wire.Ordered(last) {
			return ids, keys, err
		}
		id := wire.NewReader(record.Name)
		ids, keys = append(ids, id.Ordered()), append(keys, record.Value)
	}
	return ids, keys, nil
}
