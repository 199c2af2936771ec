package badgerstore

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/wait"
	"github.com/scd/scd/internal/wire"
)

// A checkpoint says what Badger holds: all commits up to a timestamp, in so many transactions.
type checkpoint struct {
	ts, serial uint64
	digest     store.Digest
}

func (c *checkpoint) encode() string {
	return string(c.digest.Append(wire.AppendUint(wire.AppendUint(nil, c.ts), c.serial)))
}

func decodeCheckpoint(text string) (checkpoint, error) {
	r := wire.NewReader(text)
	if c := (checkpoint{r.Uint(), r.Uint(), store.ReadDigest(&r)}); r.Err() == nil {
		return c, nil
	}
	return checkpoint{}, damaged(checkpointKey, "is missing")
}

// makeRoom flushes the active memtable if it is full. It also keeps the two memtables together within twice the
// limit, because after a restart the frozen memtable alone may be that large.
func (s *Store) makeRoom() {
	s.pacer.fill.Store(int64(s.active.size()))
	if s.active.size()+s.frozenSize >= 2*s.limits.memtableBytes {
		s.awaitFlush()
		s.frozenSize = 0
	}
	if s.active.size() >= s.limits.memtableBytes {
		_ = s.flush() // commits are refused before room runs out
	}
}

// throttle makes a large commit wait for the flush before it fills the active memtable. The last sixteenth is
// left to small commits. Otherwise makeRoom would stop the single writer, and with it every dimension.
func (s *Store) throttle(ctx context.Context, size int) error {
	full := s.limits.memtableBytes
	spare := full / 16
	needed := size + spare
	if size <= spare/64 || (int(s.pacer.fill.Load())+needed < full && s.unflushed()+needed < 2*full) {
		return nil
	}
	s.pacer.waiters.Add(1)
	defer s.pacer.waiters.Add(-1)
	select {
	case s.flushLock <- struct{}{}:
		s.unlockFlush()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// idleAfter is how long there must have been no commit.
const idleAfter = 500 * time.Millisecond

// runIdleFlusher flushes a memtable that is well filled once the writes have paused. The next burst then finds room,
// and a restart has little to replay.
func (s *Store) runIdleFlusher(ctx context.Context) {
	for seen := uint64(0); wait.Sleep(ctx, idleAfter); {
		s.mu.Lock()
		isIdle := seen == s.visible
		seen = s.visible
		s.mu.Unlock()
		if isIdle && s.pacer.fill.Load() >= int64(s.limits.idleBytes) && s.Health().Writes == nil {
			s.awaitFlush()
			_ = s.asWriter(func() { _ = s.flush() }) // the next commit finds out
		}
	}
}

func (s *Store) awaitFlush() {
	s.lockFlush()
	s.unlockFlush()
}

// lockFlush takes flushLock, and tells the pacer to hurry the flush that holds it.
func (s *Store) lockFlush() {
	s.pacer.waiters.Add(1)
	s.flushLock <- struct{}{}
	s.pacer.waiters.Add(-1)
}

func (s *Store) unlockFlush() { <-s.flushLock }

// flush freezes the active memtable, however little it holds, and writes it to Badger in the background.
// It first waits for the previous flush, which slows writers down to the disk's pace. If the previous flush
// ran out of room, it is tried again. Only the single writer calls flush.
func (s *Store) flush() error {
	if s.active.journalBytes == 0 && s.frozenBytes.Load() == 0 {
		return nil
	}
	s.lockFlush()
	err := s.fail(nil)
	if err == nil && s.frozen != nil {
		err = s.flushFrozen()
	}
	if err != nil || s.active.journalBytes == 0 {
		s.unlockFlush()
		return err
	}
	s.journal.endFile()
	s.frozenSize = s.active.size()
	s.frozenBytes.Store(int64(s.frozenSize))
	s.pacer.fill.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active.end = checkpoint{ts: s.visible, digest: s.digest}
	s.flushed, s.frozen, s.active = nil, s.active, newMemtable()
	go func() {
		_ = s.flushFrozen() // the next flush finds out
		s.unlockFlush()
	}()
	return nil
}

func (s *Store) flushFrozen() error {
	err := s.writeMemtable(s.frozen)
	if err == nil || errors.Is(err, store.ErrFull) {
		return err
	}
	return s.fail(err)
}

// readyForBadger is called with flushLock held, before Badger is made to compact.
func (s *Store) readyForBadger() error {
	s.measureNeed()
	if s.frozen != nil {
		return cmp.Or(s.fail(nil), store.ErrFull)
	}
	return cmp.Or(s.fail(nil), s.hasRoom(0, 0))
}

// flushAll flushes both memtables and waits, so that the next Open has nothing to replay.
func (s *Store) flushAll() error {
	err := s.flush()
	s.awaitFlush()
	if s.damaged() != nil {
		return nil //nolint:nilerr // it has been reported
	}
	return cmp.Or(s.fail(nil), err)
}

// writeMemtable writes a frozen memtable to Badger at its last timestamp, and moves the checkpoint past it.
func (s *Store) writeMemtable(m *memtable) error {
	ts, end := m.end.ts, m.end
	out := s.newWriter(ts)
	end.serial, out.serial = s.saved.serial, &end.serial
	s.cache.raise(ts)
	done, slice := 0, s.pacer.begin()
	s.unflushedInBadger = true
	mayWait, cancel := context.WithTimeout(context.Background(), compactionTimeout)
	defer cancel()
	for space := range m.spaces {
		names := nameRuns(m.runs(nil, space, "", ""))
		for name, ok := names.next(); ok; name, ok = names.next() {
			e, key := m.latest(space, name), appendRecordKey(out.room(spaceLength+len(name)), space, name)
			if e.value() != "" || e.ts() > m.purged[store.Write{Space: space, Name: name}] {
				out.put(key, e.value(), e.longest())
			}
			if cached(space.Table) {
				s.cache.set(key, e.value(), ts)
			}
			if owner := ownerOf(space.Table, name); owner != "" {
				s.cache.set(listKey(nil, space, owner), "", ts)
			}
			if out.err != nil {
				return out.err
			}
			done += e.size() + indexOverhead
			if done-slice.done > sliceBytes {
				if m.hasLargeCommit { // it may be past its limit, so it leaves no room to flush and compact at once
					_ = await(mayWait, s.hasCompacted)
				}
				slice = s.pacer.rest(slice, done)
			}
		}
	}
	// Transactions are synced in order, so the checkpoint is never ahead of the records.
	out.err, out.serial = out.commit(), nil
	out.put(checkpointKey, end.encode(), 0)
	if err := out.commit(); err != nil {
		return err
	}
	// Badger does not sync the folder when it starts a file.
	if err := atomicfile.SyncDir(s.dir); err != nil {
		return err
	}

	s.mu.Lock()
	s.frozen, s.saved, s.savedDigestHolds = nil, end, true
	if m.size() <= s.limits.memtableBytes*5/4 { // a restart or a huge commit makes a larger one
		s.flushed = m
	}
	needed := min(ts, s.oldestView())
	s.mu.Unlock()
	s.frozenBytes.Store(0)
	s.db.SetDiscardTs(needed)
	return trimJournal(s.dir, ts)
}
