package badgerstore

import (
	"context"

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
		var current string
		if current, c.err = v.record(guard.Space, guard.Name); c.err != nil {
			continue
		}
		if current != c.Guard.Was || guarded[guard] {
			c.err = store.ErrConflict
			continue
		}
		guarded[guard] = true
		writes = append(writes, &c.Guard)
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
	var journal []byte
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
	for _, w := range writes {
		s.place(out, w)
	}
	if err := out.commit(); err != nil {
		return err
	}

	s.mu.Lock()
	s.visible = ts
	s.mu.Unlock()
	if s.active.bytes >= s.limits.generationBytes {
		s.startWriteBack()
	}
	return nil
}

// place puts a write where views at the writer's timestamp will find it.
func (s *Store) place(out *writer, w *store.Write) {
	if deferred(w.Table) {
		s.active.add(out.ts, w)
	} else {
		out.put(recordKey(w.Space, w.Name), w.Value, len(w.Was))
	}
}
