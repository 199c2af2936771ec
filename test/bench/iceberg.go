//go:build cgo && linux

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

const (
	keysPerSync   = 100
	icebergBudget = 1 << 30
)

// icebergTables measures small syncs at two sizes, a table that has had many of them, and the first copy.
func icebergTables() {
	small, large, syncs := scaled(200_000), scaled(2_000_000), max(5, int(100**scale))
	folder := newReplicated("parquet_200k_keys_", small)
	folder.copyTo("parquet: {dir: tables, target_lag: manual}")
	parquet := folder.syncCost(5) // each rewrites about the same files
	folder.discard()

	for _, version := range []int{2, 3} {
		prefix := fmt.Sprintf("iceberg_v%d_", version)
		section := fmt.Sprintf("iceberg: {warehouse: tables, format_version: %d, target_lag: manual}", version)

		r := newReplicated(prefix+"200k_keys_", small)
		r.copyTo(section)
		usual := r.syncCost(syncs)
		r.age(prefix, section, max(20, int(2000**scale)))
		r.discard()

		r = newReplicated(prefix+"2m_keys_", large)
		peak := r.copyTo(section)
		tenfold := r.syncCost(syncs)
		r.discard()

		note(targets, prefix+"first_sync_bytes_2m_of_200k", tenfold.first/usual.first)
		note(targets, prefix+"mean_sync_bytes_2m_of_200k", tenfold.mean/usual.mean)
		note(targets, prefix+"first_sync_bytes_percent_of_parquet", 100*usual.first/parquet.first)
		note(targets, prefix+"mean_sync_bytes_percent_of_parquet", 100*usual.mean/parquet.mean)
		note(targets, prefix+"first_copy_peak_memory_of_budget", peak/icebergBudget)
	}
}

// A replicated service has one destination, in a folder, and syncs only on request.
type replicated struct {
	*service
	workload *workload
	prefix   string
	tables   string
	files    map[string]fs.FileInfo // in tables, after the last sync
	// syncs counts those since the first copy, and mostFiles is the most that any of them left.
	syncs, mostFiles int
}

func newReplicated(prefix string, keys int) *replicated {
	r := &replicated{service: newService(), workload: newWorkload(keys, false), prefix: prefix}
	r.loadKeys(r.workload)
	return r
}

func (r *replicated) discard() {
	r.end(syscall.SIGKILL)
	here.clean()
}

// restartWith gives the server a new, empty destination. The section of the config file calls its folder "tables".
func (r *replicated) restartWith(section string) {
	r.stop()
	dir := here.TempDir()
	check(os.WriteFile(filepath.Join(dir, "scd.yaml"), []byte(section), 0o600))
	r.tables, r.files = filepath.Join(dir, "tables"), nil
	r.start(fmt.Sprintf("--memory=%dMiB", icebergBudget>>20), "--config", filepath.Join(dir, "scd.yaml"))
}

// copyTo makes the first copy in a new process, and returns its peak memory.
func (r *replicated) copyTo(section string) float64 {
	r.restartWith(section)
	peakMemory := watchPeak(func() float64 { return anonymousBytes(r.cmd.Process.Pid) })
	bytes, took := r.sync(scdv1.Action_ACTION_FULL)
	peak := peakMemory()
	note(measured, r.prefix+"first_copy_s", took)
	note(measured, r.prefix+"first_copy_mib", bytes/(1<<20))
	note(measured, r.prefix+"first_copy_peak_memory_mib", peak/(1<<20))
	return peak
}

// sync returns the size of the files that it has added or replaced, and its seconds.
func (r *replicated) sync(want scdv1.Action) (bytes, took float64) {
	var answer *scdv1.SyncResponse
	took = seconds(func() { answer = must(scdv1.NewReplicationServiceClient(r.conn).Sync(ctx, &scdv1.SyncRequest{})) })
	if results := answer.GetResults(); len(results) != 1 || results[0].GetAction() != want {
		here.Fatal("the sync's answer is ", answer)
	}
	before := r.files
	r.files = map[string]fs.FileInfo{}
	check(filepath.Walk(r.tables, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		r.files[path] = info
		if old := before[path]; old == nil || !os.SameFile(old, info) || !old.ModTime().Equal(info.ModTime()) {
			bytes += float64(info.Size())
		}
		return nil
	}))
	return bytes, took
}

func (r *replicated) smallSync() (bytes, took float64) {
	r.batch(r.workload.changes(keysPerSync))
	bytes, took = r.sync(scdv1.Action_ACTION_INCREMENTAL)
	r.syncs, r.mostFiles = r.syncs+1, max(r.mostFiles, len(r.files))
	return bytes, took
}

// A cost is in bytes. The mean has its share of compaction and of growing metadata.
type cost struct{ first, mean float64 }

func (r *replicated) syncCost(syncs int) (c cost) {
	var total float64
	for i := range syncs {
		bytes, took := r.smallSync()
		if i == 0 {
			c.first = bytes
		}
		c.mean += bytes / float64(syncs)
		total += took
	}
	note(measured, r.prefix+"first_sync_kib", c.first/(1<<10))
	note(measured, r.prefix+"mean_sync_kib", c.mean/(1<<10))
	note(measured, r.prefix+"mean_sync_ms", 1000*total/float64(syncs))
	return c
}

// age goes on to a number of small syncs in all, and compares the tables with a fresh copy of the same rows.
func (r *replicated) age(prefix, section string, syncs int) {
	var bytes float64
	more := syncs - r.syncs
	for range more {
		written, _ := r.smallSync()
		bytes += written
	}
	note(measured, prefix+"aging_mean_sync_kib", bytes/float64(more)/(1<<10))
	note(measured, prefix+"aging_most_files_on_disk", float64(r.mostFiles))
	note(measured, prefix+"aged_files_on_disk", float64(len(r.files)))
	aged := r.tables
	r.restartWith(section)
	r.sync(scdv1.Action_ACTION_FULL)
	note(measured, prefix+"fresh_files_on_disk", float64(len(r.files)))

	for _, t := range [][2]string{{"current", dimension}, {"history", dimension + "_history"}} {
		of, name := t[0], filepath.Join("scd", t[1])
		readIceberg(filepath.Join(r.tables, name)) // the reader's first scan is slower
		for range *rounds {
			old, fresh := readIceberg(filepath.Join(aged, name)), readIceberg(filepath.Join(r.tables, name))
			if old.rows != fresh.rows || old.rows < int64(r.workload.keys) {
				here.Fatal(name, " has ", old.rows, " rows, and its fresh copy ", fresh.rows)
			}
			note(measured, prefix+"aged_"+of+"_files_read", float64(old.files))
			note(measured, prefix+"fresh_"+of+"_files_read", float64(fresh.files))
			note(measured, prefix+"aged_"+of+"_read_ms", 1000*old.seconds)
			note(measured, prefix+"fresh_"+of+"_read_ms", 1000*fresh.seconds)
			note(targets, prefix+"aged_"+of+"_read_time_of_fresh", old.seconds/fresh.seconds)
		}
	}
}

// A scan is a read of every row and column of a table. Its files are those of data and of deletes.
type scan struct {
	rows    int64
	files   int
	seconds float64
}

// readIceberg reads the table in a folder with iceberg-go, from its metadata on.
func readIceberg(dir string) (s scan) {
	var tasks []table.FileScanTask
	runtime.GC()
	s.seconds = seconds(func() {
		hint := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(dir, "metadata", "version-hint.text")))))
		metadata := filepath.Join(dir, "metadata", "v"+hint+".metadata.json")
		all := must(table.NewFromLocation(ctx, nil, metadata, icebergio.LoadFSFunc(nil, metadata), nil)).Scan()
		defer all.Close()
		tasks = must(all.PlanFiles(ctx))
		_, batches, err := all.ReadTasks(ctx, tasks)
		check(err)
		for batch, err := range batches {
			check(err)
			s.rows += batch.NumRows()
			batch.Release()
		}
	})
	files := map[string]bool{}
	for _, task := range tasks {
		files[task.File.FilePath()] = true
		for _, deletes := range slices.Concat(task.DeleteFiles, task.DeletionVectorFiles) {
			files[deletes.FilePath()] = true
		}
	}
	s.files = len(files)
	return s
}
