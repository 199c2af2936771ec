package badgerstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/filetest"
)

// An erased is a record that has had a value in Badger, and then in each of several files of the journal.
type erased struct{ dir, name, marker string }

var neighbour = store.Space{Dimension: 2, Table: store.Heads}

const neighbourRewrites = 4

func newErased(t *testing.T, o Options, inBadger func(*Store)) (erased, *Store) {
	e := erased{t.TempDir(), rand.Text(), rand.Text()}
	limits := tiny
	limits.transactionBytes, limits.partBytes = 512<<10, 256<<10
	s, err := open(e.dir, o, limits)
	must(t, err)
	was := e.marker
	commit(t, s, store.Write{Space: heads, Name: e.name, Value: was})
	inBadger(s)
	must(t, s.Close())
	s, err = open(e.dir, o, limits)
	must(t, err)
	for n := range neighbourRewrites {
		value := was + strings.Repeat("-", 700)
		if n == neighbourRewrites-1 {
			value = ""
		}
		commit(t, s, store.Write{Space: heads, Name: e.name, Was: was, Value: value},
			store.Write{Space: neighbour, Name: "n", Was: strings.Repeat("+", n), Value: strings.Repeat("+", n+1)})
		was = value
	}
	return e, s
}

func (e erased) spans() []store.Span { return []store.Span{{Space: heads, Prefix: e.name}} }

func (e erased) checkGone(t *testing.T, s *Store) {
	t.Helper()
	if files := slices.Concat(filetest.Holding(t, e.dir, e.marker), filetest.Holding(t, e.dir, e.name)); len(files) > 0 {
		t.Error("a trace is left in", files)
	}
	expect(t, s, heads, e.name, "")
	expect(t, s, neighbour, "n", strings.Repeat("+", neighbourRewrites))
	_, err := s.checkRecords(t.Context(), func() {})
	must(t, err)
}

func TestAPurgeOfFewLeavesTheNeighboursAlone(t *testing.T) {
	e, s := newErased(t, Options{}, func(s *Store) {
		var writes []store.Write
		for i := range 10_000 { // for several tables
			value := make([]byte, 3000)
			_, _ = rand.Read(value)
			writes = append(writes, store.Write{Space: neighbour, Name: fmt.Sprint(i), Value: string(value)})
		}
		commit(t, s, writes...)
	})
	commit(t, s, store.Write{Space: neighbour, Name: "9999+", Value: "at the other end"})
	before, saved := s.db.Tables(), s.saved
	must(t, s.Purge(t.Context(), e.spans()))
	rewritten := slices.DeleteFunc(slices.Clone(before), func(was badger.TableInfo) bool {
		return slices.ContainsFunc(s.db.Tables(), func(is badger.TableInfo) bool { return is.ID == was.ID })
	})
	if len(before) < 3 || len(rewritten) != 1 || s.saved != saved {
		t.Errorf("%d of %d tables were rewritten, and the checkpoint is at %d", len(rewritten), len(before), s.saved.ts)
	}
	e.checkGone(t, s)
	must(t, s.Close()) // the flush must not bring the name back
	e.checkGone(t, mustOpen(t, e.dir))
}

func TestAPurgedRecordCanBeWrittenAgain(t *testing.T) {
	o := Options{Secret: []byte(rand.Text() + rand.Text())[:32]}
	e, s := newErased(t, o, func(*Store) {})
	must(t, s.Purge(t.Context(), e.spans()))
	commit(t, s, store.Write{Space: heads, Name: e.name, Value: "again"})
	commit(t, s, store.Write{Space: heads, Name: e.name, Was: "again", Value: "again and again"})
	abandon(t, s)
	s, err := open(e.dir, o, tiny)
	must(t, err)
	defer s.Close()
	expect(t, s, heads, e.name, "again and again")
	_, err = s.Check(t.Context())
	must(t, err)
}

// The purge fails at the nth file that it rewrites, for each n in turn, and the process ends.
func TestAPurgeOfFewThatIsCutShortBringsNothingBack(t *testing.T) {
	crash := errors.New("crash")
	for n := 0; ; n++ {
		e, s := newErased(t, Options{}, func(*Store) {})
		left := n
		s.journal.sync = func(*os.File) error {
			left--
			if left < 0 {
				return crash
			}
			return nil
		}
		err := s.Purge(t.Context(), e.spans())
		abandon(t, s)
		s = mustOpen(t, e.dir)
		s.limits.smallStoreBytes = 1 << 20
		if err != nil {
			expect(t, s, heads, e.name, "")
			must(t, s.Purge(t.Context(), []store.Span{{Space: heads, OnlyDeleted: true}}))
		}
		e.checkGone(t, s)
		if !errors.Is(err, crash) {
			must(t, err)
			if n < neighbourRewrites {
				t.Fatal("the journal had only", n, "files")
			}
			return
		}
	}
}
