//go:build cgo && unix

package test

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/scd/scd/internal/testutil/slow"
)

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	// A YAML block that starts with a comment like this is a file for the commands after it.
	fileName = regexp.MustCompile(`^# ([\w-]+\.yaml)\n`)
	// A command goes on to the end of its here-document, or over lines that start with a space.
	consoleCommand = regexp.MustCompile(`(?m)^\$ (.*<<EOF\n(?s:.*?)^EOF\n|.*\n(?: .*\n)*)((?:[^$\n].*\n|\n)*)`)
	shownFailure   = regexp.MustCompile(`(?m)^scd: `)
)

// pages returns the text of the README and of the manual's pages, by path.
func pages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../docs/*.md")
	grouped, _ := filepath.Glob("../docs/*/*.md")
	paths = append(paths, grouped...)
	if len(paths) == 0 {
		t.Fatal("there is no manual")
	}
	texts := map[string]string{}
	for _, path := range append(paths, "../README.md") {
		text, err := os.ReadFile(path)
		must(t, err)
		texts[path] = string(text)
	}
	return texts
}

// TestSlowExamples runs each page's console blocks in order, against a demo of its own and outside the checkout.
func TestSlowExamples(t *testing.T) {
	slow.SkipUnlessAsked(t)
	all := pages(t)
	if strings.Count(all["../README.md"], "```console") < 3 {
		t.Fatal("the README lacks a walk-through")
	}
	for path, text := range all {
		if !strings.Contains(text, "```console") {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			p, dir := start(t, "demo", "--data", t.TempDir()), t.TempDir()
			must(t, os.CopyFS(filepath.Join(dir, "examples"), os.DirFS("../examples")))
			must(t, os.WriteFile(filepath.Join(dir, ".curlrc"), []byte("silent\nshow-error\n"), 0o600)) // as on a terminal
			for _, block := range fenced.FindAllStringSubmatch(text, -1) {
				if name := fileName.FindStringSubmatch(block[2]); block[1] == "yaml" && name != nil {
					must(t, os.WriteFile(filepath.Join(dir, name[1]), []byte(block[2]), 0o600))
				} else if block[1] == "console" {
					p.runBlock(dir, block[2])
				}
			}
		})
	}
}

// runBlock holds both streams to what is shown, ignoring white space, where ... stands for anything.
// A command must fail if, and only if, it is shown with an error.
func (p *process) runBlock(dir, block string) {
	t := p.t
	if !strings.HasPrefix(block, "$ ") {
		t.Fatalf("a console block must start with a command:\n%s", block)
	}
	if _, err := exec.LookPath("grpcurl"); err != nil && strings.Contains(block, "$ grpcurl") && os.Getenv("CI") == "" {
		t.Log("left a block out:", err)
		return
	}
	addresses := strings.NewReplacer("localhost:7070", p.grpc, "localhost:7080", p.http)
	for _, step := range consoleCommand.FindAllStringSubmatch(addresses.Replace(block), -1) {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", step[1])
		cmd.Dir, cmd.Env = dir,
			append(os.Environ(), "SCD_SERVER="+p.grpc, "CURL_HOME="+dir, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
		out, err := cmd.CombinedOutput()
		shown := strings.ReplaceAll(regexp.QuoteMeta(squeeze(step[2])), `\.\.\.`, ".*")
		if (err != nil) != shownFailure.MatchString(step[2]) ||
			!regexp.MustCompile("^"+shown+"$").MatchString(squeeze(string(out))) {
			t.Errorf("%sprinted (%v)\n%s\nand the page shows\n%s", step[1], err, out, step[2])
		}
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// hasAnchor names headings as GitHub does.
func hasAnchor(text, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1),
		func(m []string) bool {
			return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-") == anchor
		})
}

func TestLinksResolveAndTheREADMEListsEveryPage(t *testing.T) {
	all := pages(t)
	for path, text := range all {
		if name, inManual := strings.CutPrefix(path, "../docs/"); inManual &&
			!strings.Contains(all["../README.md"], "](docs/"+name+") |") {
			t.Errorf("the README's table lacks %s", name)
		}
		for _, m := range link.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			file, anchor, _ := strings.Cut(m[1], "#")
			if strings.Contains(file, ":") {
				continue
			}
			target := filepath.Join(filepath.Dir(path), cmp.Or(file, filepath.Base(path)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is not there", path, m[1])
			} else if linked, _ := os.ReadFile(target); anchor != "" && !hasAnchor(string(linked), anchor) {
				t.Errorf("%s links to %s, which has no such heading", path, m[1])
			}
		}
	}
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), "") }

func TestClientCommands(t *testing.T) {
	data := t.TempDir()
	p := start(t, "demo", "--data", data)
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
	must(t,
		os.WriteFile(file,
			[]byte("{name: good, key: [a], columns: [{name: a, type: int}]}\n---\n{name: bad, key: [b], columns: [{name: "+
				"a, type: int}]}"), 0o600))
	for _, c := range []struct{ command, want string }{
		{"apply " + file, `two.yaml:3: key: "b" is not among the columns`},
		{"get good 1", `there is no dimension "good"`},
		{"get customers 454", "has no current row"},
		{"get customers 452 --as-of soon", "is not a date"},
		{"get customers", "usage: scd get"},
		{"sync nothing", "there is no dimension"},
		{"get customers 452 --server " + p.http, "give --server the gRPC port"},
		{"get customers 452 --tls", "leave out --tls"},
		{"serve --grpc 127.0.0.1:0 --http 127.0.0.1:0 --data " + data, "choose another folder with --data"},
		{"demo --grpc " + p.grpc, "is already running"},
	} {
		if out, err := p.scd(strings.Fields(c.command)...); err == nil || !strings.Contains(out, c.want) {
			t.Errorf("%s: want %q, got %v: %s", c.command, c.want, err, out)
		}
	}
}

func TestACallerWithoutTheRightIsToldHowToGetIt(t *testing.T) {
	file := filepath.Join(t.TempDir(), "access.yaml")
	token := strings.TrimSpace(run(t, "token", "reader", "--access", file, "--read", "*"))
	p := start(t, "serve", "--data", t.TempDir(), "--access", file)
	refused(t, "`scd token NAME", "get", "d", "1", "--server", p.grpc)
	refused(t, "add the right to the caller's entry", "erase", "d", "1", "--server", p.grpc, "--token", token)
}
