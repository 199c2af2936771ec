//go:build cgo

package server

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func TestAQueryOverHTTPIsOneObject(t *testing.T) {
	r := newRig(t, Options{}, nil)
	r.expect(200, "PUT", "/v1/dimensions/d", simple)
	r.expect(200, "POST", "/v1/dimensions/d:upsert",
		`{"changes": [{"time": "2025-01-01", "values": {"id": 1, "v": "a"}}]}`)
	for body, want := range map[string]string{
		`{"sql": "SELECT id, 1.50 AS n FROM d WHERE v = $1", "params": ["a"]}`: `{"columns":[{"name":"id","type":"int"},` +
			`{"name":"n","type":"decimal(3,2)"}],"rows":[[1,1.50]],"truncated":false}`,
		`{"sql": "SELECT v FROM d", "as_of": "2024-01-01"}`:    `"rows":[],"truncated":false}`,
		`{"sql": "SELECT v FROM d", "known_at": "2024-01-01"}`: `"rows":[],"truncated":false}`,
		`{"sql": "SELECT ?, ?", "params": [null, 1e-2]}`:       `"rows":[[null,0.01]],"truncated":false}`,
		`{"sql": "FROM range(5)", "max_rows": 2}`:              `"rows":[[0],[1]],"truncated":true}`,
	} {
		if got := r.expect(200, "POST", "/v1/query", body); !strings.HasSuffix(got, want+"\n") {
			t.Errorf("%s gave %s", body, got)
		}
	}
	r.expect(400, "POST", "/v1/query", `{"sql": "DROP TABLE d"}`)
	if got := r.expect(404, "POST", "/v1/query", `{"sql": "FROM d, e"}`); !strings.HasSuffix(got, `,"position":9}`+"\n") {
		t.Error(got)
	}

	var answer struct{ Rows [][]int }
	_, header, text := r.ask("POST", "/v1/query", `{"sql": "FROM range(100000)"}`)
	must(t, json.Unmarshal([]byte(text), &answer))
	if len(answer.Rows) != 100_000 || header.Get("Content-Type") != "application/json" {
		t.Error(len(answer.Rows), header)
	}
	text = r.expect(200, "POST", "/v1/query", `{"sql": "SELECT if(range < 5e6, 1, error('late')) FROM range(9000000)"}`)
	if json.Valid([]byte(text)) || !strings.Contains(text[len(text)-200:], "late") {
		t.Error("an answer that broke off ends in", text[len(text)-200:])
	}
}

func TestAQueryOverHTTPIsCSVIfThatIsAsked(t *testing.T) {
	r := newRig(t, Options{}, nil)
	csv := []string{"Accept", "application/json;q=0.5, text/csv"}
	for body, want := range map[string]string{
		`{"sql": "SELECT NULL a, '' a, '=1+1' \"@b\", -1.50 c, $1 d", "params": ["é,\n"]}`: "a,a_1,'@b,c,d\n" +
			",\"\",'=1+1,-1.50,\"é,\n\"\n",
		`{"sql": "FROM range(0)"}`:                    "range\n",
		`{"sql": "SELECT 1 AS n FROM range(100000)"}`: "n\n" + strings.Repeat("1\n", 100_000),
	} {
		code, header, got := r.ask("POST", "/v1/query", body, csv...)
		if code != 200 || got != want || header.Get("Content-Type") != "text/csv; charset=utf-8" {
			t.Errorf("%s gave %d %v %.200q", body, code, header, got)
		}
	}
	for body, want := range map[string]string{
		`{"sql": "SELECT 'é', nope"}`:         `"position":13}`,
		`{"sql": "SELECT error('early')"}`:    `"invalid_query"`,
		`{"sql": "SELECT 1", "max_rows": 10}`: "use LIMIT",
		`{"query": "SELECT 1"}`:               `"invalid_request"`,
	} {
		if got := r.expect(400, "POST", "/v1/query", body, csv...); !strings.Contains(got, want) {
			t.Errorf("%s gave %s", body, got)
		}
	}

	old, err := (&net.Dialer{}).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.http, "http://"))
	must(t, err)
	defer old.Close()
	_, err = io.WriteString(old, "POST /v1/query HTTP/1.0\r\nAccept: text/csv\r\nContent-Length: 2\r\n\r\n{}")
	if answer, _ := io.ReadAll(old); !strings.Contains(string(answer), "use HTTP/1.1") {
		t.Error(string(answer), err)
	}

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, r.http+"/v1/query",
		strings.NewReader(`{"sql": "SELECT if(range < 2e6, 1, error('late')) FROM range(9000000)"}`))
	must(t, err)
	request.Header.Set("Accept", "text/csv")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if size, err := io.Copy(io.Discard, response.Body); size == 0 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Error("a query that failed late gave", size, "bytes, and", err)
	}
}

func TestAQueryNeedsTheRightOnEachDimensionUntilItEnds(t *testing.T) {
	file := accessFile(t)
	r := newRig(t, Options{AccessFile: file}, nil)
	root := []string{"Authorization", "Bearer root"}
	r.expect(200, "PUT", "/v1/dimensions/d", simple, root...)
	r.expect(200, "PUT", "/v1/dimensions/e", simple, root...)
	r.expect(403, "POST", "/v1/query", `{"sql": "FROM d, e_history"}`, "Authorization", "Bearer writer")
	r.expect(200, "POST", "/v1/query", `{"sql": "FROM d, e_history"}`, "Authorization", "Bearer reader")

	rows, err := scdv1.NewQueryServiceClient(r.dial()).Query(as(t.Context(), "owner"),
		&scdv1.QueryRequest{Sql: "SELECT range FROM range(1000000000000) LEFT JOIN d ON id = range"})
	must(t, err)
	_, err = rows.Recv()
	must(t, err)
	text, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, []byte(strings.Replace(string(text), "admin: [d]", "admin: [e]", 1)), 0o600))
	for err == nil {
		_, err = rows.Recv()
	}
	expectRefusal(t, err, codes.PermissionDenied, "permission_denied", `the read right on "d"`)
}
