// Package objectstore keeps whole files in a folder, or in S3 and its compatibles.
//
// A location is an absolute path, a file: URL or an s3:// URL. Nothing in it is escaped.
package objectstore

import (
	"context"
	"io"
	"time"
)

// A Store is safe for concurrent use. Whatever it has reported as done survives a power cut.
// The error for an object that is not there wraps fs.ErrNotExist.
type Store interface {
	// Create starts an object. Nothing is at its location before Commit.
	Create(ctx context.Context, location string) (Writer, error)
	// Put writes a small object, in place of any that is there.
	Put(ctx context.Context, location string, content []byte) error
	// PutNew is Put, but fails with fs.ErrExist if there is an object. Of several that race, at most one succeeds.
	PutNew(ctx context.Context, location string, content []byte) error
	// Get reads a small object.
	Get(ctx context.Context, location string) ([]byte, error)
	// Open is for reading parts of a large object. The Reader keeps using ctx.
	Open(ctx context.Context, location string) (Reader, error)
	// List returns the objects under a folder, at any depth, or none if there is no such folder. Their locations
	// start with the folder as given. A write that a crash cut short may have left one whose name ends in DraftSuffix.
	List(ctx context.Context, folder string) ([]Object, error)
	// Delete removes objects, in no order. One that is not there is no error.
	Delete(ctx context.Context, locations ...string) error
}

// DraftSuffix ends the name of a file that is being written. That name starts with the object's own.
const DraftSuffix = ".tmp"

// A Writer writes one object.
type Writer interface {
	io.Writer
	// Commit makes the object appear, whole.
	Commit() error
	// Discard leaves no trace of the object. It does nothing after Commit.
	Discard()
}

// A Reader reads one object.
type Reader interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// An Object is an entry of a listing.
type Object struct {
	Location string
	Size     int64
	Modified time.Time
}
