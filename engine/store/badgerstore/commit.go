package badgerstore

import (
	"context"
	"slices"

	"github.com/scd/scd/engine/store"
)

type pendingCommit struct {
	store.Commit
	err error
}

// Commit implements store.Store. Badger syncs once for each transaction, so commits that
// arrive together are made one.
func (s *Store) Commit(ctx context.Context, c store.Commit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	err := s.enter()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.users.Done()

	pending, size := &pendingCommit{Commit: c}, 0
	for i := range c.Writes {
		size += len(c.Writes[i].Value)
	}
	if err := s.commits.Do(pending, size); err != nil {
		return err
	}
	return pending.err
}

// commitGroup is the single writer.
func (s *Store) commitGroup(commits []*pendingCommit) {
	s.mu.Lock()
	s.users.Add(1)
	v, err := s.newView(), s.failure
	s.mu.Unlock()

	var writes []*store.Write
	guarded := map[store.Write]bool{} // by space and name alone
	for _, c := range commits {
		guard := store.Write{Space: c.Guard.Space, Name: c.Guard.Name}
		var current []string
		if current, c.err = v.Get(context.Background(), guard.Space, guard.Name); c.err != nil {
			continue
		}
		if current[0] != c.Guard.Was || guarded[guard] {
			c.err = store.ErrConflict
			continue
		}
		guarded[guard] = true
		writes = append(slices.Grow(writes, 1+len(c.Writes)), &c.Guard)
		for i := range c.Writes {
			writes = append(writes, &c.Writes[i])
		}
	}
	v.Close()
	if err == nil && len(writes) > 0 {
		if err = s.write(v.ts+1, writes); err != nil {
			err = s.fail(err)
		}
	}
	for _, c := range commits {
		if c.err == nil {
			c.err = err
		}
	}
}

// write makes writes durable, and then visible, at ts.
func (s *Store) write(ts uint64, writes []*store.Write) error {
	journal := s.journal[:0]
	var direct []*store.Write
	size := entryOverhead + len(journalKey(ts))
	for _, w := range writes {
		if deferred(w.Table) {
			journal = appendWrite(journal, w)
			continue
		}
		direct = append(direct, w)
		size += (1 + s.furtherParts(max(len(w.Was), len(w.Value)))) * (entryOverhead + 2*spaceLength + len(w.Name))
		size += len(w.Value)
	}
	// What shares a transaction with the journal entry needs no place in it.
	size += len(journal) + s.furtherParts(len(journal))*2*entryOverhead
	if size > s.limits.transactionBytes {
		for _, w := range direct {
			journal = appendWrite(journal, w)
		}
	}

	out := s.newWriter(ts)
	if len(journal) > 0 {
		out.put(journalKey(ts), string(journal), 0)
		s.active.addJournal(ts, len(journal))
	}
	for _, w := range direct {
		out.put(recordKey(w.Space, w.Name), w.Value, len(w.Was))
	}
	if cap(journal) <= s.limits.transactionBytes {
		s.journal = journal
	}
	// Views cannot see ts yet, so the generation can be filled while the disk syncs.
	synced := out.commitInBackground()
	s.active.add(ts, writes)
	if err := <-synced; err != nil {
		return err
	}

	s.mu.Lock()
	s.visible = ts
	oldest := s.oldestView()
	s.mu.Unlock()
	s.active.forget(oldest)
	if max(s.active.bytes, s.active.journalBytes) >= s.limits.generationBytes {
		s.startWriteBack()
	}
	return nil
}
