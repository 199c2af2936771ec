package badgerstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"strings"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// Badger's keys start with one of these:
//
//	d                              a decoy that stands for no record
//	m, word                        the format, the identity, the checkpoint, the filler
//	r, dimension, table, name      a record
//	s, number                      the serial of a transaction
//	x, any key above, number       a further part of a large value
//
// A value is a varint count of further parts, the data, and a CRC-32C of the key and both.
var (
	formatKey     = []byte("mformat")
	identityKey   = []byte("midentity")
	checkpointKey = []byte("mcheckpoint")
	fillerKey     = []byte("mfiller")
)

const (
	decoyPrefix  = 'd'
	recordPrefix = 'r'
	serialPrefix = 's'
	partPrefix   = 'x'

	spaceLength = 1 + 8 + 1
)

func appendRecordKey(b []byte, space store.Space, name string) []byte {
	b = binary.BigEndian.AppendUint64(append(b, recordPrefix), space.Dimension)
	return append(append(b, byte(space.Table)), name...)
}

func recordKey(space store.Space, name string) []byte {
	return appendRecordKey(make([]byte, 0, spaceLength+len(name)), space, name)
}

func partKey(key []byte, n int) []byte {
	return binary.BigEndian.AppendUint32(append([]byte{partPrefix}, key...), uint32(n))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, body []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, body)
}

// A writer writes at one timestamp, in as many synced transactions as it takes.
// After a failure it does nothing, and commit reports it.
type writer struct {
	*Store
	ts   uint64
	txn  *badger.Txn
	size int
	err  error
	// serial, if set, counts the transactions.
	serial *uint64
	spare  []byte
}

// room returns an empty slice for a key or a value. Many share one allocation.
func (w *writer) room(size int) (b []byte) {
	if size > len(w.spare) {
		w.spare = make([]byte, max(size, min(w.size, 64<<10)))
	}
	b, w.spare = w.spare[:0:size], w.spare[size:]
	return b
}

func (s *Store) newWriter(ts uint64) *writer { return &writer{Store: s, ts: ts} }

// entryOverhead is generous, so that a transaction's count stays within Badger's limit too.
const entryOverhead = 100

func (s *Store) furtherParts(length int) int { return max(0, length-1) / s.limits.partBytes }

// put replaces a value that was up to oldLength long. An empty value deletes it.
// The first part goes last, so whoever finds it finds the others.
func (w *writer) put(key []byte, value string, oldLength int) {
	size, further := w.limits.partBytes, w.furtherParts(len(value))
	for n := w.furtherParts(oldLength); n > further; n-- {
		w.set(partKey(key, n), "", 0)
	}
	for n := further; n > 0; n-- {
		w.set(partKey(key, n), value[n*size:min(len(value), (n+1)*size)], 0)
	}
	w.set(key, value[:min(len(value), size)], further)
}

func (w *writer) set(key []byte, data string, further int) {
	size := len(key) + len(data) + entryOverhead
	if w.size > 0 && w.size+size > w.limits.transactionBytes {
		w.err = w.commit()
	}
	if w.err != nil {
		return
	}
	if w.txn == nil {
		w.txn = w.db.NewTransactionAt(w.ts, true)
		if w.serial != nil {
			*w.serial++
			w.set(serialKey(*w.serial), wire.Ordered(*w.serial), 0)
		}
	}
	w.size += size
	if data == "" {
		w.err = w.txn.Delete(key)
		return
	}
	w.err = w.txn.Set(key, appendValue(w.room(len(data)+8), key, data, further))
}

// appendValue appends to an empty slice what Badger is to hold under a key.
func appendValue(b, key []byte, data string, further int) []byte {
	b = append(wire.AppendUint(b, uint64(further)), data...)
	return binary.BigEndian.AppendUint32(b, checksum(key, b))
}

// commit makes what was put so far durable. The writer can be used again.
func (w *writer) commit() error {
	if w.txn != nil {
		w.measureNeed()
		if w.err == nil {
			w.err = w.hasRoom(w.size, 0)
		}
		if w.err == nil {
			w.wrote.Store(time.Now().UnixMicro())
			w.err = w.txn.CommitAt(w.ts, nil)
		}
		w.txn.Discard()
		w.txn, w.size = nil, 0
	}
	return w.err
}

// A reader reads Badger at one timestamp.
type reader struct {
	db  *badger.DB
	ts  uint64
	txn *badger.Txn // made on first use: most reads end in memory
	// err is set once a scan has ended for a fault.
	err error
}

func (s *Store) newReader(ts uint64) reader { return reader{db: s.db, ts: ts} }

func (r *reader) transaction() *badger.Txn {
	if r.txn == nil {
		r.txn = r.db.NewTransactionAt(r.ts, false)
	}
	return r.txn
}

func (r *reader) close() {
	if r.txn != nil {
		r.txn.Discard()
	}
}

// get returns a value and the timestamp at which it was written, or "" if there is none.
func (r *reader) get(key []byte) (value string, ts uint64, err error) {
	var item *badger.Item
	if fault := catchFaults(func() { item, err = r.transaction().Get(key) }); fault != nil {
		return "", 0, fault
	}
	if errors.Is(err, badger.ErrKeyNotFound) || (err == nil && item.UserMeta() == decoyMeta) {
		return "", 0, nil
	} else if err != nil {
		return "", 0, err
	}
	value, err = r.value(item)
	return value, item.Version(), err
}

// value checks an item and joins its parts.
func (r *reader) value(item *badger.Item) (string, error) {
	var stored string
	key := item.Key()
	err := item.Value(func(b []byte) error {
		body := b[:max(0, len(b)-crc32.Size)]
		if len(body) == 0 || binary.BigEndian.Uint32(b[len(body):]) != checksum(key, body) {
			return damaged(key, "fails its checksum")
		}
		stored = string(body)
		return nil
	})
	fields := wire.NewReader(stored)
	further := int(fields.Uint())
	if err != nil || further == 0 {
		return fields.Rest(), err
	}
	var whole strings.Builder
	whole.WriteString(fields.Rest())
	for n := 1; n <= further; n++ {
		part, ts, err := r.get(partKey(key, n))
		if err != nil {
			return "", err
		}
		if ts != item.Version() {
			return "", damaged(key, "lacks a part")
		}
		whole.WriteString(part)
	}
	return whole.String(), nil
}

// damaged names a record by its table alone, because the rest may be a user's key.
func damaged(key []byte, fault string) error {
	return fmt.Errorf("%w: a record under %x %s", store.ErrDamaged, key[:min(len(key), spaceLength)], fault)
}

// itemsAtOnce bounds how long one iterator keeps files that Badger has replaced.
const itemsAtOnce = 4096

// items yields the items under prefix, starting at from. Each is valid until the next.
func (r *reader) items(prefix, from []byte) iter.Seq[*badger.Item] {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	return func(yield func(*badger.Item) bool) {
		for next := from; next != nil; {
			next = r.someItems(prefix, next, yield)
		}
	}
}

// someItems returns the key to go on from, or nil.
func (r *reader) someItems(prefix, from []byte, yield func(*badger.Item) bool) []byte {
	// The default options prefetch, which costs twenty times a short scan.
	it := r.transaction().NewIterator(badger.IteratorOptions{Prefix: prefix})
	defer it.Close()
	move := func(step func()) bool {
		if fault := catchFaults(step); fault != nil {
			r.err = fault
		}
		return r.err == nil && it.Valid()
	}
	for n, more := 0, move(func() { it.Seek(from) }); more; n, more = n+1, move(it.Next) {
		item := it.Item()
		if n == itemsAtOnce {
			return item.KeyCopy(nil)
		} else if item.UserMeta() != decoyMeta && !yield(item) {
			break
		}
	}
	return nil
}
