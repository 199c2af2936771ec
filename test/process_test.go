//go:build cgo && unix

// Package test drives the real binary from outside.
package test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

var binary string

func TestMain(m *testing.M) {
	_ = os.Setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	_ = os.Unsetenv("SCD_STORE") // a test that wants MongoDB asks for a database of its own
	dir, err := os.MkdirTemp("", "scd-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "scd")
	if out, err := exec.CommandContext(context.Background(), "go", "build", "-o", binary,
		"../cmd/scd").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A process is a running server.
type process struct {
	scdv1.DimensionServiceClient
	scdv1.StoreServiceClient
	scdv1.QueryServiceClient
	replication scdv1.ReplicationServiceClient
	t           *testing.T
	cmd         *exec.Cmd
	grpc, http  string
	postgres    string          // empty while that port is off
	log         strings.Builder // complete once it has ended
	logged      chan struct{}
}

// start runs a server on free ports, and returns once it is serving.
func start(t *testing.T, args ...string) *process {
	t.Helper()
	return startBinary(t, binary, args...)
}

func startBinary(t *testing.T, binary string, args ...string) *process {
	t.Helper()
	args = append(args, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json")
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), binary, args...), logged: make(chan struct{})}
	stderr, err := p.cmd.StderrPipe()
	must(t, err)
	must(t, p.cmd.Start())
	serving := make(chan struct{})
	go func() {
		defer close(p.logged)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			p.log.WriteString(lines.Text() + "\n")
			var entry map[string]any
			if json.Unmarshal(lines.Bytes(), &entry) == nil && entry["msg"] == "serving" {
				p.grpc, p.http = entry["grpc"].(string), entry["http"].(string)
				p.postgres, _ = entry["postgres"].(string)
				close(serving)
			}
		}
	}()
	t.Cleanup(func() { _ = p.end(syscall.SIGKILL) })
	select {
	case <-serving:
	case <-p.logged:
		t.Fatal("the server did not start:", p.log.String())
	}
	conn, err := grpc.NewClient(p.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	p.DimensionServiceClient, p.StoreServiceClient = scdv1.NewDimensionServiceClient(conn),
		scdv1.NewStoreServiceClient(conn)
	p.QueryServiceClient, p.replication = scdv1.NewQueryServiceClient(conn), scdv1.NewReplicationServiceClient(conn)
	return p
}

// end sends a signal and waits for the exit.
func (p *process) end(signal syscall.Signal) error {
	_ = p.cmd.Process.Signal(signal)
	<-p.logged
	return p.cmd.Wait()
}

// scd runs a client command against the server.
func (p *process) scd(args ...string) (string, error) {
	cmd := exec.CommandContext(p.t.Context(), binary, args...)
	cmd.Env = append(os.Environ(), "SCD_SERVER="+p.grpc)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// run runs a command that must succeed, and returns its standard output.
func run(t *testing.T, args ...string) string {
	t.Helper()
	var errors strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stderr = &errors
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("scd %v: %v: %s", args, err, errors.String())
	}
	return string(out)
}

func refused(t *testing.T, want string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput(); err == nil ||
		!strings.Contains(string(out), want) {
		t.Fatalf("scd %v: want %q, got %v: %s", args, want, err, out)
	}
}

func (p *process) status(path string) int {
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+p.http+path, nil)
	response, err := http.DefaultClient.Do(request)
	must(p.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

// define creates a dimension "d" of strings, whose key is the first column.
func (p *process) define(columns ...string) { p.defineAs("d", columns...) }

func (p *process) defineAs(dimension string, columns ...string) {
	d := &scdv1.Definition{Key: columns[:1]}
	for _, name := range columns {
		d.Columns = append(d.Columns, &scdv1.Column{Name: name, Type: "string"})
	}
	_, err := p.ApplyDimension(p.t.Context(), &scdv1.ApplyDimensionRequest{Dimension: dimension, Definition: d})
	must(p.t, err)
}

func (p *process) history() (versions []*scdv1.Version) {
	for request := (&scdv1.HistoryRequest{Dimension: "d"}); ; {
		page, err := p.History(p.t.Context(), request)
		must(p.t, err)
		versions = append(versions, page.GetVersions()...)
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return versions
		}
	}
}

// texts leaves out the empty ones.
func texts(all ...string) []*scdv1.Value {
	values := make([]*scdv1.Value, len(all))
	for i, text := range all {
		values[i] = (&scdv1.Value{})
		if text != "" {
			values[i].Kind = &scdv1.Value_String_{String_: text}
		}
	}
	return values
}
