package objectstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/scd/scd/internal/atomicfile"
)

// A folder is a Store in the file system. An object is written as a draft beside its place, and then given its name.
type folder struct {
	root string
	mode fs.FileMode // of an object

	mu sync.Mutex // held while directories are made or removed
	// durable holds the directories whose own names are synced. That a directory exists does not say so: the process
	// that made it may have crashed.
	durable map[string]bool
}

func newFolder(location string) (Store, error) {
	var err error
	if schemeOf(location) == "" {
		location, err = filepath.Abs(location)
		if err != nil {
			return nil, err
		}
	}
	root, err := Path(location)
	if err != nil {
		return nil, err
	}
	return &folder{root: root, mode: 0o644, durable: map[string]bool{}}, nil
}

// Path returns the clean path of a location that is an absolute path or a file: URL.
func Path(location string) (string, error) {
	path := location
	switch scheme := schemeOf(location); scheme {
	case "":
	case "file":
		path = location[len("file:"):]
		if rest, ok := strings.CutPrefix(path, "//"); ok {
			path = strings.TrimPrefix(rest, "localhost")
		}
	default:
		return "", fmt.Errorf("the store is a folder, and cannot reach a location in %s://", scheme)
	}
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("%q is not an absolute path on this machine", location)
	}
	return filepath.Clean(path), nil
}

// pathFor is Path, unless ctx has ended.
func pathFor(ctx context.Context, location string) (string, error) {
	path, err := Path(location)
	return path, cmp.Or(err, ctx.Err())
}

func (f *folder) isBelowRoot(dir string) bool {
	name, err := filepath.Rel(f.root, dir)
	return err == nil && name != "." && filepath.IsLocal(name)
}

// makeDir is os.MkdirAll, made durable.
func (f *folder) makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if f.durable[dir] || parent == dir {
		return nil
	}
	if err := f.makeDir(parent); err != nil {
		return err
	}
	_, err := os.Stat(dir)
	existed := err == nil
	if !existed {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	// What was there above the root may be another user's, or on a file system that cannot sync.
	if err := atomicfile.SyncDir(parent); err != nil && (!existed || f.isBelowRoot(dir)) {
		return err
	}
	f.durable[dir] = true
	return nil
}

// newDraft starts a file. From then on its directory is not empty, so no Delete removes that.
func (f *folder) newDraft(ctx context.Context, location string) (*draft, error) {
	path, err := pathFor(ctx, location)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for range 100 {
		var file *os.File
		err = f.makeDir(filepath.Dir(path))
		if err == nil {
			file, err = os.OpenFile(path+"."+rand.Text()+DraftSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode)
		}
		if err == nil {
			return &draft{file: file, path: path}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
		clear(f.durable) // another process has removed a directory
	}
	return nil, err
}

func (f *folder) Create(ctx context.Context, location string) (Writer, error) {
	d, err := f.newDraft(ctx, location)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (f *folder) Put(ctx context.Context, location string, content []byte) error {
	return f.put(ctx, location, content, os.Rename)
}

func (f *folder) PutNew(ctx context.Context, location string, content []byte) error {
	return f.put(ctx, location, content, os.Link)
}

func (f *folder) put(ctx context.Context, location string, content []byte, name func(from, to string) error) error {
	d, err := f.newDraft(ctx, location)
	if err != nil {
		return err
	}
	_, _ = d.Write(content) // finish reports a failure
	return d.finish(name)
}

// A draft is a file that does not have its name yet.
type draft struct {
	file  *os.File
	path  string
	err   error // the first failure of Write
	ended bool
}

func (d *draft) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.err = cmp.Or(d.err, err)
	return n, err
}

func (d *draft) Commit() error { return d.finish(os.Rename) }

func (d *draft) finish(name func(from, to string) error) error {
	if err := cmp.Or(d.err, d.file.Sync(), d.file.Close()); err != nil {
		d.Discard()
		return err
	}
	d.ended = true
	err := name(d.file.Name(), d.path)
	_ = os.Remove(d.file.Name()) // only a rename has taken it away
	return cmp.Or(err, syncNearest(filepath.Dir(d.path)))
}

func (d *draft) Discard() {
	if !d.ended {
		d.ended = true
		_ = d.file.Close()
		_ = os.Remove(d.file.Name())
		_ = syncNearest(filepath.Dir(d.path))
	}
}

// syncNearest syncs a directory or, if a Delete has removed it, the directory that has lost it.
func syncNearest(dir string) error {
	err := atomicfile.SyncDir(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return syncNearest(parent)
	}
	return err
}

func (f *folder) Get(ctx context.Context, location string) ([]byte, error) {
	path, err := pathFor(ctx, location)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

type fileReader struct {
	*os.File
	size int64
}

func (r fileReader) Size() int64 { return r.size }

func (f *folder) Open(ctx context.Context, location string) (Reader, error) {
	path, err := pathFor(ctx, location)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return fileReader{file, info.Size()}, nil
}

func (f *folder) List(ctx context.Context, folder string) ([]Object, error) {
	top, err := pathFor(ctx, folder)
	if err != nil {
		return nil, err
	}
	// With the separator, a symbolic link to the folder is followed.
	top = strings.TrimSuffix(top, string(filepath.Separator)) + string(filepath.Separator)
	var objects []Object
	err = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && entry.Type().IsRegular() {
			info, err = entry.Info()
		}
		if info != nil {
			objects = append(objects, Object{within(folder, filepath.ToSlash(path[len(top):])), info.Size(), info.ModTime()})
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return cmp.Or(err, ctx.Err())
	})
	return objects, err
}

func (f *folder) Folders(ctx context.Context, folder string) (names []string, _ error) {
	path, err := pathFor(ctx, folder)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// Delete also removes the directories below the root that are then empty.
func (f *folder) Delete(ctx context.Context, locations ...string) error {
	var failure error
	dirs := map[string]bool{}
	for _, location := range locations {
		path, err := pathFor(ctx, location)
		if err == nil {
			// Also if the file is gone: whoever removed it may not have synced.
			dirs[filepath.Dir(path)] = true
			err = os.Remove(path)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			failure = cmp.Or(failure, err)
		}
	}
	for dir := range dirs {
		failure = cmp.Or(failure, syncNearest(f.removeEmpty(dir)))
	}
	return failure
}

// removeEmpty removes dir and its parents while they are empty, and returns the first that stays.
func (f *folder) removeEmpty(dir string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	// os.Remove would also remove a symbolic link to a directory that is not empty.
	for f.isBelowRoot(dir) && syscall.Rmdir(dir) == nil {
		delete(f.durable, dir)
		dir = filepath.Dir(dir)
	}
	return dir
}
