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
	bytes        int // of memory
	journals     []journalRef
	journalBytes int
	replaced     []replacement // in order of time
}

// A replacement is an entry that views from ts on no longer see.
type replacement struct {
	ts    uint64
	entry *entry
}

type journalRef struct {
	ts     uint64
	length int
}

// A shelf is a generation's part of one space.
type shelf struct {
	entries map[string]entry
	// names has the keys of entries in order of arrival. It is only appended to.
	names []string

	sorting sync.Mutex
	sorted  []string // the first len(sorted) of names; replaced, never modified
}

// An entry is one value of a record.
type entry struct {
	ts    uint64
	value string // empty if deleted
	older *entry // for views that predate ts
	// longest is the greatest length that the record has had, here or in Badger.
	longest int
}

// entryBytes is roughly what an entry and its place in the shelf take.
const entryBytes = 128

func newGeneration() *generation { return &generation{spaces: map[store.Space]*shelf{}} }

// add records the deferred ones among writes, which views see from ts on.
func (g *generation) add(ts uint64, writes []*store.Write) {
	// Readers get their turn between one chunk and the next.
	for chunk := range slices.Chunk(writes, 128) {
		g.mu.Lock()
		for _, w := range chunk {
			if deferred(w.Table) {
				g.put(w.Space, w.Name, entry{ts: ts, value: w.Value, longest: len(w.Was)})
			}
		}
		g.mu.Unlock()
	}
}

func (g *generation) put(space store.Space, name string, e entry) {
	sh := g.spaces[space]
	if sh == nil {
		sh = &shelf{entries: map[string]entry{}}
		g.spaces[space] = sh
	}
	if older, ok := sh.entries[name]; ok {
		e.older, e.longest = new(older), max(e.longest, older.longest)
		g.replaced = append(g.replaced, replacement{e.ts, e.older})
	} else {
		sh.names = append(sh.names, name)
		g.bytes += len(name)
	}
	sh.entries[name] = e
	g.bytes += len(e.value) + entryBytes
}

// forget frees the values that no view from ts on can see. It needs no lock, because no
// such view follows the pointers to them.
func (g *generation) forget(ts uint64) {
	n := 0
	for ; n < len(g.replaced) && g.replaced[n].ts <= ts; n++ {
		e := g.replaced[n].entry
		g.bytes -= len(e.value) + entryBytes
		*e = entry{}
	}
	if n > 0 {
		g.replaced = slices.Delete(g.replaced, 0, n)
	}
}

// addJournal notes a journal entry that can go once the generation is written back.
func (g *generation) addJournal(ts uint64, length int) {
	g.journals = append(g.journals, journalRef{ts, length})
	g.journalBytes += length + entryOverhead
}

// fill sets the values, as of ts, of the names at the wanted indexes that the generation
// has. It returns the other indexes, in the same array. A nil generation has none.
func (g *generation) fill(space store.Space, ts uint64, names, values []string, wanted []int) []int {
	if g == nil || len(wanted) == 0 {
		return wanted
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	sh := g.spaces[space]
	if sh == nil {
		return wanted
	}
	missing := wanted[:0]
	for _, i := range wanted {
		e, found := sh.entries[names[i]]
		for found && e.ts > ts {
			if found = e.older != nil; found {
				e = *e.older
			}
		}
		if found {
			values[i] = e.value
		} else {
			missing = append(missing, i)
		}
	}
	return missing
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
