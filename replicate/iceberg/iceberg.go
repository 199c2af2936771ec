// Package iceberg is the destination that is a namespace of Apache Iceberg tables, in a folder or in S3.
//
// A sync adds one snapshot to each of a dimension's two tables, in one commit for each, history first. The commit has
// the checkpoint (state.go), and succeeds only if the table is still as the sync found it. So a sync that is repeated,
// or that races with another, can neither lose a row nor write one twice.
//
// For example, key 7 has changed from March on:
//
//  1. Its versions that end in March or later go to a new data file (datafile.go).
//  2. The rows that they replace are found (search.go), and their positions are marked as deleted (deletes.go).
//  3. Files with many deleted rows are rewritten, and small ones are merged (compact.go).
//  4. The snapshot's manifests are written (manifest.go). The commit adds it and expires old ones (commit.go).
//  5. The files that no snapshot needs any more are deleted (orphans.go).
//
// Data files are sorted by key id, which they hold in a column that is not in the table's schema. Readers choose
// columns by field id, so they pass over that one as they do over a dropped column.
package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/replicate"
)

// Config is the iceberg section of the config file. docs/reference/configuration.md describes its keys.
type Config struct {
	Warehouse      string               `yaml:"warehouse"`
	Namespace      string               `yaml:"namespace"`
	FormatVersion  int                  `yaml:"format_version"`
	KeepSnapshots  *int                 `yaml:"keep_snapshots"`
	ValidToCurrent string               `yaml:"valid_to_current"`
	S3             objectstore.S3Config `yaml:"s3"`
	Catalog        RESTConfig           `yaml:"catalog"`

	// Scratch is a folder for files on their way to S3.
	Scratch string `yaml:"-"`
	// Limits are smaller in tests. They are DefaultLimits if zero.
	Limits Limits `yaml:"-"`
}

// Paths returns the settings that name a local file or folder.
func (c *Config) Paths() []*string {
	paths := append(c.S3.Paths(), &c.Catalog.TokenFile, &c.Catalog.ClientSecretFile, &c.Catalog.CAFile)
	if objectstore.IsPath(c.Warehouse) {
		paths = append(paths, &c.Warehouse)
	}
	return paths
}

// DefaultNamespace is the namespace unless the config has another.
const DefaultNamespace = "scd"

const defaultKeepSnapshots = 50

// A Destination implements replicate.Destination.
type Destination struct {
	objects       objectstore.Store
	rest          RESTConfig
	namespace     string
	root          string // the namespace's location
	formatVersion int
	keepSnapshots int
	openEnd       schema.Value
	limits        Limits
	term          store.LeaseTerm

	// swept has the names of the tables that have no orphans, as far as this process knows.
	swept sync.Map
}

var namespaceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// New checks the settings, and connects to nothing.
func New(c Config) (d *Destination, err error) {
	d = &Destination{
		rest: c.Catalog, namespace: cmp.Or(c.Namespace, DefaultNamespace), formatVersion: cmp.Or(c.FormatVersion, 2),
		keepSnapshots: *cmp.Or(c.KeepSnapshots, new(defaultKeepSnapshots)), limits: cmp.Or(c.Limits, DefaultLimits),
	}
	switch {
	case c.Warehouse == "":
		return nil, errors.New("warehouse must be set, to a folder or an s3:// URL")
	case objectstore.IsFolder(c.Warehouse) && c.S3 != objectstore.S3Config{}:
		return nil, fmt.Errorf("s3 is set, but the warehouse %s is a folder: give it as s3://BUCKET/PATH", c.Warehouse)
	case !namespaceName.MatchString(d.namespace):
		return nil, fmt.Errorf("namespace: %s is not a name of letters, digits, _ and -", quote.Text(d.namespace))
	case d.formatVersion != 2 && d.formatVersion != 3:
		return nil, fmt.Errorf("format_version: %d is not 2 or 3", d.formatVersion)
	case d.keepSnapshots < 2 || d.keepSnapshots > 10_000:
		return nil, fmt.Errorf("keep_snapshots: %d is not from 2 to 10000", d.keepSnapshots)
	}
	if err := c.Catalog.check(); err != nil {
		return nil, fmt.Errorf("catalog: %w", err)
	}
	d.openEnd, err = replicate.ParseOpenEnd(c.ValidToCurrent)
	if err == nil && objectstore.IsPath(c.Warehouse) { // a table names its files by absolute paths
		c.Warehouse, err = filepath.Abs(c.Warehouse)
	}
	if err != nil {
		return nil, err
	}
	d.root = strings.TrimRight(c.Warehouse, "/") + "/" + d.namespace
	d.objects, err = objectstore.New(c.Warehouse, c.S3, c.Scratch)
	return d, err
}

// IsLocal is for replicate.Target.Local.
func (d *Destination) IsLocal() bool { return objectstore.IsFolder(d.root) && d.rest.URL == "" }

// Begin implements replicate.Fenced.
func (d *Destination) Begin(term store.LeaseTerm) {
	d.term = term
	d.swept.Clear()
}

// Open implements replicate.Destination.
func (d *Destination) Open(ctx context.Context, identity string) (_ replicate.Session, err error) {
	s := &session{Destination: d, store: identity, catalog: pathCatalog{d}, inspected: map[string]tables{}}
	if d.rest.URL != "" {
		s.catalog, err = openREST(ctx, d)
	}
	return s, err
}
