package badgerstore

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/scd/scd/engine/store"
)

// A memtable holds the writes that are in the journal and not yet in Badger. It has one writer, and readers do not
// wait for it.
type memtable struct {
	arena  arena
	mu     sync.RWMutex // for the map alone
	spaces map[store.Space]*memSpace

	// For the writer alone:
	list           []*memSpace
	liveBytes      int // of the newest entries
	indexBytes     int
	journalBytes   int
	file           uint64     // the journal's file that has the writes being added
	end            checkpoint // once it is frozen
	hasLargeCommit bool

	// purged has the timestamp of each delete whose name must not reach Badger. It is for the holder of flushLock.
	purged map[store.Write]uint64
}

// A memSpace is a memtable's part of one space.
type memSpace struct {
	slots atomic.Pointer[slots]
	names names

	// For the writer alone:
	number uint32
	count  int
	files  []uint64 // those of the journal that have a write to the space
}

// indexOverhead is roughly what a name's slots and its place in the order take.
const indexOverhead = 40

func newMemtable() *memtable {
	return &memtable{spaces: map[store.Space]*memSpace{}, purged: map[store.Write]uint64{}}
}

func (m *memtable) size() int {
	return max(m.arena.bytes+m.arena.retiredBytes+m.indexBytes, m.journalBytes)
}

// space returns nil if there has been no write to it. A nil memtable has no spaces.
func (m *memtable) space(space store.Space) *memSpace {
	if m == nil {
		return nil
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.spaces[space]
}

// add records writes that views see from ts on. If empties is set, it empties each once it has a copy.
func (m *memtable) add(ts uint64, writes []*store.Write, empties bool) {
	for i, w := range writes {
		if i%prefetchAtOnce == 0 {
			m.prefetchFor(writes[i:])
		}
		m.put(ts, w.Space, w.Name, w.Value, len(w.Was))
		if empties {
			w.Was, w.Value = "", ""
		}
	}
}

// prefetchFor is for the writer, before it looks up the first few of some writes.
func (m *memtable) prefetchFor(writes []*store.Write) {
	if len(writes) < prefetchAtOnce {
		return
	}
	var hashes [prefetchAtOnce]uint32
	for i, w := range writes[:prefetchAtOnce] {
		hashes[i] = hashOf(w.Name)
	}
	if ms := m.spaces[writes[0].Space]; ms != nil { // most writes are beside others to the same space
		ms.slots.Load().prefetch(&m.arena, hashes[:], 0)
	}
}

func (m *memtable) put(ts uint64, space store.Space, name, value string, oldLength int) {
	ms := m.spaces[space]
	if ms == nil {
		ms = &memSpace{number: uint32(len(m.list))}
		ms.slots.Store(new(make(slots, 8)))
		m.list = append(m.list, ms)
		m.mu.Lock()
		m.spaces[space] = ms
		m.mu.Unlock()
	}
	if len(ms.files) == 0 || ms.files[len(ms.files)-1] != m.file {
		ms.files = append(ms.files, m.file)
	}
	if s := *ms.slots.Load(); 2*ms.count >= len(s) {
		ms.slots.Store(new(s.grown()))
	}
	hash := hashOf(name)
	slot, older := ms.slots.Load().find(&m.arena, hash, name)
	if older != 0 {
		e := m.arena.at(older)
		e.markReplaced()
		oldLength, m.liveBytes = max(oldLength, e.longest()), m.liveBytes-e.size()
	} else {
		ms.count++
		m.indexBytes += ms.names.add(space.Table, name) + indexOverhead
	}
	slot.Store(slotOf(hash, m.arena.add(ts, older, oldLength, ms.number, name, value)))
	m.liveBytes += entrySize(len(name), len(value))
}

// compact gets back the room of replaced entries, in a memtable that is flushed at limit bytes. No view may be at ts
// yet.
func (m *memtable) compact(ts uint64, limit int) {
	// The more garbage is allowed, the fewer live entries are copied. With less than a third of the live bytes, a flush
	// would be cheaper, so the memtable is then left to fill.
	room := limit*7/8 - m.indexBytes - m.liveBytes
	garbage := min(max(room, m.liveBytes/3), m.liveBytes)
	allowed := m.liveBytes + garbage + limit/64
	// Nothing is gained while an old view keeps the retired blocks.
	for n := len(m.arena.inUse); n > 1 && m.arena.bytes > allowed && m.arena.retiredBytes < limit/16; n-- {
		for some := range slices.Chunk(m.arena.retireOldest(ts), prefetchAtOnce) {
			m.repoint(some)
		}
	}
}

// repoint has the slots follow some entries that have moved.
func (m *memtable) repoint(moves []move) {
	var hashes [prefetchAtOnce]uint32
	var tables [prefetchAtOnce]slots
	for i, move := range moves {
		e := m.arena.at(move.to)
		hashes[i], tables[i] = hashOf(e.name()), *m.list[e.space()].slots.Load()
	}
	for i := range moves {
		tables[i].first(hashes[i]) // only to load the slots side by side, as slots.prefetch does
	}
	for i, move := range moves {
		tables[i].holding(slotOf(hashes[i], move.from)).Store(slotOf(hashes[i], move.to))
	}
}

// latest returns a record's newest entry, or nil. It is for the writer, or for a frozen memtable.
func (m *memtable) latest(space store.Space, name string) entry {
	if ms := m.spaces[space]; ms != nil {
		if _, p := ms.slots.Load().find(&m.arena, hashOf(name), name); p != 0 {
			return m.arena.at(p)
		}
	}
	return nil
}

// get returns a record's value as of ts, if the memtable has one.
func (m *memtable) get(space store.Space, ts uint64, name string) (value string, found bool) {
	if ms := m.space(space); ms != nil {
		return m.getFrom(*ms.slots.Load(), ts, hashOf(name), name)
	}
	return "", false
}

func (m *memtable) getFrom(s slots, ts uint64, hash uint32, name string) (value string, found bool) {
	for _, p := s.find(&m.arena, hash, name); p != 0; {
		e := m.arena.at(p)
		if e.ts() <= ts {
			return e.value(), true
		}
		p = e.older()
	}
	return "", false
}

// fill is get for the names at the wanted indexes. It returns the indexes that it lacks, in the same array.
func (m *memtable) fill(space store.Space, ts uint64, names, values []string, wanted []int) []int {
	ms := m.space(space)
	if ms == nil {
		return wanted
	}
	s, missing := *ms.slots.Load(), wanted[:0]
	var hashes [prefetchAtOnce]uint32
	for some := range slices.Chunk(wanted, prefetchAtOnce) {
		for j, i := range some {
			hashes[j] = hashOf(names[i])
		}
		if len(some) > 1 {
			s.prefetch(&m.arena, hashes[:len(some)], 16*cacheLine)
		}
		for j, i := range some {
			var found bool
			values[i], found = m.getFrom(s, ts, hashes[j], names[i])
			if !found {
				missing = append(missing, i)
			}
		}
	}
	return missing
}
