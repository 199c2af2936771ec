package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/scd/scd/derive"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/server/internal/apierror"
)

func (s *Server) metricsHandler(r *replicate.Replicator, d *derive.Deriver, backup *continuous.Shipper) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.metrics.total, s.metrics.duration, collector(func(out chan<- prometheus.Metric) {
		s.collectOwn(scrape{out: out})
		collectReplication(out, r)
		collectDerived(out, d)
		collectSources(out, s.sources)
		collectBackup(out, backup)
		s.collectScheduled(out)
		s.collectFreshness(out)
	}))
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry,
		promhttp.HandlerOpts{ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelError)})
}

// A collector reads its figures at each scrape, so none can be left over from before a stall.
// It describes nothing in advance, which makes it what Prometheus calls an unchecked collector.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// A scrape sends metrics that share the start of their names, and their labels.
type scrape struct {
	out    chan<- prometheus.Metric
	prefix string
	labels prometheus.Labels
}

// send takes a metric whose name ends in _total for a counter, and any other for a gauge.
func (s scrape) send(name string, value float64, help string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("scd_"+s.prefix+name, help, nil, s.labels), kind, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s *Server) collectOwn(m scrape) {
	h := s.engine.Health()
	m.send("requests_in_flight", float64(s.admission.InFlight()), "Calls and streams under way.")
	m.send("request_budget_used_ratio", max(s.admission.Reads.UsedRatio(), s.admission.Writes.UsedRatio()),
		"The share of the memory for reads or for writes that is taken, whichever is more.")
	m.send("store_damaged", oneIf(errors.Is(h.Reads, store.ErrDamaged)), "1 once damage has been found.")
	m.send("store_refusing_writes", oneIf(h.Writes != nil),
		"1 while the disk is full, has failed or is damaged, or MongoDB does not answer.")
	m.send("store_records", float64(h.Records), "The records in the store.")
	m.send("store_free_bytes", float64(h.FreeBytes), "The free space on the store's disk.")
	m.send("store_reserve_bytes", float64(h.ReserveBytes), "The free space below which writes are refused.")
	m.send("store_checked_timestamp_seconds", float64(max(0, h.Checked.Unix())),
		"When a check or scrub last found no damage, or 0 if none has since the start.")
}

// collectScheduled leaves it to the other metrics to report a store that cannot be read.
func (s *Server) collectScheduled(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	all, _ := s.engine.Waiting(ctx)
	for _, w := range all {
		scrape{out, "", prometheus.Labels{"dimension": w.Dimension}}.send("scheduled_changes", float64(w.Changes),
			"The scheduled changes that have yet to fall due, if there are any.")
	}
}

// collectReplication fails the scrape if the status cannot be read, unless the cause is damage, which has its own
// metric.
func collectReplication(out chan<- prometheus.Metric, r *replicate.Replicator) {
	statuses, err := r.OwnStatus(context.Background())
	if err != nil && apierror.ReasonOf(err) != apierror.Damaged {
		out <- prometheus.NewInvalidMetric(prometheus.NewDesc("scd_replication_state", "", nil, nil), err)
	}
	for _, s := range statuses {
		m := scrape{out, "replication_", prometheus.Labels{"destination": s.Destination, "dimension": s.Dimension}}
		m.send("lag_seconds", s.Lag.Seconds(), "The age of the oldest change that the destination lacks.")
		m.send("mean_lag_seconds", s.MeanLag.Seconds(), "The mean lag over the last day.")
		m.send("max_lag_seconds", s.MaxLag.Seconds(), "The greatest lag over the last day.")
		m.send("pending_keys", float64(s.PendingKeys), "The keys that the destination lacks changes of.")
		m.send("running_seconds", s.Running.Seconds(), "How long the sync under way has taken.")
		m.send("syncs_total", float64(s.Syncs), "Syncs that shipped something.")
		m.send("failures_total", float64(s.Failures), "Syncs that failed.")
		m.send("rows_total", float64(s.Rows), "Rows shipped.")
		if s.TargetLag != replicate.Manual {
			m.send("target_lag_seconds", s.TargetLag.Seconds(), "The target lag, unless the dimension is manual.")
			m.send("within_target_ratio", s.Within, "The share of the last day in which the lag met its target.")
		}
		if !s.Synced.IsZero() {
			m.send("synced_timestamp_seconds", float64(s.Synced.Unix()),
				"When the destination was last made or found up to date.")
		}
		if len(s.Refreshes) > 0 {
			m.send("last_refresh_duration_seconds", s.Refreshes[0].Duration.Seconds(), "How long the last refresh took.")
		}
		for _, state := range []replicate.State{
			replicate.Suspended, replicate.Failing, replicate.Lagging, replicate.OnRequest, replicate.Starting, replicate.OK,
		} {
			m.labels["state"] = string(state)
			m.send("state", oneIf(s.State == state), "1 for the state that the dimension is in, and 0 for the others.")
		}
	}
}

// collectDerived leaves it to the other metrics to report a store that cannot be read.
func collectDerived(out chan<- prometheus.Metric, d *derive.Deriver) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	statuses, _ := d.OwnStatus(ctx)
	for _, s := range statuses {
		m := scrape{out, "derived_", prometheus.Labels{"dimension": s.Dimension}}
		m.send("lag_seconds", s.Lag.Seconds(), "The age of the oldest change, through every layer, that the result lacks.")
		m.send("running_seconds", s.Running.Seconds(), "How long the refresh under way has taken.")
		m.send("versions", float64(s.Versions), "The versions in the result.")
		m.send("refreshes_total", float64(s.Refreshed), "Refreshes that succeeded.")
		m.send("full_refreshes_total", float64(s.Full), "Refreshes that evaluated the query whole.")
		m.send("failures_total", float64(s.Failures), "Refreshes that failed.")
		m.send("changed_versions_total", float64(s.VersionsChanged), "Versions added, altered or removed.")
		if s.EffectiveLag >= 0 {
			m.send("target_lag_seconds", s.EffectiveLag.Seconds(), "The target lag, unless it is refreshed only on request.")
		}
		if !s.Reflected.IsZero() {
			m.send("reflected_timestamp_seconds", float64(s.Reflected.UnixMilli())/1000,
				"The time up to which every acknowledged batch is in the result.")
		}
		if len(s.Refreshes) > 0 {
			m.send("last_refresh_duration_seconds", s.Refreshes[0].Duration.Seconds(), "How long the last refresh took.")
		}
		for _, state := range []derive.State{
			derive.Unavailable, derive.Suspended, derive.Failing, derive.Waiting, derive.OnRequest, derive.Lagging, derive.OK,
		} {
			m.labels["state"] = string(state)
			m.send("state", oneIf(s.State == state), "1 for the state that the dimension is in, and 0 for the others.")
		}
		for _, source := range s.Sources {
			m.labels = prometheus.Labels{"dimension": s.Dimension, "source": source}
			m.send("source", 1, "1 for each dimension that the query reads.")
		}
	}
}
