//go:build cgo && unix

package test

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
)

func keyFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600))
	return path
}

func TestSlowABackupUnderLoadIsOfOneMoment(t *testing.T) {
	slow.SkipUnlessAsked(t)
	p := start(t, "serve", "--data", t.TempDir())
	p.define("id", "batch")
	var acknowledged [writers]atomic.Int64
	var stop atomic.Bool
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for n := 0; n < 2000 && !stop.Load(); n++ {
				if _, err := p.Upsert(t.Context(), batch(w, n)); err != nil {
					t.Error(err)
					return
				}
				acknowledged[w].Add(1)
			}
		})
	}
	before := map[string][writers]int64{}
	for range 3 {
		var counts [writers]int64
		for w := range counts {
			counts[w] = acknowledged[w].Load()
		}
		file := filepath.Join(t.TempDir(), "backup")
		before[file] = counts
		run(t, "backup", file, "--server", p.grpc)
		run(t, "check", "--server", p.grpc) // so that the next one finds records in Badger too
	}
	stop.Store(true)
	wg.Wait()
	for file, counts := range before {
		data := t.TempDir()
		run(t, "restore", file, "--data", data)
		for w, kept := range start(t, "serve", "--data", data).wholeBatches() {
			if int64(kept) < counts[w] {
				t.Errorf("writer %d had %d batches acknowledged, and the backup has %d", w, counts[w], kept)
			}
		}
	}
}

func TestSlowARestoreRefusesWhatItShould(t *testing.T) {
	slow.SkipUnlessAsked(t)
	key, other, data, files := keyFile(t), keyFile(t), t.TempDir(), t.TempDir()
	p := start(t, "serve", "--data", data, "--encryption-key-file", key)
	p.define("id", "text")
	kept, erased := rand.Text(), rand.Text()
	_, err := p.Upsert(t.Context(),
		&scdv1.UpsertRequest{Dimension: "d", Columns: []string{"id", "text"}, Changes: []*scdv1.Change{
			{Values: texts("1", kept)}, {Values: texts(erased, erased)},
		}})
	must(t, err)
	run(t, "erase", "d", erased, "--server", p.grpc)
	file, target := filepath.Join(files, "backup"), filepath.Join(files, "target")
	run(t, "backup", file, "--server", p.grpc)
	want := run(t, "export", "d", "--changes", "--server", p.grpc)

	refused(t, "another process", "restore", file, "--data", data, "--encryption-key-file", key)
	refused(t, "no key was given", "restore", file, "--data", target)
	refused(t, "another key", "restore", file, "--data", target, "--encryption-key-file", other)
	whole, err := os.ReadFile(file)
	must(t, err)
	for _, at := range []int{0, 12, 30, len(whole) / 2, len(whole) - 1} {
		flipped := bytes.Clone(whole)
		flipped[at] ^= 1
		for _, bad := range [][]byte{flipped, whole[:at]} {
			must(t, os.WriteFile(file+".bad", bad, 0o600))
			refused(t, "damaged", "restore", file+".bad", "--data", target, "--encryption-key-file", key)
		}
	}
	if _, err := os.Stat(target); err == nil {
		t.Error("a refused restore has written something")
	}
	must(t, p.end(syscall.SIGTERM))
	refused(t, "holds a store", "restore", file, "--data", data, "--encryption-key-file", key)
	refused(t, "no key was given", "check", "--data", data)

	// A restore is how a key is changed or given up.
	run(t, "restore", file, "--data", target, "--backup-key-file", key, "--encryption-key-file", other)
	p = start(t, "serve", "--data", target, "--encryption-key-file", other)
	if got := run(t, "export", "d", "--changes", "--server", p.grpc); got != want || !strings.Contains(got, kept) {
		t.Errorf("got %s, want %s", got, want)
	}
	if found := append(filetest.Holding(t, files, kept), filetest.Holding(t, data, kept)...); len(found) > 0 {
		t.Error("a value is in the clear in", found)
	}
	plain := t.TempDir()
	run(t, "restore", file, "--data", plain, "--backup-key-file", key)
	if len(filetest.Holding(t, plain, kept)) == 0 || len(filetest.Holding(t, plain, erased)) > 0 {
		t.Error("the backup lacks what was kept, or has what was erased")
	}
}
