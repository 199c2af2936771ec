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
	stamp := store.Write{Space: store.Space{Table: stampTable, Dimension: uint64(recordedAt)}}
	return store.AppendPatch(entry, &stamp, true)
}

// cutStamp returns 0 if there is none.
func cutStamp(patches string) (recordedAt int64, rest string) {
	r := wire.NewReader(patches)
	if p := store.ReadPatch(&r); p.Table == stampTable && r.Err() == nil {
		return int64(p.Dimension), r.Rest()
	}
	return 0, patches
}

// patchOverhead is about what a patch takes beside its name and its value.
const patchOverhead = 24

// appendPatches appends the writes to a journal's entry. A record's first write in a memtable is whole there: a restart
// then reads nothing from Badger, and a flush that a crash cut short does no harm. For OnCommit, it also returns
// patches that are all differences.
func (s *Store) appendPatches(entry []byte, writes []*store.Write, inMemtable []bool) (_ []byte, differences string) {
	fed, size := s.feedBuffer[:0], 0
	for i, w := range writes {
		if !inMemtable[i] {
			size += len(w.Name) + len(w.Value) + patchOverhead
		}
	}
	entry = slices.Grow(entry, size)
	for i, w := range writes {
		start := len(entry)
		entry = store.AppendPatch(entry, w, !inMemtable[i])
		switch {
		case s.onCommit == nil:
		case inMemtable[i] || w.Was == "":
			fed = append(fed, entry[start:]...)
		default:
			fed = store.AppendPatch(fed, w, false)
		}
	}
	if len(fed) <= s.limits.transactionBytes {
		s.feedBuffer = fed
	}
	return entry, string(fed)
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
