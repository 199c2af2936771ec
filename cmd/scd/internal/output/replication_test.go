package output

import (
	"strings"
	"testing"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func TestTheStatusShowsAdvice(t *testing.T) {
	got := Status(&scdv1.StatusResponse{Statuses: []*scdv1.ReplicationStatus{
		{Destination: "parquet", Dimension: "small"},
		{Destination: "parquet", Dimension: "large", Advice: "see --iceberg"},
	}}, false)
	if !strings.HasSuffix(got, "\nadvice for large in parquet: see --iceberg\n") || strings.Count(got, "advice") != 1 {
		t.Error(got)
	}
}

func TestTheStatusHasATableForEachKindOfSource(t *testing.T) {
	log := func(dimension string) *scdv1.SourceStatus {
		return &scdv1.SourceStatus{
			Kind: "postgres", Name: "shop", Dimension: dimension, State: scdv1.State_STATE_FAILING,
			Error: "no \"a\"\nno \"b\"", LagSeconds: new(61.0), HeldLogBytes: new(uint64(3 << 29)),
		}
	}
	got := sources([]*scdv1.SourceStatus{
		{Topic: "t", Dimension: "k", State: scdv1.State_STATE_OK, Lag: new(uint64(3))}, // as an older server sends it
		log("a"), log("b"),
		{
			Kind: "query", Name: "q", Dimension: "c", State: scdv1.State_STATE_OK,
			LastRun: &scdv1.SourceRun{Rows: 5, Inserted: 1, DurationSeconds: 2},
		},
	})
	const want = `
topic  dimension  state  lag  applied  dead_letters
t      k          ok     3    0        0

log   dimension  state    lag   held_log  applied  dead_letters
shop  a          failing  1m1s  1.5GiB    0        0
shop  b          failing  1m1s  1.5GiB    0        0

query  dimension  state  next run  last run  took  result
q      c          ok     -         -         2s    fetched 5 rows: 1 inserted, 0 updated, 0 deleted

shop is not being read: no "a"
  no "b"
`
	if got != want {
		t.Error(got)
	}
}
