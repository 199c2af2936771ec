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

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/testutil/snowflaketest"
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
	address := strings.TrimPrefix(snowflaketest.Start(t).URL, "http://")
	roundTrip(t, fmt.Sprintf("%s:%s@%s/%s/%s?protocol=http&account=%s&warehouse=%s", snowflaketest.User,
		snowflaketest.AccessToken, address, snowflaketest.Database, snowflaketest.Schema, snowflaketest.Account,
		snowflaketest.Warehouse))
}

func roundTrip(t *testing.T, dsn string) {
	ctx, quiet := t.Context(), slog.New(slog.DiscardHandler)
	d, err := New(Config{Scratch: t.TempDir(), Connection: Connection{DSN: dsn}})
	must(t, err)
	for _, step := range d.Check(ctx) {
		if step.Problem != "" {
			t.Error(step)
		}
	}
	in, err := d.connect(ctx)
	must(t, err)
	defer in.close()
	d.fileBytes = 1 // a file for each row
	s, err := badgerstore.Open(t.TempDir(), badgerstore.Options{})
	must(t, err)
	defer s.Close()
	e, err := engine.Open(ctx, s, engine.Options{})
	must(t, err)
	defer e.Close()

	name := "scd_test_" + strings.ToLower(rand.Text())
	definition, batch := schema.Definition{Name: name, Key: []string{"id"}},
		&engine.Batch{Changes: make([]change.Change, 1)}
	var conditions []string
	for i, c := range samples {
		typ, err := schema.ParseType(c.typ)
		must(t, err)
		definition.Columns = append(definition.Columns, schema.Column{Name: c.name, Type: typ, SCD: 2})
		batch.Columns = append(batch.Columns, c.name)
		batch.Changes[0].Values = append(batch.Changes[0].Values,
			change.Cell{Column: i, Value: schema.Literal{Kind: schema.String, Text: c.sent}})
		conditions = append(conditions, identifier(schema.WarehouseName(c.name))+" = "+c.equals)
	}
	_, err = e.Apply(ctx, definition, engine.ApplyOptions{})
	must(t, err)
	current, history := strings.ToUpper(name), strings.ToUpper(name)+"_HISTORY"
	defer func() {
		must(t, in.exec(ctx, "DROP TABLE IF EXISTS "+current, "DROP TABLE IF EXISTS "+history,
			"DELETE FROM "+checkpoints+` WHERE "DIMENSION" = `+literal(name)))
	}()

	replicator, err := replicate.New(ctx, e, quiet, replicate.Target{Name: "snowflake", Destination: d})
	must(t, err)
	expect := func(written error, table, condition string, want int) {
		t.Helper()
		_, err := replicator.Sync(ctx, replicate.Request{})
		must(t, cmp.Or(written, err))
		if rows, err := in.query(ctx, `SELECT "SCD_VERSION_ID" FROM `+table+" WHERE "+condition); err != nil ||
			len(rows) != want {
			t.Fatalf("%d rows of %s have %s, want %d: %v", len(rows), table, condition, want, err)
		}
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

	definition.Unknown, definition.Description, definition.Columns[0].Description = map[string][]byte{}, `'\`, "é\n'"
	_, err = e.Apply(ctx, definition, engine.ApplyOptions{})
	expect(err, history, `"SCD_VERSION_ID" = '-1' AND "SCD_VALID_FROM" = '0001-01-01 00:00:00'`, 1)

	must(t, in.exec(ctx, "UPDATE "+history+` SET "FLAG" = FALSE`))
	for _, want := range []uint64{1, 0} {
		if verdicts, err := replicator.Verify(ctx, replicate.Scope{}, true); err != nil || verdicts[0].Err != nil ||
			verdicts[0].Differing != want {
			t.Fatal(verdicts, err)
		}
	}
}
