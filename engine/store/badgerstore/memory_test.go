package badgerstore

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/scd/scd/engine/store"
)

// megabytes returns about so many of new records.
func megabytes(n int) (writes []store.Write) {
	for i := range n << 8 {
		writes = append(writes, store.Write{Space: heads, Name: fmt.Sprint(i), Value: strings.Repeat("v", 4<<10)})
	}
	return writes
}

func TestALargeCommitIsNeverInMemoryTwice(t *testing.T) {
	dir, l := t.TempDir(), tiny
	l.memtableBytes = 16 << 20
	s, err := open(dir, Options{}, l)
	must(t, err)
	writes := megabytes(8)
	last := writes[len(writes)-1]
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, s.Commit(t.Context(), store.Commit{VersionCheck: writes[0], Writes: writes[1:], IsDisposable: true}))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 12<<20 {
		t.Errorf("%d bytes were allocated, where only the memtable needs a copy", allocated)
	}
	if writes[1].Value != "" {
		t.Error("the commit has kept a value that the memtable has")
	}
	abandon(t, s)
	expect(t, mustOpen(t, dir), heads, last.Name, last.Value)
}

func TestShrinkLeavesNoBuffers(t *testing.T) {
	l := tiny
	l.transactionBytes, l.partBytes = 1<<20, 512<<10
	s, err := open(t.TempDir(), Options{}, l)
	must(t, err)
	defer s.Close()
	commit(t, s, megabytes(10)...) // more than Badger's memtable holds
	s.Shrink(t.Context())
	if s.db.Levels()[0].NumTables == 0 {
		t.Fatal("Badger has built no table")
	}
	if left := z.Allocators(); left != "" || s.flushed != nil || s.frozen != nil {
		t.Error("a memtable or a buffer is left:", left)
	}
}

func TestAStoreThatCrashedOpensWithLessMemory(t *testing.T) {
	s, err := Open(t.TempDir(), Options{})
	must(t, err)
	defer s.Close()
	writes := megabytes(24) // more than the smaller memtable of Badger's holds
	last := writes[len(writes)-1]
	commit(t, s, writes...)
	must(t, s.flushAll())
	crashed := t.TempDir()
	must(t, os.CopyFS(crashed, os.DirFS(s.dir)))

	smaller, err := Open(crashed, Options{HeapBytes: 64 << 20})
	must(t, err)
	defer smaller.Close()
	expect(t, smaller, heads, last.Name, last.Value)
}

func TestALargeCommitIsJournaledAndPassedOnAsASmallOneIs(t *testing.T) {
	outcome := func(memtableBytes int) (journaled, passedOn string) {
		l := tiny
		l.memtableBytes = memtableBytes
		s, err := open(t.TempDir(), Options{OnCommit: func(e store.Entry) { passedOn += e.Patches }}, l)
		must(t, err)
		defer s.Close()
		writes := megabytes(1)
		for range 2 { // whole, and then as differences
			must(t, s.Commit(t.Context(), store.Commit{VersionCheck: writes[0], Writes: writes[1:], RecordedAt: 1}))
			for i := range writes {
				writes[i].Was, writes[i].Value = writes[i].Value, writes[i].Value+"more"
			}
		}
		_, err = readJournal(s.dir, 1, func(_, _ uint64, content string) error {
			journaled += content
			return nil
		})
		must(t, err)
		return journaled, passedOn
	}
	journaled, passedOn := outcome(3 << 20)
	if wantJournaled, wantPassedOn := outcome(64 << 20); journaled != wantJournaled || passedOn != wantPassedOn {
		t.Errorf("%d and %d bytes, want %d and %d", len(journaled), len(passedOn), len(wantJournaled), len(wantPassedOn))
	} else if len(journaled) < 1<<20 {
		t.Error("the journal lacks the commits")
	}
}
