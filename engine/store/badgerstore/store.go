// Package badgerstore keeps a store in a local Badger database.
//
// The commit point is one synced entry in the journal, which has a record's further writes as
// differences from the one before. The new values then wait in memory, in a generation. A full
// generation is written back to Badger in the background, in as many transactions as it takes;
// a checkpoint moves past it, and its part of the journal goes. Open redoes what is left.
//
// Each group of commits takes the next timestamp, and a view reads at the last one that is
// complete: from the generations, and then from Badger, which runs in managed mode. So nothing
// is seen before it is durable, and a reader never waits for a commit.
package badgerstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/group"
)

// A Store implements store.Store.
type Store struct {
	dir      string
	db       *badger.DB
	identity string
	cache    *cache
	limits   limits

	commits   group.Queue[*pendingCommit]
	writeBack chan struct{} // holds a token while a generation is being written back
	pace      pace
	users     sync.WaitGroup
	// checkpointed is the timestamp of the last write-back, for whoever holds the token.
	checkpointed uint64
	// purged has the timestamp of each dimension's last purge. It is replaced, never modified.
	purged atomic.Pointer[map[uint64]uint64]
	// overtakenBelow is the timestamp of the last purge that has overtaken the views of all dimensions.
	overtakenBelow atomic.Uint64

	freed         atomic.Int64  // the sum of shrunk
	freeing       chan struct{} // wakes the reclaimer
	stopReclaimer context.CancelFunc

	// For the writer alone:
	journal    journal
	buffer     []byte
	frozenSize int
	shrunk     [store.LastTable + 1]int64 // by how much each table is below its largest since the last reclaim

	mu      sync.Mutex
	visible uint64 // the timestamp that new views read at
	// active takes new writes. frozen, if not nil, is being written back.
	active, frozen *generation
	views          map[uint64]int // how many views read at each timestamp
	failure        error          // once a write has failed, its outcome is known only to Open
	closed         bool
}

// Options size a Store. The zero value works.
type Options struct {
	// CacheBytes is the size of the cache of heads, which lies outside Go's heap.
	CacheBytes int
	// HeapBytes is roughly what the store holds on the heap while it is busy.
	HeapBytes int
	Log       *slog.Logger
}

type limits struct {
	generationBytes  int
	transactionBytes int
	partBytes        int
	cacheBytes       int
	blockCacheBytes  int
	memTableBytes    int
	reclaimBytes     int // the least that is worth reclaiming
	smallStoreBytes  int // what Badger rewrites in about a second
}

// Open opens the store in dir, creating it if need be.
func Open(dir string, options Options) (*Store, error) {
	heap := max(cmp.Or(options.HeapBytes, 256<<20), 64<<20)
	return open(dir, cmp.Or(options.Log, slog.New(slog.DiscardHandler)), limits{
		// Two generations are held, and two more by a view that outlasts them. A restart reads the journal of two.
		generationBytes:  min(heap*3/8, 256<<20),
		transactionBytes: 3 << 20,
		// Badger moves values of 1 MiB to its value log, from which they cannot be purged.
		partBytes:       512 << 10,
		cacheBytes:      cmp.Or(options.CacheBytes, 256<<20),
		blockCacheBytes: heap / 10,
		memTableBytes:   memTableBytes,
		reclaimBytes:    4 << 20,
		smallStoreBytes: 64 << 20,
	})
}

// memTableBytes is fixed, because Badger cannot redo its own log into a smaller table than wrote it.
const memTableBytes = 32 << 20

func open(dir string, log *slog.Logger, l limits) (*Store, error) {
	db, err := openBadger(dir, log, l)
	if err != nil {
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	s := &Store{
		dir: dir, journal: journal{dir: dir}, db: db, limits: l, cache: newCache(l.cacheBytes),
		writeBack: make(chan struct{}, 1), active: newGeneration(), views: map[uint64]int{}, freeing: make(chan struct{}, 1),
	}
	s.purged.Store(&map[uint64]uint64{})
	s.commits = group.Queue[*pendingCommit]{Run: s.commitGroup, Limit: l.transactionBytes}
	if err = s.identify(); err == nil {
		err = s.redo()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store in %s: %w", dir, err), db.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stopReclaimer = stop
	s.users.Go(func() { s.runReclaimer(ctx, log) })
	return s, nil
}

func openBadger(dir string, log *slog.Logger, l limits) (*badger.DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	options := badger.DefaultOptions(dir).
		WithSyncWrites(true).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithMemTableSize(int64(l.memTableBytes)).
		WithNumMemtables(1).
		WithNumCompactors(2).
		WithBlockCacheSize(int64(l.blockCacheBytes)).
		// Few levels mean few places to look for a head, and few rewrites of it.
		WithBaseLevelSize(256 << 20).
		WithNumLevelZeroTables(12).
		WithNumLevelZeroTablesStall(32).
		WithBaseTableSize(8 << 20).
		// Otherwise the heads that level 0 has replaced would stay on disk.
		WithCompactL0OnClose(true).
		WithValueLogFileSize(16 << 20). // never written to, but mapped
		WithLogger(logger{log})
	// A crash can leave empty log files. Badger fails on each once, and mends it as it does.
	const attempts = 8
	for attempt := 1; ; attempt++ {
		db, err := badger.OpenManaged(options)
		switch {
		case err == nil:
			return db, nil
		case strings.Contains(err.Error(), "Cannot acquire directory lock"):
			return nil, errors.New("another process is using the folder")
		case attempt == attempts || !strings.Contains(err.Error(), "Create a new file"):
			return nil, err
		}
	}
}

// identify checks the format and reads the identity, or writes both to a new store.
func (s *Store) identify() error {
	if s.db.MaxVersion() == 0 {
		w := s.newWriter(1)
		w.put(formatKey, strconv.Itoa(store.Format), 0)
		w.put(identityKey, rand.Text(), 0)
		w.put(checkpointKey, "1", 0)
		if err := errors.Join(w.commit(), syncDir(s.dir), syncDir(filepath.Dir(s.dir))); err != nil {
			return err
		}
	}
	r := s.newReader(s.db.MaxVersion())
	defer r.close()
	format, _, err := r.get(formatKey)
	if err != nil {
		return err
	}
	switch n, err := strconv.Atoi(format); {
	case err != nil:
		return errors.New("the folder holds a Badger database that is not an scd store")
	case n > store.Format:
		return fmt.Errorf("its format is version %d, and this build reads up to version %d: use a newer scd", n, store.Format)
	}
	s.identity, _, err = r.get(identityKey)
	return err
}

// Identity implements store.Store.
func (s *Store) Identity() string { return s.identity }

// enter registers a user that Close must wait for. The caller holds mu.
func (s *Store) enter() error {
	if s.closed {
		return store.ErrClosed
	}
	s.users.Add(1)
	return nil
}

// oldestView returns the least timestamp that a view has or can get. The caller holds mu.
func (s *Store) oldestView() uint64 {
	oldest := s.visible
	for ts := range s.views {
		oldest = min(oldest, ts)
	}
	return oldest
}

// View implements store.Store.
func (s *Store) View(context.Context) (store.View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.enter(); err != nil {
		return nil, err
	}
	return s.newView(), nil
}

// Close implements store.Store.
func (s *Store) Close() error {
	s.mu.Lock()
	already := s.closed
	s.closed = true
	s.mu.Unlock()
	if already {
		return nil
	}
	s.stopReclaimer()
	s.users.Wait()
	err := s.checkpointNow()
	s.journal.endFile()
	s.cache.close()
	return errors.Join(err, s.db.Close())
}

func (s *Store) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && err != nil {
		s.failure = fmt.Errorf("the store takes no more writes until it is opened again: %w", err)
	}
	return s.failure
}

// logger passes on Badger's warnings. Its routine reports can hold users' keys.
type logger struct{ log *slog.Logger }

func (l logger) write(level slog.Level, format string, args []any) {
	for i, arg := range args {
		if name := fmt.Sprintf("%T", arg); strings.HasPrefix(name, "badger.compact") {
			args[i] = name // a compaction lists the keys that are being purged
		}
	}
	l.log.Log(context.Background(), level, strings.TrimSpace(fmt.Sprintf(format, args...)), "from", "badger")
}

func (l logger) Errorf(format string, args ...any)   { l.write(slog.LevelError, format, args) }
func (l logger) Warningf(format string, args ...any) { l.write(slog.LevelWarn, format, args) }
func (logger) Infof(string, ...any)                  {}
func (logger) Debugf(string, ...any)                 {}
