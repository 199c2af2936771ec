package badgerstore

import (
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// names orders the names of a memSpace. Chunks are also ordered for each owner, since most scans are of one.
type names struct {
	all     nameIndex
	mu      sync.RWMutex // for the map alone
	byOwner map[[ownerLength]byte]*nameIndex
}

// add takes a new name, and returns roughly the bytes that this takes.
func (n *names) add(table store.Table, name string) (bytes int) {
	n.all.add(name)
	owner := ownerOf(table, name)
	if owner == "" {
		return len(name)
	}
	x := n.of(owner)
	if x == nil {
		x, bytes = &nameIndex{}, 128
		n.mu.Lock()
		if n.byOwner == nil {
			n.byOwner = map[[ownerLength]byte]*nameIndex{}
		}
		n.byOwner[[ownerLength]byte([]byte(owner))] = x
		n.mu.Unlock()
	}
	x.add(name)
	return bytes + 2*len(name) + 16
}

// of returns nil if the owner has no name.
func (n *names) of(owner string) *nameIndex {
	if owner == "" {
		return &n.all
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.byOwner[[ownerLength]byte([]byte(owner))]
}

// A nameIndex sorts names when a scan asks for them, so that writes which are
// never scanned pay nothing. Its two runs are replaced and never modified. Keeping the
// newest names apart saves copying them all each time that writes and scans alternate.
type nameIndex struct {
	adding  sync.Mutex
	arrived []byte // each name after its length

	sorting         sync.Mutex
	settled, recent []string
}

const maxRecent = 1024

func (x *nameIndex) add(name string) {
	x.adding.Lock()
	defer x.adding.Unlock()
	x.arrived = wire.AppendString(x.arrived, name)
}

// update takes in the names that have arrived since it was last called, and returns the runs.
func (x *nameIndex) update() (settled, recent []string) {
	x.sorting.Lock()
	defer x.sorting.Unlock()
	x.adding.Lock()
	arrived := wire.NewReader(stringOf(x.arrived))
	x.arrived = nil
	x.adding.Unlock()
	if arrived.More() {
		var fresh []string
		for arrived.More() {
			fresh = append(fresh, arrived.Text())
		}
		slices.Sort(fresh)
		x.recent = merge(x.recent, fresh)
		if len(x.recent) > maxRecent {
			x.settled, x.recent = merge(x.settled, x.recent), nil
		}
	}
	return x.settled, x.recent
}

func merge(old, fresh []string) []string {
	if len(old) == 0 {
		return fresh
	}
	merged := make([]string, 0, len(old)+len(fresh))
	for _, name := range fresh {
		n, _ := slices.BinarySearch(old, name)
		merged, old = append(append(merged, old[:n]...), name), old[n:]
	}
	return append(merged, old...)
}

// runs appends the sorted runs of the names in a space that start with prefix and are not below from.
func (m *memtable) runs(runs [][]string, space store.Space, prefix, from string) [][]string {
	ms := m.space(space)
	if ms == nil {
		return runs
	}
	x := ms.names.of(ownerOf(space.Table, prefix))
	if x == nil {
		return runs
	}
	settled, recent := x.update()
	for _, names := range [][]string{settled, recent} {
		start, _ := slices.BinarySearch(names, max(prefix, from))
		names = names[start:]
		if end := sort.Search(len(names), func(i int) bool { return !strings.HasPrefix(names[i], prefix) }); end > 0 {
			runs = append(runs, names[:end])
		}
	}
	return runs
}

// nameRuns are sorted runs that are read as one.
type nameRuns [][]string

// next removes and returns the least name.
func (runs nameRuns) next() (least string, ok bool) {
	for _, run := range runs {
		if len(run) > 0 && (!ok || run[0] < least) {
			least, ok = run[0], true
		}
	}
	for i, run := range runs {
		if len(run) > 0 && run[0] == least {
			runs[i] = run[1:]
		}
	}
	return least, ok
}
