package badgerstore

import (
	"hash/maphash"
	"runtime"
	"sync/atomic"
)

// slots are a hash table with linear probing, from a name to its newest entry. A slot has the name's hash above the
// entry's address, or is 0. At most half are taken, and none is emptied again, so readers need no lock.
type slots []atomic.Uint64

var seed = maphash.MakeSeed()

func hashOf(name string) uint32 { return uint32(maphash.String(seed, name)) }

func slotOf(hash uint32, p address) uint64 { return uint64(hash)<<32 | uint64(p) }

// find returns the slot for a name, and its entry or 0.
func (s slots) find(a *arena, hash uint32, name string) (*atomic.Uint64, address) {
	for i := int(hash); ; i++ {
		slot := &s[i&(len(s)-1)]
		if n := slot.Load(); n == 0 || (uint32(n>>32) == hash && a.at(address(n)).name() == name) {
			return slot, address(n)
		}
	}
}

// holding returns the slot with this content, or else the empty one at which the search for it ends.
func (s slots) holding(content uint64) *atomic.Uint64 {
	for i := int(content >> 32); ; i++ {
		if slot := &s[i&(len(s)-1)]; slot.Load() == content || slot.Load() == 0 {
			return slot
		}
	}
}

func (s slots) grown() slots {
	larger := make(slots, 2*len(s))
	for i := range s {
		if n := s[i].Load(); n != 0 {
			larger.holding(n).Store(n)
		}
	}
	return larger
}

const (
	// prefetchAtOnce is how many names are looked up together.
	prefetchAtOnce = 32
	cacheLine      = 64
)

// first returns the content of the slot at which a search starts.
func (s slots) first(hash uint32) uint64 { return s[int(hash)&(len(s)-1)].Load() }

// prefetch loads the slots and entries for some hashes into the processor's cache, with so many bytes of each value.
// A lookup is a chain of cache misses. Each loop here takes one step of every chain, so the processor waits for them
// side by side.
func (s slots) prefetch(a *arena, hashes []uint32, valueBytes int) {
	var found [prefetchAtOnce]uint64
	for i, hash := range hashes {
		found[i] = s.first(hash)
	}
	for i, hash := range hashes {
		for step := 1; found[i] != 0 && uint32(found[i]>>32) != hash; step++ {
			found[i] = s.first(hash + uint32(step))
		}
	}
	var values [prefetchAtOnce]string
	for i, n := range found[:len(hashes)] {
		if n != 0 {
			values[i] = a.at(address(n)).value()
		}
	}
	var sum byte
	for _, value := range values[:len(hashes)] {
		for at := min(len(value), valueBytes) - 1; at >= 0; at -= cacheLine {
			sum += value[at]
		}
	}
	runtime.KeepAlive(sum)
}
