//go:build cgo

package replicate_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/replicate"
	destination "github.com/scd/scd/replicate/iceberg"
)

// A lake is the place of Iceberg tables in a folder. It reads and alters them as another engine would, through the
// library's own scans and writers, which the destination does not use.
type lake struct {
	t       *testing.T
	config  destination.Config
	catalog table.CatalogIO
	server  *restServer // if the tables are in a catalog
	db      *sql.DB
}

const (
	byPath    = false
	inCatalog = true
)

// newLake has limits that a few rows reach.
func newLake(t *testing.T, formatVersion int, hasCatalog bool) *lake {
	l := &lake{t: t, db: ducktest.Open(t), config: destination.Config{
		Warehouse: t.TempDir(), FormatVersion: formatVersion, KeepSnapshots: new(4),
		Limits: destination.Limits{
			FileRows: 24, FileBytes: 1 << 20, SmallFiles: 3, DeletedRows: 3, ManifestEntries: 4, ComparedKeys: 1 << 20,
		},
	}}
	l.catalog = hints{&l.config}
	if hasCatalog {
		l.server = startRESTServer(t)
		l.config.Catalog.URL = l.server.URL
		client, err := rest.NewCatalog(t.Context(), "test", l.server.URL)
		must(t, err)
		l.catalog = client
	}
	return l
}

func (l *lake) open() replicate.Destination {
	d, err := destination.New(l.config)
	must(l.t, err)
	return d
}

func (l *lake) isLocal() bool                 { return l.server == nil }
func (l *lake) setValidToCurrent(text string) { l.config.ValidToCurrent = text }

func tableName(dimension, which string) string {
	if which == "history" {
		return dimension + schema.HistorySuffix
	}
	return dimension
}

func (l *lake) load(name string) *table.Table {
	l.t.Helper()
	loaded, err := l.catalog.LoadTable(l.t.Context(), table.Identifier{"scd", name})
	must(l.t, err)
	return loaded
}

func (l *lake) comments(dimension, which string) map[string]string {
	loaded := l.load(tableName(dimension, which))
	comments := map[string]string{}
	if comment := loaded.Properties()["comment"]; comment != "" {
		comments[""] = comment
	}
	for _, field := range loaded.Schema().Fields() {
		if field.Doc != "" {
			comments[field.Name] = field.Doc
		}
	}
	return comments
}

// export scans a table into a Parquet file.
func (l *lake) export(loaded *table.Table, options ...table.ScanOption) (path string) {
	l.t.Helper()
	rows, err := loaded.Scan(options...).ToArrowTable(l.t.Context())
	must(l.t, err)
	defer rows.Release()
	var file bytes.Buffer
	must(l.t, pqarrow.WriteTable(rows, &file, 1<<20, nil, pqarrow.DefaultWriterProps()))
	path = filepath.Join(l.t.TempDir(), "rows.parquet")
	must(l.t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func (l *lake) rows(s *schema.Schema, name string, columns []string, options ...table.ScanOption) []string {
	l.t.Helper()
	from := "read_parquet('" + l.export(l.load(name), options...) + "')"
	if got := ducktest.Columns(l.t, l.db, from); !slices.Equal(got, columns) {
		l.t.Fatal(name, "has the columns", got)
	}
	for _, f := range s.Fields {
		if f.Type.Kind == schema.JSON {
			from = fmt.Sprintf(`(SELECT * REPLACE ("%[1]s"::JSON AS "%[1]s") FROM %s)`, f.Name, from)
		}
	}
	return ducktest.Rows(l.t, l.db, from)
}

func (l *lake) tables(s *schema.Schema) (current, history []string) {
	l.t.Helper()
	current, history = columnsOf(s)
	return l.rows(s, s.Name, current), l.rows(s, s.Name+schema.HistorySuffix, history)
}

// files returns the paths of the files in a folder of the namespace, at any depth.
func (l *lake) files(folder string) (paths []string) {
	top := filepath.Join(l.config.Warehouse, "scd", folder)
	_ = filepath.WalkDir(top, func(path string, e fs.DirEntry, _ error) error {
		if e != nil && e.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func (l *lake) holds(dimension string) bool {
	suppressions := slices.ContainsFunc(l.files("_scd"), func(path string) bool {
		return strings.HasPrefix(filepath.Base(path), dimension+"-")
	})
	return suppressions || len(l.files(dimension))+len(l.files(dimension+schema.HistorySuffix)) > 0
}

// traces decodes each file, since its text may be compressed. A bound may have only a text's first 15 bytes.
func (l *lake) traces(text string) (found []string) {
	for _, path := range l.files("") {
		content, err := os.ReadFile(path)
		must(l.t, err)
		decoded := string(content)
		if strings.HasSuffix(path, ".parquet") {
			decoded += strings.Join(ducktest.Rows(l.t, l.db, "read_parquet('"+path+"')"), "")
		} else if strings.HasSuffix(path, ".avro") {
			decoded += bounds(content)
		}
		if strings.Contains(decoded, text[:min(len(text), 15)]) {
			found = append(found, path)
		}
	}
	return found
}

// bounds returns those in a manifest, and nothing for a list of manifests.
func bounds(content []byte) (all string) {
	for _, kind := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		for version := 2; version <= 3; version++ {
			manifest := iceberg.NewManifestFile(version, "", 0, 0, 0).Content(kind).Build()
			entries, _ := iceberg.ReadManifest(manifest, bytes.NewReader(content), false)
			for _, e := range entries {
				for id, lower := range e.DataFile().LowerBoundValues() {
					all += string(lower) + string(e.DataFile().UpperBoundValues()[id])
				}
			}
		}
	}
	return all
}

func (l *lake) dropHistory(dimension string) {
	name := dimension + schema.HistorySuffix
	if client, hasCatalog := l.catalog.(*rest.Catalog); hasCatalog {
		must(l.t, client.DropTable(l.t.Context(), table.Identifier{"scd", name}))
	}
	must(l.t, os.RemoveAll(filepath.Join(l.config.Warehouse, "scd", name)))
}

func (l *lake) dropSuppressions() {
	must(l.t, os.RemoveAll(filepath.Join(l.config.Warehouse, "scd", "_scd")))
}

// tamper has DuckDB change the rows, and the library overwrite the table with them.
func (l *lake) tamper(dimension, which, statement string) {
	loaded := l.load(tableName(dimension, which))
	path := l.export(loaded)
	_, err := l.db.ExecContext(l.t.Context(),
		"CREATE OR REPLACE TABLE t AS FROM '"+path+"'; "+statement+"; COPY t TO '"+path+"'")
	must(l.t, err)
	content, err := os.ReadFile(path)
	must(l.t, err)
	rows, err := pqarrow.ReadTable(l.t.Context(), bytes.NewReader(content), nil, pqarrow.ArrowReadProperties{},
		memory.DefaultAllocator)
	must(l.t, err)
	// DuckDB has written no field ids, so the columns go by name.
	var fields []arrow.Field
	var columns []arrow.Column
	for i, field := range rows.Schema().Fields() {
		field.Metadata = arrow.Metadata{}
		fields, columns = append(fields, field), append(columns, *arrow.NewColumn(field, rows.Column(i).Data()))
	}
	named := array.NewTable(arrow.NewSchema(fields, nil), columns, rows.NumRows())
	_, err = loaded.OverwriteTable(l.t.Context(), named, 1<<20, nil)
	must(l.t, err)
}
