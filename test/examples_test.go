//go:build cgo && unix

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scd/scd/internal/testutil/slow"
)

// TestSlowTheExamplesOfDerivedDimensions holds each example to the histories that its page shows.
func TestSlowTheExamplesOfDerivedDimensions(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	paths, _ := filepath.Glob("../examples/derived/*/README.md")
	if len(paths) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			must(t, os.CopyFS(dir, os.DirFS(filepath.Dir(path))))
			text, err := os.ReadFile(path)
			must(t, err)
			if !strings.Contains(string(text), "$ scd history") {
				t.Fatal("the page shows no history")
			}
			p := start(t, "serve", "--data", t.TempDir())
			for _, block := range fenced.FindAllStringSubmatch(string(text), -1) {
				if block[1] == "console" {
					p.runBlock(dir, block[2])
				}
			}
			if out, err := p.scd("verify"); err != nil || !strings.Contains(out, "clean") {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
}
