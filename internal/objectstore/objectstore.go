// Package objectstore keeps whole files in a folder, or in S3 and its compatibles.
//
// A location is an absolute path, a file: URL or an s3:// URL. Nothing in it is escaped.
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
)

// New returns a Store for the kind of location given, and connects to nothing. The Store takes any location of that
// kind. S3 needs a scratch folder for large objects on their way up; the default is the system's.
func New(location string, s3 S3Config, scratch string) (Store, error) {
	switch scheme := schemeOf(location); {
	case location == "":
		return nil, errors.New("the location is empty")
	case IsFolder(location):
		return newFolder(location)
	case isS3(scheme):
		return newS3(location, s3, scratch)
	default:
		return nil, fmt.Errorf("%s:// is not supported: use a folder, or an s3:// URL", scheme)
	}
}

// NewPrivate is New, but in a folder only their owner can read the objects.
func NewPrivate(location string, s3 S3Config, scratch string) (Store, error) {
	s, err := New(location, s3, scratch)
	if f, ok := s.(*folder); ok {
		f.mode = 0o600
	}
	return s, err
}

// IsFolder reports whether a location is a path, also a relative one, or a file: URL.
func IsFolder(location string) bool {
	scheme := schemeOf(location)
	return scheme == "" || scheme == "file"
}

// IsPath reports whether a location is no URL.
func IsPath(location string) bool { return schemeOf(location) == "" }

// One slash is enough: Hadoop writes file:/a, and s3:/a is a slip that must not become a folder.
var schemeForm = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]+):/`)

// schemeOf returns a URL's scheme in lower case, or nothing for a path.
func schemeOf(location string) string {
	if match := schemeForm.FindStringSubmatch(location); match != nil {
		return strings.ToLower(match[1])
	}
	return ""
}

// within returns the location of an object, given its name below a folder.
func within(folder, name string) string { return strings.TrimSuffix(folder, "/") + "/" + name }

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
	// Folders returns, in order, the names of the folders right below a folder. They may be empty.
	Folders(ctx context.Context, folder string) ([]string, error)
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
