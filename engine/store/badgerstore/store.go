// Package badgerstore keeps a store in a local folder, with Badger as its LSM tree. Store describes the design.
package badgerstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/internal/group"
	"github.com/scd/scd/engine/store"
)

// A Store implements store.Store with a journal and memtables of its own, in front of Badger in managed mode.
// Badger alone cannot commit a batch of any size atomically.
//
// A single writer takes the waiting commits as a group, and gives the group the next timestamp. It appends the group
// to the journal, syncs, and only then lets new views read at that timestamp. The sync is the commit point. The new
// values wait in the active memtable. A full memtable is frozen and flushed to Badger in the background, in as many
// transactions as it takes. A checkpoint record then moves past it, and its journal files are removed.
//
// Invariants:
//   - saved.ts <= visible. Badger has every commit up to saved.ts. The journal and the memtables have the rest.
//   - A view reads at one timestamp: the active memtable, the frozen memtable, the cache, and then Badger. So nothing
//     is seen before it is durable, and a reader never waits for a commit.
//   - Only the holder of flushLock writes to Badger, so at most one memtable is frozen.
//   - digest sums all records at visible. A full scan that arrives at another sum has found damage.
//
// For example, with the checkpoint at 10:
//
//	commit k=a   journal: 11      active: k=a@11
//	flush        journal: 11      frozen: k=a@11
//	commit k=b   journal: 11, 12  frozen: k=a@11  active: k=b@12  (a view at 11 still reads a)
//	flush ends   journal: 12      Badger: k=a@11  active: k=b@12  (the checkpoint is 11)
//
// After a crash at any step, Open replays the journal from the checkpoint into a new memtable.
type Store struct {
	dir      string
	db       *badger.DB
	identity string
	cache    *cache
	limits   limits
	secret   []byte
	log      *slog.Logger
	unlock   func() error
	mark     mark
	indexes  indexes

	onCommit     func(store.Entry)
	keepsJournal bool

	commits   group.Queue[*pendingCommit]
	flushLock chan struct{} // holds a token during a flush, a purge or a reclaim
	pacer     pacer
	users     sync.WaitGroup
	// saved is the checkpoint of the last flush. It is set while holding both flushLock and mu.
	saved checkpoint
	// savedDigestHolds is false if a purge may have taken records out of Badger since that flush. It is set likewise.
	savedDigestHolds bool
	// unflushedInBadger is set while Badger's own memtable may have records. It is for the holder of flushLock.
	unflushedInBadger bool
	// purged has the timestamp of each space's last purge. It is replaced, never modified.
	purged atomic.Pointer[map[store.Space]uint64]
	// invalidBelow is the timestamp of the last purge that has invalidated the views of all dimensions.
	invalidBelow atomic.Uint64
	lastPurge    atomic.Uint64

	damage          atomic.Pointer[error]
	seenBlockErrors atomic.Uint64 // how many blockErrors have led to a check
	checked         atomic.Int64  // in microseconds since 1970, as is wrote

	// See room.go.
	need, lackingBallast, frozenBytes, wrote atomic.Int64

	freed          atomic.Int64  // the sum of shrunk
	freeing        chan struct{} // wakes the reclaimer
	stopBackground context.CancelFunc

	// For the writer alone:
	journal    journal
	buffer     []byte
	feedBuffer []byte
	frozenSize int
	shrunk     [store.LastTable + 1]int64 // by how much each table is below its largest since the last reclaim

	mu      sync.Mutex
	visible uint64       // the timestamp that new views read at
	digest  store.Digest // at that timestamp
	// active takes new writes. frozen, if not nil, is being flushed.
	active, frozen *memtable
	// flushed is the last frozen memtable, until the next takes its room. It is quicker to read than the cache.
	flushed *memtable
	views   map[uint64]int // how many views read at each timestamp
	failure error          // once a write has failed, its outcome is known only to Open
	closed  bool
}

// Identity implements store.Store.
func (s *Store) Identity() string { return s.identity }

// use registers a user that Close must wait for. Unless it fails, users.Done must follow.
func (s *Store) use() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.useLocked()
}

func (s *Store) useLocked() error {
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
func (s *Store) View(ctx context.Context) (store.View, error) {
	if s.seenBlockErrors.Load() != blockErrors.Load() {
		if err := await(ctx, func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.seenBlockErrors.Load() == blockErrors.Load() || s.closed
		}); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.useLocked(); err != nil {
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
	s.stopBackground()
	s.users.Wait()
	s.cutBallast(openingBytes)
	var err error
	if s.keepsJournal {
		s.awaitFlush()
	} else {
		err = s.flushAll()
	}
	s.measureNeed()
	if errors.Is(err, store.ErrFull) {
		err = nil // the journal has it all
	}
	if s.fail(nil) != nil || s.hasRoom(0, 0) != nil {
		return errors.Join(err, s.releaseUnhealthy())
	}
	return errors.Join(err, s.compactLevelZero(), s.release())
}

// compactLevelZero removes the heads that level 0 has replaced, which would otherwise stay on disk. Badger's option to
// do that on closing is not used, because it would also compact a store that is full or damaged.
func (s *Store) compactLevelZero() error {
	if s.wrote.Load() == 0 && s.db.Levels()[0].NumTables == 0 {
		return nil
	}
	return s.drop([][]byte{{decoyPrefix}}, s.saved.ts)
}

// closeTimeout is how long Close waits for Badger on a disk that may be failing.
const closeTimeout = 10 * time.Second

// releaseUnhealthy closes a store that is full, damaged or failed. Badger cannot close without flushing its log, which
// faults on a full disk and is retried for ever on a failing one. So it is closed in the background, as soon as it can
// be. The folder stays locked until then, and the process may end meanwhile, as after a crash.
func (s *Store) releaseUnhealthy() error {
	hasRoom := s.makeRoomToOpen() == nil // opening flushes the same log
	released := make(chan error, 1)
	go func() {
		for room := hasRoom; !room; room = s.makeRoomToOpen() == nil {
			time.Sleep(monitorEvery)
		}
		released <- s.release()
	}()
	if hasRoom {
		select {
		case err := <-released:
			if s.damaged() != nil {
				return nil //nolint:nilerr // the damage has been reported
			}
			return err
		case <-time.After(closeTimeout):
		}
	}
	s.log.Warn("the store's files stay open until the disk takes a write, or the process ends: nothing is lost")
	return nil
}

// release closes what is open.
func (s *Store) release() (err error) {
	s.journal.endFile()
	s.cache.close()
	if s.db != nil {
		fault := catchFaults(func() { err = s.db.Close() })
		err = cmp.Or(fault, err)
	}
	err = errors.Join(err, s.mark.close())
	if s.unlock != nil {
		err = errors.Join(err, s.unlock())
	}
	return err
}

// fail returns why no write can be taken, after noting err as a cause if it is not nil.
func (s *Store) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && err != nil {
		s.failure = fmt.Errorf("%w: %w", store.ErrFailed, err)
		s.log.Error("a write has failed, and the store must be opened again", "error", err)
	}
	return cmp.Or(s.damaged(), s.failure)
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
