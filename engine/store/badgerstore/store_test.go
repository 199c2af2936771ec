package badgerstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/storetest"
)

var (
	// tiny makes a small test cross parts, transactions and memtables.
	tiny = limits{
		memtableBytes: 40 << 10, transactionBytes: 6 << 10, partBytes: 1 << 10, cacheBytes: 1, blockCacheBytes: 1 << 20,
		badgerMemtableBytes: 8 << 20, levelZeroTables: 12, tableBytes: 8 << 20, reclaimBytes: 1 << 30,
	}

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
	s, err := open(dir, Options{}, tiny)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

// abandon drops what s holds in memory, as a crash would.
func abandon(t *testing.T, s *Store) {
	s.stopBackground()
	s.users.Wait()
	s.lockFlush()
	s.closed = true
	must(t, s.release())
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
	must(t, s.Commit(t.Context(), store.Commit{VersionCheck: writes[0], Writes: writes[1:]}))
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

// threeCommits leaves a store as a crash would, and returns its journal's file and the end of each entry.
func threeCommits(t *testing.T) (dir, file string, ends []int) {
	dir = t.TempDir()
	s, was := mustOpen(t, dir), ""
	for _, value := range []string{"first", "first, second", "first, second, third"} {
		commit(t, s, store.Write{Space: heads, Name: "h", Was: was, Value: value},
			store.Write{Space: chunks, Name: "c", Was: was, Value: value})
		was, file, ends = value, s.journal.file.Name(), append(ends, int(s.journal.end))
	}
	abandon(t, s)
	return dir, file, ends
}

func edit(t *testing.T, file string, change func([]byte) []byte) {
	b, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, change(b), 0o600))
}

func TestAnUnfinishedCommitLeavesNothing(t *testing.T) {
	for name, tear := range map[string]func(b []byte, ends []int) []byte{
		"cut in the header": func(b []byte, ends []int) []byte { return b[:ends[1]+5] },
		"cut at the end":    func(b []byte, ends []int) []byte { return b[:ends[2]-1] },
		"with a hole":       func(b []byte, ends []int) []byte { clear(b[ends[1] : ends[1]+30]); return b },
	} {
		t.Run(name, func(t *testing.T) {
			dir, file, ends := threeCommits(t)
			edit(t, file, func(b []byte) []byte { return tear(b, ends) })
			if _, err := open(dir, Options{}, tiny); !errors.Is(err, store.ErrDamaged) ||
				!strings.Contains(err.Error(), "the last 1 ") {
				t.Fatal("it had been acknowledged:", err)
			}
			must(t,
				os.WriteFile(filepath.Join(dir, markName), (&markFields{Format: store.Format, Acknowledged: 3}).encode(), 0o600))
			s := mustOpen(t, dir)
			expect(t, s, chunks, "c", "first, second")
			commit(t, s, store.Write{Space: heads, Name: "h", Was: "first, second", Value: "again"})
			abandon(t, s)
			expect(t, mustOpen(t, dir), heads, "h", "again")
		})
	}
}

func TestDamageInsideTheJournalIsAnError(t *testing.T) {
	dir, file, ends := threeCommits(t)
	flip := func(at int) { edit(t, file, func(b []byte) []byte { b[at] ^= 1; return b }) }
	for _, at := range []int{0, ends[0] + 11, ends[1] - 1} {
		flip(at)
		if _, err := open(dir, Options{}, tiny); !errors.Is(err, store.ErrDamaged) {
			t.Fatal(at, err)
		}
		flip(at)
	}
	whole, err := os.ReadFile(file)
	must(t, err)
	edit(t, file, func(b []byte) []byte { clear(b[:ends[0]+headerLength]); return b }) // across two entries
	if _, err := open(dir, Options{}, tiny); !errors.Is(err, store.ErrDamaged) {
		t.Fatal(err)
	}
	must(t, os.WriteFile(file, whole, 0o600))

	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "other", Value: "in a second file"})
	abandon(t, s)
	must(t, os.Remove(file))
	if _, err := open(dir, Options{}, tiny); !errors.Is(err, store.ErrDamaged) {
		t.Fatal(err)
	}
}

func TestACrashDuringAFlushIsReplayed(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "first"})
	must(t, s.flushAll())
	commit(t, s, store.Write{Space: heads, Name: "h", Was: "first", Value: "first, second"})
	out := s.newWriter(s.visible)
	out.put(recordKey(heads, "h"), "first, second", 0) // flushed, with no checkpoint yet
	must(t, out.commit())
	abandon(t, s)

	expect(t, mustOpen(t, dir), heads, "h", "first, second")
}

func TestACheckpointEmptiesTheJournal(t *testing.T) {
	s := mustOpen(t, t.TempDir())
	for i := range 50 {
		commit(t, s, store.Write{Space: heads, Name: fmt.Sprint(i), Value: strings.Repeat("x", 100*i+1)})
	}
	must(t, s.flushAll())
	if files, err := listJournal(s.dir); err != nil || len(files) > 0 {
		t.Fatal(files, err)
	}
}

func TestAScanMergesManyPendingNames(t *testing.T) {
	s, err := Open(t.TempDir(), Options{})
	must(t, err)
	defer s.Close()
	var want []string
	for round := range 5 {
		var writes []store.Write
		for i := range maxRecent / 2 {
			writes = append(writes, store.Write{Space: chunks, Name: fmt.Sprint(i, "-", round), Value: "v"})
			want = append(want, writes[i].Name)
		}
		commit(t, s, writes...)
		view, err := s.View(t.Context())
		must(t, err)
		var got []string
		for record := range view.Scan(t.Context(), chunks, "", "") {
			got = append(got, record.Name)
		}
		view.Close()
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("round %d: %d names of %d", round, len(got), len(want))
		}
	}
}

func TestADamagedRecordIsAnError(t *testing.T) {
	s, uncached := mustOpen(t, t.TempDir()), store.Space{Dimension: 1, Table: store.Log}
	commit(t, s, store.Write{Space: uncached, Name: "c", Value: "value"})
	must(t, s.flushAll())
	txn := s.db.NewTransactionAt(s.visible, true)
	item, err := txn.Get(recordKey(uncached, "c"))
	must(t, err)
	stored, err := item.ValueCopy(nil)
	must(t, err)
	must(t, txn.Set(recordKey(uncached, "moved"), append([]byte(nil), stored...)))
	stored[2] ^= 1
	must(t, txn.Set(recordKey(uncached, "c"), stored))
	s.visible++
	must(t, txn.CommitAt(s.visible, nil))

	for _, name := range []string{"c", "moved"} {
		if value, err := get(t, s, uncached, name); !errors.Is(err, store.ErrDamaged) {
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

func TestClosingAFullStoreClosesBadger(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "saved"})
	must(t, s.flushAll())
	commit(t, s, store.Write{Space: chunks, Name: "c", Value: "in the journal"})
	s.stopBackground()
	s.users.Wait()
	s.limits.reserveBytes = math.MaxInt64 / 2
	if err := s.Health().Writes; !errors.Is(err, store.ErrFull) {
		t.Fatal(err)
	}
	must(t, s.Close())
	s = mustOpen(t, dir)
	expect(t, s, heads, "h", "saved")
	expect(t, s, chunks, "c", "in the journal")
}

func TestClosingLeavesLevelZeroEmpty(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "1"})
	must(t, s.Close())
	if n := mustOpen(t, dir).db.Levels()[0].NumTables; n != 0 {
		t.Error("level 0 has tables:", n)
	}
}

func TestOpenRaisesAnOlderFormat(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "1"})
	w := s.newWriter(s.saved.ts)
	w.put(formatKey, strconv.Itoa(store.Format-1), 0)
	must(t, w.commit())
	abandon(t, s)
	abandon(t, mustOpen(t, dir))

	s = &Store{dir: dir, limits: tiny, log: s.log} // to look without Open, which would raise it again
	db, err := s.openBadger()
	must(t, err)
	r := reader{db: db, ts: math.MaxUint64}
	format, _, err := r.get(formatKey)
	r.close()
	must(t, errors.Join(err, db.Close()))
	if format != strconv.Itoa(store.Format) {
		t.Error("the format is", format)
	}
	expect(t, mustOpen(t, dir), heads, "h", "1")
}

func TestASmallCommitPassesALargeOneThatWaitsForTheDisk(t *testing.T) {
	s := mustOpen(t, t.TempDir())
	s.lockFlush() // as a slow disk would
	large := func(name string) store.Commit {
		value := strings.Repeat("x", tiny.memtableBytes/2)
		return store.Commit{VersionCheck: store.Write{
			Space: heads, Name: name, Value: "1",
		}, Writes: []store.Write{{Space: chunks, Name: name, Value: value}}}
	}
	must(t, s.Commit(t.Context(), large("first")))
	waited := make(chan error)
	go func() { waited <- s.Commit(t.Context(), large("second")) }()
	for s.pacer.waiters.Load() == 0 {
		runtime.Gosched()
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	small := s.Commit(ctx, store.Commit{VersionCheck: store.Write{Space: heads, Name: "small", Value: "1"}})
	s.unlockFlush()
	must(t, errors.Join(small, <-waited))
}
