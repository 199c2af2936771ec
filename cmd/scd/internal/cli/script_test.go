package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/serve"
	"github.com/scd/scd/internal/testutil/teststore"
	"github.com/scd/scd/query"
	"github.com/scd/scd/query/worker"
)

func TestMain(m *testing.M) {
	worker.RunIfChild()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A shell runs commands against a server of its own, in a folder of its own.
type shell struct {
	t      *testing.T
	server string
}

func newShell(t *testing.T, configure ...func(*config.Config)) *shell {
	t.Chdir(t.TempDir())
	place := teststore.New(t)
	t.Setenv("SCD_STORE", "")
	c := &config.Config{
		Data: place.Dir, Store: place.URL, GRPC: "127.0.0.1:0", HTTP: "127.0.0.1:0", Memory: "256MiB",
		LogLevel: "error", LogFormat: "text",
	}
	for _, set := range configure {
		set(c)
	}
	ctx, stop := context.WithCancel(context.Background())
	address, ended := make(chan string, 1), make(chan error, 1)
	go func() {
		defer close(address)
		ended <- serve.Run(ctx, c, t.Output(), func(s *serve.Service) error {
			address <- s.GRPC.Addr().String()
			return nil
		})
	}()
	t.Cleanup(func() {
		stop()
		must(t, <-ended)
	})
	return &shell{t, <-address}
}

var word = regexp.MustCompile(`'[^']*'|\S+`)

func words(line string) (all []string) {
	for _, w := range word.FindAllString(line, -1) {
		all = append(all, strings.Trim(w, "'"))
	}
	return all
}

// alone runs a command line with no server added, and returns its standard output.
func alone(t *testing.T, line string) (string, error) {
	var out bytes.Buffer
	root := NewRoot()
	root.SetArgs(words(line))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err := Execute(t.Context(), root)
	return out.String(), err
}

// run returns what a command line prints on both streams, and its error.
func (s *shell) run(line string, stdin io.Reader) string {
	var out bytes.Buffer
	root := NewRoot()
	root.SetArgs(append(words(line), "--server", s.server))
	root.SetIn(stdin)
	root.SetOut(&out)
	root.SetErr(&out)
	if err := Execute(s.t.Context(), root); err != nil {
		fmt.Fprintf(&out, "exit %d: %s\n", ExitCode(err), err)
	}
	return out.String()
}

// ok is run for a command that must succeed.
func (s *shell) ok(line, stdin string) string {
	s.t.Helper()
	out := s.run(line, strings.NewReader(stdin))
	if strings.Contains("\n"+out, "\nexit ") {
		s.t.Fatalf("scd %s: %s", line, out)
	}
	return progressLine.ReplaceAllString(out, "")
}

var (
	byteEscape = regexp.MustCompile(`<[0-9a-f]{2}>`)
	// A slow command reports its progress.
	progressLine = regexp.MustCompile(`(?m:^(checking|sending|joining|reading): .*\n)`)
	varying      = regexp.MustCompile(`,"batch":"[^"]*"|,"recorded_at":"[^"]*"|` + progressLine.String())
	batchID      = regexp.MustCompile(`\b[0-9a-f]{8}-(\d+)-[0-9a-z]{10}\b`)
	stamp        = regexp.MustCompile(`\b[\d-]{10}T[\d:]{8}(\.\d+)?Z`)
	lastBatch    = regexp.MustCompile(`(?m)[\d-]{10}T[\d:]{8}Z  [\d.m]+s$`)
	padding      = regexp.MustCompile(`  +`)
	testsStarted = time.Now()
)

// steady takes out of a table the ids of batches and the times of this run, whose widths vary too.
func steady(out string) string {
	if (!batchID.MatchString(out) && !lastBatch.MatchString(out)) || strings.HasPrefix(out, "{") {
		return out
	}
	out = lastBatch.ReplaceAllString(out, "NOW  AGE")
	out = stamp.ReplaceAllStringFunc(batchID.ReplaceAllString(out, "#$1"), func(text string) string {
		if at, _ := time.Parse(time.RFC3339, text); at.After(testsStarted) && at.Before(time.Now()) {
			return "NOW"
		}
		return text
	})
	return padding.ReplaceAllString(out, "  ")
}

// TestScripts runs testdata. "file name=N" writes its input, in which <e9> is a byte. "run" runs each line of its
// input: an scd command, which may end in "< FILE", or "cat FILE".
func TestScripts(t *testing.T) {
	dir, err := filepath.Abs("testdata")
	must(t, err)
	datadriven.Walk(t, dir, func(t *testing.T, path string) {
		if err := query.Available(); err != nil && (filepath.Base(path) == "sql" || filepath.Base(path) == "derived") {
			t.Skip(err)
		}
		s := newShell(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) (out string) {
			if d.Cmd == "file" {
				var name string
				d.ScanArgs(t, "name", &name)
				must(t, os.MkdirAll(filepath.Dir(name), 0o700))
				must(t, os.WriteFile(name, byteEscape.ReplaceAllFunc([]byte(d.Input+"\n"), func(b []byte) []byte {
					n, _ := strconv.ParseUint(string(b[1:3]), 16, 8)
					return []byte{byte(n)}
				}), 0o600))
				return ""
			}
			for line := range strings.SplitSeq(d.Input, "\n") {
				command, from, _ := strings.Cut(line, " < ")
				if name, isCat := strings.CutPrefix(line, "cat "); isCat {
					text, err := os.ReadFile(name)
					out += string(text)
					if err != nil {
						out += "there is no " + name + "\n"
					}
				} else if command, to, redirects := strings.Cut(command, " > "); redirects {
					must(t, os.WriteFile(to, []byte(s.ok(command, "")), 0o600))
				} else {
					stdin, _ := os.ReadFile(from)
					out += steady(s.run(command, bytes.NewReader(stdin)))
				}
			}
			return varying.ReplaceAllString(out, "")
		})
	})
}
