package server

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/server/internal/apierror"
)

// Sources are the topics, logs and queries that the server reads by itself.
type Sources interface {
	// Status returns that of each source of a dimension, or for "" of each source and dimension.
	Status(ctx context.Context, dimension string) []*scdv1.SourceStatus
	// OwnStatus is Status for the sources that this process runs.
	OwnStatus(ctx context.Context) []*scdv1.SourceStatus
	// Dimensions returns those that RunNow writes to, or nil for an unknown name.
	Dimensions(name string) []string
	// RunNow returns an error unless the run has succeeded.
	RunNow(ctx context.Context, name string, force bool) (*scdv1.SourceRun, error)
}

type noSources struct{}

func (noSources) Status(context.Context, string) []*scdv1.SourceStatus { return nil }
func (noSources) OwnStatus(context.Context) []*scdv1.SourceStatus      { return nil }
func (noSources) Dimensions(string) []string                           { return nil }

func (noSources) RunNow(context.Context, string, bool) (*scdv1.SourceRun, error) {
	return nil, refusal.New(refusal.InvalidRequest, "the server has no sources")
}

func (s *replicationService) RunSource(
	ctx context.Context, r *scdv1.RunSourceRequest,
) (*scdv1.RunSourceResponse, error) {
	run, err := s.sources.RunNow(ctx, r.GetSource(), r.GetForce())
	switch {
	case err == nil:
		return &scdv1.RunSourceResponse{Run: run}, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	switch apierror.ReasonOf(err) {
	case apierror.Internal, apierror.Deadline, apierror.Cancelled: // of the database, and not of this call
		return nil, refusal.New(apierror.SourceFailed, "%v", err)
	default:
		return nil, err
	}
}

// freshness takes "" for all dimensions.
func (s *replicationService) freshness(ctx context.Context, dimension string) (found []*scdv1.Freshness, _ error) {
	all, err := s.engine.Freshness(ctx)
	for _, f := range all {
		if dimension == "" || dimension == f.Dimension {
			m := &scdv1.Freshness{Dimension: f.Dimension, LatestBatch: f.LatestBatch}
			if f.LastBatch != schema.Forever {
				m.LastBatchAt, m.AgeSeconds = timestampOf(f.LastBatch), new(f.Age.Seconds())
			}
			found = append(found, m)
		}
	}
	return found, err
}

// collectFreshness leaves it to the other metrics to report a store that cannot be read.
func (s *Server) collectFreshness(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	all, _ := s.engine.Freshness(ctx)
	for _, f := range all {
		age := f.Age.Seconds()
		if f.LastBatch == schema.Forever {
			age = math.Inf(1)
		}
		scrape{out, "", prometheus.Labels{"dimension": f.Dimension}}.send("last_batch_age_seconds", age,
			"The time since the last batch that brought rows, or +Inf if there has been none.")
	}
}

func collectSources(out chan<- prometheus.Metric, sources Sources) {
	for _, s := range sources.OwnStatus(context.Background()) {
		m := scrape{out, "source_", prometheus.Labels{"dimension": s.GetDimension()}}
		if s.GetTopic() != "" {
			m.labels["topic"] = s.GetTopic()
		} else {
			m.labels["source"], m.labels["kind"] = s.GetName(), s.GetKind()
		}
		m.send("failing", oneIf(s.GetError() != ""), "1 while an error keeps the source from being read, and otherwise 0.")
		m.send("applied_total", float64(s.GetApplied()), "Messages or rows applied.")
		m.send("dead_letters_total", float64(s.GetDeadLetters()), "Messages or rows put aside as dead letters.")
		if s.Lag != nil {
			m.send("lag_messages", float64(s.GetLag()), "The messages past the committed offsets, if the brokers answer.")
		}
		if s.LagSeconds != nil {
			m.send("lag_seconds", s.GetLagSeconds(), "How far the dimension is behind the database's log.")
		}
		if s.HeldLogBytes != nil {
			m.send("held_log_bytes", float64(s.GetHeldLogBytes()), "How much of its log the database keeps for the source.")
		}
		if run := s.GetLastRun(); run != nil {
			m.send("last_run_success", oneIf(run.GetError() == ""), "1 if the last run succeeded, and otherwise 0.")
			m.send("last_run_timestamp_seconds", float64(run.GetStartedAt().GetSeconds()), "When the last run started.")
			m.send("last_run_duration_seconds", run.GetDurationSeconds(), "How long the last run took.")
		}
		if next := s.GetNextRunAt(); next != nil {
			m.send("next_run_timestamp_seconds", float64(next.GetSeconds()), "When the next run is due.")
		}
	}
}
