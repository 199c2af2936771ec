package badgerstore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wait"
)

// Badger writes through mapped files, where a full disk is not an error but SIGBUS. So nothing goes to
// Badger without room for the flush and the compactions that it may set off, and no commit is taken
// without room to flush it. A ballast file is given up if others take that room while Badger is at work.

const (
	ballastName = "BALLAST"
	// A store with ample room keeps only enough ballast to be opened.
	ampleBytes   = 2 << 30
	ballastBytes = 64 << 20
	openingBytes = 256 << 10

	monitorEvery = 200 * time.Millisecond
	// Badger is taken to be at work for this long after a write to it, and while a level is due for compaction.
	busyFor = 10 * time.Second
)

// logBytes returns what Badger's own logs hold, which it has yet to flush.
func (s *Store) logBytes() (size int64) {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".mem" {
			if info, err := entry.Info(); err == nil {
				size += allocated(info)
			}
		}
	}
	return size
}

// measureNeed notes what Badger may write unasked. A compaction writes its tables before it removes the old ones.
func (s *Store) measureNeed() {
	logs := s.logBytes()
	compaction := min(s.tableBytes(), s.db.Levels()[0].Size+2*baseLevelBytes)
	s.need.Store(2*logs + compaction + openingBytes)
}

// hasRoom returns ErrFull unless Badger could be given this many more bytes.
func (s *Store) hasRoom(bytes int, besides int64) error {
	free, _ := diskSpace(s.dir)
	if need := s.reserve(bytes) + besides; free < need {
		return fmt.Errorf("%w: %s is free, and this needs %s",
			store.ErrFull, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(need)))
	}
	return nil
}

// reserve counts bytes once in Badger's log, and as much as Badger's memtable holds also in the tables that replace it.
func (s *Store) reserve(bytes int) int64 {
	return s.limits.reserveBytes + s.need.Load() + int64(bytes+2*min(bytes, s.limits.badgerMemtableBytes))
}

// commitBytes is the room that must be left for the next commit before the store calls itself healthy.
const commitBytes = 64 << 10

// admit is asked by the writer for each commit. A commit that frees space needs less room, so that a store that has
// filled its disk can be emptied.
func (s *Store) admit(c *store.Commit) error {
	size, was := 0, 0
	for check := range c.Checks {
		size, was = size+len(check.Value), was+len(check.Was)
	}
	for i := range c.Writes {
		size, was = size+len(c.Writes[i].Name)+len(c.Writes[i].Value), was+len(c.Writes[i].Name)+len(c.Writes[i].Was)
	}
	if size <= was {
		return s.hasRoom(0, int64(size))
	}
	size = max(size, commitBytes)
	return s.hasRoom(s.unflushed()+size, int64(size)+s.lackingBallast.Load())
}

// unflushed returns roughly what has yet to be flushed.
func (s *Store) unflushed() int { return int(s.pacer.fill.Load() + s.frozenBytes.Load()) }

// cutBallast leaves at most so much.
func (s *Store) cutBallast(size int64) {
	path := filepath.Join(s.dir, ballastName)
	if info, err := os.Stat(path); err == nil && info.Size() > size {
		_ = os.Truncate(path, size)
	}
}

func (s *Store) busy() bool {
	return time.Since(time.UnixMicro(s.wrote.Load())) < busyFor || s.isCompactionDue()
}

func (s *Store) makeRoomToOpen() error {
	need := s.logBytes() + openingBytes/4
	if free, _ := diskSpace(s.dir); free < need+ballastBytes {
		s.cutBallast(0)
	}
	if free, _ := diskSpace(s.dir); free < need {
		return fmt.Errorf("%w: opening needs %s free", store.ErrFull, humanize.IBytes(uint64(need)))
	}
	return nil
}

func (s *Store) trimBallast() {
	s.measureNeed()
	path := filepath.Join(s.dir, ballastName)
	var have int64
	if info, err := os.Stat(path); err == nil {
		have = info.Size()
	}
	free, total := diskSpace(s.dir)
	want := int64(openingBytes)
	if free+have < ampleBytes {
		want = max(want, min(ballastBytes, total/5))
	}
	size := want
	if need := s.need.Load(); free < need && s.busy() {
		size = openingBytes
	} else if have < want && free < need+want-have {
		size = max(have, openingBytes)
	}
	s.cutBallast(size)
	if have >= size || extend(path, have, size) == nil {
		have = size
	}
	s.lackingBallast.Store(max(0, want-have))
}

func extend(path string, from, to int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	for ; from < to && err == nil; from += fillBytes {
		_, err = f.WriteAt(zeros[:min(fillBytes, to-from)], from)
	}
	return err
}

// runMonitor does what must not wait for a request.
func (s *Store) runMonitor(ctx context.Context) {
	for wasFull := false; wait.Sleep(ctx, monitorEvery); {
		s.checkAfterBlockError()
		_ = s.copyIndexes() // which records damage, and otherwise tries again
		s.trimBallast()
		if err := s.mark.sync(); err != nil {
			_ = s.fail(err)
		}
		if full := s.fullness(); full != nil && !wasFull {
			s.log.ErrorContext(ctx, "writes are refused until there is room", "error", full)
			wasFull = true
		} else if full == nil && wasFull {
			s.log.InfoContext(ctx, "there is room for writes again")
			wasFull = false
		}
	}
}

func (s *Store) fullness() error {
	return s.hasRoom(s.unflushed()+commitBytes, commitBytes+s.lackingBallast.Load())
}

// Health implements store.Store.
func (s *Store) Health() store.Health {
	h := store.Health{Reads: s.damaged(), ReserveBytes: s.reserve(s.unflushed()) + s.lackingBallast.Load()}
	h.Writes = s.fail(nil)
	if h.Writes == nil {
		h.Writes = s.fullness()
	}
	if at := s.checked.Load(); at > 0 {
		h.Checked = time.UnixMicro(at)
	}
	h.FreeBytes, _ = diskSpace(s.dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	h.Records = s.digest.Count
	return h
}
