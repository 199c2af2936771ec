package main

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func loadConfig(t *testing.T, text string, args ...string) (*config, error) {
	file := filepath.Join(t.TempDir(), "scd.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, flags := &config{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	c.bind(flags, "default")
	if err := flags.Parse(append(args, "--config", file)); err != nil {
		t.Fatal(err)
	}
	if err := readEnvironment(flags); err != nil {
		t.Fatal(err)
	}
	return c, c.load(flags)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	t.Setenv("SCD_GRPC", "variable")
	t.Setenv("SCD_LOG_LEVEL", "variable")
	c, err := loadConfig(t, "{grpc: file, http: file, log_level: file, parquet: {dir: tables}}", "--grpc", "flag")
	got := strings.Join([]string{c.GRPC, c.LogLevel, c.HTTP, c.Data, c.Parquet.Dir}, " ")
	if want := "flag variable file default " + filepath.Join(filepath.Dir(c.file), "tables"); err != nil || got != want {
		t.Fatal(got, err)
	}
}

func TestTheConfigIsStrict(t *testing.T) {
	for text, want := range map[string]string{
		"data: a\nsnowflake:\n  password: x": "line 3: unknown key password",
		"data: a\ndata: b":                   "already defined",
		"parquet: {dir: a, interval: 5}":     "line 1",
		"parquet: {dir: a, interval: -5s}":   "negative",
		"data: a\n---\ndata: b":              "more than one document",
		"data: a\n---\n[":                    "more than one document",
	} {
		if _, err := loadConfig(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
	example, _ := os.ReadFile("../../examples/scd.yaml")
	_, commented, _ := strings.Cut(string(example), "# snowflake:")
	if c, err := loadConfig(t, string(example)+"snowflake:"+strings.ReplaceAll(commented, "#", "")); err != nil || c.Snowflake.User == "" {
		t.Error("the example does not load:", err)
	}
}

func TestTheMemoryBudget(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, text := range []string{"", "lots", "100MiB", "-1GiB"} {
		if _, err := (&config{Memory: text}).applyMemoryBudget(); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	options, err := (&config{Memory: "1GiB"}).applyMemoryBudget()
	if limit := int(debug.SetMemoryLimit(-1)); err != nil || limit+options.CacheBytes > 1<<30 || options.HeapBytes >= limit {
		t.Fatal(limit, options, err)
	}
}

func TestParseDefinitions(t *testing.T) {
	for text, want := range map[string]string{
		"name: a\ncolumns: [{name: 007}, {name: no}]\n---\n- name: b\n- name: c\n---\n":         "a 007 no b c",
		"\uFEFF\t{\r\n\t\"name\": \"a\", \"columns\": [{\"name\": \"\\/\\ud83d\\ude00\"}]\r\n}": "a /😀",
		"- {name: a, columns: &shared [{name: x}]}\n- {name: b, columns: *shared}":              "a x b x",

		"name: a\nname: b": "f:1: name is given twice",
		"name: a\ncolumns: [{name: x, type: decimal(12,2)}]": `f:1: line 2: inside braces, a type with a comma needs quotes: "decimal(12,2)"`,
		"name: a\nkey: &loop [*loop]":                        "f:1: the definition is too large or too deeply nested",
		"key: [a]":                                           "f:1: the definition has no name",
		"# nothing":                                          "f holds no definition",
	} {
		definitions, err := parseDefinitions("f", []byte(text))
		var got []string
		for _, d := range definitions {
			got = append(got, d.GetName())
			for _, c := range d.GetColumns() {
				got = append(got, c.GetName())
			}
		}
		if err != nil {
			got = []string{err.Error()}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
