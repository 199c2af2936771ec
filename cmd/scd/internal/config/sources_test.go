package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSourcesAreChecked(t *testing.T) {
	const (
		database = "postgres: 'postgres://scd:secret@127.0.0.1/shop', "
		tables   = "tables: [{table: t, dimension: d}]"
		query    = "query: SELECT 1, every: 1h, dimension: "
	)
	for items, want := range map[string]string{
		"{}": "item 1: set either postgres or snowflake",
		"{" + database + "snowflake: {}, " + tables + "}":  "set either postgres or snowflake",
		"{" + database + "}":                               "set either tables, to follow the log, or query",
		"{" + database + tables + ", every: 1h, key: [a]}": "the log (tables) with keys for a query (key, every)",
		"{" + database + query + "d, tables: [{}]}":        "with keys for a query (query, dimension, every)",
		"{" + database + "tabels: []}":                     "unknown key tabels",
		"{" + database + query + "d, name: A-b}":           `name: "A-b" is not`,
		"{" + database + "every: 1h}":                      "query must be set",
		"{postgres: 'scd:secret@db', " + tables + "}":      "not a URL",
		"{snowflake: {}, " + tables + "}":                  "tables is for PostgreSQL's log",
		"{snowflake: {}, " + query + "d}":                  "item 1: snowflake: ",
		"{snowflake: {}, password_file: p}":                "password_file is for postgres",

		"{" + database + tables + "}, {" + database + query + "d}":    "item 2: source shop feeds d too",
		"{" + database + tables + "}, {" + database + query + "shop}": "item 2: an earlier source is named shop too",
	} {
		c, err := loadConfig(t, "sources: ["+items+"]")
		if err == nil {
			_, err = c.Feeds(slog.New(slog.DiscardHandler))
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "scd:secret") {
			t.Errorf("%s: want %q, got %v", items, want, err)
		}
	}
}

func TestSourcesHaveNamesAndPathsBesideTheFile(t *testing.T) {
	c, err := loadConfig(t, `
kafka: {brokers: [127.0.0.1:1], topics: [{topic: shop, dimension: k, format: json}]}
sources:
  - {postgres: 'postgres://scd@127.0.0.1/shop', password_file: secret, tables: [{table: t, dimension: a}]}
  - snowflake: {account: a, user: u, warehouse: w, database: d, schema: s, token_file: secret}
    query: SELECT 1
    dimension: b
    every: 1h`)
	if err == nil {
		err = os.WriteFile(filepath.Join(filepath.Dir(c.File), "secret"), []byte("s"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	feeds, err := c.Feeds(slog.New(slog.DiscardHandler))
	var got string
	for _, f := range feeds {
		got += fmt.Sprint(f.Tag(), f.Dimensions)
	}
	if got != "kafka:shop[k]postgres:shop[a]query:b[b]" || err != nil {
		t.Error(got, err)
	}
	if _, err := ReadSources(c.File, "c"); err == nil || !strings.Contains(err.Error(), "only shop, b") {
		t.Error(err)
	}
}
