package badgerstore

import "strconv"

// makeRoom writes the active generation back if it is full, and keeps the two generations
// within twice that size: after a restart, the one being written back may be that large alone.
func (s *Store) makeRoom() {
	s.pace.fill.Store(int64(s.active.size()))
	if s.active.size()+s.frozenSize >= 2*s.limits.generationBytes {
		s.awaitWriteBack()
		s.frozenSize = 0
	}
	if s.active.size() >= s.limits.generationBytes {
		s.flush()
	}
}

func (s *Store) awaitWriteBack() {
	s.holdWriteBack()
	<-s.writeBack
}

// holdWriteBack takes the token, hurrying the write-back that has it.
func (s *Store) holdWriteBack() {
	s.pace.waiters.Add(1)
	s.writeBack <- struct{}{}
	s.pace.waiters.Add(-1)
}

// startWriteBack freezes the active generation and writes it back in the background. It
// first waits for the one before, which is what slows writers down to the disk's pace.
// Only the single writer calls it.
func (s *Store) startWriteBack() {
	s.holdWriteBack()
	s.journal.endFile()
	s.pace.fill.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		<-s.writeBack
		return
	}
	s.frozen, s.active = s.active, newGeneration()
	go func(g *generation, ts uint64) {
		_ = s.fail(s.checkpoint(g, ts))
		<-s.writeBack
	}(s.frozen, s.visible)
}

// flush starts to write back the active generation, however little it holds.
func (s *Store) flush() {
	if s.active.journalBytes > 0 {
		s.frozenSize = s.active.size()
		s.startWriteBack()
	}
}

// checkpointNow writes everything back, so that the next Open has nothing to redo.
func (s *Store) checkpointNow() error {
	s.flush()
	s.awaitWriteBack()
	return s.fail(nil)
}

// checkpoint writes a frozen generation to Badger at its last timestamp, and lets go of it.
func (s *Store) checkpoint(g *generation, ts uint64) error {
	out := s.newWriter(ts)
	s.cache.raise(ts)
	done, slice := 0, s.pace.begin()
	for space, sh := range g.spaces {
		names := nameRuns(g.runs(nil, space, "", ""))
		for name, ok := names.next(); ok; name, ok = names.next() {
			e, key := sh.entries[name], recordKey(space, name)
			if out.put(key, e.value, e.longest); cached(space.Table) {
				s.cache.set(key, e.value, ts)
			}
			if done += len(name) + len(e.value) + entryBytes; done-slice.done > sliceBytes {
				slice = s.pace.rest(slice, done)
			}
		}
	}
	// Transactions are synced in order, so the checkpoint is never ahead of the records.
	out.put(checkpointKey, strconv.FormatUint(ts, 10), 0)
	if err := out.commit(); err != nil {
		return err
	}
	// Badger does not sync the folder when it starts a file.
	if err := syncDir(s.dir); err != nil {
		return err
	}

	s.mu.Lock()
	s.frozen = nil
	needed := min(ts, s.oldestView())
	s.mu.Unlock()
	s.checkpointed = ts
	s.db.SetDiscardTs(needed)
	return trimJournal(s.dir, ts)
}
