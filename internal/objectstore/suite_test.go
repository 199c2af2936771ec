package objectstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/internal/testutil/s3test"
)

// A rig is a Store and an empty folder in it.
type rig struct {
	*testing.T
	objectstore.Store
	root, scratch string
}

func newRig(t *testing.T, root string, config objectstore.S3Config) rig {
	t.Helper()
	r := rig{T: t, root: root, scratch: t.TempDir()}
	var err error
	r.Store, err = objectstore.New(root, config, r.scratch)
	r.must(err)
	return r
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// refused wants an error with a text, which does not claim that an object is there or is not.
func (r rig) refused(err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), s3test.Secret) ||
		errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		r.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func (r rig) at(name string) string { return r.root + "/" + name }

func (r rig) put(names ...string) {
	r.Helper()
	for _, name := range names {
		r.must(r.Put(r.Context(), r.at(name), []byte(name)))
	}
}

func (r rig) holds(name, want string) {
	r.Helper()
	if got, err := r.Get(r.Context(), r.at(name)); err != nil || string(got) != want {
		r.Errorf("%s holds %.40q (%v), want %.40q", name, got, err, want)
	}
}

func (r rig) lists(folder string, want ...string) {
	r.Helper()
	objects, err := r.List(r.Context(), folder)
	r.must(err)
	var got []string
	for _, o := range objects {
		got = append(got, strings.TrimPrefix(o.Location, r.root+"/"))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		r.Errorf("%s lists %q, want %q", folder, got, want)
	}
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func TestStores(t *testing.T) {
	for kind, start := range map[string]func(*testing.T) rig{
		"path": func(t *testing.T) rig { return newRig(t, filepath.Join(t.TempDir(), "a", "b"), objectstore.S3Config{}) },
		"file": func(t *testing.T) rig { return newRig(t, "file://"+t.TempDir(), objectstore.S3Config{}) },
		"s3": func(t *testing.T) rig {
			root, config := s3test.Start(t)
			return newRig(t, root, config)
		},
	} {
		for name, test := range map[string]func(rig){
			"put": testPut, "missing": testMissing, "race": testRace, "create": testCreate, "discard": testDiscard,
			"list and delete": testListAndDelete, "canceled": testCanceled,
		} {
			t.Run(kind+"/"+name, func(t *testing.T) { test(start(t)) })
		}
	}
}

func testPut(r rig) {
	const name = "a b/ü%20+?#&.json"
	r.must(r.PutNew(r.Context(), r.at(name), []byte("first")))
	for _, content := range []string{"first", "second"} {
		if err := r.PutNew(r.Context(), r.at(name), []byte(content)); !errors.Is(err, fs.ErrExist) {
			r.Errorf("PutNew of %s over an object: %v", content, err)
		}
	}
	r.holds(name, "first")
	r.must(r.Put(r.Context(), r.at(name), nil))
	r.holds(name, "")
	r.lists(r.root, name)
}

func testMissing(r rig) {
	_, getErr := r.Get(r.Context(), r.at("no/such"))
	_, openErr := r.Open(r.Context(), r.at("no/such"))
	if !errors.Is(getErr, fs.ErrNotExist) || !errors.Is(openErr, fs.ErrNotExist) {
		r.Errorf("Get: %v; Open: %v", getErr, openErr)
	}
	r.lists(r.at("no"))
	r.must(r.Delete(r.Context(), r.at("no/such")))
	r.must(r.Delete(r.Context()))
}

func testRace(r rig) {
	errs := make([]error, 8)
	var writers sync.WaitGroup
	for i := range errs {
		writers.Go(func() { errs[i] = r.PutNew(r.Context(), r.at("m/v1"), fmt.Append(nil, i)) })
	}
	writers.Wait()
	winner := slices.Index(errs, nil)
	for i, err := range errs {
		if i != winner && !errors.Is(err, fs.ErrExist) {
			r.Errorf("writer %d won, and writer %d got %v", winner, i, err)
		}
	}
	r.holds("m/v1", fmt.Sprint(winner))
	r.lists(r.root, "m/v1")
}

func testCreate(r rig) {
	for _, size := range []int{0, 100, 256<<10 + 1, 2<<20 + 7} {
		name, content := fmt.Sprint("data/", size), noise(size)
		w, err := r.Create(r.Context(), r.at(name))
		r.must(err)
		for part := range slices.Chunk(content, 300_000) {
			_, err = w.Write(part)
			r.must(err)
		}
		if _, err := r.Get(r.Context(), r.at(name)); !errors.Is(err, fs.ErrNotExist) {
			r.Errorf("before Commit: %v", err)
		}
		if files, _ := os.ReadDir(r.scratch); len(files) > 0 {
			r.Errorf("a crash would leave %v", files)
		}
		r.must(w.Commit())
		w.Discard()
		r.holds(name, string(content))

		object, err := r.Open(r.Context(), r.at(name))
		r.must(err)
		if object.Size() != int64(size) {
			r.Errorf("the size is %d, want %d", object.Size(), size)
		}
		if size <= 100 {
			r.must(iotest.TestReader(io.NewSectionReader(object, 0, object.Size()), content))
		}
		for _, offset := range []int{0, 256<<10 - 10, size / 2, max(0, size-10), size, size + 1} {
			got, want := make([]byte, 50), content[min(offset, size):min(offset+50, size)]
			n, err := object.ReadAt(got, int64(offset))
			if !bytes.Equal(got[:n], want) || n == 50 && err != nil || n < 50 && !errors.Is(err, io.EOF) {
				r.Errorf("at %d of %d: %d bytes, %v", offset, size, n, err)
			}
		}
		r.must(object.Close())
	}
}

func testDiscard(r rig) {
	w, err := r.Create(r.Context(), r.at("data/a"))
	r.must(err)
	_, err = w.Write(noise(1<<20 + 1))
	r.must(err)
	w.Discard()
	if w.Commit() == nil {
		r.Error("Commit succeeded after Discard")
	}
	r.lists(r.root)
}

func testListAndDelete(r rig) {
	r.put("t/a", "t/d/e/b", "t_history/c")
	r.lists(r.at("t"), "t/a", "t/d/e/b")
	r.lists(r.at("t/"), "t/a", "t/d/e/b")
	for folder, want := range map[string]string{r.root: "t t_history", r.at("t/"): "d", r.at("none"): ""} {
		if names, err := r.Folders(r.Context(), folder); err != nil || strings.Join(names, " ") != want {
			r.Errorf("the folders in %s are %v, %v", folder, names, err)
		}
	}
	objects, err := r.List(r.Context(), r.at("t/d"))
	if err != nil || len(objects) != 1 || objects[0].Size != 7 || time.Since(objects[0].Modified).Abs() > time.Hour {
		r.Errorf("got %v, %v", objects, err)
	}
	r.must(r.Delete(r.Context(), r.at("t/d/e/b"), r.at("t/gone"), r.at("t_history/c")))
	r.lists(r.root, "t/a")
	r.put("t/d/e/b")
	r.holds("t/d/e/b", "t/d/e/b")
}

func testCanceled(r rig) {
	r.put("a")
	ctx, cancel := context.WithCancel(r.Context())
	cancel()
	for _, err := range []error{r.Put(ctx, r.at("b"), nil), r.PutNew(ctx, r.at("b"), nil), r.Delete(ctx, r.at("a"))} {
		if !errors.Is(err, context.Canceled) {
			r.Errorf("got %v", err)
		}
	}
	r.lists(r.root, "a")
}

func TestLocations(t *testing.T) {
	bucket, config := s3test.Start(t)
	local, remote := newRig(t, t.TempDir(), objectstore.S3Config{}), newRig(t, bucket, config)
	for location, text := range map[string]string{
		"": "empty", "gs://lake/a": "gs:// is not supported", "s3:/lake": "s3://BUCKET/PATH", "s3://": "s3://BUCKET/PATH",
		"s3://id:" + s3test.Secret + "@lake": "no user", "file://host/a": "not an absolute path",
	} {
		_, err := objectstore.New(location, config, "")
		local.refused(err, text)
	}
	local.refused(local.Put(t.Context(), remote.at("a"), nil), "the store is a folder")
	local.refused(local.Put(t.Context(), "relative", nil), "not an absolute path")
	remote.refused(remote.Put(t.Context(), local.at("a"), nil), "the store is in S3")
	remote.refused(remote.Delete(t.Context(), "gs://lake/a"), "gs://")
	remote.refused(remote.Put(t.Context(), "s3://lake/", nil), "is a bucket")

	for _, prefix := range []string{"file:", "file://", "file://localhost"} {
		local.must(local.Put(t.Context(), prefix+local.at("a"), []byte(prefix)))
		local.holds("a", prefix)
	}
	remote.must(remote.Put(t.Context(), "s3a://other/a", nil))
	remote.lists("s3a://other", "s3a://other/a")
	remote.lists("s3://other/", "s3://other/a")
}
