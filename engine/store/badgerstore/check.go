package badgerstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wait"
)

// All implements store.View. It works on a store that is known to be damaged, since the digest verifies its result.
func (v *view) All(ctx context.Context) iter.Seq2[store.Write, error] {
	return func(yield func(store.Write, error) bool) {
		var found store.Digest
		v.verifying = true
		defer func() { v.verifying = false }()
		spaces, err := v.spaces()
		for i := 0; i < len(spaces) && err == nil; i++ {
			for record, failure := range v.Scan(ctx, spaces[i], "", "") {
				err = failure
				if err != nil {
					break
				}
				found.Replace(spaces[i], record.Name, "", record.Value)
				if !yield(store.Write{Space: spaces[i], Name: record.Name, Value: record.Value}, nil) {
					return
				}
			}
		}
		if err == nil && found != v.digest {
			err = fmt.Errorf("%w: its %d records do not add up to the %d that were written",
				store.ErrDamaged, found.Count, v.digest.Count)
		}
		if err != nil && !errors.Is(err, store.ErrConflict) && v.ts < v.store.lastPurge.Load() {
			err = store.ErrConflict // the purge may have removed a whole space
		}
		if errors.Is(err, errUnreadable) {
			err = asDamage("a table", err)
		}
		if err != nil {
			yield(store.Write{}, v.store.recordDamage(err))
		}
	}
}

// spaces returns the spaces that may have records, in order.
func (v *view) spaces() ([]store.Space, error) {
	all := map[store.Space]bool{}
	for _, m := range []*memtable{v.active, v.frozen} {
		if m != nil {
			m.mu.RLock()
			for space := range m.spaces {
				all[space] = true
			}
			m.mu.RUnlock()
		}
	}
	for from := []byte{recordPrefix}; from != nil; {
		start := from
		from = nil
		for item := range v.items([]byte{recordPrefix}, start) {
			if key := item.Key(); len(key) >= spaceLength && key[spaceLength-1] < 0xff {
				space := store.Space{Dimension: binary.BigEndian.Uint64(key[1:]), Table: store.Table(key[spaceLength-1])}
				all[space], from = true, recordKey(store.Space{Dimension: space.Dimension, Table: space.Table + 1}, "")
			}
			break
		}
	}
	return slices.SortedFunc(maps.Keys(all), compareSpaces), v.err
}

// Check implements store.Store.
func (s *Store) Check(ctx context.Context) (records uint64, err error) {
	if err := s.use(); err != nil {
		return 0, err
	}
	defer s.users.Done()
	if err := s.damaged(); err != nil {
		return 0, err
	}
	// The check does not read the journal. After a flush, no record depends on the journal.
	if err := s.whileFlushed(func(uint64) error { return nil }); err != nil && !errors.Is(err, store.ErrFull) {
		return 0, err
	} else if _, err := s.check(ctx, func() {}); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.digest.Count, nil
}

func (s *Store) check(ctx context.Context, pause func()) (records uint64, err error) {
	if _, err := readMark(s.dir); err != nil {
		return 0, s.recordDamage(asDamage(markName, err))
	}
	// Tables come first: if a damaged table is compacted away unread, the records then fail their digest.
	if err := s.checkTables(ctx, pause); err != nil {
		return 0, s.recordDamage(err)
	}
	records, err = s.checkRecords(ctx, pause) // which records any damage itself
	if err == nil {
		s.checked.Store(time.Now().UnixMicro())
	}
	return records, err
}

// checkRecords reads Badger alone, as it was at the checkpoint, unless a purge has changed that. It then holds on to no
// memtable.
func (s *Store) checkRecords(ctx context.Context, pause func()) (records uint64, err error) {
	for err = store.ErrConflict; errors.Is(err, store.ErrConflict); {
		s.mu.Lock()
		s.users.Add(1)
		var v *view
		if s.savedDigestHolds {
			s.views[s.saved.ts]++
			v = &view{reader: s.newReader(s.saved.ts), store: s, digest: s.saved.digest}
		} else {
			v = s.newView()
		}
		s.mu.Unlock()
		records, err = 0, nil
		for _, err = range v.All(ctx) {
			records++
			if records%4096 == 0 {
				pause()
			}
		}
		v.Close()
	}
	return records, err
}

// recordDamage returns err. If that reports damage, the store serves nothing more.
func (s *Store) recordDamage(err error) error {
	if errors.Is(err, store.ErrDamaged) && s.damage.CompareAndSwap(nil, &err) && s.mark.file != nil {
		s.log.Error("the store is damaged, and answers no more requests", "error", err)
		_, _ = s.mark.update(func(f *markFields) { f.Suspect = true }), s.mark.sync()
	}
	return err
}

func (s *Store) damaged() error {
	if err := s.damage.Load(); err != nil {
		return *err
	}
	return nil
}

// scrubRest is how many times as long as it works the scrub rests.
const scrubRest = 9

// runScrub starts early, or a server that is restarted often would never get to it.
func (s *Store) runScrub(ctx context.Context, every time.Duration) {
	for delay := min(every, 10*time.Minute); wait.Sleep(ctx, delay) && s.damaged() == nil; delay = every {
		_ = s.whileFlushed(func(uint64) error { return nil }) // so that the slow check holds on to no memtable
		woke := time.Now()
		records, err := s.check(ctx, func() {
			wait.Sleep(ctx, scrubRest*time.Since(woke))
			woke = time.Now()
		})
		if err == nil {
			s.log.DebugContext(ctx, "the scrub found no damage", "records", records)
		} else if ctx.Err() == nil && s.damaged() == nil {
			s.log.WarnContext(ctx, "the scrub did not finish", "error", err)
		}
	}
}
