//go:build cgo && linux

package main

import (
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

const backupClients = 4

// backups ingests with and without a continuous backup to a folder, and then restores that backup. The two servers
// take turns, as the peers do.
func backups() {
	for range *rounds {
		target, keys := here.TempDir(), scaled(500_000)
		w, with, without := newWorkload(keys, false), newService("--backup-to", target), newService()
		without.resume()()
		var lags []float64
		took := map[*service]float64{}
		ingestInTurns := func(rows []row) (withTook, withoutTook float64) {
			clear(took)
			order := []*service{with, without}
			for some := range slices.Chunk(rows, max(1, len(rows)/4/batchSize)*batchSize) {
				for _, s := range order {
					pause, work := s.resume(), func() float64 { return ingestFrom(s, backupClients, some) }
					if s == with {
						took[s] += float64(len(some)) / s.watchLag(&lags, work)
					} else {
						took[s] += float64(len(some)) / work()
					}
					pause()
				}
				slices.Reverse(order)
			}
			return took[with], took[without]
		}
		loadTook, _ := ingestInTurns(w.rows(0, keys))
		withTook, withoutTook := ingestInTurns(w.changes(scaled(1_000_000)))
		with.resume()
		with.stop()
		without.resume()
		want := answersOf(without, w, &digest{})
		without.kill()
		slices.Sort(lags)
		note(targets, "backup_ingest_share", withoutTook/withTook)
		note(targets, "backup_lag_p99_of_target", lags[len(lags)*99/100])
		note(measured, "backup_ingest_per_s", float64(w.made)/withTook)
		note(measured, "backup_mb", folderBytes(target)/1e6)

		restored := &service{dir: here.TempDir()}
		restoreTook, peak := restored.restore(target)
		note(targets, "restore_of_ingest_rate", (loadTook+withTook)/restoreTook)
		note(targets, "restore_peak_of_budget", peak/restoreBudget)
		note(measured, "restore_s", restoreTook)
		restored.start()
		checkAgreement(answersOf(restored, w, &digest{}), want)
		restored.kill()
		here.clean()
	}
}

// watchLag samples the backup's lag, as a share of its target, from the start of work until all is shipped.
func (s *service) watchLag(lags *[]float64, work func() float64) float64 {
	var ended atomic.Bool
	done, client := make(chan struct{}), scdv1.NewReplicationServiceClient(s.conn)
	go func() {
		defer close(done)
		for lag := 0.0; !ended.Load() || lag > 0; time.Sleep(20 * time.Millisecond) {
			status := must(client.Status(ctx, &scdv1.StatusRequest{})).GetBackup()
			lag = status.GetLagSeconds() / status.GetTargetLagSeconds()
			*lags = append(*lags, lag)
		}
	}()
	perSecond := work()
	ended.Store(true)
	<-done
	return perSecond
}

const restoreBudget = 1 << 30

func (s *service) restore(target string) (took, peak float64) {
	cmd := exec.CommandContext(ctx, *binary, "restore", "--from", target, "--data", s.dir, "--memory", "1GiB")
	cmd.Stderr = os.Stderr
	took = seconds(func() {
		check(cmd.Start())
		peakMemory := watchPeak(func() float64 { return anonymousBytes(cmd.Process.Pid) })
		check(cmd.Wait())
		peak = peakMemory()
	})
	return took, peak
}
