package badgerstore

import (
	"encoding/binary"
	"unsafe"
)

// An arena holds a memtable's entries in large blocks that have no pointers. The garbage collector then has nothing to
// scan, and an entry's name and value share their cache lines.
//
// Entries are only appended, so a reader needs no lock and copies nothing. To get room back, the writer copies the live
// entries of the oldest block to the end, and retires the block. It is released once no view can reach it.
type arena struct {
	blocks [1 << blockBits]*block

	// For the writer alone:
	inUse        []uint32 // the blocks' numbers, oldest first
	retired      []retiredBlock
	free         []uint32
	numbered     uint32
	bytes        int // of the blocks in use
	retiredBytes int
}

type block struct {
	data []byte
	used int
}

// A retiredBlock is one that no view from ts on can reach.
type retiredBlock struct {
	number uint32
	ts     uint64
}

// An address is a block's number, which is never 0, and an offset in units of alignment.
type address uint32

const (
	blockBits     = 15
	offsetBits    = 32 - blockBits
	alignment     = 8
	maxBlockBytes = alignment << offsetBits // a larger entry has a block to itself
)

// An entry is one value of a record, from its first byte to the end of its block:
//
//	timestamp (8) | older | longest | space | length of the name | length of the value (4 each) | name | value
type entry []byte

const (
	entryHeader = 8 + 5*4
	// replacedMark takes the place of the space in an entry that has a newer one. Only the writer reads that field.
	replacedMark = 1<<32 - 1
)

func (e entry) field(i int) uint32       { return binary.LittleEndian.Uint32(e[8+4*i:]) }
func (e entry) setField(i int, n uint32) { binary.LittleEndian.PutUint32(e[8+4*i:], n) }

func (e entry) ts() uint64 { return binary.LittleEndian.Uint64(e) }

// older is the entry for views that predate ts, or 0. No other view may follow it: its block may be gone.
func (e entry) older() address { return address(e.field(0)) }

// longest is the greatest length that the record has had, here or in Badger.
func (e entry) longest() int { return int(e.field(1)) }

// space is an index in the memtable's list.
func (e entry) space() uint32 { return e.field(2) }
func (e entry) markReplaced() { e.setField(2, replacedMark) }
func (e entry) name() string  { return stringOf(e[entryHeader:][:e.field(3)]) }

// value is empty if the record is deleted.
func (e entry) value() string { return stringOf(e[entryHeader+e.field(3):][:e.field(4)]) }
func (e entry) size() int     { return entrySize(int(e.field(3)), int(e.field(4))) }

func entrySize(name, value int) int {
	return (entryHeader + name + value + alignment - 1) &^ (alignment - 1)
}

// stringOf is for bytes that are never modified again.
func stringOf(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func (a *arena) at(p address) entry {
	return a.blocks[p>>offsetBits].data[int(p&(1<<offsetBits-1))*alignment:]
}

func (a *arena) add(ts uint64, older address, longest int, space uint32, name, value string) address {
	p := a.allocate(entrySize(len(name), len(value)))
	e := a.at(p)
	binary.LittleEndian.PutUint64(e, ts)
	for i, n := range [...]uint32{uint32(older), uint32(longest), space, uint32(len(name)), uint32(len(value))} {
		e.setField(i, n)
	}
	copy(e[entryHeader+copy(e[entryHeader:], name):], value)
	return p
}

func (a *arena) allocate(size int) address {
	if len(a.inUse) == 0 || a.last().used+size > len(a.last().data) {
		// Blocks grow with the arena, so a small one takes little.
		a.startBlock(max(size, min(a.bytes/16, maxBlockBytes), 1<<10))
	}
	b := a.last()
	b.used += size
	return address(a.inUse[len(a.inUse)-1]<<offsetBits | uint32((b.used-size)/alignment))
}

func (a *arena) last() *block { return a.blocks[a.inUse[len(a.inUse)-1]] }

func (a *arena) startBlock(size int) {
	var number uint32
	if n := len(a.free); n > 0 {
		number, a.free = a.free[n-1], a.free[:n-1]
	} else {
		a.numbered++
		number = a.numbered
	}
	a.blocks[number], a.inUse, a.bytes = &block{data: make([]byte, size)}, append(a.inUse, number), a.bytes+size
}

type move struct{ from, to address }

// retireOldest copies the oldest block's live entries to the end. No view may be at ts yet.
func (a *arena) retireOldest(ts uint64) (moves []move) {
	number := a.inUse[0]
	a.inUse = a.inUse[1:]
	b := a.blocks[number]
	for offset := 0; offset < b.used; {
		e := entry(b.data[offset:])
		size := e.size()
		if e.space() != replacedMark {
			to := a.allocate(size)
			copy(a.at(to), e[:size])
			moves = append(moves, move{address(number<<offsetBits | uint32(offset/alignment)), to})
		}
		offset += size
	}
	a.retired = append(a.retired, retiredBlock{number, ts})
	a.bytes, a.retiredBytes = a.bytes-len(b.data), a.retiredBytes+len(b.data)
	return moves
}

// release frees the blocks that no view from ts on can reach. Their memory is never used again, because the values
// that were read from it may still be in use.
func (a *arena) release(ts uint64) {
	for ; len(a.retired) > 0 && a.retired[0].ts <= ts; a.retired = a.retired[1:] {
		number := a.retired[0].number
		a.retiredBytes -= len(a.blocks[number].data)
		a.blocks[number], a.free = nil, append(a.free, number)
	}
}
