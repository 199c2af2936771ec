package postgres_test

import (
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/postgres"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
)

const twoRows = "CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"

func TestSlowEveryKindOfChangeHasItsCommitsTime(t *testing.T) {
	for _, isDefined := range []bool{false, true} { // a definition has order: time by default
		t.Run(fmt.Sprint(isDefined), func(t *testing.T) {
			r := newRig(t, twoRows)
			if isDefined {
				r.define("ID int", "A string")
			}
			r.start()
			r.awaitOK()
			r.exec("INSERT INTO t VALUES (3, 'c')", "UPDATE t SET a = 'x' WHERE id = 1; UPDATE t SET a = NULL WHERE id = 1",
				"UPDATE t SET id = 4 WHERE id = 2", "DELETE FROM t WHERE id = 3",
				"INSERT INTO t VALUES (5, 'never'); TRUNCATE t; INSERT INTO t VALUES (1, 'again')")
			r.awaitHistory("1 a.; 1 null.; 1 again; 2 b.; 3 c.; 4 b.")
			page, err := r.engine.History(t.Context(), "d", engine.HistoryQuery{From: schema.MinTime, To: schema.Forever},
				engine.Current, engine.Paging{})
			must(t, err)
			want := r.query("SELECT (extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1000000)::int8 FROM t")
			if got := fmt.Sprint(int64(page.Versions[2].ValidFrom)); got != want {
				t.Fatal(got, want)
			}
		})
	}
}

// The copy reads the first row, and the log the second. The database's own settings would print values otherwise.
func TestSlowEveryTypeIsExact(t *testing.T) {
	columns := [][3]string{
		{"int8", "'-9223372036854775808'", "int -9223372036854775808"},
		{"float4", "0.1", "float 0.1"}, {"float8", "1e23", "float 1e+23"}, {"float8", "'-Infinity'", "float -Inf"},
		{"numeric(38,2)", "-1e35 - 0.01", "decimal(38,2) -100000000000000000000000000000000000.01"},
		{"numeric(2,-3)", "12000", "decimal(5,0) 12000"}, {"numeric(2,4)", "0.0012", "decimal(4,4) 0.0012"},
		{"numeric", "'NaN'", "string NaN"}, {"price", "1.5", "decimal(6,2) 1.5"}, {"bool", "false", "bool false"},
		{"date", "'0099-01-02'", "date 0099-01-02"}, {"date", "'infinity'", "date 9999-12-31"},
		{"timestamp", "'2025-03-01 01:02:03.000004'", "timestamp 2025-03-01T01:02:03.000004Z"},
		{"timestamptz", "'1800-01-01 00:00+05:30'", "timestamp 1799-12-31T18:30:00Z"},
		{"timestamptz", "'-infinity'", "timestamp 0001-01-01T00:00:00Z"},
		{"jsonb", `'{"b": 12345678901234567890, "a": "é"}'`, `json {"a":"é","b":12345678901234567890}`},
		{"bytea", `'\x00ff'`, "bytes AP8="}, {"mood", "'ok'", "string ok"}, {"text", "''", "string "},
		{"interval", "'1 day 2 hours'", "string 1 day 02:00:00"}, {"money", "1234.5", "string $1,234.50"},
		{"int[]", "'{{1,2},{NULL,4}}'", "json [[1,2],[null,4]]"}, {"float8[]", "'{1.5,NaN}'", `json [1.5,"NaN"]`},
		{"text[]", `ARRAY['NULL', 'a,"b', NULL, '1']`, `json ["NULL","a,\"b",null,"1"]`}, {"bool[]", "'{}'", "json []"},
		{"price[]", "'[0:0]={2.50}'", "json [2.5]"}, {"timestamptz[]", "'{2025-01-01Z}'", `json ["2025-01-01T00:00:00Z"]`},
	}
	var definitions, values, want []string
	for i, c := range columns {
		definitions, values = append(definitions, fmt.Sprintf(`"c %d'""" %s`, i, c[0])), append(values, c[1])
		want = append(want, c[2])
	}
	insert := `INSERT INTO "Odd'; Name" VALUES (%d, %s)`
	r := newRig(t, "CREATE DOMAIN price AS numeric(6,2); CREATE TYPE mood AS ENUM ('ok')",
		`CREATE TABLE "Odd'; Name" (id int PRIMARY KEY, `+strings.Join(definitions, ", ")+
			", twice int GENERATED ALWAYS AS (id * 2) STORED)", fmt.Sprintf(insert, 1, strings.Join(values, ", ")))
	for _, setting := range []string{"DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "bytea_output = escape"} {
		r.exec("ALTER DATABASE " + r.query("current_database()") + " SET " + setting)
	}
	r.config.Tables[0].Name = `Public."Odd'; Name"`
	r.start()
	r.awaitOK()
	r.exec(fmt.Sprintf(insert, 2, strings.Join(values, ", ")))
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool { return s.GetApplied() == 1 })
	page, err := r.engine.History(t.Context(), "d", engine.HistoryQuery{From: schema.MinTime, To: schema.Forever},
		engine.Current, engine.Paging{})
	if err != nil || len(page.Versions) != 2 || len(page.Schema.Fields) != len(columns)+1 {
		t.Fatal(page, err)
	}
	for _, v := range page.Versions {
		for i, value := range v.Values[1:] {
			if got := page.Schema.Fields[i+1].Type.String() + " " + value.String(); got != want[i] {
				t.Errorf("row %s has %s for %s", v.Values[0], got, columns[i])
			}
		}
	}
}

func TestSlowLargeValuesOutlastUpdatesAndKeyChanges(t *testing.T) {
	for _, identity := range []string{"DEFAULT", "FULL"} {
		t.Run(identity, func(t *testing.T) {
			r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, a int, big text)",
				"ALTER TABLE t ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY "+identity,
				"INSERT INTO t VALUES (1, 0, repeat('a', 9000))")
			r.start()
			r.awaitOK()
			r.exec("UPDATE t SET a = 1", "UPDATE t SET id = 2")
			r.awaitRows("2 1 aaa*9000")
			r.exec(`UPDATE t SET big = repeat('b', 9001); UPDATE t SET id = 3; UPDATE t SET a = 2; UPDATE t SET id = 1;
				INSERT INTO t VALUES (2, 0, repeat('c', 9002))`)
			r.awaitHistory("1 0 aaa*9000.; 1 1 aaa*9000.; 1 2 bbb*9001; 2 1 aaa*9000.; 2 0 ccc*9002")
		})
	}
}

// The note is put back, as after a crash before it was written, and the slot is a copy from that time.
func TestSlowReadingTheLogAgainChangesNothing(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, a text); ALTER TABLE t ALTER a SET STORAGE EXTERNAL")
	r.start()
	r.awaitOK()
	r.stop()
	name := "source/postgres/" + r.log.Name()
	note, err := r.engine.Note(t.Context(), name)
	must(t, err)
	slot := r.query("SELECT slot_name FROM pg_replication_slots " + own)
	r.exec("SELECT pg_copy_logical_replication_slot('"+slot+"', 'earlier')",
		"INSERT INTO t VALUES (1, repeat('a', 9000))", "UPDATE t SET id = 2", "INSERT INTO t VALUES (1, repeat('b', 9000))",
		"DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'c')", "TRUNCATE t; INSERT INTO t VALUES (3, 'd')")
	const history = "1 aaa*9000.; 1 bbb*9000.; 1 c.; 2 aaa*9000.; 3 d"
	r.start()
	r.awaitHistory(history)
	r.stop()
	must(t, r.engine.SetNote(t.Context(), name, note))
	r.await("false", func() string { return r.query("SELECT bool_or(active) FROM pg_replication_slots " + own) })
	r.exec("SELECT pg_drop_replication_slot('"+slot+"')", "SELECT pg_copy_logical_replication_slot('earlier', '"+slot+"')",
		"INSERT INTO t VALUES (4, 'e')")
	r.start()
	r.awaitHistory(history + "; 4 e")
	if s := r.status("d"); s.GetAdvice() != "" || s.GetLastRun() != nil {
		t.Fatal(s)
	}
}

func TestSlowAlteredTablesAreCopiedAgain(t *testing.T) {
	r := newRig(t, twoRows)
	r.start()
	r.awaitOK()
	r.exec("ALTER TABLE t ADD n numeric(5,1)", "UPDATE t SET n = 1.5 WHERE id = 1")
	r.awaitRows("1 a 1.5; 2 b null")
	r.stop()
	r.exec("UPDATE t SET a = 'c' WHERE id = 2", "ALTER TABLE t ADD m int DEFAULT 7, ALTER a TYPE text USING upper(a)")
	r.start()
	r.awaitHistory("1 a null null.; 1 a 1.5 null.; 1 A 1.5 7; 2 b null null.; 2 c null null.; 2 C null 7")
	if d, err := r.engine.Dimension(t.Context(), "d"); err != nil || d.Columns[2].Type.String() != "decimal(5,1)" {
		t.Fatal(d, err)
	}
	r.exec("CREATE TYPE mood AS ENUM ('A', 'C'); ALTER TABLE t ALTER a TYPE mood USING a::mood, DROP n, DROP m")
	r.awaitRows("1 A null null; 2 C null null")
	r.exec("ALTER TYPE mood RENAME VALUE 'A' TO 'B'")
	r.awaitRows("1 B null null; 2 C null null")
	r.exec("ALTER TABLE t ALTER a TYPE mood USING 'C'")
	r.awaitRows("1 C null null; 2 C null null")
	r.exec("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (3, 'new')")
	r.awaitRows("3 new null null")
	must(t, r.engine.Drop(t.Context(), "d"))
	r.awaitRows("3 new")
}

func TestSlowPartitionsAreOneTable(t *testing.T) {
	r := newRig(t, `CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (1, 'a'), (2, 'b')`)
	r.start()
	r.awaitOK()
	r.exec("UPDATE t SET id = 11 WHERE id = 1")
	r.awaitRows("2 b; 11 a")
	r.exec("TRUNCATE low")
	r.awaitRows("11 a")
	r.exec("CREATE TABLE higher AS SELECT 21 AS id, 'c' AS a; ALTER TABLE higher ADD PRIMARY KEY (id)",
		"ALTER TABLE t ATTACH PARTITION higher FOR VALUES FROM (20) TO (30)")
	r.awaitRows("11 a; 21 c")
}

// The last transaction has its record before the copy's position, and its commit after that.
func TestSlowATransactionAcrossACopyComesAfterIt(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	r := newRigOn(t, pgtest.Start(t), twoRows)
	begin := func(statement string) (commit func()) {
		conn, err := pgx.Connect(t.Context(), r.url)
		must(t, err)
		_, err = conn.Exec(t.Context(), "BEGIN; "+statement)
		must(t, err)
		return func() {
			_, err := conn.Exec(t.Context(), "COMMIT")
			must(t, err)
			must(t, conn.Close(t.Context()))
		}
	}
	// Creating a slot waits twice, each time for the transactions that are running then.
	awaited := func() string {
		return r.query("SELECT max(transactionid::text) FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'")
	}
	commit, last := begin("SELECT pg_current_xact_id()"), ""
	r.start()
	for _, statement := range []string{"INSERT INTO t VALUES (3, 'copied')", "UPDATE t SET a = 'across' WHERE id = 1"} {
		r.await("true", func() string { now := awaited(); return fmt.Sprint(now != "" && now != last) })
		last = awaited()
		next := begin(statement)
		commit()
		commit = next
	}
	r.awaitRows("1 a; 2 b; 3 copied")
	commit()
	r.awaitHistory("1 a.; 1 across; 2 b; 3 copied")
}

func TestSlowATransactionIsOneCommitUnlessItIsTooLarge(t *testing.T) {
	r := newRig(t, twoRows, "CREATE TABLE u (id int PRIMARY KEY)")
	r.follow("u", "e")
	r.start()
	r.awaitOK()
	recordedAt := func(dimension string) schema.Time {
		page, err := r.engine.Changes(t.Context(), dimension, []schema.Literal{{Kind: schema.Int, Int: 3}},
			engine.Current, engine.Paging{})
		must(t, err)
		return page.Changes[len(page.Changes)-1].Source.RecordedAt
	}
	for _, rows := range []int{20_000, 100_001} {
		r.exec(fmt.Sprintf(`INSERT INTO t VALUES (3, '') ON CONFLICT (id) DO UPDATE SET a = 'again';
			INSERT INTO u SELECT -generate_series(1, %[1]d) - %[1]d;
			DELETE FROM u WHERE id = 3; INSERT INTO u VALUES (3)`, rows))
		r.awaitStatus("e", func(s *scdv1.SourceStatus) bool {
			return s.GetApplied() == map[int]uint64{20_000: 20_001, 100_001: 120_004}[rows]
		})
		if isWhole := recordedAt("d") == recordedAt("e"); isWhole != (rows < 100_000) {
			t.Fatal(rows, "rows in one commit:", isWhole)
		}
	}
}

func TestSlowAGapIsToldOfAndCaughtUpWith(t *testing.T) {
	for cause, open := range map[string]func(r *rig, restore func()){
		"after a restore of the store": func(r *rig, restore func()) {
			r.start()
			r.awaitRows("2 c")
			after := r.query("pg_current_wal_flush_lsn()")
			r.await("true", func() string {
				return r.query("SELECT confirmed_flush_lsn >= '" + after + "' FROM pg_replication_slots " + own)
			})
			restore()
		},
		"was gone": func(r *rig, _ func()) {
			r.await("false", func() string { return r.query("SELECT active FROM pg_replication_slots " + own) })
			r.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots " + own)
		},
		"did not have all changes": func(r *rig, _ func()) { r.exec("DROP PUBLICATION scd_" + r.log.Name()) },
		"its publication altered": func(r *rig, _ func()) {
			r.exec("ALTER PUBLICATION scd_"+r.name+" SET (publish = 'insert')",
				"ALTER PUBLICATION scd_"+r.name+" SET (publish = 'insert, update, delete, truncate')")
		},
		"another server": func(r *rig, _ func()) { // whose positions are lower
			r.url = pgtest.Start(r.t).NewDatabase(r.t, "CREATE TABLE t (id int PRIMARY KEY, a text)",
				"INSERT INTO t VALUES (2, 'c')", "CREATE PUBLICATION scd_"+r.name+" FOR ALL TABLES")
			r.database.URL = r.url
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t, twoRows, "SELECT pg_switch_wal()")
			r.name = "n" + r.query("current_database()")
			r.start()
			r.awaitOK()
			r.stop()
			restore := r.backUp()
			r.exec("DELETE FROM t WHERE id = 1", "UPDATE t SET a = 'c'")
			open(r, restore)
			r.start()
			r.awaitRows("2 c")
			r.awaitOK()
			r.exec("UPDATE t SET a = 'd'")
			r.awaitHistory("1 a.; 2 b.; 2 c.; 2 d")
			if advice := r.status("d").GetAdvice(); !strings.Contains(advice, cause) {
				t.Fatal(advice)
			}
		})
	}
}

const own = "WHERE database = current_database()"

func TestSlowAnIdleSlotMovesOnAndCanBeDropped(t *testing.T) {
	r := newRig(t, twoRows)
	r.start()
	r.awaitOK()
	r.exec("CREATE TABLE other AS SELECT generate_series(1, 1000)")
	after := r.query("pg_current_wal_flush_lsn()")
	r.await("true", func() string {
		return r.query("SELECT confirmed_flush_lsn >= '" + after + "' FROM pg_replication_slots " + own)
	})
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool { return s.GetHeldLogBytes() > 0 && s.LagSeconds != nil })
	if _, err := r.log.DropSlot(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Fatal(err)
	}
	r.stop()
	r.await("false", func() string { return r.query("SELECT active FROM pg_replication_slots " + own) })
	dropped, err := r.log.DropSlot(t.Context(), "")
	left := r.query("(SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_replication_slots " + own + ")")
	if err != nil || len(dropped) != 2 || left != "0" {
		t.Fatal(dropped, left, err)
	}
}

func TestSlowATableWithoutAKeyIsNotPublished(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int, a text); INSERT INTO t VALUES (1, 'a')")
	r.start()
	r.awaitError("has no key")
	r.exec("UPDATE t SET a = 'b'", "ALTER TABLE t ADD PRIMARY KEY (id)")
	r.start()
	r.awaitRows("1 b")
	r.exec("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE")
	r.awaitError("has no key")
	r.exec("UPDATE t SET a = 'c'", "CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i")
	r.awaitRows("1 c")
}

func TestSlowTheChecksSQLMendsEachProblem(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	server := pgtest.Start(t, "wal_level=replica")
	r := newRigOn(t, server, `CREATE ROLE "Odd" LOGIN; CREATE SCHEMA s; CREATE UNLOGGED TABLE s.t (id int PRIMARY KEY);
		INSERT INTO s.t VALUES (1); ALTER TABLE s.t ENABLE ROW LEVEL SECURITY`)
	u, err := url.Parse(r.url)
	must(t, err)
	u.User = url.User("Odd")
	r.database.URL, r.config.Tables[0].Name = u.String(), "s.t"
	found, err := r.newLog().Check(t.Context())
	must(t, err)
	var causes []string
	for _, p := range found {
		causes = append(causes, p.Cause)
		r.exec(strings.SplitAfter(p.Fix, "; ")...)
	}
	for _, want := range []string{
		"wal_level", "unlogged", "use schema", "may not read s.t", "row-level", "no publication", "read the log", "no limit",
	} {
		if !strings.Contains(strings.Join(causes, "\n"), want) {
			t.Error("nothing is said of", want, "in", causes)
		}
	}
	server.Stop()
	server.Start("wal_level=logical") // which was given on the command line
	if found, err := r.newLog().Check(t.Context()); err != nil || len(found) > 0 {
		t.Fatal(found, err)
	}
	r.start()
	r.awaitOK()
	r.exec("INSERT INTO s.t VALUES (2)")
	r.awaitRows("1; 2")
}

func TestSlowARowThatCannotBeStoredStopsTheSource(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, n numeric); CREATE TABLE u (id int PRIMARY KEY)")
	r.define("id int", "n int")
	r.follow("u", "e")
	r.start()
	r.awaitOK()
	r.stop()
	r.exec("INSERT INTO t VALUES (1, 1)", "INSERT INTO u VALUES (1); INSERT INTO t VALUES (2, 271.5)",
		"INSERT INTO t VALUES (3, 3)")
	r.start()
	r.awaitError("public.t", `key "2"`, "271.5", "dead_letter")
	r.stop()
	if got := r.versions("d", true) + r.versions("e", true); got != "1 1" || r.status("d").GetLagSeconds() == 0 ||
		strings.Contains(r.status("e").GetError()+r.logged.String(), "271.5") {
		t.Fatal(got, r.status("e"), r.logged.String())
	}
	r.define("id int", "n decimal(20,1)")
	r.start()
	r.awaitRows("1 1; 2 271.5; 3 3")

	r.exec("UPDATE t SET n = 'NaN' WHERE id = 1", "UPDATE t SET n = 5 WHERE id = 1")
	r.awaitError("NaN")
	if run, err := r.runner.RunNow(t.Context(), r.log.Name(), true); err != nil || run.GetUpdated() != 1 {
		t.Fatal(run, err)
	}
	r.awaitOK()
	r.exec("ALTER TABLE t ADD extra int", "UPDATE t SET n = 6 WHERE id = 1")
	r.awaitRows("1 6; 2 271.5; 3 3")
	r.exec("UPDATE t SET extra = 1, n = 7 WHERE id = 1")
	r.awaitError(`no column "extra"`)
	r.config.Tables[0].Ignore = []string{"extra"}
	r.start()
	r.awaitRows("1 7; 2 271.5; 3 3")
}

func TestSlowRowsThatCannotBeStoredArePutAside(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, '0044-03-15 BC'), (2, NULL)")
	r.config.DeadLetter = "letters"
	r.start()
	r.awaitOK()
	r.exec("INSERT INTO t VALUES (3, '10000-01-01'), (4, '2025-01-01')")
	r.awaitRows("2 null; 4 2025-01-01")
	r.await("2", func() string { return fmt.Sprint(strings.Count(r.versions("letters", false), `{"day":`)) })
	if got := r.versions("letters", false); !strings.Contains(got, `{"day":"0044-03-15 BC","id":"1"}`) ||
		r.status("d").GetDeadLetters() != 2 {
		t.Fatal(got, r.status("d"))
	}
}

func TestSlowALargeValueThatWasPutAsideIsCopied(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, day date, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL")
	r.config.DeadLetter = "letters"
	r.start()
	r.awaitOK()
	r.exec("INSERT INTO t VALUES (1, '0044-03-15 BC', repeat('a', 9000))", "UPDATE t SET day = '2025-01-01'")
	r.awaitRows("1 2025-01-01 aaa*9000")
}

func TestSlowOnlyTheSourcesOwnPublicationIsAltered(t *testing.T) {
	r := newRig(t, twoRows, "CREATE TABLE u (id int PRIMARY KEY)",
		"CREATE PUBLICATION theirs FOR TABLE t WITH (publish = 'insert')")
	r.config.Publication = "theirs"
	r.start()
	r.awaitError("ALTER PUBLICATION")
	r.config.Publication = ""
	r.follow("u", "e")
	r.start()
	r.awaitOK()
	r.config.Tables = r.config.Tables[:1]
	r.start()
	r.await("t t", func() string { return r.query("SELECT string_agg(tablename, ' ') FROM pg_publication_tables") })
	if r.query("SELECT pubupdate FROM pg_publication WHERE pubname = 'theirs'") != "false" {
		t.Fatal("the other publication has been altered")
	}
}

func TestSlowAColumnToIgnoreMustExist(t *testing.T) {
	r := newRig(t, twoRows)
	r.config.Tables[0].Ignore = []string{"b"}
	r.start()
	r.awaitError(`ignore names "b"`)
}

// The copy waits for a transaction, while other tables are written.
func TestSlowTheStatusStaysTrueWhileACopyWaits(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	r := newRigOn(t, pgtest.Start(t, "max_prepared_transactions=1"), twoRows)
	r.start()
	r.awaitOK()
	r.exec("BEGIN; CREATE TABLE waiting (); PREPARE TRANSACTION 'x'", "ALTER TABLE t ADD n int DEFAULT 1")
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool { return strings.Contains(s.GetAdvice(), "waits") })
	r.exec("CREATE TABLE other AS SELECT generate_series(1, 30000)")
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool { return s.GetHeldLogBytes() > 1<<20 && s.GetLagSeconds() > 0 })
	r.exec("ROLLBACK PREPARED 'x'")
	r.awaitRows("1 a 1; 2 b 1")
}

func TestSlowACopyBringsBackNoErasedKey(t *testing.T) {
	r := newRig(t, twoRows)
	r.start()
	r.awaitOK()
	_, err := r.engine.Erase(t.Context(), "d", [][]schema.Literal{{{Kind: schema.Int, Int: 1}}})
	must(t, err)
	if _, err := r.runner.RunNow(t.Context(), r.log.Name(), false); err != nil || r.versions("d", true) != "2 b" {
		t.Fatal(r.versions("d", true), err)
	}
	r.exec("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 'new')", "ALTER TABLE t ADD n int DEFAULT 5")
	r.awaitRows("1 new 5; 2 b 5")
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	table := postgres.Table{Name: "t", Table: source.Table{Dimension: "d"}}
	missing := filepath.Join(t.TempDir(), "missing")
	for want, edit := range map[string]func(*postgres.Database, *postgres.LogConfig){
		"not a URL":     func(d *postgres.Database, _ *postgres.LogConfig) { d.URL = "postgres://a:hunter2@127.0.0.1:x/" },
		"password_file": func(d *postgres.Database, _ *postgres.LogConfig) { d.PasswordFile = missing },
		"from 1 to":     func(_ *postgres.Database, c *postgres.LogConfig) { c.Tables = nil },
		"named twice":   func(_ *postgres.Database, c *postgres.LogConfig) { c.Tables = append(c.Tables, table) },
		"publication:":  func(_ *postgres.Database, c *postgres.LogConfig) { c.Publication = "a'" },
		"dead_letter:":  func(_ *postgres.Database, c *postgres.LogConfig) { c.DeadLetter = "A" },
	} {
		database, config := postgres.Database{URL: "postgres://127.0.0.1/shop"}, postgres.LogConfig{}
		config.Tables = append(config.Tables, table)
		edit(&database, &config)
		_, err := postgres.NewLog("", database, config, slog.New(slog.DiscardHandler))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", want, err)
		}
	}
}
