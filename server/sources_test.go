package server

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// fixedSources has a topic, and the logs "d" and "shop", of which shop fails.
type fixedSources struct{}

func (fixedSources) Dimensions(name string) []string {
	return map[string][]string{"d": {"d"}, "shop": {"e", "d"}}[name]
}

func (s fixedSources) OwnStatus(ctx context.Context) []*scdv1.SourceStatus { return s.Status(ctx, "") }

func (fixedSources) Status(_ context.Context, dimension string) []*scdv1.SourceStatus {
	if dimension != "" && dimension != "e" {
		return nil
	}
	return []*scdv1.SourceStatus{
		{Kind: "kafka", Name: "shop", Topic: "shop", Dimension: "e", Lag: new(uint64(3))},
		{
			Kind: "postgres", Name: "shop", Dimension: "e", Error: "no table", LagSeconds: new(1.5),
			HeldLogBytes: new(uint64(4096)), LastRun: &scdv1.SourceRun{Error: "no table"},
		},
	}
}

func (fixedSources) RunNow(_ context.Context, name string, force bool) (*scdv1.SourceRun, error) {
	switch {
	case name == "shop":
		return nil, errors.Join(errors.New("no answer"), context.DeadlineExceeded)
	case !force:
		return nil, refusal.New(refusal.SnapshotNeedsForce, "it is empty")
	}
	return &scdv1.SourceRun{Tag: "run"}, nil
}

func expectParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s is not in %s", part, text)
		}
	}
}

func TestARunNeedsTheRightOnEveryDimensionAndGivesItsCause(t *testing.T) {
	r := newRig(t, Options{AccessFile: accessFile(t), Sources: fixedSources{}}, nil)
	run := func(code int, source, body, caller string) string {
		return r.expect(code, "POST", "/v1/sources/"+source+":run", body, "Authorization", "Bearer "+caller)
	}
	run(403, "shop", "{}", "writer")
	run(403, "shop", "{}", "other")
	expectParts(t, run(400, "shop", "{}", "root"), "source_failed", "no answer")
	expectParts(t, run(400, "d", "{}", "writer"), "snapshot_needs_force")
	expectParts(t, run(200, "d", `{"force": true}`, "writer"), `"run"`)
}

func TestStatusAndMetricsOfSourcesAndFreshness(t *testing.T) {
	r := newRig(t, Options{Sources: fixedSources{}}, nil)
	expectParts(t, r.expect(200, "GET", "/v1/dimensions/e/status", ""), "no table")
	r.expect(404, "GET", "/v1/dimensions/d/status", "")
	r.expect(200, "PUT", "/v1/dimensions/d", simple)
	const labels = `{dimension="e",kind="postgres",source="shop"} `
	expectParts(t, r.expect(200, "GET", "/metrics", ""),
		`scd_last_batch_age_seconds{dimension="d"} +Inf`, `scd_source_lag_messages{dimension="e",topic="shop"} 3`,
		`scd_source_failing{dimension="e",topic="shop"} 0`, "scd_source_failing"+labels+"1",
		"scd_source_lag_seconds"+labels+"1.5", "scd_source_held_log_bytes"+labels+"4096",
		"scd_source_last_run_success"+labels+"0")
	if text := r.expect(200, "GET", "/v1/dimensions/d/status", ""); strings.Contains(text, "age_seconds") {
		t.Error(text)
	}
	r.expect(200, "POST", "/v1/dimensions/d:truncate", "{}")
	expectParts(t, r.expect(200, "GET", "/v1/dimensions/d/status", ""), "age_seconds", "last_batch_at")
	if text := r.expect(200, "GET", "/metrics", ""); strings.Contains(text, `{dimension="d"} +Inf`) {
		t.Error(text)
	}
}
