package scheduled

import (
	"strings"
	"testing"

	"github.com/scd/scd/internal/ingest/postgres"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
)

func newPostgres(t *testing.T, statements ...string) (_ *rig, _ Database, exec func(...string)) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	url := pgtest.Shared(t).NewDatabase(t, statements...)
	exec = func(statements ...string) {
		t.Helper()
		if err := pgtest.Exec(url, statements...); err != nil {
			t.Fatal(err)
		}
	}
	return newRig(t), must(Postgres(postgres.Database{URL: url + "&TimeZone=Asia/Tokyo"})), exec
}

func TestSlowPostgresTimeColumns(t *testing.T) {
	for _, typ := range []string{"timestamptz", "timestamp", "date"} {
		t.Run(typ, func(t *testing.T) {
			r, db, exec := newPostgres(t, `CREATE TABLE t (id int, city text, "Changed ""at""" `+typ+`);
				INSERT INTO t VALUES (1, 'Oslo', '2025-02-01 00:00Z'), (2, 'Bern', '2025-03-01 00:00Z')`)
			r.start(Config{Query: "SELECT * FROM t; -- it's all", Key: []string{"id"}, TimeColumn: `Changed "at"`}, db)
			must(0, r.Check(t.Context()))
			r.run()
			exec(`INSERT INTO t VALUES (3, 'Late', '2025-02-28 23:30Z'), (4, 'Lost', '2025-02-27 23:30Z'), (5, 'Riga', NULL),
				(6, 'Kyiv', 'infinity'); UPDATE t SET city = 'Graz', "Changed ""at""" = '2025-03-02 00:00Z' WHERE id = 2;
				DELETE FROM t WHERE id = 1`)
			if run := r.run(); run.GetRows() != 4 || run.GetAccepted() != 4 {
				t.Error(run)
			}
			r.expect("history", r.versions(true)[:3],
				[]string{"1 Oslo 2025-02-01T00:00-", "2 Bern 00:00-2025-03-02T00:00", "2 Graz 2025-03-02T00:00-"})
			if run := r.run(); run.GetRows() != 3 || run.GetAccepted() != 0 {
				t.Error(run)
			}
			must(r.runNow(t.Context(), r.engine, true))
			r.hasRows("2 Graz", "3 Late", "4 Lost", "5 Riga", "6 Kyiv")
		})
	}
}

func TestSlowPostgresFailures(t *testing.T) {
	r, db, exec := newPostgres(t, `
		CREATE TABLE t AS SELECT i AS id, 1.50::numeric(38, 2) AS price FROM generate_series(1, 5000) i;
		CREATE SEQUENCE s`)
	start := func(query, timeout string) { r.start(Config{Query: query, Key: []string{"id"}, Timeout: timeout}, db) }
	start("TABLE t", "")
	if run := r.run(); run.GetInserted() != 5000 {
		t.Error(run)
	}
	r.hasColumns("id int, price decimal(38,2)")
	for query, want := range map[string]string{
		"SELECT * FROM missing":                                                      `"missing" does not exist`,
		"DELETE FROM t RETURNING *":                                                  "syntax error",
		"TABLE t; DROP TABLE t":                                                      "syntax error",
		"SELECT nextval('s') AS id":                                                  "read-only transaction",
		"SELECT id, 1 / (4000 - id) AS price FROM t":                                 "division by zero",
		"SELECT ('secret' || id)::int AS id FROM t":                                  "secret1",
		"SELECT id, 'NaN'::numeric AS price FROM t":                                  `"NaN"`,
		"SELECT id, price FROM t WHERE id < $1::int4":                                "parameters",
		"SELECT id FROM t WHERE id < 4000 OR pg_terminate_backend(pg_backend_pid())": "terminating connection",
	} {
		start(query, "")
		r.fails(want)
	}
	if strings.Contains(r.logged.String(), "secret1") {
		t.Error("a value is in the log")
	}
	start("SELECT id FROM t WHERE id < 4000 OR pg_sleep(600) IS NULL", "300ms")
	r.fails("longer than its timeout of 300ms")
	// Nothing of the runs is left in the database.
	exec(`SET statement_timeout = '30s'; DO $$ BEGIN
		WHILE EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'scd' AND datname = current_database()) LOOP
			PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
		END LOOP; END $$`)
}
