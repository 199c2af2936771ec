//go:build cgo && unix

package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/slow"
)

// It runs the example's commands, and has DuckDB run its query on the files that they leave.
func TestSlowTheStarSchemaLosesNoFact(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("../examples/star")))
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		return string(text)
	}
	p, db := start(t, "serve", "--data", t.TempDir(), "--parquet", filepath.Join(dir, "tables")), ducktest.Open(t)
	_, err := db.ExecContext(t.Context(), "SET file_search_path = '"+dir+"'")
	must(t, err)

	var joined, shown []string
	for _, block := range fenced.FindAllStringSubmatch(read("README.md"), -1) {
		switch block[1] {
		case "console":
			p.runBlock(dir, block[2])
		case "sql":
			joined = ducktest.Rows(t, db, "(SELECT coalesce(COLUMNS(*)::VARCHAR, 'NULL') FROM ("+block[2]+"))")
		}
	}
	for _, line := range regexp.MustCompile(`(?m)^\| (\d.*) \|$`).FindAllStringSubmatch(read("README.md"), -1) {
		shown = append(shown, `"`+strings.ReplaceAll(line[1], " | ", `"`+ducktest.Separator+`"`)+`"`)
	}
	if sales := strings.Count(read("sales.csv"), "\n") - 1; len(joined) != sales || !slices.Equal(joined, shown) {
		t.Errorf("the %d sales join to\n%s\nand the page shows\n%s",
			sales, strings.Join(joined, "\n"), strings.Join(shown, "\n"))
	}
}
