package badgerstore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"unsafe"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A journal entry is a run of writes. Each has the table, the dimension, the name, the old
// value's length, how many of its first and last bytes stay, the bytes between them, and a
// CRC-32C of the result. Only deferred records keep any bytes: the others may already have
// been written when the entry is redone.
func appendWrite(b []byte, w *store.Write) []byte {
	var start, end int
	if deferred(w.Table) {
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

// redo brings back the commits past the checkpoint. It reads records at the checkpoint's
// timestamp, so a write-back that a crash cut short does no harm.
func (s *Store) redo() error {
	latest := s.newReader(math.MaxUint64)
	defer latest.close()
	text, _, err := latest.get(checkpointKey)
	if err != nil {
		return err
	}
	checkpoint, _ := strconv.ParseUint(text, 10, 64) // zero if there has been none
	base := s.newReader(checkpoint)
	defer base.close()

	s.visible = s.db.MaxVersion() + 1
	tidy, redone := s.newWriter(s.visible), map[uint64]bool{}
	for item := range latest.items([]byte{journalPrefix}, nil) {
		ts := item.Version()
		if ts <= checkpoint {
			tidy.set(item.KeyCopy(nil), "", 0)
			continue
		}
		entry, err := latest.value(item)
		if err == nil {
			err = s.redoEntry(&base, ts, entry)
		}
		if err != nil {
			return fmt.Errorf("redo the journal: %w", err)
		}
		s.active.addJournal(ts, len(entry))
		redone[ts] = true
	}
	// Any other parts are left from before the checkpoint, or from a commit that never happened.
	for item := range latest.items([]byte{partPrefix, journalPrefix}, nil) {
		if !redone[item.Version()] {
			tidy.set(item.KeyCopy(nil), "", 0)
		}
	}
	return tidy.commit()
}

func (s *Store) redoEntry(base *reader, ts uint64, entry string) error {
	out := s.newWriter(ts)
	for r := wire.NewReader(entry); r.More(); {
		var w store.Write
		w.Table, w.Dimension, w.Name = store.Table(r.Byte()), r.Ordered(), r.Text()
		oldLength, start, end, middle, sum := r.Uint(), r.Uint(), r.Uint(), r.Text(), r.Take(crc32.Size)
		key := recordKey(w.Space, w.Name)
		if r.Err() != nil || start+end > oldLength {
			return damaged(key, "has a malformed journal entry")
		}
		if !deferred(w.Table) {
			out.put(key, middle, int(oldLength))
			continue
		}
		if e := s.active.get(w.Space, w.Name, ts); e != nil {
			w.Was = e.value
		} else if oldLength > 0 {
			var err error
			if w.Was, _, err = base.get(key); err != nil {
				return err
			}
		}
		if uint64(len(w.Was)) == oldLength {
			w.Value = w.Was[:start] + middle + w.Was[oldLength-end:]
		}
		if valueChecksum(w.Value) != binary.BigEndian.Uint32([]byte(sum)) {
			return damaged(key, "does not fit its journal entry")
		}
		s.active.add(ts, &w)
	}
	return out.commit()
}
