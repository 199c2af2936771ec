package config

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/scd/scd/replicate/parquet"

	"github.com/spf13/pflag"
)

func loadConfig(t *testing.T, text string, args ...string) (*Config, error) {
	file := filepath.Join(t.TempDir(), "scd.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, flags := &Config{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	c.Bind(flags, "default")
	if err := flags.Parse(append(args, "--config", file)); err != nil {
		t.Fatal(err)
	}
	if err := ReadEnvironment(flags); err != nil {
		t.Fatal(err)
	}
	return c, c.Load(flags)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	t.Setenv("SCD_GRPC", "variable")
	t.Setenv("SCD_LOG_LEVEL", "variable")
	c, err := loadConfig(t, "{grpc: file, http: file, log_level: file, parquet: {dir: tables}}", "--grpc", "flag")
	got := strings.Join([]string{c.GRPC, c.LogLevel, c.HTTP, c.Data, c.Parquet.Dir}, " ")
	if want := "flag variable file default " + filepath.Join(filepath.Dir(c.File), "tables"); err != nil || got != want {
		t.Fatal(got, err)
	}
}

func TestTheConfigIsStrict(t *testing.T) {
	for text, want := range map[string]string{
		"data: a\nsnowflake:\n  password: x":       "line 3: unknown key password",
		"data: a\ndata: b":                         "already defined",
		"snowflake: {statement_timeout: 5}":        "line 1",
		"snowflake: {dimensions: {d: {tabel: x}}}": "unknown key tabel",
		"data: a\n---\ndata: b":                    "more than one document",
		"data: a\n---\n[":                          "more than one document",
	} {
		if _, err := loadConfig(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
	example, _ := os.ReadFile("../../../../examples/scd.yaml")
	_, commented, _ := strings.Cut(string(example), "# snowflake:")
	if c, err := loadConfig(t, string(example)+"snowflake:"+strings.ReplaceAll(commented, "#", "")); err != nil ||
		c.Snowflake.User == "" {
		t.Error("the example does not load:", err)
	}
}

func TestDestinationsAreChecked(t *testing.T) {
	t.Setenv("SCD_SNOWFLAKE_TOKEN", "t")
	const account = "snowflake: {account: a, user: u, warehouse: w, database: d, schema: s, "
	for text, want := range map[string]string{
		"parquet: {target_lag: 5s}":                              "dir must be set",
		"parquet: {valid_to_current: 9999-12-31}":                "dir must be set",
		"parquet: {dir: a, valid_to_current: never}":             `parquet: valid_to_current: "never"`,
		"parquet: {dir: a, target_lag: 5}":                       "is not manual, or a duration",
		"parquet: {dir: a, target_lag: 0s}":                      "above zero",
		"parquet: {dir: a, dimensions: {d: {refresh: all}}}":     "dimensions: d: refresh",
		"parquet: {dir: a, dimensions: {Upper: {}}}":             "not a dimension name",
		"iceberg: {target_lag: 5s}":                              "warehouse",
		"iceberg: {warehouse: a, dimensions: {d: {refresh: x}}}": "iceberg: dimensions: d: refresh",
		"iceberg: {warehouse: 'gs://lake'}":                      "gs:// is not supported",
		"iceberg: {warehouse: 's3://lake'}":                      "credential_chain",
		"snowflake: {user: u}":                                   "account, database, schema, warehouse must be set",
		account + "naming: fivetran}":                            "not scd or dbt",
		account + "meta_columns: {valid_until: x}}":              "not one of version_id",
		account + "valid_to_current: 2030-01-01}":                "far in the future",
		account + "transient: true, retention_days: 2}":          "at most 1",
		account + "authenticator: externalbrowser}":              "not one of snowflake_jwt",
		account + "dimensions: {a: {table: x}, b: {table: X}}}":  "a and b would share a table",
		account + "dimensions: {a: {table: _scd_checkpoints}}}":  "cannot be a name",
	} {
		c, err := loadConfig(t, text)
		if err == nil {
			_, err = c.Targets(t.TempDir())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
	c, _ := loadConfig(t,
		account+"refresh: full, dimensions: {a: {target_lag: manual}, b: {target_lag: 1d, refresh: adaptive}}}")
	if targets, err := c.Targets(""); err != nil ||
		fmt.Sprint(targets[0].Policy, targets[0].Dimensions) != "{5m0s full} map[a:{-1ns full} b:{24h0m0s }]" {
		t.Error(targets, err)
	}
}

func TestTheParquetFolderTakesValidToCurrent(t *testing.T) {
	c, _ := loadConfig(t, "parquet: {dir: a, valid_to_current: 9999-12-31}")
	targets, err := c.Targets("")
	if err != nil || targets[0].Destination.(*parquet.Destination).OpenEnd.String() != "9999-12-31T00:00:00Z" {
		t.Fatal(targets, err)
	}
}

func TestTheIcebergSection(t *testing.T) {
	c, _ := loadConfig(t, "iceberg: {warehouse: lake, dimensions: {a: {target_lag: manual}}}")
	targets, err := c.Targets("")
	if err != nil || c.Iceberg.Warehouse != filepath.Join(filepath.Dir(c.File), "lake") {
		t.Fatal(c.Iceberg.Warehouse, err)
	}
	if got := targets[0]; fmt.Sprintln(got.Name, got.Local, got.Policy, got.Dimensions) !=
		"iceberg true {1m0s } map[a:{-1ns }]\n" {
		t.Error(got)
	}

	c, _ = loadConfig(t, "iceberg: {warehouse: 'file:///lake'}")
	if c.Iceberg.Warehouse != "file:///lake" {
		t.Error("a URL became", c.Iceberg.Warehouse)
	}

	t.Setenv("SCD_ICEBERG", "s3://lake/scd")
	c, _ = loadConfig(t,
		"iceberg: {warehouse: lake, s3: {endpoint: 'http://127.0.0.1:1', access_key_id: a, secret_access_key_file: key}}")
	if err := os.WriteFile(filepath.Join(filepath.Dir(c.File), "key"), []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	if targets, err := c.Targets(""); err != nil || targets[0].Local || c.Iceberg.Warehouse != "s3://lake/scd" {
		t.Error(targets, err)
	}
}

func TestIcebergTablesStayApartFromOtherFiles(t *testing.T) {
	for text, want := range map[string]string{
		"{data: d, iceberg: {warehouse: a}, parquet: {dir: a/}}":      "the Parquet folder",
		"{data: d, iceberg: {warehouse: link/a}, parquet: {dir: a}}":  "the Parquet folder",
		"{data: d, iceberg: {warehouse: a}, parquet: {dir: a/scd}}":   "the Parquet folder",
		"{data: d, iceberg: {warehouse: d/badger}}":                   "the store's files",
		"{data: d, iceberg: {warehouse: d/scratch/a}}":                "the store's files",
		"{data: d, iceberg: {warehouse: ., namespace: d}}":            "the store's files",
		"{data: d, iceberg: {warehouse: d}, parquet: {dir: d/files}}": "",
		"{data: d, iceberg: {warehouse: a/lake}, parquet: {dir: a}}":  "",
	} {
		c, _ := loadConfig(t, text)
		if err := os.Symlink(".", filepath.Join(filepath.Dir(c.File), "link")); err != nil {
			t.Fatal(err)
		}
		_, err := c.Targets(filepath.Join(c.Data, "scratch"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
}

func TestTheMemoryBudget(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, text := range []string{"", "lots", "100MiB", "-1GiB"} {
		if _, err := (&Config{Memory: text}).applyMemoryBudget(); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	options, err := (&Config{Memory: "1GiB"}).applyMemoryBudget()
	if limit := int(debug.SetMemoryLimit(-1)); err != nil || limit+options.CacheBytes > 1<<30 ||
		options.HeapBytes >= limit {
		t.Fatal(limit, options, err)
	}
}
