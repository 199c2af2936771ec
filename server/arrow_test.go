package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/ipc"
)

// The tests of the Python client hold each type against pyarrow, pandas and Polars.
func TestAnExportOverHTTP(t *testing.T) {
	const arrowType, export = "application/vnd.apache.arrow.stream", "/v1/dimensions/d/export"
	r := newRig(t, Options{}, nil)
	r.expect(200, "PUT", "/v1/dimensions/d", simple)
	changes := `{"time": "2025-02-01", "values": {"id": 0, "v": "b"}}`
	for id := range 2500 {
		changes += fmt.Sprintf(`,{"time": "2025-01-01", "values": {"id": %d, "v": "a"}}`, id)
	}
	r.expect(200, "POST", "/v1/dimensions/d:upsert", `{"changes": [`+changes+`]}`)
	for query, want := range map[string]struct{ rows, columns int }{
		"":                                    {2500, 6},
		"?as_of=2024-01-01":                   {0, 6},
		"?history=true":                       {2501, 8},
		"?history=true&key=0":                 {2, 8},
		"?history=true&key=0&from=2025-02-01": {1, 8},
		"?history=true&to=2025-02-01":         {2500, 8},
	} {
		_, header, text := r.ask("GET", export+query, "", "Accept", arrowType)
		stream, err := ipc.NewReader(strings.NewReader(text))
		must(t, err)
		rows := 0
		for stream.Next() {
			rows += int(stream.RecordBatch().NumRows())
		}
		must(t, stream.Err())
		if rows != want.rows || stream.Schema().NumFields() != want.columns || header.Get("Content-Type") != arrowType {
			t.Errorf("%q gave %d rows as %s, of %s", query, rows, header.Get("Content-Type"), stream.Schema())
		}
		_, text = send(t, "GET", r.http+export+query, "")
		if versions := strings.Count(text, `"version_id"`); versions != want.rows {
			t.Errorf("%q gave %d versions as JSON", query, versions)
		}
	}
	r.expect(400, "GET", export+"?key=0", "")
	r.expect(400, "GET", export+"?history=true&from=2025-02-01&to=2025-01-01", "")
	r.expect(404, "GET", "/v1/dimensions/e/export", "", "Accept", arrowType)
	r.expect(400, "POST", "/v1/query", `{"sql": "FROM d", "max_rows": 1}`, "Accept", arrowType)
}
