//go:build cgo

package replicate_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/parquet"
)

type folder struct {
	t              *testing.T
	dir            string
	db             *sql.DB
	validToCurrent string
}

func newFolder(t *testing.T) place { return &folder{t: t, dir: t.TempDir(), db: ducktest.Open(t)} }

func (f *folder) open() replicate.Destination {
	d, err := parquet.New(f.dir)
	must(f.t, err)
	d.OpenEnd, err = replicate.ParseOpenEnd(f.validToCurrent)
	must(f.t, err)
	return d
}

func (f *folder) setValidToCurrent(text string) { f.validToCurrent = text }

func (f *folder) comments(dimension, table string) map[string]string {
	return readComments(f.t, f.db, `SELECT regexp_replace(decode(key), '^description\.?', ''), decode(value)
		FROM parquet_kv_metadata(?)`, filepath.Join(f.dir, dimension, table, "*.parquet"))
}

func (f *folder) tables(s *schema.Schema) (current, history []string) {
	read := func(table string, columns []string) []string {
		from := ducktest.Parquet(filepath.Join(f.dir, s.Name, table))
		if got := ducktest.Columns(f.t, f.db, from); !slices.Equal(got, columns) {
			f.t.Fatal(table, "has the columns", got)
		}
		return ducktest.Rows(f.t, f.db, from)
	}
	current, history = columnsOf(s)
	return read("current", current), read("history", history)
}

func (f *folder) dropHistory(dimension string) {
	must(f.t, os.RemoveAll(filepath.Join(f.dir, dimension, "history")))
}

// tamper has DuckDB write the table's first file anew.
func (f *folder) tamper(dimension, table, statement string) {
	path := filepath.Join(f.dir, dimension, table, "part-000000.parquet")
	_, err := f.db.ExecContext(f.t.Context(),
		"CREATE OR REPLACE TABLE t AS FROM '"+path+"'; "+statement+"; COPY t TO '"+path+"'")
	must(f.t, err)
}

func (f *folder) files() map[string]os.FileInfo {
	paths, err := filepath.Glob(filepath.Join(f.dir, "*", "*", "*"))
	must(f.t, err)
	files := map[string]os.FileInfo{}
	for _, path := range paths {
		files[filepath.ToSlash(path[len(f.dir):])], err = os.Stat(path)
		must(f.t, err)
	}
	return files
}

func TestParquetRewritesOnlyFilesWithChangedKeys(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(9000)...)
	r.syncAndCompare("d")
	before := f.files()
	r.write("d", row{"5000", "1"}, row{"1", "0"})
	r.syncAndCompare("d")
	var rewritten []string
	for name, info := range f.files() {
		if !os.SameFile(info, before[name]) {
			rewritten = append(rewritten, name)
		}
	}
	slices.Sort(rewritten)
	if want := []string{"/d/current/part-000001.parquet", "/d/history/part-000001.parquet"}; len(before) != 6 ||
		!slices.Equal(rewritten, want) {
		t.Fatalf("of %d files, %v were rewritten", len(before), rewritten)
	}
}

func TestParquetColumns(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "Zone Id int", "price decimal(12,2) 6", "j json", "day date")
	r.syncAndCompare("d")
	got := ducktest.Rows(t, f.db, "(SELECT string_agg(column_name || ' ' || column_type, ', ') FROM (DESCRIBE FROM "+
		ducktest.Parquet(f.dir+"/d/history")+"))")
	const zoned = " TIMESTAMP WITH TIME ZONE, "
	want := `"Zone Id BIGINT, price DECIMAL(12,2), current_price DECIMAL(12,2), j JSON, day DATE, ` +
		`scd_version_id VARCHAR, ` +
		"scd_valid_from" + zoned + "scd_valid_to" + zoned + "scd_updated_at" + zoned +
		`scd_is_current BOOLEAN, scd_is_deleted BOOLEAN"`
	if got[0] != want || len(f.files()) != 2 {
		t.Fatal(got, f.files())
	}
}

// Readers skip a file by its statistics, so those must not mislead.
func TestParquetStatistics(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "id int", "f float", "n decimal(9,2)", "s string")
	long := strings.Repeat("z", 5000)
	r.write("d", row{"1", "NaN", "-1", long}, row{"2", "2", "2", ""}, row{"3", "-3", "-300", "é"})
	r.syncAndCompare("d")
	for _, filter := range []string{"f = 2", "f < -1", "n < -2", "n > 0", "s = '" + long + "'", "s = ''", "s = 'é'"} {
		if rows := ducktest.Rows(t, f.db, ducktest.Parquet(f.dir+"/d/current")+" WHERE "+filter); len(rows) != 1 {
			t.Errorf("%.20s finds %d rows", filter, len(rows))
		}
	}
}

func TestParquetRecoversFromASyncThatDiesBeforeItsCheckpoint(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "id int", "a int")
	r.write("d", row{"1", "1"})
	r.syncAndCompare("d")
	checkpoint := filepath.Join(f.dir, "d", "checkpoint.json")
	old, err := os.ReadFile(checkpoint)
	must(t, err)
	r.write("d", row{"1", "2"})
	r.syncAndCompare("d")
	must(t, os.WriteFile(checkpoint, old, 0o600))
	r.write("d", row{"2", "1"})
	r.restart()
	r.syncAndCompare("d")
}

func TestParquetLeavesAStrangersFileAlone(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "id int")
	r.syncAndCompare("d")
	must(t, os.WriteFile(filepath.Join(f.dir, "d", "current", "mine.parquet"), []byte("x"), 0o600))
	if err := r.sync("d"); err == nil || !strings.Contains(err.Error(), "mine.parquet") || len(f.files()) != 3 {
		t.Fatal(err, f.files())
	}
}

func TestParquetAdvisesIcebergWhileSyncsRewriteMostFiles(t *testing.T) {
	r := newRig(t, newFolder(t))
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(50_000)...)
	must(t, r.sync("d"))
	value := 0
	// The dimension has 13 parts.
	advisesAfterRewriting := func(parts int) bool {
		value++
		var rows []row
		for part := range parts {
			rows = append(rows, row{strconv.Itoa(part*4096 + 100), strconv.Itoa(value)})
		}
		r.write("d", rows...)
		must(t, r.sync("d"))
		return strings.Contains(r.status("d").Advice, "--iceberg")
	}
	for range 2 {
		if advisesAfterRewriting(7) {
			t.Fatal("the advice came early")
		}
	}
	r.restart()
	if !advisesAfterRewriting(7) {
		t.Fatal("there is no advice:", r.status("d"))
	}
	r.restart()
	kept := r.status("d").Advice
	must(t, r.sync("d"))
	if s := r.status("d"); kept == "" || s.Advice != kept || s.State != replicate.OK {
		t.Fatalf("a restart kept %q, and a sync of nothing left %+v", kept, s)
	}
	if advisesAfterRewriting(6) || advisesAfterRewriting(7) {
		t.Fatal("the advice outlasts its cause")
	}
}
