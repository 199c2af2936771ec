package objectstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/scd/scd/internal/objectstore"
)

func TestDeleteRemovesEmptyDirectories(t *testing.T) {
	r, outside := newRig(t, t.TempDir(), objectstore.S3Config{}), t.TempDir()
	r.must(os.Symlink(outside, r.at("link")))
	r.put("a/b/c", "link/d", "link/e")
	r.lists(r.at("link"), "link/d", "link/e")
	r.must(r.Delete(t.Context(), r.at("a/b/c"), r.at("link/d")))
	r.holds("link/e", "link/e")

	r.must(os.Remove(r.at("link")))
	r.put("f")
	r.must(r.Delete(t.Context(), r.at("f"), filepath.Join(outside, "e")))
	for _, dir := range []string{r.root, outside} {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
			t.Errorf("%s has %v (%v), and should be there and empty", dir, entries, err)
		}
	}
}

func TestWriteWhileDirectoriesAreRemoved(t *testing.T) {
	root := t.TempDir()
	// Two stores share no lock, as two processes do not.
	rigs := []rig{newRig(t, root, objectstore.S3Config{}), newRig(t, root, objectstore.S3Config{})}
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			r := rigs[i%2]
			for range 25 {
				location := r.at(fmt.Sprint("a/b/", i))
				if err := r.PutNew(t.Context(), location, nil); err != nil {
					t.Error(err)
				} else if err := r.Delete(t.Context(), location); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	rigs[0].lists(root)
}
