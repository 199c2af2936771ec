package badgerstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/wire"
)

// A flush would write what every dimension has in the memtable, and Badger would then merge that with all their tables.
// So the purge of a few records does without one. It drops their prefixes from the tables that have them, and rewrites
// the files of the journal that have them. Their deletes stay in the memtable, and are never flushed.

// isFew reports whether purgeFew can take the spans.
func isFew(spans []store.Span) bool {
	return len(spans) <= prefixesAtOnce &&
		!slices.ContainsFunc(spans, func(s store.Span) bool { return s.OnlyDeleted || s.OnlySuperseded })
}

// purgeFew takes spans whose records were deleted by the commit at deletedBy, or earlier.
func (s *Store) purgeFew(_ context.Context, spans []store.Span, deletedBy uint64) error {
	var m *memtable
	var files []uint64
	s.awaitFlush() // it may have some of the records
	if err := s.asWriter(func() {
		s.journal.endFile()
		m = s.active
		for _, span := range spans {
			if ms := m.spaces[span.Space]; ms != nil {
				files = append(files, ms.files...)
			}
		}
		if s.frozenBytes.Load() > 0 { // a flush has run out of room, or has begun since
			_ = s.flush() // readyForBadger finds out
		}
	}); err != nil {
		return err
	}
	s.lockFlush()
	defer s.unlockFlush()
	if err := s.readyForBadger(); err != nil {
		return err
	}
	if prefixes := s.tracesOf(spans); len(prefixes) > 0 {
		s.invalidateViews(spans, deletedBy)
		s.mu.Lock()
		s.savedDigestHolds = s.savedDigestHolds && s.saved.ts >= deletedBy
		s.mu.Unlock()
		if err := s.removeTraces(prefixes, s.saved.ts, false); err != nil {
			return err
		}
	}
	if s.saved.ts >= deletedBy { // the memtable has been flushed meanwhile
		return nil
	}
	for _, span := range spans {
		names := nameRuns(m.runs(nil, span.Space, span.Prefix, ""))
		for name, ok := names.next(); ok; name, ok = names.next() {
			m.purged[store.Write{Space: span.Space, Name: name}] = deletedBy
		}
	}
	slices.Sort(files)
	return s.journal.purge(slices.Compact(files), spans)
}

// purge takes the spans' writes out of some files that have ended. A crash may stop it after any file. So the values
// go first, from the newest, because each may be stored as a difference to the one before. The deletes go last.
func (j *journal) purge(files []uint64, spans []store.Span) error {
	prefixes := map[store.Space][]string{}
	for _, span := range spans {
		prefixes[span.Space] = append(prefixes[span.Space], span.Prefix)
	}
	inSpans := func(p *store.Patch) bool {
		return slices.ContainsFunc(prefixes[p.Space], func(prefix string) bool { return strings.HasPrefix(p.Name, prefix) })
	}
	var withDeletes []uint64
	for _, file := range slices.Backward(files) {
		if err := j.rewrite(file, func(p *store.Patch) bool {
			found := inSpans(p)
			if found && p.Deletes() {
				withDeletes = append(withDeletes, file)
			}
			return found && !p.Deletes()
		}); err != nil {
			return err
		}
	}
	for _, file := range slices.Compact(withDeletes) {
		if err := j.rewrite(file, inSpans); err != nil {
			return err
		}
	}
	return nil
}

// journalDraft is a file that is being rewritten. Open removes it.
const journalDraft = "journal.new"

// rewrite replaces a file by one without some patches, if it has any of those.
func (j *journal) rewrite(file uint64, drops func(*store.Patch) bool) error {
	var kept []byte
	path, dropped := journalPath(j.dir, file), false
	_, err := readJournalFile(path, file-1, func(ts uint64, sealed string) error {
		d, patches, err := j.open(ts, sealed)
		_, unstamped := cutStamp(patches)
		entry, r := d.Append(make([]byte, headerLength, headerLength+len(sealed))), wire.NewReader(unstamped)
		start := len(entry)
		for r.More() {
			from := r.Rest()
			if p := store.ReadPatch(&r); !drops(&p) {
				entry = append(entry, from[:len(from)-len(r.Rest())]...)
			}
		}
		if len(entry)-start < len(unstamped) {
			dropped = true
		} else {
			entry = append(entry[:start], patches...)
		}
		kept = append(kept, j.seal(ts, entry)...)
		return cmp.Or(err, r.Err())
	})
	if err != nil || !dropped {
		return err
	}
	draft := filepath.Join(j.dir, journalDraft)
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = f.Write(kept)
		err = errors.Join(cmp.Or(err, j.sync(f)), f.Close())
	}
	if err != nil {
		_ = os.Remove(draft)
		if isFull(err) {
			return fmt.Errorf("%w: %w", store.ErrFull, err)
		}
		return err
	}
	return cmp.Or(os.Rename(draft, path), atomicfile.SyncDir(j.dir))
}
