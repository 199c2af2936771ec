package badgerstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/wait"
)

// Deleting a record and compacting does not always take its bytes out of Badger's files.
// DropPrefix does, but passes over a prefix with no live key. So each prefix first gets a decoy: a key
// that is live to Badger, and that our readers skip by its meta byte.
const (
	decoyMeta   = 1
	decoySuffix = "\xff\x00decoy"
	// Badger compares every key that it rewrites with every prefix of the call.
	prefixesAtOnce   = 256
	prefixesPerTable = 32
	// Up to this many prefixes, slow drops are better than a merge that ends the views of other dimensions.
	maxPrefixesBesideViews = 16 * prefixesAtOnce
	// olderViewsTimeout is how long a purge waits for the views that hold it up.
	olderViewsTimeout = 2 * time.Second
)

// Purge implements store.Store.
func (s *Store) Purge(ctx context.Context, spans []store.Span) error {
	if err := s.use(); err != nil {
		return err
	}
	defer s.users.Done()
	s.mu.Lock()
	deletedBy := s.visible
	s.mu.Unlock()

	purge := s.purgeMany
	if isFew(spans) {
		purge = s.purgeFew
	}
	if err := purge(ctx, spans, deletedBy); err != nil {
		return fmt.Errorf("purge: %w", err)
	}
	return s.awaitRemovals(ctx)
}

// purgeMany starts with a flush, which removes the journal and the traces in it.
func (s *Store) purgeMany(ctx context.Context, spans []store.Span, deletedBy uint64) error {
	return s.whileFlushed(func(ts uint64) error {
		if markers := s.supersededIn(spans); len(markers) > 0 {
			s.invalidateViews(spans, deletedBy)
			if s.awaitViewsBefore(ctx, ts, olderViewsTimeout) != nil {
				s.invalidateAllViews(ts)
			}
			if err := s.removeSuperseded(spans, markers, ts); err != nil {
				return err
			}
		}
		prefixes := s.tracesOf(spans)
		if len(prefixes) == 0 {
			return nil
		}
		s.invalidateViews(spans, deletedBy)
		merge := s.worthAMerge(prefixes)
		if merge && s.awaitViewsBefore(ctx, ts, olderViewsTimeout) != nil {
			merge = len(prefixes) > maxPrefixesBesideViews
			if merge {
				s.invalidateAllViews(ts)
			}
		}
		return s.removeTraces(prefixes, ts, merge)
	})
}

// TryPurge implements store.Store.
func (s *Store) TryPurge(ctx context.Context, spans []store.Span) (done bool, err error) {
	if err := s.use(); err != nil {
		return false, err
	}
	defer s.users.Done()
	err = s.whileFlushed(func(ts uint64) error {
		prefixes, markers := s.tracesOf(spans), s.supersededIn(spans)
		done = len(prefixes)+len(markers) == 0 || s.awaitViewsBefore(ctx, ts, olderViewsTimeout) == nil
		if !done {
			return nil
		} else if err := s.removeSuperseded(spans, markers, ts); err != nil || len(prefixes) == 0 {
			return err
		}
		return s.removeTraces(prefixes, ts, s.worthAMerge(prefixes))
	})
	if err != nil {
		return false, fmt.Errorf("purge: %w", err)
	}
	return done, nil
}

// awaitViewsBefore returns nil if all views from before ts close in time.
func (s *Store) awaitViewsBefore(ctx context.Context, ts uint64, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return await(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.oldestView() >= ts
	})
}

// worthAMerge reports whether merging all levels is quicker than dropping each prefix.
// A merge drops only what no view needs, so it is of no use beside an older view.
func (s *Store) worthAMerge(prefixes [][]byte) bool {
	return len(prefixes) > max(prefixesAtOnce, prefixesPerTable*(1+len(s.db.Tables())))
}

// removeTraces first gets the deletes into Badger's levels. DropPrefix works up from the bottom
// level, so wherever it stops, no old value is left without the delete that hides it.
func (s *Store) removeTraces(prefixes [][]byte, ts uint64, merge bool) error {
	var err error
	if merge {
		err = s.mergeAt(prefixes, ts)
	} else if s.unflushedInBadger {
		err = s.flushBadger()
	}
	for some := range slices.Chunk(s.traced(prefixes), prefixesAtOnce) {
		if err == nil {
			err = s.drop(some, ts)
		}
	}
	return err
}

// mergeAt merges all levels. A delete beside each of the keys makes the merge rewrite every table that holds the key.
func (s *Store) mergeAt(keys [][]byte, ts uint64) error {
	w := s.newWriter(ts)
	for _, key := range keys {
		w.set(slices.Concat(key, []byte(decoySuffix)), "", 0)
	}
	if err := w.commit(); err != nil {
		return err
	} else if err := s.flushBadger(); err != nil {
		return err
	}
	return s.db.Flatten(1)
}

// whileFlushed flushes all that has been committed, and runs work while nothing else
// writes to Badger. Commits go on until the next memtable is full. ts is the checkpoint.
func (s *Store) whileFlushed(work func(ts uint64) error) error {
	var full error
	s.awaitFlush() // here, because in flush the wait would hold up every commit
	if err := s.asWriter(func() { full = s.flush() }); err != nil || full != nil {
		return cmp.Or(err, full)
	}
	s.lockFlush()
	defer s.unlockFlush()
	if err := s.readyForBadger(); err != nil {
		return err
	}
	return work(s.saved.ts)
}

// invalidateViews has the views before ts report a conflict in the spans' spaces. The caller holds flushLock.
func (s *Store) invalidateViews(spans []store.Span, ts uint64) {
	purged := maps.Clone(*s.purged.Load())
	for _, span := range spans {
		purged[span.Space] = max(purged[span.Space], ts)
	}
	s.purged.Store(&purged)
	s.lastPurge.Store(max(s.lastPurge.Load(), ts))
}

// invalidateAllViews is invalidateViews for every space. A merge then drops what those views would have read.
func (s *Store) invalidateAllViews(ts uint64) {
	s.invalidBelow.Store(ts)
	s.lastPurge.Store(ts)
}

// prefixesOf returns those of a span's records, and of the further parts of their values.
func prefixesOf(span store.Span) [][]byte {
	key := recordKey(span.Space, span.Prefix)
	return [][]byte{key, append([]byte{partPrefix}, key...)}
}

// tracesOf returns, in order, the prefixes under which Badger has any trace of the spans, but for superseded values.
func (s *Store) tracesOf(spans []store.Span) (prefixes [][]byte) {
	for _, span := range spans {
		for _, prefix := range prefixesOf(span) {
			if span.OnlyDeleted {
				prefixes = append(prefixes, s.deletedKeys(prefix)...)
			} else if !span.OnlySuperseded {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	slices.SortFunc(prefixes, bytes.Compare)
	return s.traced(prefixes)
}

// deletedKeys returns the keys under a prefix whose newest version is a delete, or a decoy that a crash has left.
func (s *Store) deletedKeys(prefix []byte) (keys [][]byte) {
	txn := s.db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix, AllVersions: true})
	defer it.Close()
	var previous []byte
	for it.Rewind(); it.Valid(); it.Next() {
		item := it.Item()
		if bytes.Equal(item.Key(), previous) { // an older version
			continue
		}
		previous = item.KeyCopy(previous)
		if item.IsDeletedOrExpired() || item.UserMeta() == decoyMeta {
			keys = append(keys, item.KeyCopy(nil))
		}
	}
	return keys
}

// traced keeps the prefixes that Badger has any trace of.
func (s *Store) traced(prefixes [][]byte) [][]byte {
	return slices.DeleteFunc(prefixes, func(prefix []byte) bool { return !s.hasTrace(prefix) })
}

func (s *Store) hasTrace(prefix []byte) bool {
	txn := s.db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix, AllVersions: true})
	defer it.Close()
	it.Rewind()
	return it.Valid()
}

func (s *Store) drop(prefixes [][]byte, ts uint64) error {
	txn := s.db.NewTransactionAt(ts, true)
	defer txn.Discard()
	for _, prefix := range prefixes {
		decoy := badger.NewEntry(slices.Concat(prefix, []byte(decoySuffix)), nil).WithMeta(decoyMeta)
		if err := txn.SetEntry(decoy); err != nil {
			return err
		}
	}
	if err := txn.CommitAt(ts, nil); err != nil {
		return err
	}
	if err := s.db.DropPrefix(prefixes...); err != nil {
		return err
	} else if slices.ContainsFunc(prefixes, s.hasTrace) { // Badger only logs a failure in level 0
		return errors.New("a trace of a record is left in Badger")
	}
	s.unflushedInBadger = false
	return nil
}

// awaitRemovals waits for the files that Badger has replaced to go. Each stays for as long as
// an iterator has it.
func (s *Store) awaitRemovals(ctx context.Context) error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	var tables, logs []string
	for _, entry := range entries {
		switch name := entry.Name(); filepath.Ext(name) {
		case ".sst":
			tables = append(tables, name)
		case ".mem":
			logs = append(logs, name)
		}
	}
	waiting := append(tables, logs[:max(0, len(logs)-1)]...) //nolint:gocritic // tables is not used again
	err = await(ctx, func() bool {
		inUse := map[string]bool{}
		for _, t := range s.db.Tables() {
			inUse[table.IDToFilename(t.ID)] = true
		}
		waiting = slices.DeleteFunc(waiting, func(name string) bool {
			_, err := os.Stat(filepath.Join(s.dir, name))
			return inUse[name] || errors.Is(err, os.ErrNotExist)
		})
		return len(waiting) == 0
	})
	return errors.Join(err, atomicfile.SyncDir(s.dir))
}

// await polls for something that Badger does not announce.
func await(ctx context.Context, done func() bool) error {
	for !done() {
		if !wait.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}
