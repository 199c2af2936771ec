package badgerstore

import (
	"errors"
	"os"
	"reflect"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
)

// Badger checks a table's index and filter once, and from then on reads them through the file's mapping. If they go bad
// on the disk, a lookup passes the table by, and finds an older value. So the store puts a private copy of those pages
// in the mapping's place, and checks the copy. Badger has no way to get at its tables, so this reads its fields.
// TestDamageToAnIndexGivesNoWrongRead fails if an upgrade moves them.

// indexes knows which tables have had their index copied.
type indexes struct {
	mu     sync.Mutex
	copied map[uint64]int // the bytes, by the table's id
	// onBytes, if not nil, is told their sum.
	onBytes func(int64)
}

// copyIndexes covers the tables that are new. Until then, a new table's pages are those that Badger has just checked.
func (s *Store) copyIndexes() (err error) {
	x := &s.indexes
	x.mu.Lock()
	defer x.mu.Unlock()
	copied, sum := map[uint64]int{}, 0
	for _, t := range openTables(s.db) {
		size, ok := x.copied[t.ID()]
		if !ok && err == nil {
			size, err = copyIndex(t)
			ok = err == nil
		}
		if ok {
			copied[t.ID()], sum = size, sum+size
		}
		_ = t.DecrRef() // a file that it fails to remove is removed by the next Open
	}
	x.copied = copied
	if x.onBytes != nil {
		x.onBytes(int64(sum))
	}
	return s.recordDamage(err)
}

// maxFooter is the most that follows an index: its length, its checksum, and the length of that.
const maxFooter = 32

func copyIndex(t *table.Table) (size int, err error) {
	start := max(0, len(t.Data)-t.IndexSize()-maxFooter) / os.Getpagesize() * os.Getpagesize()
	fault := catchFaults(func() {
		err = makePrivate(t.Fd, t.Data, start)
		if err == nil && !hasWholeIndex(t.Data[start:]) {
			err = asDamage(table.IDToFilename(t.ID()), errors.New("its index fails its checksum"))
		}
	})
	if fault != nil {
		err = asDamage(table.IDToFilename(t.ID()), fault)
	}
	return len(t.Data) - start, err
}

// openTables returns the tables of all levels, each with a reference that the caller must give up.
func openTables(db *badger.DB) (all []*table.Table) {
	levels := reflect.ValueOf(db).Elem().FieldByName("lc").Elem().FieldByName("levels")
	for i := range levels.Len() {
		level := levels.Index(i).Elem()
		lock := (*sync.RWMutex)(level.FieldByName("RWMutex").Addr().UnsafePointer())
		lock.RLock()
		field := level.FieldByName("tables")
		tables := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().([]*table.Table)
		for _, t := range tables {
			t.IncrRef()
		}
		all = append(all, tables...)
		lock.RUnlock()
	}
	return all
}
