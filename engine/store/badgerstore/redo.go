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

// patches holds each deferred record's journalled writes, in order. Each is the rest of its
// entry, starting at the write.
type patches map[store.Space]map[string][]string

// redo brings back the commits past the checkpoint.
func (s *Store) redo() error {
	latest := s.newReader(math.MaxUint64)
	defer latest.close()
	text, _, err := latest.get(checkpointKey)
	if err != nil {
		return err
	}
	checkpoint, _ := strconv.ParseUint(text, 10, 64) // zero if there has been none
	s.db.SetDiscardTs(checkpoint)

	s.visible = s.db.MaxVersion() + 1
	tidy, redone, pending := s.newWriter(s.visible), map[uint64]bool{}, patches{}
	for item := range latest.items([]byte{journalPrefix}, nil) {
		ts := item.Version()
		if ts <= checkpoint {
			tidy.set(item.KeyCopy(nil), "", 0)
			continue
		}
		entry, err := latest.value(item)
		if err == nil {
			err = s.redoEntry(ts, entry, pending)
		}
		if err != nil {
			return fmt.Errorf("read the journal: %w", err)
		}
		s.active.addJournal(ts, len(entry))
		redone[ts] = true
	}
	for space, records := range pending {
		if err := s.rebuild(space, records, checkpoint); err != nil {
			return fmt.Errorf("redo the journal: %w", err)
		}
	}
	// Any other parts are left from before the checkpoint, or from a commit that never happened.
	for item := range latest.items([]byte{partPrefix, journalPrefix}, nil) {
		if !redone[item.Version()] {
			tidy.set(item.KeyCopy(nil), "", 0)
		}
	}
	return tidy.commit()
}

// redoEntry writes an entry's direct records again, and adds its other writes to pending.
func (s *Store) redoEntry(ts uint64, entry string, pending patches) error {
	out := s.newWriter(ts)
	for r := wire.NewReader(entry); r.More(); {
		rest := r.Rest()
		switch p := readPatch(&r); {
		case r.Err() != nil:
			return r.Err()
		case !deferred(p.space.Table):
			out.put(recordKey(p.space, p.name), p.middle, int(p.oldLength))
		case pending[p.space] == nil:
			pending[p.space] = map[string][]string{p.name: {rest}}
		default:
			pending[p.space][p.name] = append(pending[p.space][p.name], rest)
		}
	}
	return out.commit()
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
