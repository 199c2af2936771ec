//go:build cgo

package snowflake

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	sf "github.com/snowflakedb/gosnowflake/v2"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/snowflaketest"
	"github.com/scd/scd/replicate"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestLive runs against a real account. The DSN is the driver's, and must name a warehouse,
// a database and a schema. The test drops the tables that it makes.
func TestLive(t *testing.T) {
	dsn := os.Getenv("SCD_TEST_SNOWFLAKE_DSN")
	if dsn == "" {
		t.Skip("SCD_TEST_SNOWFLAKE_DSN is not set")
	}
	roundTrip(t, dsn)
}

// TestLiveOnTheStandIn keeps TestLive working for those who have no account.
func TestLiveOnTheStandIn(t *testing.T) {
	config, err := (&Config{
		Account: snowflaketest.Account, User: snowflaketest.User, PrivateKey: snowflaketest.KeyPEM(), URL: snowflaketest.Start(t).URL,
		Warehouse: snowflaketest.Warehouse, Database: snowflaketest.Database, Schema: snowflaketest.Schema,
	}).driverConfig()
	must(t, err)
	dsn, err := sf.DSN(config)
	must(t, err)
	roundTrip(t, dsn)
}

// liveColumns have a value to send, and an SQL expression that it must then equal.
var liveColumns = []struct{ name, typ, sent, equals string }{
	{"id", "string", `\N`, `'\\N'`},
	{"order", "int", "-9223372036854775808", "'-9223372036854775808'"},
	{"GICS Sector", "float", "0.1", "'0.1'"},
	{"localtime", "decimal(38,2)", strings.Repeat("9", 36) + ".01", "'" + strings.Repeat("9", 36) + ".01'"},
	{"share", "decimal(38,38)", "0.25", "'0.25'"},
	{"flag", "bool", "true", "TRUE"},
	{"current_date", "date", "0001-01-01", "'0001-01-01'"},
	{"seen", "timestamp", "9999-12-31T23:59:59.999999Z", "'9999-12-31 23:59:59.999999'"},
	{"doc", "json", "text", `PARSE_JSON('"text"')`},
	{"raw", "bytes", "AP8=", "HEX_DECODE_BINARY('00FF')"},
}

func roundTrip(t *testing.T, dsn string) {
	ctx, quiet := t.Context(), slog.New(slog.DiscardHandler)
	config, err := sf.ParseDSN(dsn)
	must(t, err)
	d, err := open(config, t.TempDir())
	must(t, err)
	defer d.Close()
	d.fileBytes = 1 // a file for each row
	s, err := badgerstore.Open(t.TempDir(), badgerstore.Options{})
	must(t, err)
	defer s.Close()
	e, err := engine.Open(ctx, s, engine.Options{})
	must(t, err)
	defer e.Close()

	name := "scd_test_" + strings.ToLower(rand.Text())
	definition, batch := schema.Definition{Name: name, Key: []string{"id"}}, &engine.Batch{Changes: make([]engine.Change, 1)}
	var conditions []string
	for i, c := range liveColumns {
		typ, err := schema.ParseType(c.typ)
		must(t, err)
		definition.Columns = append(definition.Columns, schema.Column{Name: c.name, Type: typ, SCD: 2})
		batch.Columns = append(batch.Columns, c.name)
		batch.Changes[0].Values = append(batch.Changes[0].Values, engine.Cell{Column: i, Value: schema.Literal{Kind: schema.String, Text: c.sent}})
		conditions = append(conditions, identifier(schema.WarehouseName(c.name))+" = "+c.equals)
	}
	_, err = e.Apply(ctx, definition, engine.ApplyOptions{})
	must(t, err)
	current, history := strings.ToUpper(name), strings.ToUpper(name)+"_HISTORY"
	defer func() {
		must(t, d.withSession(ctx, func(in session) error {
			return in.exec(ctx, "DROP TABLE IF EXISTS "+current, "DROP TABLE IF EXISTS "+history,
				"DELETE FROM "+checkpoints+` WHERE "DIMENSION" = `+literal(name))
		}))
	}()

	replicator := replicate.New(e, quiet, replicate.Target{Name: "snowflake", Destination: d})
	expect := func(written error, table, condition string, want int) {
		t.Helper()
		_, err := replicator.Sync(ctx, name)
		must(t, cmp.Or(written, err))
		must(t, d.withSession(ctx, func(in session) error {
			rows, err := in.query(ctx, `SELECT "SCD_VERSION_ID" FROM `+table+" WHERE "+condition)
			if err == nil && len(rows) != want {
				err = fmt.Errorf("%d rows of %s have %s, want %d", len(rows), table, condition, want)
			}
			return err
		}))
	}
	batch.Changes[0].Time = new(schema.Time(2e6))
	_, err = e.Upsert(ctx, name, batch)
	for _, condition := range conditions {
		expect(err, current, condition, 1)
	}
	// A late change moves the version's start, so the old row must go.
	batch.Changes[0].Time = new(schema.Time(1e6))
	_, err = e.Upsert(ctx, name, batch)
	expect(err, history, "TRUE", 1)
	expect(err, current, `"SCD_VALID_FROM" = '1970-01-01 00:00:01'`, 1)
	_, err = e.Truncate(ctx, name, engine.Sweep{})
	expect(err, current, "TRUE", 0)
	expect(err, history, `"SCD_VALID_TO" IS NOT NULL AND NOT "SCD_IS_CURRENT"`, 1)
}
