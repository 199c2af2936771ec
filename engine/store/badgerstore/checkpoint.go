package badgerstore

import "strconv"

// startWriteBack freezes the active generation and writes it back in the background. It
// first waits for the one before, which is what slows writers down to the disk's pace.
// Only the single writer calls it.
func (s *Store) startWriteBack() {
	s.writeBack <- struct{}{}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		<-s.writeBack
		return
	}
	// The write-back takes a timestamp of its own, to delete the last journal entry at.
	s.visible++
	s.frozen, s.active = s.active, newGeneration()
	go func(g *generation, ts uint64) {
		_ = s.fail(s.checkpoint(g, ts))
		<-s.writeBack
	}(s.frozen, s.visible)
}

// checkpointNow writes everything back, so that the next Open has nothing to redo.
func (s *Store) checkpointNow() error {
	if len(s.active.journals) > 0 {
		s.startWriteBack()
	}
	s.writeBack <- struct{}{}
	<-s.writeBack
	return s.fail(nil)
}

// checkpoint writes a frozen generation to its records at ts, and lets go of it.
func (s *Store) checkpoint(g *generation, ts uint64) error {
	out := s.newWriter(ts)
	s.cache.raise(ts)
	for space, sh := range g.spaces {
		for _, name := range g.names(space, "", "") {
			e, key := sh.entries[name], recordKey(space, name)
			out.put(key, e.value, e.longest)
			s.cache.set(key, e.value, ts)
		}
	}
	// Transactions are synced in order, so the checkpoint is never ahead of the records,
	// nor behind the journal.
	out.put(checkpointKey, strconv.FormatUint(ts, 10), 0)
	for _, j := range g.journals {
		out.put(journalKey(j.ts), "", j.length)
	}
	if err := out.commit(); err != nil {
		return err
	}

	s.mu.Lock()
	s.frozen = nil
	needed := min(ts, s.oldestView())
	s.mu.Unlock()
	s.db.SetDiscardTs(needed)
	return nil
}
