//go:build cgo

package replicate_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/replicate"
	destination "github.com/scd/scd/replicate/iceberg"
)

// inBothVersions runs a test on version 2 by path, and on version 3 in a catalog.
func inBothVersions(t *testing.T, test func(*testing.T, *rig, *lake)) {
	t.Parallel()
	for version := 2; version <= 3; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			t.Parallel()
			l := newLake(t, version, version == 3)
			test(t, newRig(t, l), l)
		})
	}
}

// fillLake syncs a dimension d whose tables have two full data files each.
func (r *rig) fillLake() {
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(48)...)
	must(r.t, r.sync("d"))
}

func (r *rig) syncAs(action replicate.Action, reason string) {
	r.t.Helper()
	if result := r.syncAndCompare("d"); result.Action != action || !strings.Contains(result.Reason, reason) {
		r.t.Fatalf("%+v", result)
	}
}

// plan returns the data files of a table, and their delete files.
func (l *lake) plan(name string) (data []string, deletes []iceberg.DataFile) {
	tasks, err := l.load(name).Scan().PlanFiles(l.t.Context())
	must(l.t, err)
	for _, task := range tasks {
		data = append(data, task.File.FilePath())
		deletes = slices.Concat(deletes, task.DeleteFiles, task.DeletionVectorFiles, task.EqualityDeleteFiles)
	}
	slices.Sort(data)
	return data, deletes
}

// commit makes updates as another engine.
func (l *lake) commit(name string, updates ...table.Update) {
	_, _, err := l.catalog.CommitTable(l.t.Context(), table.Identifier{"scd", name}, nil, updates)
	must(l.t, err)
}

// compact has the library rewrite all of a table's files, and expire the older snapshots.
func (l *lake) compact(name string) {
	loaded := l.load(name)
	tasks, err := loaded.Scan().PlanFiles(l.t.Context())
	must(l.t, err)
	transaction := loaded.NewTransaction()
	_, err = transaction.RewriteDataFiles(l.t.Context(), []table.CompactionTaskGroup{{Tasks: tasks}},
		table.RewriteDataFilesOptions{})
	must(l.t, err)
	_, err = transaction.Commit(l.t.Context())
	must(l.t, err)
	l.commit(name, table.NewRemoveSnapshotsUpdate([]int64{loaded.CurrentSnapshot().SnapshotID}, false))
}

func TestIcebergDeletesRowsByPosition(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		r.fillLake()
		first, _ := l.plan("d_history")
		for i, key := range []string{"3", "4"} {
			r.write("d", row{key, "1"})
			r.syncAs(replicate.Incremental, "")
			data, deletes := l.plan("d_history")
			format := []iceberg.FileFormat{iceberg.ParquetFile, iceberg.PuffinFile}[l.config.FormatVersion-2]
			if len(data) != 3+i || !slices.Contains(data, first[0]) || !slices.Contains(data, first[1]) ||
				len(deletes) != 1 || deletes[0].FileFormat() != format || deletes[0].Count() != int64(i+1) ||
				deletes[0].ContentType() != iceberg.EntryContentPosDeletes {
				t.Fatal(data, deletes)
			}
		}
		current, history := l.load("d"), l.load("d_history")
		id := current.CurrentSnapshot().SnapshotID
		if history.CurrentSnapshot().SnapshotID != id || len(history.Metadata().Snapshots()) != 3 ||
			current.Properties()["scd.snapshot-id"] != strconv.FormatInt(id, 10) {
			t.Fatal(current.Properties(), history.Metadata().Snapshots())
		}
	})
}

func TestSlowIcebergAltersColumnsByFieldID(t *testing.T) {
	slow.SkipUnlessAsked(t)
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		r.define("d", 1, "id int", "a decimal(4,1)", "b string", "_scd_key_id int")
		r.write("d", row{"1", "-1.5", "x", "7"}, row{"2", "2", "y", "8"})
		must(t, r.sync("d"))
		files, _ := l.plan("d")
		identity := l.load("d").Metadata().TableUUID()
		for _, columns := range [][]string{
			{"id int", "a decimal(4,1)", "b string", "_scd_key_id int", "c date"},
			{"id int", "c date", "was<b string", "a decimal(12,1)", "_scd_key_id int"},
			{"id int", "c date", "was string", "a decimal(30,1)", "_scd_key_id int", "b bool 1"},
		} {
			r.define("d", 1, columns...)
			r.syncAs(replicate.Incremental, "")
			if now, _ := l.plan("d"); !slices.Equal(now, files) {
				t.Fatal(columns, "has rewritten a file")
			}
		}
		r.define("d", 1, "id int", "c date", "a decimal(30,1)", "b bool")
		r.syncAs(replicate.Resync, "")
		if now, _ := l.plan("d"); !slices.Equal(now, files) {
			t.Fatal("dropping a column has rewritten a file")
		}
		// Without this column, two versions of a key are one.
		r.write("d", row{"1", nil, "-1.5", "true"})
		must(t, r.sync("d"))
		r.define("d", 1, "id int", "c date", "a decimal(30,1)")
		if result := r.syncAndCompare("d"); result.Action != replicate.Resync || result.Written != 1 {
			t.Fatalf("%+v", result)
		}
		r.define("d", 1, "id int", "c date", "a decimal(31,2)", "was string")
		r.syncAs(replicate.Full, "needs a new field")

		// Another engine drops a column.
		fields := l.load("d").Schema().Fields()
		l.commit("d", table.NewAddSchemaUpdate(iceberg.NewSchema(99, slices.Delete(fields, 2, 3)...)),
			table.NewSetCurrentSchemaUpdate(-1))
		r.restart()
		r.syncAs(replicate.Full, "needs a new field")
		if l.load("d").Metadata().TableUUID() != identity {
			t.Fatal("the table is another")
		}
	})
}

func TestSlowIcebergLooksAfterItself(t *testing.T) {
	slow.SkipUnlessAsked(t)
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		r.fillLake()
		tagged := l.load("d").CurrentSnapshot().SnapshotID
		l.commit("d", table.NewSetSnapshotRefUpdate("audit", tagged, table.TagRef, 0, 0, 0))
		stranger := filepath.Join(l.config.Warehouse, "scd", "d", "data", "00000-0-mine.parquet")
		must(t, os.WriteFile(stranger, nil, 0o600))
		s, err := r.engine.Dimension(t.Context(), "d")
		must(t, err)
		columns, _ := columnsOf(s)
		want := map[int64][]string{}
		want[tagged], _ = r.expected("d")
		for i := range 30 {
			r.write("d", row{fmt.Sprint(i * 7 % 48), fmt.Sprint(i + 1)})
			must(t, r.sync("d"))
			want[l.load("d").CurrentSnapshot().SnapshotID], _ = r.expected("d")
			// Each sync writes five files or more.
			if data, _ := l.plan("d"); len(data) > 10 || len(l.files("d")) > 75 {
				t.Fatalf("after %d syncs there are %d data files among %d", i, len(data), len(l.files("d")))
			}
		}
		r.compare("d")
		kept := l.load("d").Metadata().Snapshots()
		for _, snapshot := range kept {
			if !slices.Equal(l.rows(s, "d", columns, table.WithSnapshotID(snapshot.SnapshotID)), want[snapshot.SnapshotID]) {
				t.Error("a kept snapshot has other rows than it had")
			}
		}
		if _, err := os.Stat(stranger); err != nil || len(kept) < 5 || len(kept) > 6 || kept[0].SnapshotID != tagged {
			t.Fatal(len(kept), err)
		}
	})
}

func TestIcebergKeepsTheIDsOfRowsThatMove(t *testing.T) {
	t.Parallel()
	l := newLake(t, 3, byPath)
	r := newRig(t, l)
	r.fillLake()
	lineage := func() []string {
		return ducktest.Rows(t, l.db, "(SELECT id, _row_id, _last_updated_sequence_number FROM '"+
			l.export(l.load("d"), table.WithRowLineage())+"' WHERE id >= 10)")
	}
	before := lineage()
	files, _ := l.plan("d")
	for _, rows := range [][]row{{{"0", "1"}, {"1", "1"}, {"2", "1"}, {"3", "1"}}, {{"4", "1"}, {"5", "1"}}} {
		r.write("d", rows...)
		r.syncAs(replicate.Incremental, "")
	}
	now, _ := l.plan("d")
	if (slices.Contains(now, files[0]) && slices.Contains(now, files[1])) || !slices.Equal(lineage(), before) {
		t.Fatal(before, lineage())
	}
}

func TestIcebergErasesFromEveryFile(t *testing.T) {
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		least, value := "!"+rand.Text(), rand.Text()
		r.define("d", 1, "id string", "a string")
		r.write("d", append(manyRows(47), row{least, value})...)
		must(t, r.sync("d"))
		l.commit("d", table.NewSetSnapshotRefUpdate("audit", l.load("d").CurrentSnapshot().SnapshotID, table.TagRef, 0, 0, 0))
		// In the current table, the key is left only in a deleted row.
		r.clock++
		r.commit("d", change.Change{Op: timeline.Delete, Time: new(r.clock), Values: cells(row{least})})
		must(t, r.sync("d"))
		files, _ := l.plan("d")
		traces := l.traces(least)
		if !slices.ContainsFunc(traces, func(f string) bool { return filepath.Ext(f) == ".avro" }) {
			t.Fatal("no manifest has the key:", traces)
		}
		r.erase("d", least)
		r.syncAs(replicate.Incremental, "")
		r.wantNoTrace([]string{least, value})
		if now, _ := l.plan("d"); slices.Contains(now, files[0]) == slices.Contains(now, files[1]) {
			t.Fatal("not only the key's file was rewritten")
		}
	})
}

func TestIcebergErasesAKeyThatRetentionHasRemoved(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	r := newRig(t, l)
	key := rand.Text()
	r.define("d", 1, "id string", "a int")
	r.alter(func(d *schema.Definition) { d.Retain = "1h" })
	r.write("d", append(manyRows(5), row{key})...)
	must(t, r.sync("d"))
	r.clock++
	r.commit("d", change.Change{Op: timeline.Delete, Time: new(r.clock), Values: cells(row{key})})
	for minutes := 59; minutes > 51; minutes-- {
		must(t, r.sync("d"))
		r.now.Set(schema.Time(60-minutes) * anHour * 3 / 4)
		r.clock = r.engine.Now()
		r.write("d", row{"0"})                                                      // the log keeps its last batch
		r.alter(func(d *schema.Definition) { d.Retain = fmt.Sprint(minutes, "m") }) // which runs a pass
	}
	must(t, r.sync("d"))
	found, err := r.engine.CountErased(t.Context(), "d", [][]schema.Literal{{{Kind: schema.String, Text: key}}})
	if err != nil || found.Keys > 0 || len(l.traces(key)) == 0 {
		t.Fatal(found, err)
	}
	r.erase("d", key)
	r.syncAndCompare("d")
	r.wantNoTrace([]string{key})
}

func TestIcebergErasesAKeyThatARestoreHasLost(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	r, key := newRig(t, l), rand.Text()
	r.define("d", 1, "id string")
	restore := r.backUp()
	r.write("d", row{key})
	must(t, r.sync("d"))
	// The files are on another disk, and one is in a folder below.
	data, moved := filepath.Join(l.config.Warehouse, "scd/d/data"), filepath.Join(l.config.Warehouse, "scd/elsewhere")
	must(t, errors.Join(os.Rename(data, moved), os.Symlink(moved, data), os.Mkdir(data+"/copies", 0o700)))
	copied := filepath.Join(moved, "copies", "0"+filepath.Base(l.files("elsewhere")[0])[1:]+".old")
	must(t, os.WriteFile(copied, nil, 0o600))
	restore()
	r.syncAs(replicate.Full, "restore")
	r.erase("d", key)
	r.syncAndCompare("d")
	r.wantNoTrace([]string{key})

	// A later rewrite is no erasure.
	r.setValidToCurrent("9999-12-31")
	r.syncAs(replicate.Full, replicate.OpenEndChanged)
	if _, err := os.Stat(copied); err != nil || len(l.load("d").Metadata().Snapshots()) != 2 {
		t.Fatal(l.load("d").Metadata().Snapshots(), err)
	}
}

// No key of the derived dimension goes, and no version changes with the erasure.
func TestIcebergErasesASupersededResult(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	r, value := newRig(t, l), rand.Text()
	r.defineDerived("string")
	for i, a := range []string{value, "2", "2"} {
		r.refresh("string", i == 2, forAllTime("x", a), forAllTime("y", "1"))
		r.syncAndCompare("d")
		if left := l.traces(value); (len(left) == 0) != (i == 2) {
			t.Fatal(i, left)
		}
	}
}

func TestSlowIcebergGoesOnAfterAnotherEnginesCompaction(t *testing.T) {
	slow.SkipUnlessAsked(t)
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		l.config.Limits.DeletedRows = 8
		r.restart()
		r.fillLake()
		r.setUnknown(map[string]schema.Value{"id": schema.IntValue(3)})
		r.write("d", row{"3", "1"})
		must(t, r.sync("d"))
		l.compact("d")
		l.compact("d_history")
		r.restart()
		r.syncAs(replicate.None, "")
		r.write("d", row{"3", "2"}, row{"40", "2"})
		r.syncAndVerify(replicate.Incremental)
		r.setUnknown(map[string]schema.Value{"id": schema.IntValue(4)})
		r.syncAndVerify(replicate.Incremental)
		r.write("d", row{"10", "3"}, row{"11", "3"}, row{"12", "3"}, row{"13", "3"}, row{"14", "3"}, row{"15", "3"},
			row{"16", "3"})
		r.syncAs(replicate.Full, "another engine")

		l.compact("d")
		foreign, _ := l.plan("d")
		r.erase("d", "5")
		r.syncAs(replicate.Full, "may hold erased keys")
		if _, err := os.Stat(foreign[0]); err != nil || !strings.Contains(r.status("d").Advice, "erased keys may remain") {
			t.Fatal(r.status("d").Advice, err)
		}
		for _, extension := range []string{".parquet", ".avro"} {
			for _, file := range l.files("") {
				if filepath.Ext(file) == extension && !strings.Contains(file, "-05cd-") {
					must(t, os.Remove(file))
				}
			}
			r.restart()
			r.syncAs(replicate.None, "")
			if advice := r.status("d").Advice; (advice == "") != (extension == ".avro") {
				t.Fatal(extension, advice)
			}
		}
	})
}

func TestSlowIcebergMendsDamage(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	l := newLake(t, 2, byPath)
	r := newRig(t, l)
	r.fillLake()
	dataFile := func() string { files, _ := l.plan("d"); return files[0] }
	overwrite := func(path string) {
		info, err := os.Stat(path)
		must(t, errors.Join(err, os.WriteFile(path, make([]byte, info.Size()), 0o600)))
	}
	for i, c := range []struct {
		damage func()
		reason string
	}{
		{func() { must(t, os.Remove(dataFile())) }, "is missing"},
		{func() { overwrite(dataFile()) }, "cannot be read"},
		{func() { overwrite(l.load("d").CurrentSnapshot().ManifestList) }, "cannot be read"},
		{func() {
			r.write("d", row{"1", "9"})
			must(t, r.sync("d"))
			parent := l.load("d").CurrentSnapshot().ParentSnapshotID
			l.commit("d", table.NewSetSnapshotRefUpdate(table.MainBranch, *parent, table.BranchRef, 0, 0, 0))
		}, "rolled it back"},
		{func() { l.config.FormatVersion = 3 }, "format_version has changed"},
		{func() {
			copied := t.TempDir()
			must(t, os.CopyFS(copied, os.DirFS(l.config.Warehouse)))
			original, files := l.config.Warehouse, l.files("")
			t.Cleanup(func() {
				l.config.Warehouse = original
				if !slices.Equal(l.files(""), files) {
					t.Error("the original has changed")
				}
			})
			l.config.Warehouse = copied
		}, "have been moved"},
	} {
		c.damage()
		r.restart()
		r.write("d", row{"0", fmt.Sprint(i + 1)}, row{"47", fmt.Sprint(i + 1)})
		r.syncAs(replicate.Full, c.reason)
	}

	overwrite(dataFile())
	if found, mended := r.verify(false), r.verify(true); !strings.Contains(found, "cannot be read") || mended != found {
		t.Fatal(found, mended)
	}
	must(t, os.WriteFile(filepath.Join(l.config.Warehouse, "scd/d/metadata/version-hint.text"), []byte("1"), 0o600))
	r.syncAs(replicate.None, "")

	l.config.FormatVersion = 2
	r.restart()
	if err := r.sync("d"); err == nil || !strings.Contains(err.Error(), "cannot lower") {
		t.Fatal(err)
	}
}

func TestIcebergComparesInSeveralPasses(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	l.config.Limits.ComparedKeys = 0
	r := newRig(t, l)
	r.fillLake()
	l.tamper("d", "history", "UPDATE t SET a = 1 WHERE id IN (1, 2, 3)")
	if found := r.verify(false); len(found) != len("[1][2][3]") {
		t.Fatal(found)
	}
}

func TestIcebergLeavesATableThatItDidNotCreate(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	r := newRig(t, l)
	r.fillLake()
	l.commit("d", table.NewRemovePropertiesUpdate([]string{"scd.state"}))
	files := l.files("")
	_, err := r.replicator.Sync(t.Context(), replicate.Request{TakeOver: true})
	r.drop()
	if !errors.Is(err, replicate.ErrNotOurs) || !slices.Equal(l.files(""), files) {
		t.Fatal(err)
	}
}

func TestIcebergRefusesBadSettings(t *testing.T) {
	for want, edit := range map[string]func(*destination.Config){
		"warehouse must be set": func(c *destination.Config) { c.Warehouse = "" },
		"gs://":                 func(c *destination.Config) { c.Warehouse = "gs://lake" },
		"s3:/":                  func(c *destination.Config) { c.Warehouse = "s3:/lake" },
		"is a folder":           func(c *destination.Config) { c.S3.Region = "eu-west-1" },
		"credential_chain":      func(c *destination.Config) { c.Warehouse = "s3://lake" },
		"namespace":             func(c *destination.Config) { c.Namespace = "../x" },
		"format_version":        func(c *destination.Config) { c.FormatVersion = 1 },
		"keep_snapshots":        func(c *destination.Config) { c.KeepSnapshots = new(0) },
		"no password":           func(c *destination.Config) { c.Catalog.URL = "https://a:b@127.0.0.1" },
		"go together":           func(c *destination.Config) { c.Catalog.URL, c.Catalog.ClientID = "http://127.0.0.1", "a" },
		"token_file":            func(c *destination.Config) { c.Catalog.URL, c.Catalog.TokenFile = "http://[::1]", "no" },
	} {
		config := destination.Config{Warehouse: t.TempDir()}
		edit(&config)
		if _, err := destination.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}
