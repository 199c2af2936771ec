//go:build cgo && unix

package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// A command goes on over lines that start with a space.
	consoleCommand = regexp.MustCompile(`(?m)^\$ (.*\n(?: .*\n)*)((?:[^$].*\n)*)`)
)

// TestWalkThrough runs the README's console blocks against the demo. Output must match what
// is shown, ignoring white space, where ... stands for anything.
func TestWalkThrough(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	must(t, err)
	blocks := consoleBlock.FindAllStringSubmatch(string(readme), -1)
	if len(blocks) < 3 {
		t.Fatal("the README lacks a walk-through")
	}
	for _, block := range blocks {
		tool := strings.Fields(block[1])[1]
		t.Run(tool, func(t *testing.T) {
			if _, err := exec.LookPath(tool); err != nil && tool != "scd" && os.Getenv("CI") == "" {
				t.Skip(err)
			}
			p := start(t, "demo", "--data", t.TempDir())
			addresses := strings.NewReplacer("localhost:7070", p.grpc, "localhost:7080", p.http)
			for _, step := range consoleCommand.FindAllStringSubmatch(block[1], -1) {
				cmd := exec.CommandContext(t.Context(), "sh", "-c", addresses.Replace(step[1]))
				cmd.Dir, cmd.Env = "..", append(os.Environ(), "SCD_SERVER="+p.grpc, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
				out, err := cmd.Output()
				shown := strings.ReplaceAll(regexp.QuoteMeta(squeeze(step[2])), `\.\.\.`, ".*")
				if err != nil || !regexp.MustCompile("^"+shown+"$").MatchString(squeeze(string(out))) {
					t.Fatalf("%s printed (%v)\n%s\nand the README shows\n%s", step[1], err, out, step[2])
				}
			}
		})
	}
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), "") }

func TestClientCommands(t *testing.T) {
	p := start(t, "demo", "--data", t.TempDir())
	p.define("id", "batch")
	for n := range 50 {
		_, err := p.Upsert(t.Context(), batch(0, n))
		must(t, err)
	}
	out, err := p.scd("history", "d", "--json")
	must(t, err)
	var history struct {
		Versions []any `json:"versions"`
	}
	if err := json.Unmarshal([]byte(out), &history); err != nil || len(history.Versions) != 50*keysEach {
		t.Fatal(len(history.Versions), err)
	}

	file := filepath.Join(t.TempDir(), "two.yaml")
	must(t, os.WriteFile(file, []byte("{name: good, key: [a], columns: [{name: a, type: int}]}\n---\n{name: bad, key: [b], columns: [{name: a, type: int}]}"), 0o600))
	for _, c := range []struct{ command, want string }{
		{"apply " + file, `two.yaml:3: key: "b" is not among the columns`},
		{"get good 1", `there is no dimension "good"`},
		{"get customers 454", "has no current row"},
		{"get customers 452 --as-of soon", "is not a date"},
		{"get customers", "usage: scd get"},
		{"sync nothing", "there is no dimension"},
	} {
		if out, err := p.scd(strings.Fields(c.command)...); err == nil || !strings.Contains(out, c.want) {
			t.Errorf("%s: want %q, got %v: %s", c.command, c.want, err, out)
		}
	}
}
