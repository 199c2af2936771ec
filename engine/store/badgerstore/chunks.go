package badgerstore

import (
	"iter"
	"strings"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A read of an old version seeks among the chunks of one key, and a seek in Badger costs ten times a read of the cache.
// So the cache also has a list of the names that Badger holds for a key. The seek is then a search of that list, and a
// read of one cached record.

// ownerLength is that of a key's id, with which the names of its chunks start.
const ownerLength = 8

// ownerOf returns the id at the start of a name or a prefix among the chunks, or "" for any other.
func ownerOf(table store.Table, name string) string {
	if table != store.Chunks || len(name) < ownerLength {
		return ""
	}
	return name[:ownerLength]
}

// listKey is the key in the cache of an owner's list.
func listKey(b []byte, space store.Space, owner string) []byte {
	return appendRecordKey(append(b, 'l'), space, owner)
}

// A cached list starts with one of these.
const (
	// soughtOnce has no names yet. A list costs several seeks, which is wasted on a key that is not read again.
	soughtOnce = "1"
	tooLong    = "2"
	listed     = "3"

	maxListedNames = 256
)

// flushedNames yields the names in Badger that start with prefix and are not below from. Each comes with its item,
// or with nil if it is from the cache.
func (v *view) flushedNames(space store.Space, prefix, from string) iter.Seq2[string, *badger.Item] {
	return func(yield func(string, *badger.Item) bool) {
		if list, ok := v.listOf(space, prefix); ok {
			from, within := strings.CutPrefix(max(from, prefix), prefix)
			for r := wire.NewReader(list); within && r.More(); {
				if rest := r.Text(); rest >= from && !yield(prefix+rest, nil) {
					return
				}
			}
			return
		}
		for item := range v.items(recordKey(space, prefix), recordKey(space, from)) {
			if !yield(string(item.Key()[spaceLength:]), item) {
				return
			}
		}
	}
}

// listOf returns the names under a prefix, without it, if the prefix is an owner that is worth a list.
func (v *view) listOf(space store.Space, prefix string) (list string, ok bool) {
	if prefix == "" || ownerOf(space.Table, prefix) != prefix {
		return "", false
	}
	var buffer [32]byte
	key := listKey(buffer[:0], space, prefix)
	list, _ = v.store.cache.get(key, v.ts)
	// A flush drops an owner's list only once, and before Badger has the new names. So no list may be cached while a
	// flush that has names of the owner is under way.
	if list <= soughtOnce && len(v.frozen.runs(nil, space, prefix, "")) == 0 {
		if list == "" {
			list = soughtOnce
		} else {
			list = v.readList(space, prefix)
		}
		ts := v.ts
		if len(v.active.runs(nil, space, prefix, "")) > 0 {
			ts-- // the cache then refuses it if that memtable has been frozen since, even with no commit in between
		}
		if v.validate(space, nil) == nil {
			v.store.cache.offer(key, list, 0, ts)
		}
	}
	return list[min(len(list), 1):], list >= listed
}

func (v *view) readList(space store.Space, owner string) string {
	list, count := []byte(listed), 0
	for item := range v.items(recordKey(space, owner), nil) {
		list, count = wire.AppendString(list, item.Key()[spaceLength+ownerLength:]), count+1
		if count > maxListedNames {
			return tooLong
		}
	}
	return string(list)
}
