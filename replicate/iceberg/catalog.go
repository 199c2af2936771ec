package iceberg

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// A catalog knows each table's current metadata, and changes it atomically.
type catalog interface {
	// load returns metadata that is nil if there is no such table.
	load(ctx context.Context, name string) (metadata, error)
	// createNamespace does nothing if that exists.
	createNamespace(ctx context.Context) error
	// create numbers the fields from 1 on. If the table exists by then, it does nothing.
	create(ctx context.Context, name string, fields *iceberg.Schema, properties iceberg.Properties) error
	// commit fails if the table's rows or columns have changed since base was loaded. After an error that is not
	// errNotCommitted, the commit may have succeeded, or may still succeed.
	commit(ctx context.Context, name string, base metadata, updates []table.Update) (metadata, error)
	// drop leaves the manifests and the data files.
	drop(ctx context.Context, name string) error
	close()
}

// metadata is the content of a metadata file, and its location.
type metadata struct {
	table.Metadata
	file string
}

var (
	errNotCommitted = errors.New("the commit was refused")
	errConflict     = errors.New("another writer has changed the table")
)

// keptMetadataFiles is how many a table keeps besides its current one.
const keptMetadataFiles = 10
