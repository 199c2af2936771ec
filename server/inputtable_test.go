package server

import (
	"math"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func ints(values ...int64) *scdv1.Vector { return &scdv1.Vector{Type: "int", Ints: values} }

// A table that Lookup has answered, written to another dimension, must give the same answer.
func TestTablesAreWrittenAsTheyAreRead(t *testing.T) {
	types := []string{"int", "string", "float", "decimal(9,2)", "bool", "date", "timestamp", "json", "bytes"}
	values := []*scdv1.Vector{
		ints(1, 2), {Strings: []string{"é", ""}, Nulls: []bool{false, true}}, {Floats: []float64{0.5, -1}},
		{Strings: []string{"1.50", "-2.00"}}, ints(1, 0), ints(-719162, 20000), ints(-1, 1e15),
		{Strings: []string{`{"a":1}`, `"b"`}}, {Blobs: [][]byte{{0xff}, {}}},
	}
	want := &scdv1.Table{}
	for i, v := range values {
		want.Values, v.Type = append(want.Values, proto.CloneOf(v)), types[i]
		want.Values[i].Type = ""
	}
	for _, write := range []func(scdv1.DimensionServiceClient, *scdv1.InputTable) (any, error){
		func(client scdv1.DimensionServiceClient, table *scdv1.InputTable) (any, error) {
			return client.Upsert(t.Context(), &scdv1.UpsertRequest{Dimension: "d", Columns: types, Table: table})
		},
		func(client scdv1.DimensionServiceClient, table *scdv1.InputTable) (any, error) {
			return client.Snapshot(t.Context(), &scdv1.SnapshotRequest{Dimension: "d", Columns: types, Table: table})
		},
	} {
		client := define(t, types...)
		_, err := write(client, &scdv1.InputTable{Count: 2, Values: values})
		must(t, err)
		answer, err := client.Lookup(t.Context(), &scdv1.LookupRequest{
			Dimension: "d", ByColumn: true, Table: &scdv1.InputTable{Count: 2, Values: values[:1]},
		})
		must(t, err)
		if got := (&scdv1.Table{Values: answer.GetTable().GetValues()}); !proto.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
	}
}

func TestATableOfPartialUpdates(t *testing.T) {
	client := define(t, "int", "string")
	_, err := client.Upsert(t.Context(), &scdv1.UpsertRequest{
		Dimension: "d", Columns: []string{"int", "string"}, Table: &scdv1.InputTable{
			Count: 4, Times: []int64{30, 10, 20, 30}, Sequences: []uint64{2, 0, 0, 1},
			Values: []*scdv1.Vector{
				ints(1, 1, 1, 1), {Type: "string", Strings: []string{"c", "a", "b"}, Rows: []uint32{0, 1, 3}},
			},
		},
	})
	must(t, err)
	answer, err := client.Lookup(t.Context(), &scdv1.LookupRequest{
		Dimension: "d", Table: &scdv1.InputTable{Count: 3, Values: []*scdv1.Vector{ints(1, 1, 1)}, Times: []int64{9, 25, 30}},
	})
	must(t, err)
	results := answer.GetResults()
	if results[0].GetFound() || results[2].GetRow().GetValues()[1].GetString_() != "c" ||
		!proto.Equal(results[1].GetRow().GetValidFrom(), timestamppb.New(time.UnixMicro(10))) {
		t.Fatal(results)
	}
}

func TestBadTablesAreRefused(t *testing.T) {
	client := define(t, "int", "date")
	beside := func(v *scdv1.Vector) *scdv1.InputTable {
		return &scdv1.InputTable{Count: 2, Values: []*scdv1.Vector{ints(1, 2), v}}
	}
	upsert := func(table *scdv1.InputTable, changes ...*scdv1.Change) error {
		_, err := client.Upsert(t.Context(),
			&scdv1.UpsertRequest{Dimension: "d", Columns: []string{"int", "date"}, Table: table, Changes: changes})
		return err
	}
	for words, table := range map[string]*scdv1.InputTable{
		"no vector has so many":        {Count: 1000, Values: []*scdv1.Vector{ints(), ints()}},
		"1 vectors for 2 columns":      {Count: 1, Values: []*scdv1.Vector{ints(1)}},
		"neither 0 nor 1":              beside(&scdv1.Vector{Type: "bool", Ints: []int64{1, 7}}),
		"there are 1 times":            {Count: 2, Values: []*scdv1.Vector{ints(1, 2), ints()}, Times: []int64{1}},
		"vector 1: type":               beside(&scdv1.Vector{Ints: []int64{1, 2}}),
		"does not suit its type":       beside(&scdv1.Vector{Type: "date", Strings: []string{"a", "b"}}),
		"nulls does not have":          beside(&scdv1.Vector{Type: "date", Ints: []int64{1, 2}, Nulls: []bool{true}}),
		"not as many values":           beside(ints(1)),
		"rows does not have":           beside(&scdv1.Vector{Type: "date", Rows: []uint32{0}}),
		"rows must rise":               beside(&scdv1.Vector{Type: "date", Ints: []int64{1, 2}, Rows: []uint32{1, 1}}),
		"stay below the table's count": beside(&scdv1.Vector{Type: "date", Ints: []int64{1}, Rows: []uint32{2}}),
	} {
		expectRefusal(t, upsert(table), codes.InvalidArgument, "invalid_request", words)
	}
	expectRefusal(t, upsert(beside(ints()), &scdv1.Change{}), codes.InvalidArgument, "invalid_request", "only one")
	expectRefusal(t, upsert(beside(&scdv1.Vector{Type: "date", Ints: []int64{1, math.MinInt64}})),
		codes.InvalidArgument, "invalid_change", "change 1")
	_, err := client.Lookup(t.Context(), &scdv1.LookupRequest{Dimension: "d", Table: beside(ints())})
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", "a value in every vector")
}
