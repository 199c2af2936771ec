package badgerstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/scd/scd/engine/internal/parallel"
	"github.com/scd/scd/engine/store"
)

type pendingCommit struct {
	store.Commit
	err error
	// task, if set, is run by the writer instead, in a group of its own.
	task func()
}

// asWriter runs a task that needs what the writer alone may touch.
func (s *Store) asWriter(task func()) error {
	return s.commits.Submit(context.Background(), &pendingCommit{task: task}, s.commits.Limit+1)
}

// Commit implements store.Store. Commits that arrive together share one sync.
func (s *Store) Commit(ctx context.Context, c store.Commit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.use(); err != nil {
		return err
	}
	defer s.users.Done()

	pending, size := &pendingCommit{Commit: c}, 0
	for i := range c.Writes {
		size += len(c.Writes[i].Value)
	}
	if err := s.throttle(ctx, size); err != nil {
		return err
	}
	if err := s.commits.Submit(ctx, pending, size); err != nil {
		return err
	}
	return pending.err
}

// commitGroup is the single writer.
func (s *Store) commitGroup(commits []*pendingCommit) {
	if task := commits[0].task; task != nil {
		task()
		return
	}
	s.mu.Lock()
	s.users.Add(1)
	v := s.newView()
	s.mu.Unlock()
	err := s.fail(nil)

	var writes []*store.Write
	var recordedAt int64
	checked := map[store.Write]bool{} // by space and name alone
	for _, c := range commits {
		c.err = checkVersions(v, &c.Commit, checked)
		if c.err == nil {
			c.err = s.admit(&c.Commit)
		}
		if c.err != nil {
			continue
		}
		writes = slices.Grow(writes, 1+len(c.Writes))
		recordedAt = max(recordedAt, cmp.Or(c.RecordedAt, time.Now().UnixMicro()))
		for check := range c.Checks {
			writes, checked[store.Write{Space: check.Space, Name: check.Name}] = append(writes, check), true
		}
		for i := range c.Writes {
			writes = append(writes, &c.Writes[i])
		}
	}
	v.Close()
	if err == nil && len(writes) > 0 {
		isDisposable := len(commits) == 1 && commits[0].IsDisposable // a large commit is a group of its own
		err = s.write(store.Position{Commit: v.ts, Digest: v.digest}, recordedAt, writes, isDisposable)
		if err != nil && !errors.Is(err, store.ErrFull) {
			err = s.fail(err)
		}
	}
	for _, c := range commits {
		if c.err == nil {
			c.err = err
		}
	}
}

// checkVersions reports a conflict with the view, or with an earlier commit of the group, which has checked a record.
func checkVersions(v store.View, c *store.Commit, checked map[store.Write]bool) error {
	for check := range c.Checks {
		current, err := v.Get(context.Background(), check.Space, check.Name)
		if err != nil {
			return err
		} else if current[0] != check.Was || checked[store.Write{Space: check.Space, Name: check.Name}] {
			return store.ErrConflict
		}
	}
	return nil
}

// write makes writes durable, and then visible, at the timestamp after from.
func (s *Store) write(from store.Position, recordedAt int64, writes []*store.Write, isDisposable bool) error {
	ts, d := from.Commit+1, from.Digest
	var summing sync.Mutex
	pending := make([]bool, len(writes))
	if err := parallel.Split(len(writes), memoryGrain, func(start, end int) error {
		var share store.Digest
		for i, w := range writes[start:end] {
			if i%prefetchAtOnce == 0 {
				s.active.prefetchFor(writes[start+i : end])
			}
			share.Replace(w.Space, w.Name, w.Was, w.Value)
			pending[start+i] = w.Was != "" && s.active.latest(w.Space, w.Name) != nil
		}
		summing.Lock()
		defer summing.Unlock()
		d.Count, d.Sum = d.Count+share.Count, d.Sum+share.Sum
		return nil
	}); err != nil {
		return err
	}
	start := d.Append(slices.Grow(s.buffer[:0], headerLength)[:headerLength])
	if s.onCommit != nil {
		start = appendStamp(start, recordedAt)
	}
	appendEntry, isLarge := s.appendEntry, sizeOf(writes) > s.limits.memtableBytes/largeShare
	if isLarge && s.secret == nil { // the cipher takes an entry whole
		appendEntry = s.appendLargeEntry
	}
	differences, err := appendEntry(ts, start, writes, pending)
	if err != nil {
		return err
	}
	entryBytes := int(s.journal.end - s.journal.last)
	s.countFreed(writes)
	// Views cannot see ts yet, so a large commit fills the memtable while the disk syncs.
	var adding sync.WaitGroup
	add := func() {
		s.active.file = s.journal.first
		s.active.hasLargeCommit = s.active.hasLargeCommit || isLarge
		s.active.add(ts, writes, isLarge && isDisposable)
		s.active.compact(ts, s.limits.memtableBytes)
	}
	if len(writes) < 256 {
		add()
	} else {
		adding.Go(add)
	}
	err = s.journal.commit()
	if err == nil {
		err = s.mark.update(func(f *markFields) { f.Acknowledged = ts })
	}
	adding.Wait()
	if err != nil {
		return err
	}
	s.active.journalBytes += entryBytes
	if s.journal.end >= int64(s.limits.memtableBytes/journalFiles) {
		s.journal.endFile()
	}

	s.mu.Lock()
	s.visible, s.digest = ts, d
	oldest := s.oldestView()
	s.mu.Unlock()
	if s.onCommit != nil {
		to := store.Position{Commit: ts, Digest: d}
		s.onCommit(store.Entry{From: from, To: to, RecordedAt: recordedAt, Patches: differences})
	}
	s.active.arena.release(oldest)
	s.makeRoom()
	return nil
}

// A commit is large from this part of a memtable on. Its values are then never in memory twice: they go to the journal
// in pieces, and each is let go as soon as the memtable has it.
const largeShare = 4

func sizeOf(writes []*store.Write) (bytes int) {
	for _, w := range writes {
		bytes += len(w.Value)
	}
	return bytes
}

// appendEntry appends the writes to the journal, after the start of their entry. For OnCommit, it returns patches that
// are all differences.
func (s *Store) appendEntry(
	ts uint64, start []byte, writes []*store.Write, inMemtable []bool,
) (differences string, _ error) {
	entry, differences := s.appendPatches(start, writes, inMemtable)
	if len(entry) <= s.limits.transactionBytes {
		s.buffer = entry
	}
	return differences, s.journal.append(ts, entry)
}

// appendLargeEntry is appendEntry with a piece of the entry in memory at a time.
func (s *Store) appendLargeEntry(
	ts uint64, start []byte, writes []*store.Write, inMemtable []bool,
) (differences string, _ error) {
	var piece []byte
	err := s.journal.appendPieces(ts, func(yield func([]byte) bool) {
		piece = append(piece[:0], start[headerLength:]...)
		for i, w := range writes {
			if len(piece) >= s.limits.partBytes {
				if !yield(piece) {
					return
				}
				piece = piece[:0]
			}
			piece = store.AppendPatch(piece, w, !inMemtable[i])
		}
		yield(piece)
	})
	var fed []byte
	for i := 0; i < len(writes) && s.onCommit != nil; i++ {
		fed = store.AppendPatch(fed, writes[i], false)
	}
	return stringOf(fed), err
}
