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
