//go:build cgo && unix

package test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// Each folder of testdata/released holds what a release stored and offered. None is ever changed or removed.
var release = flag.String("release", "",
	"write this build's fixtures to a new folder of this name in testdata/released")

const (
	released = "testdata/released"
	// continuousSuffix ends the name of an archive that has the target of a continuous backup.
	continuousSuffix = ".continuous.tar.gz"
)

// includes lets a later release add members to an object.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, value := range want {
			member, has := object[name]
			ok = ok && has && includes(member, value)
		}
		return ok
	case []any:
		list, ok := got.([]any)
		return ok && slices.EqualFunc(list, want, includes)
	}
	return got == want
}

func decodeLines(t *testing.T, text string) (values []any) {
	d := json.NewDecoder(strings.NewReader(text))
	for d.UseNumber(); d.More(); {
		values = append(values, nil)
		must(t, d.Decode(&values[len(values)-1]))
	}
	return values
}

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z]+) {2,}\S`)
	helpFlag    = regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+)`)
)

// surface lists the routes with their parameters, and the commands with their flags.
func surface(t *testing.T) (lines []string) {
	var document struct {
		Paths map[string]map[string]struct{ Parameters []struct{ Name string } }
	}
	must(t, json.Unmarshal([]byte(scdv1.OpenAPI), &document))
	for path, operations := range document.Paths {
		for verb, o := range operations {
			lines = append(lines, strings.ToUpper(verb)+" "+path)
			for _, p := range o.Parameters {
				lines = append(lines, strings.ToUpper(verb)+" "+path+" "+p.Name)
			}
		}
	}
	for commands := [][]string{nil}; len(commands) > 0; commands = commands[1:] {
		name, help := strings.Join(append([]string{"scd"}, commands[0]...), " "),
			run(t, append(slices.Clone(commands[0]), "--help")...)
		for _, m := range helpFlag.FindAllStringSubmatch(help, -1) {
			lines = append(lines, name+" "+m[2], strings.TrimRight(name+" "+m[1], ", "))
		}
		_, below, _ := strings.Cut(help, "Usage:")
		for _, m := range helpCommand.FindAllStringSubmatch(below, -1) {
			if m[1] != "help" && m[1] != "completion" {
				commands = append(commands, append(slices.Clone(commands[0]), m[1]))
			}
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func writeRelease(t *testing.T, dir string) {
	must(t, os.Mkdir(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "surface.txt"), []byte(strings.Join(surface(t), "\n")+"\n"), 0o644))
	for _, kind := range []string{"plain", "encrypted"} {
		data, target, path := t.TempDir(), t.TempDir(), filepath.Join(dir, kind)
		serve := append([]string{"serve", "--data", data}, fixtureFlags(t, path)...)
		p := start(t, serve...)
		beginFixture(p)
		must(t, p.end(syscall.SIGTERM))
		p = start(t, append(serve, "--backup-to", target)...)
		p.awaitBackup(func(s *scdv1.BackupStatus) bool { return s.GetState() == scdv1.State_STATE_OK })
		endFixture(p)
		p.awaitBackupOf(time.Now())
		must(t, os.WriteFile(path+".jsonl", []byte(contents(t, p)), 0o644))
		run(t, "backup", path+".backup", "--server", p.grpc)
		_ = p.end(syscall.SIGKILL)
		tar(t, "--owner=0", "--group=0", "-czf", path+continuousSuffix, "-C", target, ".")
		tar(t, "--owner=0", "--group=0", "-czSf", path+".crashed.tar.gz", "-C", data, "badger")
		run(t, append([]string{"check", "--data", data}, fixtureFlags(t, path)...)...)
		tar(t, "--owner=0", "--group=0", "-czSf", path+".closed.tar.gz", "-C", data, "badger")
	}
}

func tar(t *testing.T, args ...string) {
	if out, err := exec.CommandContext(t.Context(), "tar", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func fixtureFlags(t *testing.T, path string) []string {
	if !strings.HasPrefix(filepath.Base(path), "encrypted") {
		return nil
	}
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte("the fixtures' key, which is no secret"), 0o600))
	return []string{"--encryption-key-file", key}
}

func TestWhatEveryReleaseStoredOpensWhole(t *testing.T) {
	if *release != "" {
		writeRelease(t, filepath.Join(released, *release))
	}
	for _, suffix := range []string{".closed.tar.gz", ".crashed.tar.gz", ".backup", continuousSuffix} {
		paths, _ := filepath.Glob(released + "/*/*" + suffix)
		if len(paths) == 0 {
			t.Fatal("no fixture ends in", suffix)
		}
		for _, path := range paths {
			t.Run(strings.TrimPrefix(path, released+"/"), func(t *testing.T) {
				t.Parallel()
				want, err := os.ReadFile(strings.TrimSuffix(path, suffix) + ".jsonl")
				must(t, err)
				p := serveFixture(t, path)
				if got := contents(t, p); !includes(decodeLines(t, got), decodeLines(t, string(want))) {
					t.Errorf("it holds\n%s", got)
				}
				checkFixtureGoesOn(p)
				p.mustRun("check")
			})
		}
	}
}

func serveFixture(t *testing.T, path string) *process {
	data := t.TempDir()
	flags := append(fixtureFlags(t, path), "--data", data)
	switch {
	case strings.HasSuffix(path, ".backup"):
		run(t, append([]string{"restore", path}, flags...)...)
	case strings.HasSuffix(path, continuousSuffix):
		target := t.TempDir()
		tar(t, "-xzf", path, "-C", target)
		run(t, append([]string{"restore", "--from", target}, flags...)...)
	default:
		tar(t, "-xzf", path, "-C", data)
	}
	return start(t, append([]string{"serve"}, flags...)...)
}

func TestWhatEveryReleaseOfferedIsStillThere(t *testing.T) {
	lists, _ := filepath.Glob(released + "/*/surface.txt")
	if len(lists) == 0 {
		t.Fatal("there are no fixtures")
	}
	now := surface(t)
	for _, list := range lists {
		text, err := os.ReadFile(list)
		must(t, err)
		for line := range strings.Lines(string(text)) {
			isKey := strings.HasPrefix(line, "key ") // which a test of package config holds
			if !isKey && !slices.Contains(now, strings.TrimSpace(line)) {
				t.Errorf("%s has %s", list, line)
			}
		}
	}
}
