package badgerstore

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/parallel"
	"github.com/scd/scd/internal/wire"
)

// redo brings back the commits past the checkpoint.
func (s *Store) redo() error {
	latest := s.newReader(math.MaxUint64)
	defer latest.close()
	text, _, err := latest.get(checkpointKey)
	if err != nil {
		return err
	}
	checkpoint, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return damaged(checkpointKey, "is missing")
	}
	s.db.SetDiscardTs(checkpoint)

	// Each record's patches, in order. Each is the rest of its entry, from the patch on.
	pending := map[store.Space]map[string][]string{}
	s.visible, err = readJournal(s.dir, checkpoint, func(entry string) error {
		s.active.journalBytes += len(entry)
		r := wire.NewReader(entry)
		for r.More() {
			rest := r.Rest()
			p := readPatch(&r)
			if pending[p.space] == nil {
				pending[p.space] = map[string][]string{}
			}
			pending[p.space][p.name] = append(pending[p.space][p.name], rest)
		}
		return r.Err()
	})
	if err == nil && s.visible < s.db.MaxVersion() {
		err = fmt.Errorf("%w: it lacks commits that were being written back", store.ErrDamaged)
	}
	for space, records := range pending {
		if err == nil {
			err = s.rebuild(space, records, checkpoint)
		}
	}
	if err != nil {
		return fmt.Errorf("redo the journal: %w", err)
	}
	return nil
}

// rebuild puts patched records in the active generation. It reads them at the checkpoint's
// timestamp, so a write-back that a crash cut short does no harm. Reading is most of a
// restart's time, so it is done in order of name and on every core.
func (s *Store) rebuild(space store.Space, records map[string][]string, checkpoint uint64) error {
	names := slices.Sorted(maps.Keys(records))
	entries := make([]entry, len(names))
	err := parallel.Split(len(names), badgerGrain, func(start, end int) (err error) {
		base := s.newReader(checkpoint)
		defer base.close()
		for i := start; i < end && err == nil; i++ {
			entries[i], err = patchRecord(&base, records[names[i]])
		}
		return err
	})
	s.active.spaces[space] = &shelf{entries: make(map[string]entry, len(names))}
	for i, name := range names {
		s.active.put(space, strings.Clone(name), entries[i])
	}
	return err
}

func patchRecord(base *reader, writes []string) (e entry, err error) {
	for i, write := range writes {
		r := wire.NewReader(write)
		p := readPatch(&r)
		if i == 0 && p.oldLength > 0 {
			if e.value, _, err = base.get(recordKey(p.space, p.name)); err != nil {
				return e, err
			}
		}
		e.longest = max(e.longest, len(e.value))
		if e.value, err = p.apply(e.value); err != nil {
			return e, err
		}
	}
	return e, nil
}
