package badgerstore

import (
	"cmp"
	"fmt"
	"math"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// replay brings back the commits past the checkpoint.
func (s *Store) replay() error {
	latest := s.newReader(math.MaxUint64)
	defer latest.close()
	text, _, err := latest.get(checkpointKey)
	if err != nil {
		return err
	}
	s.saved, err = decodeCheckpoint(text)
	if err != nil {
		return err
	} else if err := s.checkSerials(); err != nil {
		return err
	}
	s.db.SetDiscardTs(s.saved.ts)

	s.digest = s.saved.digest
	s.visible, err = readJournal(s.dir, s.saved.ts, func(file, ts uint64, sealed string) error {
		d, patches, err := s.journal.open(ts, sealed)
		if err != nil {
			return err
		}
		recordedAt, patches := cutStamp(patches)
		if s.onCommit != nil && recordedAt != 0 {
			from, to := store.Position{Commit: ts - 1, Digest: s.digest}, store.Position{Commit: ts, Digest: d}
			s.onCommit(store.Entry{From: from, To: to, RecordedAt: recordedAt, Patches: patches})
		}
		s.digest, s.active.file = d, file
		return s.active.replay(ts, patches, s.limits.memtableBytes)
	})
	s.savedDigestHolds = s.visible == s.saved.ts
	s.pacer.fill.Store(int64(s.active.size()))
	s.measureNeed()
	if err == nil && s.visible < s.db.MaxVersion() {
		err = fmt.Errorf("%w: it lacks commits that were being written back", store.ErrDamaged)
	}
	if err != nil {
		return fmt.Errorf("redo the journal: %w", err)
	}
	if end := (store.Position{Commit: s.visible, Digest: s.digest}); s.onCommit != nil {
		s.onCommit(store.Entry{From: end, To: end})
	}
	return nil
}

// Each transaction of a flush also writes its serial number, under one of a ring of keys. A gap
// shows that Badger has lost a part of its log or a whole table, even if what came later is there.
const serialRing = 4096

func serialKey(n uint64) []byte { return append([]byte{serialPrefix}, wire.Ordered(n%serialRing)...) }

func (s *Store) checkSerials() error {
	r := s.newReader(s.saved.ts)
	defer r.close()
	for n := s.saved.serial; n > 0 && n+serialRing > s.saved.serial; n-- {
		// A flush that did not finish may have left a later serial.
		if serial, _, err := r.get(serialKey(n)); err != nil {
			return err
		} else if serial < wire.Ordered(n) {
			return fmt.Errorf("%w: a file of Badger's is missing, cut off or fails its checksum", store.ErrDamaged)
		}
	}
	return nil
}

// replay applies a journal entry. There are no views yet.
func (m *memtable) replay(ts uint64, patches string, limit int) error {
	m.journalBytes += len(patches)
	for r := wire.NewReader(patches); r.More(); {
		p := store.ReadPatch(&r)
		var was string
		if e := m.latest(p.Space, p.Name); e != nil {
			was = e.value()
		}
		value, err := p.Apply(was)
		err = cmp.Or(r.Err(), err)
		if err != nil {
			return err
		}
		m.put(ts, p.Space, p.Name, value, p.OldLength)
	}
	m.compact(ts, limit)
	m.arena.release(ts)
	return nil
}
