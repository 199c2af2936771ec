package server

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/replicate"
)

// define starts a server with a dimension "d", whose columns are named after their types
// and whose key is the first.
func define(t *testing.T, types ...string) scdv1.DimensionServiceClient {
	conn, _ := start(t)
	client, d := scdv1.NewDimensionServiceClient(conn), &scdv1.Definition{Key: types[:1]}
	for _, name := range types {
		d.Columns = append(d.Columns, &scdv1.Column{Name: name, Type: name})
	}
	_, err := client.ApplyDimension(t.Context(), &scdv1.ApplyDimensionRequest{Dimension: "d", Definition: d})
	must(t, err)
	return client
}

func integer(n int64) *scdv1.Value { return &scdv1.Value{Kind: &scdv1.Value_Int{Int: n}} }

func expectRefusal(t *testing.T, err error, code codes.Code, reason, message string) {
	t.Helper()
	st := status.Convert(err)
	if st.Code() != code || !strings.Contains(st.Message(), message) ||
		st.Details()[0].(*errdetails.ErrorInfo).GetReason() != reason {
		t.Errorf("want %v %s %q, got %v %v", code, reason, message, err, st.Details())
	}
}

func countRows(t *testing.T, client scdv1.DimensionServiceClient) int {
	page, err := client.Scan(t.Context(), &scdv1.ScanRequest{Dimension: "d"})
	must(t, err)
	return len(page.GetRows())
}

func TestTypedValuesComeBack(t *testing.T) {
	columns := []string{"int", "string", "float", "decimal(38,2)", "bool", "date", "timestamp", "json", "bytes"}
	client := define(t, columns...)
	values := []*scdv1.Value{
		integer(math.MinInt64),
		{Kind: &scdv1.Value_String_{}},
		{Kind: &scdv1.Value_Float{Float: math.NaN()}},
		{Kind: &scdv1.Value_Decimal{Decimal: "123456789012345678901234567890123456.70"}},
		{Kind: &scdv1.Value_Bool{}},
		{Kind: &scdv1.Value_Date{Date: "0001-01-01"}},
		{Kind: &scdv1.Value_Timestamp{Timestamp: &timestamppb.Timestamp{Seconds: -1, Nanos: 999_999_000}}},
		{Kind: &scdv1.Value_Json{Json: `{"n":9007199254740993}`}},
		{Kind: &scdv1.Value_Bytes{Bytes: []byte{0, 255}}},
	}
	answer, err := client.Upsert(t.Context(),
		&scdv1.UpsertRequest{Dimension: "d", Columns: columns, SkipInvalid: true, Changes: []*scdv1.Change{
			{Values: values},
			{Values: []*scdv1.Value{values[0], {}, {}}}, // absent, so nothing changes
			{Values: []*scdv1.Value{{Kind: &scdv1.Value_Null{}}, values[0]}, ColumnIndexes: []uint32{8, 0}},
			{Values: values, ColumnIndexes: []uint32{0}},
			{Values: values[:1], ColumnIndexes: []uint32{9}},
			{Values: values, Op: 9},
			{Values: values, Time: &timestamppb.Timestamp{Seconds: math.MaxInt64}},
			{Values: values, Unreadable: "line 8 is cut off"},
		}})
	must(t, err)
	for i, want := range []string{
		"change 3: there are 9 values", "has no column", "op 9", "years 1 to 9999", "change 7: line 8 is cut off",
	} {
		if got := answer.GetRejected()[i].GetMessage(); !strings.Contains(got, want) {
			t.Errorf("want %q, got %q", want, got)
		}
	}
	history, err := client.History(t.Context(), &scdv1.HistoryRequest{Dimension: "d", Key: values[:1]})
	must(t, err)
	versions := history.GetVersions()
	if len(versions) != 2 || !proto.Equal(&scdv1.Row{Values: versions[0].GetValues()}, &scdv1.Row{Values: values}) {
		t.Fatal(versions)
	}
	if _, isNull := versions[1].GetValues()[8].GetKind().(*scdv1.Value_Null); !isNull {
		t.Fatal(versions[1])
	}

	found, err := client.Lookup(t.Context(), &scdv1.LookupRequest{Dimension: "d", ByColumn: true, Lookups: []*scdv1.Lookup{
		{Key: []*scdv1.Value{integer(7)}}, {Key: values[:1], AsOf: versions[0].GetValidFrom()},
	}})
	must(t, err)
	from, to := versions[0].GetValidFrom().AsTime().UnixMicro(), versions[0].GetValidTo().AsTime().UnixMicro()
	want := &scdv1.Table{
		Found: []bool{false, true}, VersionIds: []string{"", versions[0].GetVersionId()},
		ValidFrom: []int64{0, from}, ValidTo: []int64{0, to}, UpdatedAt: []int64{0, from},
		Values: []*scdv1.Vector{
			{Ints: []int64{0, math.MinInt64}}, {Strings: []string{"", ""}}, {Floats: []float64{0, math.NaN()}},
			{Strings: []string{"", values[3].GetDecimal()}}, {Ints: []int64{0, 0}},
			{Ints: []int64{0, -719162}}, {Ints: []int64{0, -1}},
			{Strings: []string{"", values[7].GetJson()}}, {Blobs: [][]byte{nil, {0, 255}}},
		},
	}
	for _, vector := range want.GetValues() {
		vector.Nulls = []bool{true, false}
	}
	if !proto.Equal(found.GetTable(), want) {
		t.Fatal(found)
	}
}

func TestUpsertStreamCommitsEachMessageUntilOneIsRefused(t *testing.T) {
	client := define(t, "int")
	stream, err := client.UpsertStream(t.Context())
	must(t, err)
	change := func(v *scdv1.Value) []*scdv1.Change { return []*scdv1.Change{{Values: []*scdv1.Value{v}}} }
	for _, r := range []*scdv1.UpsertRequest{
		{Dimension: "d", Columns: []string{"int"}, Changes: change(integer(1))},
		{Changes: change(integer(2))},
		{Changes: change(&scdv1.Value{Kind: &scdv1.Value_Null{}})},
		{Changes: change(integer(4))},
	} {
		if err := stream.Send(r); !errors.Is(err, io.EOF) {
			must(t, err)
		}
	}
	for range 2 {
		_, err = stream.Recv()
		must(t, err)
	}
	_, err = stream.Recv()
	expectRefusal(t, err, codes.InvalidArgument, "invalid_change", "cannot be part of a key")
	if n := countRows(t, client); n != 2 {
		t.Fatal(n)
	}
}

func TestLookupStreamAnswersEachMessageUntilOneIsRefused(t *testing.T) {
	client := define(t, "int")
	_, err := client.Upsert(t.Context(), &scdv1.UpsertRequest{
		Dimension: "d", Columns: []string{"int"}, Changes: []*scdv1.Change{{Values: []*scdv1.Value{integer(1)}}},
	})
	must(t, err)
	stream, err := client.LookupStream(t.Context())
	must(t, err)
	ask := func(dimension string, key ...*scdv1.Value) (*scdv1.LookupResponse, error) {
		must(t, stream.Send(&scdv1.LookupRequest{Dimension: dimension, Lookups: []*scdv1.Lookup{{Key: key}}}))
		return stream.Recv()
	}
	for i, dimension := range []string{"d", ""} {
		answer, err := ask(dimension, integer(int64(i)))
		must(t, err)
		if found := answer.GetResults()[0].GetFound(); found != (i == 1) {
			t.Errorf("key %d: found is %v", i, found)
		}
	}
	_, err = ask("")
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", "the key needs one part")
}

func TestSnapshotStream(t *testing.T) {
	client := define(t, "int")
	part := func(id int64, last bool) *scdv1.SnapshotStreamRequest {
		return &scdv1.SnapshotStreamRequest{
			Last: last, Part: &scdv1.SnapshotRequest{Rows: []*scdv1.Row{{Values: []*scdv1.Value{integer(id)}}}},
		}
	}
	run := func(breakOff bool, later ...*scdv1.SnapshotStreamRequest) (*scdv1.SnapshotResponse, error) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stream, err := client.SnapshotStream(ctx)
		must(t, err)
		first := part(1, false)
		first.Part.Dimension, first.Part.Columns = "d", []string{"int"}
		for _, m := range append([]*scdv1.SnapshotStreamRequest{first}, later...) {
			_ = stream.Send(m) // CloseAndRecv has the error
		}
		if breakOff {
			cancel()
			return nil, stream.RecvMsg(&scdv1.SnapshotResponse{})
		}
		return stream.CloseAndRecv()
	}

	if _, err := run(true, part(2, true)); status.Code(err) != codes.Canceled {
		t.Fatal(err)
	}
	_, err := run(false, part(2, false))
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", "ended before")
	_, err = run(false, part(2, true), part(3, true))
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", "follows")
	_, err = run(false, part(2, false), part(1, true))
	expectRefusal(t, err, codes.InvalidArgument, "invalid_change", "rows 0 and 2 both have the key [1]")
	forced := part(2, true)
	forced.Part.Force = true
	_, err = run(false, forced)
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", "differ")
	if n := countRows(t, client); n != 0 {
		t.Fatal("a failed stream left rows:", n)
	}

	answer, err := run(false, part(2, false), part(3, true))
	if err != nil || answer.GetInserted() != 3 || countRows(t, client) != 3 {
		t.Fatal(answer, err)
	}
}

func TestAPageOfLargeRowsFitsADefaultClient(t *testing.T) {
	client := define(t, "int", "bytes")
	request := &scdv1.UpsertRequest{Dimension: "d", Columns: []string{"int", "bytes"}}
	for id := range int64(10) {
		request.Changes = append(request.Changes,
			&scdv1.Change{Values: []*scdv1.Value{integer(id), {Kind: &scdv1.Value_Bytes{Bytes: make([]byte, 1<<20)}}}})
	}
	_, err := client.Upsert(t.Context(), request)
	must(t, err)
	if n := countRows(t, client); n == 0 || n > 3 {
		t.Fatal(n)
	}
}

type brokenDestination struct{ calls int }

func (d *brokenDestination) Open(context.Context, string) (replicate.Session, error) {
	d.calls++
	if d.calls <= 2 {
		panic("a secret")
	}
	return nil, errors.New("the warehouse is away")
}

func TestAPanicOrAFailureIsOneRequestsError(t *testing.T) {
	conn, address := start(t,
		replicate.Target{Name: "away", Destination: &brokenDestination{}, Policy: replicate.Policy{TargetLag: time.Hour}})
	send(t, "PUT", address+"/v1/dimensions/d", `{"key": ["id"], "columns": [{"name": "id", "type": "int"}]}`)
	client := scdv1.NewReplicationServiceClient(conn)
	_, err := client.Sync(t.Context(), &scdv1.SyncRequest{})
	expectRefusal(t, err, codes.Unavailable, "sync_failed", "the server's log has the cause")
	_, err = client.Sync(t.Context(), &scdv1.SyncRequest{})
	expectRefusal(t, err, codes.Unavailable, "sync_failed", "the warehouse is away")
	_, err = client.Sync(t.Context(), &scdv1.SyncRequest{Destination: "near"})
	expectRefusal(t, err, codes.InvalidArgument, "invalid_request", `no destination "near"; it has [away]`)

	_, metrics := send(t, "GET", address+"/metrics", "")
	for _, want := range []string{
		`state{destination="away",dimension="d",state="failing"} 1`, `failures_total{destination="away",dimension="d"} 4`,
	} {
		if !strings.Contains(metrics, "scd_replication_"+want+"\n") {
			t.Errorf("the metrics lack %s:\n%s", want, metrics)
		}
	}
}

func TestHealthAndReflection(t *testing.T) {
	conn, _ := start(t)
	const service = "scd.v1.DimensionService"
	health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(),
		&grpc_health_v1.HealthCheckRequest{Service: service})
	if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Fatal(health, err)
	}
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	must(t, err)
	must(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
	}))
	if listed, err := stream.Recv(); err != nil || !strings.Contains(listed.String(), service) {
		t.Fatal(listed, err)
	}
}

func TestAReadAtATimeOutOfRangeIsRefused(t *testing.T) {
	conn, _ := start(t)
	good, bad := timestamppb.Now(), &timestamppb.Timestamp{Seconds: 1 << 40}
	for _, c := range []struct {
		method, field string
		request       any
	}{
		{"Get", "as_of", &scdv1.GetRequest{AsOf: bad, KnownAt: bad}},
		{"Scan", "known_at", &scdv1.ScanRequest{KnownAt: bad}},
		{"History", "from", &scdv1.HistoryRequest{From: bad, To: bad}},
		{"Diff", "to", &scdv1.DiffRequest{From: good, To: bad}},
		{"Export", "as_of", &scdv1.ExportRequest{AsOf: bad}},
		{"Lookup", "lookup 1: known_at", &scdv1.LookupRequest{Lookups: []*scdv1.Lookup{{}, {KnownAt: bad}}}},
	} {
		err := conn.Invoke(t.Context(), "/scd.v1.DimensionService/"+c.method, c.request, &scdv1.GetResponse{})
		expectRefusal(t, err, codes.InvalidArgument, "invalid_request", c.field+" is outside the years 1 to 9999")
	}
}
