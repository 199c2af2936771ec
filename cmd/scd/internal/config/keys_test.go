package config

import (
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/scd/scd/internal/access"
)

// eachKey visits the keys that hold a value, each with the path of its section.
func eachKey(t reflect.Type, section, key string, visit func(section, key string)) {
	path := strings.Trim(section+"."+key, ".")
	switch kind := t.Kind(); {
	case kind == reflect.Pointer || kind == reflect.Slice:
		eachKey(t.Elem(), section, key, visit)
	case kind == reflect.Map && t.Elem().Kind() == reflect.Struct:
		eachKey(t.Elem(), path, "NAME", visit)
	case kind == reflect.Struct:
		for f := range t.Fields() {
			if name, _, _ := strings.Cut(f.Tag.Get("yaml"), ","); name != "-" && (f.IsExported() || f.Anonymous) {
				eachKey(f.Type, path, name, visit)
			}
		}
	default:
		visit(section, key)
	}
}

func TestTheManualHasEverySetting(t *testing.T) {
	page := readText(t, "../../../../docs/reference/configuration.md")
	together := func(names ...string) bool {
		return slices.ContainsFunc(strings.Split(page, "\n"), func(line string) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(line, "`"+name+"`") })
		})
	}
	flags := &pflag.FlagSet{}
	new(Config).Bind(flags, "")
	flags.VisitAll(func(f *pflag.Flag) {
		if !together("--"+f.Name, variableOf(f)) {
			t.Errorf("configuration.md lacks --%s with %s", f.Name, variableOf(f))
		}
	})
	eachKey(reflect.TypeFor[Config](), "", "", func(section, key string) {
		if path := strings.Trim(section+"."+key, "."); !together(path) && !together(section, key) {
			t.Errorf("configuration.md lacks the key %s", path)
		}
	})
	// The variables that belong to no flag are named where they are read.
	variable := regexp.MustCompile(`, "(SCD_\w+)",|Getenv\("(\w+)"\)`)
	for _, dir := range []string{
		".", "../cli", "../serve", "../../../../server", "../../../../internal/ingest/kafka",
		"../../../../replicate/snowflake", "../../../../internal/snowflakeconn",
	} {
		files, _ := filepath.Glob(dir + "/*.go")
		if len(files) == 0 {
			t.Error("there is no source in", dir)
		}
		for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			for _, m := range variable.FindAllStringSubmatch(readText(t, file), -1) {
				if name := m[1] + m[2]; !strings.Contains(page, "`"+name) {
					t.Errorf("configuration.md lacks %s, which %s reads", name, file)
				}
			}
		}
	}
}

func readText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var release = flag.String("release", "", "append this build's keys to the surface.txt of this release")

const released = "../../../../test/testdata/released"

// keyLines returns a line such as "key kafka.tls.ca_file" for each key of the config file and the access file.
func keyLines() (lines []string) {
	add := func(section, key string) { lines = append(lines, "key "+strings.Trim(section+"."+key, ".")) }
	eachKey(reflect.TypeFor[Config](), "", "", add)
	eachKey(reflect.TypeFor[access.Caller](), "", "caller", add)
	slices.Sort(lines)
	return lines
}

var keyLine = regexp.MustCompile(`(?m)^key .*`)

// recordKeys refuses a release that has its keys already, since what was released never changes.
func recordKeys(t *testing.T, list string) {
	text := readText(t, list)
	if keyLine.MatchString(text) {
		t.Fatal(list, "has its keys already")
	}
	if err := os.WriteFile(list, []byte(text+strings.Join(keyLines(), "\n")+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// missingKeys returns the lines of a release's list that are not among lines.
func missingKeys(t *testing.T, list string, lines []string) []string {
	listed := keyLine.FindAllString(readText(t, list), -1)
	if len(listed) == 0 {
		t.Errorf("%s has no keys: run this test with -release", list)
	}
	return slices.DeleteFunc(listed, func(line string) bool { return slices.Contains(lines, line) })
}

func TestEveryReleasedKeyIsStillThere(t *testing.T) {
	if *release != "" {
		recordKeys(t, filepath.Join(released, *release, "surface.txt"))
	}
	lists, _ := filepath.Glob(released + "/*/surface.txt")
	if len(lists) == 0 {
		t.Fatal("there are no fixtures")
	}
	// Release 1 lists names without their sections, which would miss the rename of a key whose name another section
	// shares. A file here has that release's whole paths.
	for _, list := range append(lists, "testdata/release1-keys.txt") {
		lines := keyLines()
		if list == filepath.Join(released, "1", "surface.txt") {
			for _, name := range regexp.MustCompile(`\w+`).FindAllString(strings.Join(lines, " "), -1) {
				lines = append(lines, "key "+name)
			}
		}
		if missing := missingKeys(t, list, lines); len(missing) > 0 {
			t.Errorf("this build lacks what %s has: %q", list, missing)
		}
	}
}

func TestARecordedListShowsARenamedKey(t *testing.T) {
	list := filepath.Join(t.TempDir(), "surface.txt")
	if err := os.WriteFile(list, []byte("scd serve --data\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	recordKeys(t, list)
	const renamed = "key kafka.tls.cert_file"
	lines := keyLines()
	lines[slices.Index(lines, renamed)] = "key kafka.tls.certificate"
	if missing := missingKeys(t, list, lines); !slices.Equal(missing, []string{renamed}) {
		t.Error(missing)
	}
}
