package badgerstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// This file has what a continuous backup needs: each commit, and the records a part at a time.

// A journal's entry starts with a stamp if the store has an OnCommit. That is a patch of no table, with the commit's
// time in the place of its dimension. A replay passes on only the entries with a stamp. A purge takes the stamp off an
// entry that it rewrites, since what is left no longer leads from one position to the next.
const stampTable store.Table = 0

func appendStamp(entry []byte, recordedAt int64) []byte {
	return store.AppendPatch(entry, &store.Write{Space: store.Space{Table: stampTable, Dimension: uint64(recordedAt)}}, true)
}

// cutStamp returns 0 if there is none.
func cutStamp(patches string) (recordedAt int64, rest string) {
	r := wire.NewReader(patches)
	if p := store.ReadPatch(&r); p.Table == stampTable && r.Err() == nil {
		return int64(p.Dimension), r.Rest()
	}
	return 0, patches
}

// differencesOf returns patches that are never whole, as those of the journal often are.
func differencesOf(writes []*store.Write, buffer *[]byte) string {
	b := (*buffer)[:0]
	for _, w := range writes {
		b = store.AppendPatch(b, w, false)
	}
	if len(b) <= fillBytes {
		*buffer = b
	}
	return string(b)
}

// ReadFrom visits the records in order of space and name, from a place on, until visit returns false. It returns the
// commit as of which it has read them. After store.ErrConflict the caller starts again.
func (s *Store) ReadFrom(
	ctx context.Context, from store.Space, name string, visit func(store.Write) bool,
) (commit uint64, _ error) {
	opened, err := s.View(ctx)
	if err != nil {
		return 0, err
	}
	defer opened.Close()
	v := opened.(*view)
	spaces, err := v.spaces()
	err = v.validate(store.Space{}, err)
	if err == nil && v.ts < s.lastPurge.Load() { // which may have removed a whole space
		err = store.ErrConflict
	}
	if err != nil {
		return 0, err
	}
	first, isThere := slices.BinarySearchFunc(spaces, from, compareSpaces)
	if !isThere {
		name = ""
	}
	for _, space := range spaces[first:] {
		for record, err := range v.Scan(ctx, space, "", name) {
			if err != nil || !visit(store.Write{Space: space, Name: record.Name, Value: record.Value}) {
				return v.ts, err
			}
		}
		name = ""
	}
	return v.ts, nil
}

func compareSpaces(a, b store.Space) int {
	return cmp.Or(cmp.Compare(a.Dimension, b.Dimension), cmp.Compare(a.Table, b.Table))
}
