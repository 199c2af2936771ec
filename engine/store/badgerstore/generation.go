package badgerstore

import (
	"slices"
	"strings"
	"sync"

	"github.com/scd/scd/engine/store"
)

// deferred reports whether a table's writes wait in a generation. The others are written
// with their commit, because they are read by seeking and rarely written twice.
func deferred(table store.Table) bool {
	return table == store.Heads || table == store.Keys || table == store.Catalog || table == store.Requests
}

// A generation holds deferred writes that are in the journal and not yet in their records.
// It has one writer.
type generation struct {
	mu     sync.RWMutex
	spaces map[store.Space]*shelf

	// For the writer alone:
	bytes    int
	journals []journalRef
}

type journalRef struct {
	ts     uint64
	length int
}

// A shelf is a generation's part of one space.
type shelf struct {
	entries map[string]*entry
	// names has the keys of entries in order of arrival. It is only appended to.
	names []string

	sorting sync.Mutex
	sorted  []string // the first len(sorted) of names; replaced, never modified
}

// An entry is one value of a record. It is never modified.
type entry struct {
	ts    uint64
	value string // empty if deleted
	older *entry // for views that predate ts
	// longest is the greatest length that the record has had, here or in Badger.
	longest int
}

// entryBytes is roughly what an entry and its place in the shelf take.
const entryBytes = 112

func newGeneration() *generation { return &generation{spaces: map[store.Space]*shelf{}} }

// add records a write that views see from ts on.
func (g *generation) add(ts uint64, w *store.Write) {
	g.mu.Lock()
	defer g.mu.Unlock()
	sh := g.spaces[w.Space]
	if sh == nil {
		sh = &shelf{entries: map[string]*entry{}}
		g.spaces[w.Space] = sh
	}
	e := &entry{ts: ts, value: w.Value, older: sh.entries[w.Name], longest: len(w.Was)}
	if e.older == nil {
		sh.names = append(sh.names, w.Name)
	} else {
		e.longest = max(e.longest, e.older.longest)
	}
	sh.entries[w.Name] = e
	g.bytes += len(w.Name) + len(w.Value) + entryBytes
}

// addJournal notes a journal entry that can go once the generation is written back.
func (g *generation) addJournal(ts uint64, length int) {
	g.journals = append(g.journals, journalRef{ts, length})
	g.bytes += length
}

// get returns a record's entry as of ts, or nil. A nil generation is empty.
func (g *generation) get(space store.Space, name string, ts uint64) *entry {
	if g == nil {
		return nil
	}
	var e *entry
	g.mu.RLock()
	if sh := g.spaces[space]; sh != nil {
		e = sh.entries[name]
	}
	g.mu.RUnlock()
	for e != nil && e.ts > ts {
		e = e.older
	}
	return e
}

// names returns the names in a space that start with prefix and are not below from, in order.
func (g *generation) names(space store.Space, prefix, from string) []string {
	if g == nil {
		return nil
	}
	g.mu.RLock()
	sh := g.spaces[space]
	if sh == nil {
		g.mu.RUnlock()
		return nil
	}
	arrived := sh.names
	g.mu.RUnlock()

	names := sh.sort(arrived)
	start, _ := slices.BinarySearch(names, max(prefix, from))
	names = names[start:]
	end, _ := slices.BinarySearchFunc(names, prefix, func(name, prefix string) int {
		if strings.HasPrefix(name, prefix) {
			return -1
		}
		return 1
	})
	return names[:end]
}

// sort brings sorted up to date, sorting only the names that are new to it.
func (sh *shelf) sort(arrived []string) []string {
	sh.sorting.Lock()
	defer sh.sorting.Unlock()
	if len(arrived) <= len(sh.sorted) {
		return sh.sorted
	}
	fresh := slices.Clone(arrived[len(sh.sorted):])
	slices.Sort(fresh)
	old, merged := sh.sorted, make([]string, 0, len(arrived))
	for _, name := range fresh {
		if len(old) > 0 && old[0] < name {
			n, _ := slices.BinarySearch(old, name)
			merged, old = append(merged, old[:n]...), old[n:]
		}
		merged = append(merged, name)
	}
	sh.sorted = append(merged, old...) //nolint:gocritic // merged is new and has the room
	return sh.sorted
}
