package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"unsafe"

	"github.com/scd/scd/internal/wire"
)

// A Patch is a Write as a journal or a continuous backup has it: the difference to the record's old value.
type Patch struct {
	Space
	Name      string
	OldLength int
	// The new value is the old one's first start bytes, middle, and its last end bytes.
	start, end uint64
	middle     string
	checksum   uint32
}

// AppendPatch appends the table, the dimension, the name, the old value's length, how many of its first and last bytes
// stay, the bytes between them, and a CRC-32C of the result. A whole patch keeps none, so it needs no old value.
func AppendPatch(b []byte, w *Write, whole bool) []byte {
	var start, end int
	if !whole {
		start, end = sharedEnds(w.Was, w.Value)
	}
	b = binary.BigEndian.AppendUint64(append(b, byte(w.Table)), w.Dimension)
	b = wire.AppendUint(wire.AppendString(b, w.Name), uint64(len(w.Was)))
	b = wire.AppendUint(wire.AppendUint(b, uint64(start)), uint64(end))
	b = wire.AppendString(b, w.Value[start:len(w.Value)-end])
	return binary.BigEndian.AppendUint32(b, Checksum(w.Value))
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

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC-32C of a text.
func Checksum(text string) uint32 {
	return crc32.Checksum(unsafe.Slice(unsafe.StringData(text), len(text)), castagnoli)
}

// ReadPatch reads what AppendPatch wrote.
func ReadPatch(r *wire.Reader) (p Patch) {
	p.Table, p.Dimension, p.Name = Table(r.Byte()), r.Ordered(), r.Text()
	p.OldLength, p.start, p.end, p.middle = int(r.Uint()), r.Uint(), r.Uint(), r.Text()
	if sum := r.Take(crc32.Size); r.Err() == nil {
		p.checksum = binary.BigEndian.Uint32([]byte(sum))
	}
	return p
}

// Deletes reports whether the new value is empty.
func (p *Patch) Deletes() bool { return p.start == 0 && p.end == 0 && p.middle == "" }

// Apply returns the new value, or ErrDamaged if was is not the old one.
func (p *Patch) Apply(was string) (string, error) {
	if n := uint64(len(was)); p.start <= n && p.end <= n-p.start {
		value := was[:p.start] + p.middle + was[n-p.end:]
		if Checksum(value) == p.checksum {
			return value, nil
		}
	}
	// The name is left out, because it may be a user's key.
	return "", fmt.Errorf("%w: a record of table %d in dimension %x does not fit its next change",
		ErrDamaged, p.Table, p.Dimension)
}
