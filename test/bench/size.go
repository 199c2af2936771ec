//go:build cgo && linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/snowflaketest"
)

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// large runs the usual size and then ten times as many keys, both in 1 GiB.
func large() {
	usual, tenfold := sized("500k_keys_", scaled(500_000)), sized("5m_keys_", scaled(5_000_000))
	note(targets, "tenfold_ingest_share", tenfold.ingest/usual.ingest)
	note(targets, "tenfold_cold_ingest_share", tenfold.cold/usual.cold)
	note(targets, "tenfold_peak_memory_of_budget", tenfold.memory/(1<<30))
	note(targets, "tenfold_restart_s", tenfold.restart)
	note(targets, "tenfold_ingest_share_during_full_copy", tenfold.copying/tenfold.cold)
	note(targets, "tenfold_staged_rows_share", tenfold.staged/usual.staged)
}

const sizeClients = 4

type sizeOutcome struct{ ingest, cold, copying, memory, restart, staged float64 }

func sized(prefix string, keys int) (o sizeOutcome) {
	const budget = "--memory=1GiB"
	w, s := newWorkload(keys, false), newService(budget)
	s.loadKeys(w)
	s.settle()
	o.ingest = ingestFrom(s, sizeClients, w.changes(scaled(1_000_000)))
	s.end(syscall.SIGKILL)

	o.restart = seconds(func() { s.start(budget) })
	s.stop()

	// Both start cold. With a destination that is new, the server also starts a full copy.
	changes, tables := w.changes(scaled(250_000)), here.TempDir()
	s.start(budget)
	s.settle() // Badger may have compactions left, and those fill no cache
	o.cold = ingestFrom(s, sizeClients, changes)
	s.stop()
	changes = w.changes(len(changes))
	s.start(budget, "--parquet", tables)
	o.copying = ingestFrom(s, sizeClients, changes)
	s.end(syscall.SIGKILL)
	// The figure means something only if this is above 0 and below 1.
	files := must(filepath.Glob(filepath.Join(tables, dimension, "history", "*.parquet")))
	note(measured, prefix+"share_copied_meanwhile", float64(len(files)*4096)/float64(keys))

	standIn := snowflaketest.Start(&here)
	s.start(budget, "--config", snowflakeConfig(standIn))
	sync := func() { must(scdv1.NewReplicationServiceClient(s.conn).Sync(ctx, &scdv1.SyncRequest{})) }
	note(measured, prefix+"full_copy_s", seconds(sync))
	standIn.Activity()
	// A thousand keys spread over the whole range, each with one change that is in order.
	some := w.rows(0, batchSize)
	for i := range some {
		some[i].id, some[i].from = int64(i*(keys/batchSize)), epoch.AddDate(1, 0, 0)
	}
	s.batch(some)
	sync()
	_, copied := standIn.Activity()
	s.end(syscall.SIGKILL)
	o.staged, o.memory = float64(copied), s.peak
	here.clean()

	note(measured, prefix+"ingest_per_s", o.ingest)
	note(measured, prefix+"cold_ingest_per_s", o.cold)
	note(measured, prefix+"ingest_during_full_copy_per_s", o.copying)
	note(measured, prefix+"peak_memory_mib", o.memory/(1<<20))
	note(measured, prefix+"restart_s", o.restart)
	note(measured, prefix+"staged_rows", o.staged)
	return o
}

func snowflakeConfig(standIn *snowflaketest.Server) string {
	dir := here.TempDir()
	check(os.WriteFile(filepath.Join(dir, "key.p8"), snowflaketest.KeyPEM(), 0o600))
	check(os.WriteFile(filepath.Join(dir, "scd.yaml"),
		fmt.Appendf(nil, "snowflake: %s", standIn.Section("key.p8", "1h")), 0o600))
	return filepath.Join(dir, "scd.yaml")
}
