package badgerstore

import (
	"context"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/ristretto/v2/z"
)

// compactionTimeout bounds the wait for a Badger that cannot finish its work.
const compactionTimeout = time.Minute

// Shrink gives back the memory that the store can do without, for a request that needs it. It flushes the memtables,
// and waits for the flush and the compactions that this sets off in Badger. It stops waiting if other writers give
// Badger more to do, since that may never end.
func (s *Store) Shrink(ctx context.Context) {
	if s.use() != nil {
		return
	}
	defer s.users.Done()
	var flushed uint64
	if s.whileFlushed(func(ts uint64) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flushed, flushed = nil, ts
		return nil
	}) != nil {
		return // the request finds out that the store is full or has failed
	}
	hasFlushedAgain := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.saved.ts != flushed
	}
	ctx, cancel := context.WithTimeout(ctx, compactionTimeout)
	defer cancel()
	_ = await(ctx, func() bool {
		logs, _ := filepath.Glob(filepath.Join(s.dir, "*.mem"))
		// A buffer that is left is in use.
		return (s.hasCompacted() && len(logs) <= 1 && z.Allocators() == "") || hasFlushedAgain()
	})
}

// hasCompacted is for one who waits while memory is short, so it also frees the buffers that are not in use.
func (s *Store) hasCompacted() bool {
	s.freeTableBuffers()
	return !s.isCompactionDue()
}

// pooledBuffers is how many Badger keeps.
const pooledBuffers = 8

// freeTableBuffers empties the pool of the buffers in which Badger has built tables. Each grows to a few times the
// size of Badger's memtable, and Badger frees only one in every two idle seconds. It has no way to get at the pool,
// so this reads its field. TestShrinkLeavesNoBuffers fails if an upgrade moves that.
func (s *Store) freeTableBuffers() {
	pool := (*z.AllocatorPool)(reflect.ValueOf(s.db).Elem().FieldByName("allocPool").UnsafePointer())
	for range pooledBuffers {
		pool.Get(0, "").Release()
	}
}

func (s *Store) isCompactionDue() bool {
	return slices.ContainsFunc(s.db.Levels(), func(l badger.LevelInfo) bool { return l.Adjusted >= 1 })
}
