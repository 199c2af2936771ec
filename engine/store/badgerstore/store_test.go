package badgerstore

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/storetest"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	// tiny makes a small test cross parts, transactions and generations.
	tiny = limits{generationBytes: 40 << 10, transactionBytes: 6 << 10, partBytes: 1 << 10, cacheBytes: 1, blockCacheBytes: 1 << 20, memTableBytes: 8 << 20}

	heads  = store.Space{Dimension: 1, Table: store.Heads}
	chunks = store.Space{Dimension: 1, Table: store.Chunks}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := open(dir, quiet, tiny)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// abandon drops what s holds in memory, as a crash would.
func abandon(t *testing.T, s *Store) {
	s.writeBack <- struct{}{}
	s.closed = true
	s.cache.close()
	must(t, s.db.Close())
}

func TestSuite(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *Store){
		"closed":    func(t *testing.T, s *Store) { must(t, s.Close()) },
		"abandoned": abandon,
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) storetest.Opener {
				dir := t.TempDir()
				var s *Store
				return func() store.Store {
					if s != nil {
						end(t, s)
					}
					s = mustOpen(t, dir)
					return s
				}
			})
		})
	}
}

func commit(t *testing.T, s *Store, writes ...store.Write) {
	t.Helper()
	must(t, s.Commit(t.Context(), store.Commit{Guard: writes[0], Writes: writes[1:]}))
}

func get(t *testing.T, s *Store, space store.Space, name string) (string, error) {
	view, err := s.View(t.Context())
	must(t, err)
	defer view.Close()
	values, err := view.Get(t.Context(), space, name)
	if err != nil {
		return "", err
	}
	return values[0], nil
}

func expect(t *testing.T, s *Store, space store.Space, name, want string) {
	t.Helper()
	if got, err := get(t, s, space, name); got != want || err != nil {
		t.Fatalf("%s is %.30q (%v), want %.30q", name, got, err, want)
	}
}

func TestACrashAfterTheCommitPointIsRedone(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	big := strings.Repeat("x", 3*tiny.transactionBytes)
	journal := appendWrite(appendWrite(nil, &store.Write{Space: heads, Name: "h", Value: "1"}), &store.Write{Space: chunks, Name: "c", Value: big})
	out := s.newWriter(s.visible + 1)
	out.put(journalKey(out.ts), string(journal), 0)
	must(t, out.commit())
	abandon(t, s)

	s = mustOpen(t, dir)
	expect(t, s, heads, "h", "1")
	expect(t, s, chunks, "c", big)
}

func TestACrashBeforeTheCommitPointLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	out := s.newWriter(s.visible + 1)
	part := partKey(journalKey(out.ts), 1)
	out.set(part, "the end of an entry whose start was never written", 0)
	must(t, out.commit())
	abandon(t, s)

	s = mustOpen(t, dir)
	r := s.newReader(s.visible)
	defer r.close()
	if value, _, err := r.get(part); value != "" || err != nil {
		t.Fatal(value, err)
	}
}

func TestACrashDuringWriteBackIsRedone(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "first"})
	must(t, s.checkpointNow())
	commit(t, s, store.Write{Space: heads, Name: "h", Was: "first", Value: "first, second"})
	out := s.newWriter(s.visible + 1)
	out.put(recordKey(heads, "h"), "first, second", 0) // written back, with no checkpoint yet
	must(t, out.commit())
	abandon(t, s)

	expect(t, mustOpen(t, dir), heads, "h", "first, second")
}

func TestACheckpointEmptiesTheJournal(t *testing.T) {
	s := mustOpen(t, t.TempDir())
	for i := range 50 {
		commit(t, s, store.Write{Space: heads, Name: fmt.Sprint(i), Value: strings.Repeat("x", 100*i+1)})
	}
	must(t, s.checkpointNow())
	r := s.newReader(s.visible)
	defer r.close()
	for _, prefix := range [][]byte{{journalPrefix}, {partPrefix, journalPrefix}} {
		for item := range r.items(prefix, nil) {
			t.Errorf("%q is left", item.Key())
		}
	}
}

func TestADamagedRecordIsAnError(t *testing.T) {
	s := mustOpen(t, t.TempDir())
	commit(t, s, store.Write{Space: chunks, Name: "c", Value: "value"})
	txn := s.db.NewTransactionAt(s.visible, true)
	item, err := txn.Get(recordKey(chunks, "c"))
	must(t, err)
	stored, err := item.ValueCopy(nil)
	must(t, err)
	must(t, txn.Set(recordKey(chunks, "moved"), append([]byte(nil), stored...)))
	stored[2] ^= 1
	must(t, txn.Set(recordKey(chunks, "c"), stored))
	s.visible++
	must(t, txn.CommitAt(s.visible, nil))

	for _, name := range []string{"c", "moved"} {
		if value, err := get(t, s, chunks, name); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("%s: %q, %v", name, value, err)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	refused := func(want string) {
		t.Helper()
		if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("want %q, got %v", want, err)
		}
	}
	refused("another process")
	out := s.newWriter(s.visible + 1)
	out.put(formatKey, strconv.Itoa(store.Format+1), 0)
	must(t, out.commit())
	must(t, s.Close())
	refused("use a newer scd")
}

func TestOpenSurvivesEmptyLogFiles(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "1"})
	must(t, s.Close())
	for _, name := range []string{"00009.mem", "000009.vlog"} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	expect(t, mustOpen(t, dir), heads, "h", "1")
}
