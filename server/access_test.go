package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/certtest"
)

// Each caller's token is its name. Its level is on the dimension "d", and everywhere says whether on all.
var callers = []struct {
	name, rights string
	level        int
	everywhere   bool
}{
	{name: "", level: -1},
	{name: "unknown", level: -1},
	{name: "other", rights: `admin: [e, "dd*"]`},
	{name: "reader", rights: "read: [d], admin: [e]", level: 1},
	{name: "writer", rights: `write: ["d*"]`, level: 2},
	{name: "owner", rights: "admin: [d]", level: 3},
	{name: "auditor", rights: `read: ["*"]`, level: 1, everywhere: true},
	{name: "root", rights: `admin: ["*"]`, level: 3, everywhere: true},
}

func accessFile(t *testing.T) string {
	var text string
	for _, c := range callers[2:] {
		text += fmt.Sprintf("- {name: %s, token_sha256: %x, %s}\n", c.name, sha256.Sum256([]byte(c.name)), c.rights)
	}
	path := filepath.Join(t.TempDir(), "access.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func as(ctx context.Context, name string) context.Context {
	if name == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+name)
}

// levelFor is written apart from the rules, so that a slip in either shows.
func levelFor(t *testing.T, method string) int {
	for level, names := range []string{
		"Health.Check Health.List",
		"Health.Watch ServerReflectionInfo ListDimensions Query",
		"GetDimension Get Lookup LookupStream Scan History Count Export ExportChanges Explain ListChanges ListBatches " +
			"ListAffected Diff Watch Status",
		"Upsert UpsertStream Delete Snapshot SnapshotStream Truncate Sync Write Refresh RunSource",
		"ApplyDimension DropDimension Revert Erase ImportSuppressions Suspend Resume Verify Check Backup",
	} {
		if slices.Contains(strings.Fields(names), method) {
			return level - 1
		}
	}
	t.Fatal("who may call", method, "has not been decided")
	return 0
}

// wanted returns the refusal that a caller gets, or OK for none.
func wanted(level int, everywhere bool, needed int, named bool) codes.Code {
	switch {
	case needed < 0:
	case level < 0:
		return codes.Unauthenticated
	case needed > 0 && (level < needed || (!named && !everywhere)):
		return codes.PermissionDenied
	}
	return codes.OK
}

// try makes a call whose request has only a dimension or a source, if it can have one.
func try(
	ctx context.Context, conn *grpc.ClientConn, m protoreflect.MethodDescriptor, dimension string,
) (named bool, err error) {
	request := dynamicpb.NewMessage(m.Input())
	target := request.ProtoReflect()
	if part := m.Input().Fields().ByName("part"); part != nil {
		target = target.Mutable(part).Message()
	}
	if writes := m.Input().Fields().ByName("writes"); writes != nil {
		target = target.Mutable(writes).List().AppendMutable().Message()
	}
	fields := target.Descriptor().Fields()
	if field := cmp.Or(fields.ByName("dimension"), fields.ByName("source")); field != nil && dimension != "" {
		target.Set(field, protoreflect.ValueOfString(dimension))
		named = true
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
		fmt.Sprintf("/%s/%s", m.Parent().FullName(), m.Name()))
	if err == nil {
		_, _ = stream.SendMsg(request), stream.CloseSend()
		err = stream.RecvMsg(dynamicpb.NewMessage(m.Output()))
	}
	return named, err
}

func TestEveryRPCAgainstEveryRole(t *testing.T) {
	r := newRig(t, Options{AccessFile: accessFile(t), Sources: fixedSources{}}, nil)
	conn := r.dial()
	for name := range r.methods {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:],
			"/", ".")))
		must(t, err)
		short := string(found.Name())
		if found.Parent().Name() == "Health" {
			short = "Health." + short
		}
		for _, c := range callers {
			for _, dimension := range []string{"d", ""} {
				named, err := try(as(t.Context(), c.name), conn, found.(protoreflect.MethodDescriptor), dimension)
				got := status.Code(err)
				if got != codes.Unauthenticated && got != codes.PermissionDenied {
					got = codes.OK
				}
				if want := wanted(c.level, c.everywhere, levelFor(t, short), named); got != want {
					t.Errorf("%s by %q on %q: got %v, want %v", name, c.name, dimension, err, want)
				}
			}
		}
	}
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	r := newRig(t, Options{AccessFile: accessFile(t), Pprof: true, Sources: fixedSources{}}, nil)
	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	must(t, json.Unmarshal([]byte(r.expect(200, "GET", "/openapi.json", "", "Authorization", "bearer other")), &document))
	needs := map[string]int{
		"GET /healthz": -1, "GET /readyz": -1, "GET /openapi.json": 0, "GET /metrics": 1,
		"GET /debug/pprof/heap": 3, "GET /nowhere": 0,
	}
	for path, operations := range document.Paths {
		for verb, o := range operations {
			needs[strings.ToUpper(verb)+" "+path] = levelFor(t, strings.TrimSuffix(o.OperationID, "All"))
		}
	}
	for route, needed := range needs {
		verb, path, _ := strings.Cut(strings.NewReplacer("{dimension}", "d", "{source}", "d").Replace(route), " ")
		for _, c := range callers {
			code, _, text := r.ask(verb, path, "", "Authorization", "Bearer "+c.name)
			got := map[int]codes.Code{401: codes.Unauthenticated, 403: codes.PermissionDenied}[code]
			if want := wanted(c.level, c.everywhere, needed, strings.Contains(route, "{")); got != want ||
				(strings.Contains(text, "no route") && path != "/nowhere") {
				t.Errorf("%s by %q: got %d %s, want %v", route, c.name, code, text, want)
			}
		}
	}
	r.expect(403, "POST", "/v1/dimensions/d:sync", `{"take_over": true}`, "Authorization", "Bearer writer")
	newRig(t, Options{}, nil).expect(404, "GET", "/debug/pprof/heap", "")
}

func TestAnRPCThatIsAddedIsDenied(t *testing.T) {
	r := newRig(t, Options{}, func(s *Server) {
		registrar{s.grpc, s}.RegisterService(&grpc.ServiceDesc{
			ServiceName: "new.Service", HandlerType: (*any)(nil),
			Streams: []grpc.StreamDesc{{StreamName: "Method", Handler: func(any, grpc.ServerStream) error { return nil }}},
		}, struct{}{})
	})
	err := r.dial().Invoke(t.Context(), "/new.Service/Method", &scdv1.CheckRequest{}, &scdv1.CheckResponse{})
	expectRefusal(t, err, codes.PermissionDenied, "permission_denied", "no right")
}

func TestRightsHoldThroughoutAStreamAndTheCallerIsRecorded(t *testing.T) {
	file := accessFile(t)
	r := newRig(t, Options{AccessFile: file}, nil)
	root, client := []string{"Authorization", "Bearer root"}, scdv1.NewDimensionServiceClient(r.dial())
	r.expect(200, "PUT", "/v1/dimensions/d", simple, root...)
	r.expect(200, "PUT", "/v1/dimensions/e", simple, root...)
	if listed := r.expect(200, "GET", "/v1/dimensions", "", "Authorization", "Bearer writer"); strings.Contains(listed,
		`"e"`) || !strings.Contains(listed, `"d"`) {
		t.Error(listed)
	}

	upserts, err := client.UpsertStream(as(t.Context(), "writer"))
	must(t, err)
	for _, dimension := range []string{"d", "", "e"} {
		must(t, upserts.Send(&scdv1.UpsertRequest{Dimension: dimension}))
		_, err = upserts.Recv()
		if dimension != "e" {
			must(t, err)
		}
	}
	expectRefusal(t, err, codes.PermissionDenied, "permission_denied", `writer needs the write right on "e"`)
	r.expect(200, "POST", "/v1/dimensions/d:truncate", "{}", "Authorization", "Bearer owner")
	r.expect(200, "POST", "/v1/dimensions/d:erase", `{"keys": [[1]]}`, root...)
	batches, err := client.ListBatches(as(t.Context(), "reader"), &scdv1.ListBatchesRequest{Dimension: "d"})
	var names []string
	for _, b := range batches.GetBatches() {
		names = append(names, b.GetCaller())
	}
	if strings.Join(names, " ") != "root owner writer writer" {
		t.Error(names, err)
	}

	watch, err := client.Watch(as(t.Context(), "reader"), &scdv1.WatchRequest{Dimension: "d"})
	must(t, err)
	_, err = watch.Recv()
	must(t, err)
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, r.http+"/v1/dimensions/d/watch", nil)
	request.Header.Set(root[0], root[1])
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if got := response.Header.Get("Content-Type"); got != "application/x-ndjson" {
		t.Errorf("a watch has the media type %s", got)
	}
	must(t, os.Remove(file))
	for err == nil {
		_, err = watch.Recv()
	}
	expectRefusal(t, err, codes.Unauthenticated, "unauthenticated", "not known")
	if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), "unauthenticated") {
		t.Errorf("%s", text)
	}
}

func TestMutualTLSWithCertificatesThatAreReplaced(t *testing.T) {
	first, second := certtest.New(t, "first", nil), certtest.New(t, "second", nil)
	own, file := certtest.New(t, "server", first), filepath.Join(t.TempDir(), "access.yaml")
	must(t, os.WriteFile(file, []byte("- {name: etl, certificate: known, read: [d]}"), 0o600))
	r := newRig(t, Options{AccessFile: file, TLS: TLS{own.CertFile, own.KeyFile, first.CertFile}}, nil)
	// outcomes makes new connections to the gRPC and HTTP ports.
	outcomes := func(trusted, client *certtest.Certificate) string {
		config := &tls.Config{
			RootCAs: trusted.Pool(), GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return &client.Certificate, nil
			},
		}
		conn, code := r.dial(grpc.WithTransportCredentials(credentials.NewTLS(config))), 0
		_, err := scdv1.NewDimensionServiceClient(conn).GetDimension(t.Context(), &scdv1.GetDimensionRequest{Dimension: "d"})
		_ = conn.Close()
		transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}
		defer transport.CloseIdleConnections()
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet,
			strings.Replace(r.http, "http", "https", 1)+"/v1/dimensions/d", nil)
		if response, err := transport.RoundTrip(request); err == nil {
			code, _ = response.StatusCode, response.Body.Close()
		}
		return fmt.Sprint(status.Code(err), " ", code)
	}
	const in, out = "NotFound 404", "Unavailable 0"
	known, later := certtest.New(t, "known", first), certtest.New(t, "known", second)
	for client, want := range map[*certtest.Certificate]string{
		known: in, certtest.New(t, "stranger", first): "Unauthenticated 401", later: out, {}: out,
	} {
		if got := outcomes(first, client); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	r.expect(400, "GET", "/v1/dimensions", "") // without TLS

	renewed := certtest.New(t, "server", second)
	for from, to := range map[string]string{
		renewed.CertFile: own.CertFile, renewed.KeyFile: own.KeyFile, second.CertFile: first.CertFile,
	} {
		must(t, os.Rename(from, to))
	}
	eventually(t, func() bool { return outcomes(second, later) == in })
	if got := outcomes(second, known); got != out {
		t.Error("the old authority's client got", got)
	}
}

func TestAPageFromAnotherOriginIsRefused(t *testing.T) {
	r := newRig(t, Options{Hosts: []string{"scd.example.com"}}, nil)
	r.expect(200, "PUT", "/v1/dimensions/d", simple)
	for _, route := range [][2]string{
		{"GET", "/v1/dimensions"}, {"POST", "/v1/dimensions/d:truncate"}, {"GET", "/metrics"},
	} {
		for _, headers := range [][]string{
			{"Origin", "https://evil.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
			{"Host", "evil.example:7080", "Origin", "http://evil.example:7080", "Sec-Fetch-Site", "same-origin"},
			{"Host", "localhost.evil.example"}, {"Host", "127.0.0.1.evil.example"},
		} {
			r.expect(403, route[0], route[1], "", headers...)
		}
		for _, headers := range [][]string{
			{"Origin", r.http}, {"Sec-Fetch-Site", "none"}, {"Host", "localhost:1"}, {"Host", "[::1]:1"}, {"Host", "scd:7080"},
			{"Host", "SCD.example.com"},
		} {
			r.expect(200, route[0], route[1], "", headers...)
		}
		r.expect(403, route[0], route[1], "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document")
	}
	r.expect(200, "GET", "/", "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document")
	r.expect(403, "GET", "/", "", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe")
	r.expect(200, "GET", "/console/app.js", "")
	r.expect(404, "GET", "/console/types.d.ts", "")
}
