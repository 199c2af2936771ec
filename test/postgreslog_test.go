//go:build cgo && unix

package test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
)

var (
	logRuns  = flag.Int("log-runs", 1, "how many databases, each with its own seed, the test of PostgreSQL's log follows")
	logKills = flag.Int("log-kills", 5, "how often each of those runs kills the server or PostgreSQL")
)

// The tables a and b each have a large value, which is stored apart. Triggers note every change in audit, where a row
// of null is a delete. Keys from 1000 on are pairs: a transaction gives such a key the same n in both tables.
const auditedTables = `
CREATE TABLE a (id int PRIMARY KEY, n bigint, doc text);
ALTER TABLE a ALTER doc SET STORAGE EXTERNAL;
CREATE TABLE b (LIKE a INCLUDING ALL);
CREATE TABLE audit (serial bigserial, name text, id int, "row" text, extra text);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	IF TG_OP = 'TRUNCATE' THEN
		EXECUTE format('INSERT INTO audit (name, id) SELECT %L, id FROM %1$I', TG_TABLE_NAME);
	ELSIF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
		INSERT INTO audit (name, id) VALUES (TG_TABLE_NAME, OLD.id);
	END IF;
	IF TG_OP IN ('INSERT', 'UPDATE') THEN
		INSERT INTO audit (name, id, "row", extra)
		VALUES (TG_TABLE_NAME, NEW.id, concat(NEW.n, '/', md5(NEW.doc)), to_jsonb(NEW) ->> 'extra');
	END IF;
	RETURN NULL;
END $$;
CREATE TRIGGER rows AFTER INSERT OR UPDATE OR DELETE ON a FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER rows AFTER INSERT OR UPDATE OR DELETE ON b FOR EACH ROW EXECUTE FUNCTION audit();
CREATE TRIGGER emptied BEFORE TRUNCATE ON a EXECUTE FUNCTION audit();
CREATE TRIGGER emptied BEFORE TRUNCATE ON b EXECUTE FUNCTION audit();
INSERT INTO a SELECT i, i, repeat(md5(i::text), 100) FROM generate_series(0, 30) i;
INSERT INTO b SELECT * FROM a`

const (
	extraDefault = "default"
	addColumn    = "ALTER TABLE a ADD COLUMN IF NOT EXISTS extra text DEFAULT '" + extraDefault + "';" +
		"INSERT INTO audit (name) VALUES ('alter')"
)

// randomTransaction returns statements that take long enough to overlap with those of other writers.
func randomTransaction(random *rand.Rand, hasExtra bool) string {
	const keys, pairs = 40, 4
	var statements []string
	add := func(format string, args ...any) { statements = append(statements, fmt.Sprintf(format, args...)) }
	for range 1 + random.IntN(4) {
		table, id, n := []string{"a", "b"}[random.IntN(2)], random.IntN(keys), random.Int64()
		switch choice := random.IntN(200); {
		case choice < 45:
			add("INSERT INTO %s VALUES (%d, %d, repeat(md5('%[3]d'), %d)) ON CONFLICT DO NOTHING",
				table, id, n, 1+100*random.IntN(3))
		case choice < 75:
			add("UPDATE %s SET n = %d WHERE id BETWEEN %d AND %[3]d + 2", table, n, id)
		case choice < 90:
			add("UPDATE %s SET n = nullif(%d, 0), doc = repeat(md5('%d'), 100) WHERE id = %d", table, n%3, n, id)
		case choice < 115:
			add("UPDATE %s SET id = %d WHERE id = %d AND NOT EXISTS (SELECT FROM %[1]s WHERE id = %[2]d)",
				table, random.IntN(keys), id)
		case choice < 130:
			add("DELETE FROM %s WHERE id = %d", table, id)
		case choice < 135:
			add("SAVEPOINT s; DELETE FROM %s WHERE id >= %d; ROLLBACK TO s", table, id)
		case choice < 136:
			add("TRUNCATE %s", []string{"a", "b", "a, b"}[random.IntN(3)])
		case choice < 150 && hasExtra:
			add("UPDATE a SET extra = '%d' WHERE id = %d", n, id)
		default:
			add("%s", pairOf(1000+id%pairs, n))
		}
		add("SELECT pg_sleep(%f)", random.Float64()/200)
	}
	end := "COMMIT"
	if random.IntN(20) == 0 {
		end = "ROLLBACK"
	}
	return "BEGIN; " + strings.Join(statements, "; ") + "; " + end
}

func pairOf(id int, n int64) string {
	upsert := fmt.Sprintf("(id, n) VALUES (%d, %d) ON CONFLICT (id) DO UPDATE SET n = excluded.n", id, n)
	return "INSERT INTO a " + upsert + "; INSERT INTO b " + upsert
}

// A logRun is a database under random writes, and a server that follows it.
type logRun struct {
	*process
	url          string
	transactions atomic.Int64
	hasExtra     atomic.Bool
	// torn has the starts of each two versions of a pair that a query has seen differ. pairsSeen counts all.
	torn      [][2]int64
	pairsSeen int
}

// write goes on through crashes of the database, and through its refusals of transactions that collide.
func (r *logRun) write(ctx context.Context, t *testing.T, random *rand.Rand) {
	const deadlock, duplicateKey = "40P01", "23505"
	for ctx.Err() == nil {
		conn, err := pgx.Connect(ctx, r.url)
		if err != nil {
			pause()
			continue
		}
		for err == nil && ctx.Err() == nil {
			// One that was cancelled could commit after the test has read the tables.
			_, err = conn.Exec(context.WithoutCancel(ctx), randomTransaction(random, r.hasExtra.Load()))
			r.transactions.Add(1)
		}
		refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
		if isRefusal && refusal.Severity == "ERROR" && refusal.Code != deadlock && refusal.Code != duplicateKey {
			t.Error(err)
		}
		_ = conn.Close(context.WithoutCancel(ctx))
	}
}

func number(t *testing.T, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	must(t, err)
	return n
}

// readPairs is one query over both dimensions.
func (r *logRun) readPairs() {
	rows, err := r.queryGRPC(`SELECT (a.n = b.n)::VARCHAR, epoch_us(a.scd_valid_from), epoch_us(b.scd_valid_from)
		FROM a JOIN b USING (id) WHERE id >= 1000`)
	if err != nil && r.pairsSeen > 0 { // until then a dimension may be missing
		r.t.Fatal(err)
	}
	for _, row := range rows {
		r.pairsSeen++
		if row[0] != "true" {
			r.torn = append(r.torn, [2]int64{number(r.t, row[1]), number(r.t, row[2])})
		}
	}
}

func (r *logRun) readWhile(what string, busy func() bool) {
	r.await(what, func() bool {
		r.readPairs()
		return !busy()
	})
}

func TestSlowTheLogSurvivesKillsUnderRandomWrites(t *testing.T) {
	slow.SkipUnlessAsked(t)
	database := pgtest.Start(t, "deadlock_timeout=20ms")
	for seed := range uint64(*logRuns) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { followThroughKills(t, database, seed) })
	}
}

func followThroughKills(t *testing.T, database *pgtest.Server, seed uint64) {
	r := &logRun{url: database.NewDatabase(t, auditedTables)}
	config := writeConfig(t, "sources: [{postgres: '%s', tables: [{table: a, dimension: a}, {table: b, dimension: b}]}]",
		r.url)
	args := []string{"serve", "--data", t.TempDir(), "--config", config}
	writing, stopWriting := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stopWriting()
	for writer := range uint64(3) {
		wg.Go(func() { r.write(writing, t, rand.New(rand.NewPCG(seed, 1+writer))) })
	}

	random := rand.New(rand.NewPCG(seed, 0))
	r.process = start(t, args...)
	for kill := range *logKills {
		// Most kills hit a server that is in step. The others may hit a start, or a copy.
		if random.IntN(3) > 0 || kill == 1 {
			r.readWhile("the log is read", func() bool { return r.sources()[0].GetState() != scdv1.State_STATE_OK })
			for range 20 {
				r.readPairs()
			}
		}
		if kill == *logKills/2 {
			must(t, pgtest.Exec(r.url, addColumn))
			r.hasExtra.Store(true)
		}
		until := r.transactions.Load() + random.Int64N(150)
		r.readWhile("the writers get on", func() bool { return r.transactions.Load() < until })
		victims := (kill + int(seed)) % 3
		if victims != 0 {
			[]func(){database.Kill, database.StopImmediately}[random.IntN(2)]()
		}
		if victims != 1 {
			_ = r.end(syscall.SIGKILL)
			r.process = start(t, args...)
		}
		if victims != 0 {
			database.Start()
		}
	}
	stopWriting()
	wg.Wait()

	// The last transaction tells a dimension that has caught up from one that is equal by chance.
	must(t, pgtest.Exec(r.url, pairOf(2000, 1)))
	r.readWhile("each dimension equals its table", func() bool { return !r.equalsTable("a") || !r.equalsTable("b") })
	if advice := r.sources()[0].GetAdvice(); strings.Contains(advice, "missed") {
		t.Error(advice)
	}
	copies := slices.Concat(r.compareHistory("a"), r.compareHistory("b"))
	for _, starts := range r.torn {
		// A table that is copied again is ahead of the other until the log has caught up.
		if !slices.Contains(copies, starts[0]) && !slices.Contains(copies, starts[1]) {
			t.Fatal("a query has seen a part of a transaction, with versions from", starts)
		}
	}
	t.Logf("%d transactions, %d copies, and %d pairs read, of which %d were ahead by a copy",
		r.transactions.Load(), len(copies), r.pairsSeen, len(r.torn))
	must(t, r.end(syscall.SIGTERM))
	r.await("the slot can be dropped", func() bool {
		_, err := r.scd("source", "drop-slot", "db"+fmt.Sprint(seed+1), "--config", config)
		return err == nil
	})
}

// extraOf is the SQL for the column that is added to a.
func extraOf(table string) string { return map[string]string{"a": "extra", "b": "NULL"}[table] }

func (r *logRun) equalsTable(table string) bool {
	query := fmt.Sprintf("SELECT concat(id, '/', n, '/', md5(doc), '/', %s) FROM %s ORDER BY id", extraOf(table), table)
	got, err := r.queryGRPC(query) // fails until the column has been added
	return err == nil && slices.EqualFunc(got, selectTexts(r.t, r.url, query), slices.Equal)
}

// A keyState is what a key holds from a time on. Its row is empty if it does not exist.
type keyState struct {
	from       int64
	row, extra string
}

// stateAt takes states in order of time.
func stateAt(states []keyState, at int64) (found keyState) {
	for _, s := range states {
		if s.from <= at {
			found = keyState{row: s.row, extra: s.extra}
		}
	}
	return found
}

// compareHistory holds a dimension to the audit table, at each time at which either changes. It returns the times of
// the table's copies.
//
// History starts with the first copy. The column that is added gets its default at the next copy, and a commit that
// falls between that copy's snapshot and its time is dated at the copy.
func (r *logRun) compareHistory(table string) []int64 {
	const committed = "(extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1e6)::bigint"
	t, want, got := r.t, map[string][]keyState{}, map[string][]keyState{}
	for _, row := range selectTexts(t, r.url,
		`SELECT id, `+committed+`, "row", extra FROM audit WHERE name = '`+table+`' ORDER BY serial`) {
		want[row[0]] = append(want[row[0]], keyState{number(t, row[1]), row[2], row[3]})
	}
	rows, err := r.queryGRPC(fmt.Sprintf(`SELECT id, epoch_us(scd_valid_from), concat(n, '/', md5(doc)), %s::VARCHAR,
		epoch_us(scd_valid_to) FROM %s_history ORDER BY 2`, extraOf(table), table))
	must(t, err)
	for _, row := range rows {
		got[row[0]] = append(got[row[0]], keyState{number(t, row[1]), row[2], row[3]})
		if row[4] != "" {
			got[row[0]] = append(got[row[0]], keyState{from: number(t, row[4])})
		}
	}
	copies, first := r.copiesOf(table)
	last, altered := slices.Max(copies), int64(math.MaxInt64)
	if table == "a" {
		altered = number(t, selectTexts(t, r.url, "SELECT "+committed+" FROM audit WHERE name = 'alter'")[0][0])
	}
	if i := slices.IndexFunc(copies, func(at int64) bool { return at > first && at < altered }); i >= 0 {
		t.Errorf("%s was copied again at %d, for no reason", table, copies[i])
	}
	compared := 0
	for _, id := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got))) {
		times := slices.Clone(copies)
		for _, s := range want[id] {
			if s.from < altered || s.from >= last {
				times = append(times, s.from)
			}
		}
		for _, s := range got[id] {
			times = append(times, s.from)
		}
		for _, at := range slices.DeleteFunc(times, func(at int64) bool { return at < first }) {
			expected, actual := stateAt(want[id], at), stateAt(got[id], at)
			if expected.row != "" && expected.extra == "" && at > altered && (at >= last || actual.extra != "") {
				expected.extra = extraDefault
			}
			if actual != expected {
				t.Fatalf("key %s of %s is %v at %d, and was %v. Copies are at %v, and the new column at %d.\ngot  %v\nwant %v",
					id, table, actual, at, expected, copies, altered, got[id], want[id])
			}
			compared++
		}
	}
	if compared < len(rows)/10 || len(rows) <= len(got) {
		t.Errorf("%d comparisons of %d versions are too few", compared, len(rows))
	}
	return copies
}

// copiesOf returns the times of a table's copies, and that of the one which the log has joined. A copy that was cut
// short before it was noted is taken again.
func (r *logRun) copiesOf(table string) (copies []int64, joined int64) {
	for request := (&scdv1.ListBatchesRequest{Dimension: table}); ; {
		page, err := r.ListBatches(r.t.Context(), request)
		must(r.t, err)
		for _, b := range page.GetBatches() { // newest first
			switch b.GetKind() {
			case scdv1.BatchKind_BATCH_KIND_SNAPSHOT:
				copies = append(copies, b.GetEarliest().AsTime().UnixMicro())
				joined = max(joined, copies[len(copies)-1])
			case scdv1.BatchKind_BATCH_KIND_UPSERT:
				joined = 0
			default:
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return copies, joined
		}
	}
}
