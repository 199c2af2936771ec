package badgerstore

import (
	"encoding/binary"
	"hash/crc32"
	"unsafe"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// appendPatch appends a write as the journal has it: the table, the dimension, the name, the
// old value's length, how many of its first and last bytes stay, the bytes between them, and a
// CRC-32C of the result. A record's first write in a memtable must be whole: then a restart
// reads nothing from Badger, and a flush that a crash cut short does no harm.
func appendPatch(b []byte, w *store.Write, whole bool) []byte {
	var start, end int
	if !whole {
		start, end = sharedEnds(w.Was, w.Value)
	}
	b = binary.BigEndian.AppendUint64(append(b, byte(w.Table)), w.Dimension)
	b = wire.AppendUint(wire.AppendString(b, w.Name), uint64(len(w.Was)))
	b = wire.AppendUint(wire.AppendUint(b, uint64(start)), uint64(end))
	b = wire.AppendString(b, w.Value[start:len(w.Value)-end])
	return binary.BigEndian.AppendUint32(b, valueChecksum(w.Value))
}

func sharedEnds(a, b string) (start, end int) {
	n := min(len(a), len(b))
	for start+8 <= n && a[start:start+8] == b[start:start+8] {
		start += 8
	}
	for start < n && a[start] == b[start] {
		start++
	}
	for start+end < n && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	return start, end
}

func valueChecksum(value string) uint32 {
	return crc32.Checksum(unsafe.Slice(unsafe.StringData(value), len(value)), castagnoli)
}

// A patch is what appendPatch wrote.
type patch struct {
	space                 store.Space
	name                  string
	oldLength, start, end uint64
	middle                string
	checksum              uint32
}

func readPatch(r *wire.Reader) (p patch) {
	p.space.Table, p.space.Dimension, p.name = store.Table(r.Byte()), r.Ordered(), r.Text()
	p.oldLength, p.start, p.end, p.middle = r.Uint(), r.Uint(), r.Uint(), r.Text()
	if sum := r.Take(crc32.Size); r.Err() == nil {
		p.checksum = binary.BigEndian.Uint32([]byte(sum))
	}
	return p
}

func (p *patch) deletes() bool { return p.start == 0 && p.end == 0 && p.middle == "" }

func (p *patch) apply(was string) (string, error) {
	if n := uint64(len(was)); p.start <= n && p.end <= n-p.start {
		value := was[:p.start] + p.middle + was[n-p.end:]
		if valueChecksum(value) == p.checksum {
			return value, nil
		}
	}
	return "", damaged(recordKey(p.space, p.name), "does not fit its journal entry")
}
