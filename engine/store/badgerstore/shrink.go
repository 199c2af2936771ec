package badgerstore

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/ristretto/v2/z"
)

// shrinkTimeout bounds the wait for Badger, which other writers may keep busy.
const shrinkTimeout = 8 * time.Second

// Shrink gives back the memory that the store can do without, for a request that needs it. It flushes the memtables,
// and waits for the flush and the compactions that this sets off in Badger.
func (s *Store) Shrink(ctx context.Context) {
	if s.use() != nil {
		return
	}
	defer s.users.Done()
	_ = s.whileFlushed(func(uint64) error { // the request finds out if the store is full or has failed
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flushed = nil
		return nil
	})
	ctx, cancel := context.WithTimeout(ctx, shrinkTimeout)
	defer cancel()
	_ = await(ctx, func() bool {
		logs, _ := filepath.Glob(filepath.Join(s.dir, "*.mem"))
		// Badger keeps the buffers in which it has built tables, and frees one in each two idle seconds.
		return len(logs) <= 1 && !s.isCompactionDue() && z.Allocators() == ""
	})
}

func (s *Store) isCompactionDue() bool {
	return slices.ContainsFunc(s.db.Levels(), func(l badger.LevelInfo) bool { return l.Adjusted >= 1 })
}
