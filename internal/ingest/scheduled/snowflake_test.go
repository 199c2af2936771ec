//go:build cgo

package scheduled

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scd/scd/internal/snowflakeconn"
	"github.com/scd/scd/internal/testutil/snowflaketest"
)

func newSnowflake(t *testing.T, statements string) (*rig, Database, *snowflaketest.Server) {
	t.Parallel()
	account, token := snowflaketest.Start(t), filepath.Join(t.TempDir(), "token")
	must(account.DB.ExecContext(t.Context(), statements))
	must(0, os.WriteFile(token, []byte(snowflaketest.AccessToken), 0o600))
	t.Cleanup(func() {
		if account.EndSessions() > 0 {
			t.Error("a session was left open")
		}
	})
	return newRig(t), must(Snowflake(snowflakeconn.Connection{
		Account: snowflaketest.Account, User: snowflaketest.User, URL: account.URL, TokenFile: token,
		Warehouse: snowflaketest.Warehouse, Database: snowflaketest.Database, Schema: snowflaketest.Schema,
	})), account
}

func TestSnowflakeTypes(t *testing.T) {
	nines := strings.Repeat("9", 36)
	selected, columns, values, nulls := "1::DECIMAL(18,0) AS ID", "id int", "1", "2"
	for _, c := range []struct{ name, sql, typ, value string }{
		{"WHOLE", "'-98" + nines + "'::DECIMAL(38,0)", "decimal(38,0)", "-98" + nines},
		{"WIDE", "'" + nines + ".01'::DECIMAL(38,2)", "decimal(38,2)", nines + ".01"},
		{"TINY", "'0." + nines + "1'::DECIMAL(38,37)", "decimal(38,37)", "0." + nines + "1"},
		{"NARROW", "'-1234567890123456.78'::DECIMAL(18,2)", "decimal(18,2)", "-1234567890123456.78"},
		{"NAN", "'NaN'::DOUBLE", "float", "NaN"},
		{"SUM_OF", "0.1::DOUBLE + 0.2::DOUBLE", "float", "0.30000000000000004"},
		{"FLAG", "false", "bool", "false"},
		{"RAW", `'\x00\xFF'::BLOB`, "bytes", "AP8="},
		{"BORN", "'0001-01-01'::DATE", "date", "0001-01-01"},
		{"OPENS", "'09:15:00.5'::TIME", "string", "09:15:00.5"},
		{"NTZ", "'1969-12-31 23:59:58.123456789'::TIMESTAMP_NS", "timestamp", "1969-12-31T23:59:58.123456Z"},
		{"LTZ", "'9999-12-31 23:59:59.999999Z'::TIMESTAMPTZ", "timestamp", "9999-12-31T23:59:59.999999Z"},
		{"TZ", `{'timestamp_tz': '2025-03-01T09:15:00+05:30'}`, "timestamp", "2025-03-01T03:45:00Z"},
		{"VAR", `{'text': '"undefined"'}`, "json", `"undefined"`},
		{"OBJ", `{'object': '{"b": -Infinity, "a": 12345678901234567890.5}'}`, "json",
			`{"a":12345678901234567890.5,"b":"-Infinity"}`},
		{"ARR", `{'array': '[1, undefined, "\"NaN", NaN]'}`, "json", `[1,null,"\"NaN","NaN"]`},
	} {
		selected += ", " + c.sql + " AS " + c.name
		columns += ", " + strings.ToLower(c.name) + " " + c.typ
		values, nulls = values+" "+c.value, nulls+" null"
	}
	r, db, _ := newSnowflake(t, `CREATE TABLE T AS SELECT `+selected+`, 'é' AS "M^i^x^e^d"; INSERT INTO T (ID) VALUES (2)`)
	r.start(Config{Query: "select * from t;", Key: []string{"ID"}}, db)
	r.run()
	r.hasColumns(columns + ", Mixed string")
	r.hasRows(values+" é", nulls+" null")
}

func TestSnowflakeRuns(t *testing.T) {
	r, db, account := newSnowflake(t, `CREATE TABLE T AS
		SELECT i AS ID, 'Oslo' AS CITY, TIMESTAMP '2025-02-01' + to_hours(i) AS UPDATED_AT FROM range(450) r(i)`)
	config := Config{
		Query: "SELECT id, city, -- it's\n updated_at FROM t; // all", Key: []string{"id"}, TimeColumn: "updated_at",
	}
	r.start(config, db)
	must(0, r.Check(t.Context()))
	failing := func(prefix string, fault snowflaketest.Fault) {
		account.SetFault(func(statement string) snowflaketest.Fault {
			if strings.HasPrefix(statement, prefix) {
				return fault
			}
			return snowflaketest.NoFault
		})
	}
	failing(snowflaketest.FetchChunk, snowflaketest.Refuse)
	r.fails("fetch: ")
	failing("SELECT *", snowflaketest.BadData)
	r.fails("about the data")
	for _, step := range []string{"SELECT *", snowflaketest.FetchChunk} {
		limited := config
		limited.Timeout = "300ms"
		r.start(limited, db)
		failing(step, snowflaketest.Hang)
		r.fails("longer than its timeout of 300ms")
	}
	account.SetFault(nil)
	r.start(config, db)
	if run := r.run(); run.GetInserted() != 450 {
		t.Error(run)
	}
	r.hasColumns("id decimal(38,0), city string")

	must(account.DB.ExecContext(t.Context(), "UPDATE T SET CITY = 'Bern', UPDATED_AT = '2025-03-01 09:15' WHERE ID = 0"))
	account.Activity()
	if run := r.run(); run.GetRows() != 3 || run.GetAccepted() != 1 {
		t.Error(run)
	}
	r.expect("history", r.versions(true)[:2], []string{"0 Oslo 2025-02-01T00:00-09:15", "0 Bern 09:15-"})
	statements, _ := account.Activity()
	if last := statements[len(statements)-1]; !strings.HasSuffix(last, `WHERE "UPDATED_AT" >= ? OR "UPDATED_AT" IS NULL`) {
		t.Error(last)
	}

	config.Query = "SELECT id FROM t"
	r.start(config, db)
	if err := r.Check(t.Context()); err == nil || !strings.Contains(err.Error(), `no column "updated_at", only "id"`) {
		t.Error(err)
	}
}
