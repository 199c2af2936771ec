package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/server/internal/apierror"
)

// Each of these takes nil for a server that has no continuous backup.

func backupStatusOf(backup *continuous.Shipper) *scdv1.BackupStatus {
	if backup == nil {
		return nil
	}
	s := backup.Status()
	return &scdv1.BackupStatus{
		Target: s.Target, State: apijson.EnumByName[scdv1.State](string(s.State)), LagSeconds: s.Lag.Seconds(),
		TargetLagSeconds: s.TargetLag.Seconds(), BaseAt: momentOf(s.Base), WritingBase: s.IsWritingBase,
		ShippedBytes: uint64(s.ShippedBytes), Error: s.Error, Advice: s.Advice,
	}
}

func collectBackup(out chan<- prometheus.Metric, backup *continuous.Shipper) {
	if backup == nil {
		return
	}
	s, m := backup.Status(), scrape{out: out, prefix: "backup_"}
	m.send("lag_seconds", s.Lag.Seconds(), "The age of the oldest commit that a restore would lack.")
	m.send("target_lag_seconds", s.TargetLag.Seconds(), "How soon a commit is to be in the backup.")
	m.send("failing", oneIf(s.State == continuous.Failing), "1 while the target fails.")
	m.send("shipped_bytes_total", float64(s.ShippedBytes), "Bytes written to the target.")
	if !s.Base.IsZero() {
		m.send("base_timestamp_seconds", float64(s.Base.Unix()), "When the latest base was completed.")
	}
}

// recordErasures follows an erasure in the store. Until it has succeeded, a restore could bring the keys back.
func recordErasures(ctx context.Context, backup *continuous.Shipper) error {
	if backup == nil {
		return nil
	} else if err := backup.RecordErasures(ctx); err != nil && ctx.Err() == nil {
		return refusal.New(apierror.BackupFailed,
			"the keys have left the store, but the backup has not recorded that, so repeat the erasure: %v", err)
	}
	return ctx.Err()
}
