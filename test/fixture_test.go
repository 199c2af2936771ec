//go:build cgo && unix

package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// The fixtures have a little of every kind of record.
const fixtureDefinitions = `
- name: everything
  key: [id, region]
  hard_deletes: new_record
  columns:
    - {name: id, type: int}
    - {name: region, type: string}
    - {name: first, type: date, scd: 0}
    - {name: latest, type: json, scd: 1}
    - {name: price, type: "decimal(12,2)"}
    - {name: ratio, type: float, scd: 3}
    - {name: seen, type: timestamp, scd: 6}
    - {name: raw, type: bytes}
    - {name: flag, type: bool}
- {name: logged, key: [id], order: sequence, columns: [{name: id, type: int}, {name: v, type: string}]}`

func fixtureChanges(from, to int) (lines string) {
	for n := from; n < to; n++ {
		op := []string{"upsert", "upsert", "upsert", "upsert", "upsert", "replace", "delete"}[n%7]
		lines += fmt.Sprintf(
			`{"op":%q,"time":"2025-%02d-%02d","values":{"id":%d,"region":"é",`+
				`"first":"1969-12-%02d","latest":{"n":%d},"price":%d.25,`+
				`"ratio":%d.5,"seen":"2020-01-01T00:00:%02d.000001Z","raw":"AP8=","flag":%t}}`+"\n", op, 1+n*5%12, 1+n%28, n%3, 1+
				n%31, n, n, n%4, n%60, n%2 == 0)
	}
	return lines
}

// format2Definitions have what came with format 2. Nothing in them depends on the day on which they are opened.
const format2Definitions = `
- name: numbered
  key: [id]
  version_ids: integer
  unknown: {v: Unknown}
  new_columns: add
  max_future: 36500d
  columns: [{name: id, type: int}, {name: v, type: string}, {name: latest, type: int, scd: 1}]
- {name: totals, key: [v], query: "SELECT v, count(*) AS n FROM numbered GROUP BY v", target_lag: manual}
- {name: total, key: [k], query: "SELECT 1 AS k, sum(n) AS n FROM totals", target_lag: manual, history: false}`

// do runs a client command. Unless input is empty, a file with that text is its last argument.
func (p *process) do(input string, args ...string) {
	p.t.Helper()
	if input != "" {
		args = append(args, filepath.Join(p.t.TempDir(), "input"))
		must(p.t, os.WriteFile(args[len(args)-1], []byte(input), 0o600))
	}
	p.mustRun(args...)
}

// beginFixture writes what a continuous backup has in its base.
func beginFixture(p *process) {
	do := p.do
	do(fixtureDefinitions, "apply")
	do(fixtureChanges(0, 150), "load", "everything", "--format", "changes")
	do(fixtureChanges(150, 160), "load", "everything", "--format", "changes", "--tag", "bad")
	do(format2Definitions, "apply")
	do(`{"time":"2025-01-01","version_id":"1000","values":{"id":1,"v":"a","latest":1}}
{"time":"2025-03-01","values":{"id":1,"v":"b"}}
{"time":"2025-01-01","values":{"id":2,"v":"a"}}
{"time":"2025-01-01","values":{"id":3,"v":"erased"}}
`, "load", "numbered", "--format", "changes")
	do("", "refresh")
}

// endFixture writes what a continuous backup has as commits.
func endFixture(p *process) {
	do := p.do
	do("id,region,price\n0,é,1\n7,x,2\n8,x,3\n", "load", "everything", "--snapshot", "--time", "2025-06-15")
	do("", "revert", "everything", "--tag", "bad")
	do("", "erase", "everything", "8", "x")
	do(strings.Replace(fixtureDefinitions, "{name: flag, type: bool}", "{name: mark, type: bool, renamed_from: flag}", 1),
		"apply")
	do("", "correct", "numbered", "1", "v=corrected", "--from", "2025-02-01", "--until", "2025-04-01")
	do("", "erase", "numbered", "3")
	do("id,v,added\n2,b,x\n", "load", "numbered", "--time", "2025-05-01")
	do("", "set", "numbered", "2", "v=scheduled", "latest=2", "--time", "2100-01-01")
	do("", "check") // what follows is in the journal alone
	do(`{"time":"2025-02-01","sequence":1,"version_id":"mine","values":{"id":1,"v":"a"}}`+
		"\n"+`{"time":"2025-01-01","sequence":2,"values":{"id":1,"v":"b"}}`+"\n"+
		`{"op":"truncate","time":"2025-03-01","sequence":3}`+"\n", "load", "logged", "--format", "changes")
	writeToTwo(p)
	do("", "refresh")
	do("", "suspend", "total", "--refresh-only")
}

// writeToTwo has a request id, and a condition that holds only the first time.
func writeToTwo(p *process) {
	p.t.Helper()
	at := &timestamppb.Timestamp{Seconds: 1_750_000_000}
	_, err := p.Write(p.t.Context(), &scdv1.WriteRequest{RequestId: "both", Writes: []*scdv1.DimensionWrite{
		{Dimension: "numbered", Columns: []string{"id", "v"}, Changes: []*scdv1.Change{
			{Time: at, IfRevision: "none", Values: texts("4", "a")},
		}},
		{Dimension: "logged", Columns: []string{"id", "v"}, Changes: []*scdv1.Change{
			{Time: at, Sequence: 4, Values: texts("4", "a")},
		}},
	}})
	must(p.t, err)
}

func hasFormat2(p *process) bool { return p.status("/v1/dimensions/numbered") == http.StatusOK }

var suppressLine = regexp.MustCompile(`(?m)^\{"op":"suppress".*\n`)

// contents returns lines of JSON.
func contents(t *testing.T, p *process) (all string) {
	for _, dimension := range []string{"everything", "logged"} {
		for _, args := range [][]string{{"export", "--history"}, {"export", "--changes"}, {"batches"}} {
			all += run(t, append(args, dimension, "--json", "--server", p.grpc)...)
		}
	}
	all = suppressLine.ReplaceAllString(all, "") // format 1 exports none, so its test writes to the erased key instead
	all += run(t, "changes", "everything", "0", "é", "--json", "--server", p.grpc)
	if hasFormat2(p) {
		for _, path := range []string{
			"numbered", "numbered/rows", "numbered/rows?as_of=2100-01-01", "numbered/history", "numbered/changes?key=1",
			"numbered/batches", "totals", "totals/history", "total/rows",
		} {
			all += p.body("/v1/dimensions/" + path)
		}
	}
	return all
}

// checkFixtureGoesOn writes to a fixture, and so checks what it stores and no read shows.
func checkFixtureGoesOn(p *process) {
	t := p.t
	// The erased key stays suppressed.
	answer, err := p.Upsert(t.Context(),
		&scdv1.UpsertRequest{Dimension: "everything", Columns: []string{"id", "region"}, Changes: []*scdv1.Change{
			{Time: &timestamppb.Timestamp{Seconds: 1}, Values: texts("8", "x")},
			{Time: &timestamppb.Timestamp{Seconds: 1}, Values: texts("0", "é")},
		}})
	if answer.GetSuppressed() != 1 || answer.GetLate() != 1 {
		t.Error(answer, err)
	}
	if !hasFormat2(p) {
		return
	}
	writeToTwo(p) // which only its request id lets pass
	_, err = p.Upsert(t.Context(), &scdv1.UpsertRequest{
		Dimension: "numbered", Columns: []string{"id", "v"}, Changes: []*scdv1.Change{{Values: texts("5", "a")}},
	})
	must(t, err)
	history, err := p.History(t.Context(), &scdv1.HistoryRequest{Dimension: "numbered"})
	must(t, err)
	var ids []int // of which the last is the new row's
	for _, v := range history.GetVersions() {
		id, err := strconv.Atoi(v.GetVersionId())
		must(t, err)
		ids = append(ids, id)
	}
	if last := len(ids) - 1; ids[last] <= slices.Max(ids[:last]) {
		t.Error("the integer ids do not count on:", ids)
	}
	if row := p.body("/v1/dimensions/numbered/row?version_id=1000"); !strings.Contains(row, `"id":1,`) {
		t.Error("an integer id has lost its version:", row)
	}
	p.expect("refresh total", "suspended")
	p.do("", "resume", "total")
	p.do("", "refresh")
	if rows := p.body("/v1/dimensions/total/rows"); !strings.Contains(rows, `"n":4}`) {
		t.Error("the derived dimensions do not go on:", rows)
	}
}
