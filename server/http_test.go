package server

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/scd/scd/server/internal/admission"
)

func send(t *testing.T, method, url, body string) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded") // as curl -d does
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(answer)
}

var varying = regexp.MustCompile(`"(batch|latest_batch|recorded_at|version_id|next_page_token|revision)":"[^"]{8,}"`)

var horizon = regexp.MustCompile(`before \d{4}-[^"]+`)

// TestHTTP runs the files in testdata. A command is a method, and its input is the path and then the body.
func TestHTTP(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		_, address := start(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			path, body, _ := strings.Cut(d.Input, "\n")
			code, answer := send(t, d.Cmd, address+path, body)
			return fmt.Sprint(code, " ", varying.ReplaceAllString(horizon.ReplaceAllString(answer, "before …"), `"$1":…`))
		})
	})
}

func TestHTTPLimits(t *testing.T) {
	_, address := start(t)
	address += "/v1/dimensions/d"
	send(t, "PUT", address,
		`{"key": ["id"], "columns": [{"name": "id", "type": "string"}, {"name": "j", "type": "json"}]}`)
	long := strings.Repeat("é", 5000)
	for want, body := range map[string]string{
		"400 no such column":  `{"changes": [{"values": {"` + long + `": 1}}]}`,
		"400 key is longer":   `{"changes": [{"values": {"id": "` + long + `"}}]}`,
		"400 unknown field":   `{"` + long + `": 1}`,
		"400 given twice":     `{"tag": "` + long + `", "tag": ""}`,
		"400 is not a date":   `{"changes": [{"time": "` + long + `"}]}`,
		"400 tag is longer":   `{"tag": "` + long + `"}`,
		"400 invalid JSON":    `{"changes": [{"values": {"j": ` + strings.Repeat("[", 100_000),
		"400 limit of 8 MiB":  `{"changes": [{"values": {"id": "a", "j": "` + strings.Repeat("x", 9<<20) + `"}}]}`,
		"400 1000000 items":   `{"changes": [{}` + strings.Repeat(",{}", 1_000_000) + `]}`,
		"413 limit of 64 MiB": strings.Repeat(" ", admission.MaxMessageBytes+1),
	} {
		code, answer := send(t, "POST", address+":upsert", body)
		if fmt.Sprint(code) != want[:3] || !strings.Contains(answer, want[4:]) ||
			strings.Count(answer, "é") > 200 || len(answer) > 600 {
			t.Errorf("want %s, got %d %.700s", want, code, answer)
		}
	}
}
