package badgerstore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
)

var long = flag.Bool("long", false, "damage many more stores")

func trials(quick, many int) int {
	if *long {
		return many
	}
	return quick
}

// An image is the files of a store, without the zeros at their ends, and the records that it must give.
type image struct {
	files   map[string][]byte
	records map[string]string
	secret  []byte
}

// newImage has its records in the lowest level. If it crashed, it has newer ones in level 0, in Badger's log and in the
// journal.
func newImage(t *testing.T, crashed bool, secret []byte) *image {
	im, dir, r := &image{map[string][]byte{}, map[string]string{}, secret}, t.TempDir(),
		mathrand.New(mathrand.NewPCG(1, 2))
	var s *Store
	for stage := range 3 {
		var err error
		s, err = open(dir, Options{Secret: secret}, tiny)
		must(t, err)
		for round := range 25 {
			var writes []store.Write
			for _, n := range r.Perm(1500)[:40] {
				w := store.Write{Space: chunks, Name: fmt.Sprint("name-", n)}
				w.Was = im.records[w.Name]
				if r.IntN(10) > 0 {
					w.Value = fmt.Sprint("value-", stage, "-", round, "-", r.Uint64(), r.Uint64())
				}
				writes, im.records[w.Name] = append(writes, w), w.Value
			}
			commit(t, s, writes...)
			if stage == 2 && round == 12 {
				must(t, s.flushAll())
				for tables := len(s.db.Tables()); len(s.db.Tables()) == tables; { // until Badger flushes
					w := s.newWriter(s.saved.ts)
					w.set(fillerKey, strings.Repeat("-", 100<<10), 0)
					must(t, w.commit())
				}
			}
		}
		if stage == 2 && crashed {
			s.awaitFlush()
			t.Cleanup(func() { must(t, s.Close()) })
		} else {
			must(t, s.Close())
		}
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		b, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		if entry.Name() != markName && filepath.Ext(entry.Name()) != ".sst" && len(b) >= 256<<10 {
			b = b[:len(bytes.TrimRight(b, "\x00"))+32]
		}
		im.files[entry.Name()] = b
	}
	return im
}

func (im *image) copy(t *testing.T) string {
	dir := t.TempDir()
	for name, b := range im.files {
		must(t, os.WriteFile(filepath.Join(dir, name), b, 0o600))
	}
	return dir
}

// read fails the test at a wrong answer, and returns the first error.
func (im *image) read(t *testing.T, s *Store) (err error) {
	t.Helper()
	for err = store.ErrConflict; errors.Is(err, store.ErrConflict); {
		view, failure := s.View(t.Context())
		must(t, failure)
		err = im.readView(t, view)
		view.Close()
	}
	return err
}

func (im *image) readView(t *testing.T, view store.View) error {
	t.Helper()
	live := 0
	for _, name := range slices.Sorted(maps.Keys(im.records)) {
		got, err := view.Get(t.Context(), chunks, name)
		if err != nil {
			return err
		}
		live += min(1, len(got[0]))
		if got[0] != im.records[name] {
			t.Fatalf("%s is %q, want %q", name, got[0], im.records[name])
		}
	}
	for record, err := range view.Scan(t.Context(), chunks, "", "") {
		if err != nil {
			return err
		}
		live--
		if record.Value != im.records[record.Name] {
			t.Fatalf("a scan has %q for %s", record.Value, record.Name)
		}
	}
	if live != 0 {
		t.Fatal("a scan lacks", live, "records")
	}
	return nil
}

var harms = []struct {
	name string
	do   func(b []byte, at int) []byte // nil removes the file
}{
	{"a flipped bit", func(b []byte, at int) []byte { b[at] ^= 1 << (at % 8); return b }},
	{"a flipped bit near the end", func(b []byte, at int) []byte {
		b[len(b)-1-at%min(len(b), 60)] ^= 1 << (at % 8)
		return b
	}},
	{"a zeroed sector", func(b []byte, at int) []byte { clear(b[at&^511 : min(len(b), at&^511+512)]); return b }},
	{"cut off", func(b []byte, at int) []byte { return b[:at] }},
	{"emptied", func(b []byte, _ int) []byte { return b[:0] }},
	{"missing", func([]byte, int) []byte { return nil }},
}

func TestSlowDamageAtRestIsNoticedOrHarmless(t *testing.T) {
	slow.SkipUnlessAsked(t)
	for _, kind := range []string{"closed", "crashed", "crashed and encrypted"} {
		t.Run(kind, func(t *testing.T) {
			var secret []byte
			if strings.HasSuffix(kind, "encrypted") {
				secret = []byte(strings.Repeat("k", 32))
			}
			im, r := newImage(t, kind != "closed", secret), mathrand.New(mathrand.NewPCG(3, 4))
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(im.files)), func(name string) bool {
				return len(im.files[name]) == 0
			})
			noticed, count := map[string]int{}, len(names)*len(harms)*trials(1, 8)
			for i := range count {
				name, harm := names[i%len(names)], harms[i/len(names)%len(harms)]
				at, dir := r.IntN(len(im.files[name])), im.copy(t)
				if b := harm.do(bytes.Clone(im.files[name]), at); b == nil {
					must(t, os.Remove(filepath.Join(dir, name)))
				} else {
					must(t, os.WriteFile(filepath.Join(dir, name), b, 0o600))
				}
				s, err := open(dir, Options{Secret: secret}, tiny)
				if err == nil {
					_, failure := s.Check(t.Context())
					must(t, errors.Join(im.read(t, s), failure, s.Close()))
				} else {
					noticed[strings.TrimLeft(name, "0123456789")]++
					if !errors.Is(err, store.ErrDamaged) {
						t.Fatalf("%s, %s at %d: %v", name, harm.name, at, err)
					} else if s, err := open(dir, Options{Secret: secret}, tiny); err == nil { // the first try must not have hidden it
						must(t, errors.Join(im.read(t, s), s.Close()))
					}
				}
				must(t, os.RemoveAll(dir))
			}
			t.Log(count, "stores; refused:", noticed)
			if noticed[".sst"] == 0 || (kind != "closed" && noticed[".mem"]*noticed[journalSuffix] == 0) {
				t.Error("the image lacks a kind of file")
			}
		})
	}
}

// openToHarm returns the store, and its largest table.
func openToHarm(t *testing.T, im *image, o Options) (s *Store, path string) {
	dir := im.copy(t)
	s, err := open(dir, o, tiny)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	for name, b := range im.files {
		if filepath.Ext(name) == ".sst" && len(b) > len(im.files[path]) {
			path = name
		}
	}
	_, _ = s.db.CacheMaxCost(badger.BlockCache, 1) // so that every read goes to the file
	return s, filepath.Join(dir, path)
}

func flip(t *testing.T, path string, at int) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	b := []byte{0}
	_, err = f.ReadAt(b, int64(at))
	must(t, err)
	_, err = f.WriteAt([]byte{b[0] ^ 4}, int64(at))
	must(t, errors.Join(err, f.Close()))
}

func TestDamageToAnOpenStoreIsNoticedByTheReadThatMeetsIt(t *testing.T) {
	im := newImage(t, false, nil)
	for i := range 5 {
		s, path := openToHarm(t, im, Options{})
		if size := len(im.files[filepath.Base(path)]); i == 0 {
			must(t, os.Truncate(path, 4096)) // which faults, as a failing disk does
		} else {
			flip(t, path, size*i/7)
		}
		if err := im.read(t, s); !errors.Is(err, store.ErrDamaged) || !errors.Is(s.Health().Reads, store.ErrDamaged) {
			t.Fatal(i, err)
		}
		if err := s.Commit(t.Context(),
			store.Commit{VersionCheck: store.Write{Space: heads, Name: "h", Value: "v"}}); !errors.Is(err, store.ErrDamaged) {
			t.Fatal(err)
		}
	}
}

// Zeros make a filter deny every key, and an index lose its blocks.
func TestDamageToAnIndexGivesNoWrongRead(t *testing.T) {
	for _, secret := range [][]byte{nil, []byte(strings.Repeat("s", 32))} {
		im := newImage(t, false, secret)
		s, path := openToHarm(t, im, Options{Secret: secret})
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		for _, table := range s.db.Tables() {
			if fmt.Sprintf("%06d.sst", table.ID) == filepath.Base(path) {
				_, err = file.WriteAt(make([]byte, table.IndexSz/2), int64(len(im.files[filepath.Base(path)])-table.IndexSz*3/4))
			}
		}
		must(t, errors.Join(err, file.Close(), im.read(t, s)))
		if _, err := s.Check(t.Context()); !errors.Is(err, store.ErrDamaged) {
			t.Fatal("a check has not found it:", err)
		}
	}
}

func TestTheScrubFindsWhatNobodyReads(t *testing.T) {
	im := newImage(t, false, nil)
	for _, harm := range []func(s *Store, table string){
		func(_ *Store, table string) { flip(t, table, 9000) },
		func(_ *Store, table string) { must(t, os.Remove(table)) },
		func(s *Store, _ string) { // as a compaction over a damaged block would leave it
			name := slices.Max(slices.Collect(maps.Keys(im.records)))
			w := s.newWriter(s.saved.ts)
			w.put(recordKey(chunks, name), "an older value", 0)
			must(t, w.commit())
		},
	} {
		s, table := openToHarm(t, im, Options{Scrub: time.Millisecond})
		must(t, await(t.Context(), func() bool { return !s.Health().Checked.IsZero() }))
		harm(s, table)
		must(t, await(t.Context(), func() bool { return s.Health().Reads != nil }))
		must(t, s.Close())
		if !s.db.IsClosed() {
			t.Error("Badger is left open")
		}
		if _, err := open(s.dir, Options{AcceptLoss: true}, tiny); !errors.Is(err, store.ErrDamaged) {
			t.Fatal("a restart has forgotten it:", err)
		}
	}
}

func TestLosingTheMarkTooHidesNothing(t *testing.T) {
	dir, file, _ := threeCommits(t)
	must(t, errors.Join(os.Remove(file), os.Remove(filepath.Join(dir, markName))))
	for range 2 {
		if _, err := open(dir, Options{}, tiny); !errors.Is(err, store.ErrDamaged) {
			t.Fatal(err)
		}
	}
}

func TestARefusedStoreOpensOnceItsManifestIsBack(t *testing.T) {
	im := newImage(t, false, nil)
	dir, whole := im.copy(t), im.files[badger.ManifestFilename]
	for _, manifest := range [][]byte{whole[:len(whole)-5], whole[:8], whole} {
		must(t, os.WriteFile(filepath.Join(dir, badger.ManifestFilename), manifest, 0o600))
		if s, err := open(dir, Options{}, tiny); (err == nil) != (len(manifest) == len(whole)) {
			t.Fatal(len(manifest), err)
		} else if err == nil {
			must(t, errors.Join(im.read(t, s), s.Close()))
		}
	}
}

func TestALostEndCanBeAccepted(t *testing.T) {
	dir, file, ends := threeCommits(t)
	edit(t, file, func(b []byte) []byte { return b[:ends[1]] })
	s, err := open(dir, Options{AcceptLoss: true}, tiny)
	must(t, err)
	must(t, s.Close())
	expect(t, mustOpen(t, dir), chunks, "c", "first, second")
}

func TestAFailedSyncIsNeverAcknowledged(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir)
	commit(t, s, store.Write{Space: heads, Name: "h", Value: "1"})
	s.journal.sync = func(*os.File) error { return syscall.EIO }
	for range 2 { // a later sync that succeeds says nothing of the pages that the first one dropped
		c := store.Commit{VersionCheck: store.Write{Space: heads, Name: "h", Was: "1", Value: "2"}}
		if err := s.Commit(t.Context(), c); !errors.Is(err, store.ErrFailed) {
			t.Fatal(err)
		}
		s.journal.sync = syncData
	}
	expect(t, s, heads, "h", "1")
	if !errors.Is(s.Health().Writes, store.ErrFailed) || s.Health().Reads != nil {
		t.Error(s.Health())
	}
	abandon(t, s)
	expect(t, mustOpen(t, dir), heads, "h", "1")
}

func TestEncryptionLeavesNothingInTheClear(t *testing.T) {
	secret := []byte(rand.Text() + rand.Text())
	for marker, im := range map[bool]*image{true: newImage(t, true, nil), false: newImage(t, true, secret)} {
		dir := im.copy(t)
		for _, text := range []string{"name-1", "value-"} {
			if found := filetest.Holding(t, dir, text); (len(found) > 0) != marker {
				t.Errorf("%s is in %v", text, found)
			}
		}
		for _, wrong := range [][]byte{nil, secret, []byte(rand.Text() + rand.Text())} {
			s, err := open(dir, Options{Secret: wrong}, tiny)
			if bytes.Equal(wrong, im.secret) {
				must(t, err)
				must(t, errors.Join(im.read(t, s), s.Close()))
			} else if err == nil || errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), "encrypted") {
				t.Fatal(err)
			}
		}
	}
}
