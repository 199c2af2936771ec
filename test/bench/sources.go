//go:build cgo && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/pgtest"
)

// sources measures how scd follows PostgreSQL's log: its first copy, a backlog, and its lag under pgbench.
func sources() {
	for range *rounds {
		copyAndDrain()
		here.clean()
		followPgbench()
		here.clean()
	}
}

// A follower is a server that follows some tables of a PostgreSQL, which syncs its commits. Another table, heartbeat,
// tells when the server has all that was committed before some moment.
type follower struct {
	*service
	url, config string
	database    *pgx.Conn
	beats       int64
}

func newFollower(tables ...string) *follower {
	server := pgtest.Start(&here, "fsync=on", "track_commit_timestamp=off", "shared_buffers=1GB", "max_wal_size=16GB",
		"checkpoint_timeout=30min")
	f := &follower{service: &service{dir: here.TempDir()}, config: filepath.Join(here.TempDir(), "scd.yaml")}
	f.url = server.NewDatabase(&here,
		"CREATE TABLE heartbeat (id int PRIMARY KEY, beat bigint); INSERT INTO heartbeat VALUES (0, 0)")
	f.database = must(pgx.Connect(ctx, f.url))
	text := fmt.Sprintf("sources:\n- postgres: %s\n  tables:\n", f.url)
	for _, table := range append(tables, "heartbeat") {
		text += fmt.Sprintf("  - {table: %s, dimension: %[1]s}\n", table)
	}
	check(os.WriteFile(f.config, []byte(text), 0o600))
	return f
}

func (f *follower) exec(statement string) { must(f.database.Exec(ctx, statement)) }

// inStep returns once the server has all that the database has committed.
func (f *follower) inStep() {
	f.beats++
	f.exec(fmt.Sprint("UPDATE heartbeat SET beat = ", f.beats))
	for deadline := time.Now().Add(30 * time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		answer, err := f.Get(ctx, &scdv1.GetRequest{Dimension: "heartbeat", Key: key(0)})
		if err == nil && answer.GetRow().GetValues()[1].GetInt() == f.beats {
			return
		}
	}
	here.Fatal("the server is not in step: ", must(scdv1.NewReplicationServiceClient(f.conn).Status(ctx,
		&scdv1.StatusRequest{})))
}

// catchUp starts the server. It returns the seconds from when it serves until it is in step, and its peak MiB.
func (f *follower) catchUp() (took, peak float64) {
	f.start("--config", f.config)
	peakMemory := watchPeak(func() float64 { return anonymousBytes(f.cmd.Process.Pid) })
	return seconds(f.inStep), peakMemory() / (1 << 20)
}

// compareSums holds a dimension to its table.
func (f *follower) compareSums(table, column string) {
	query := fmt.Sprintf("SELECT concat(count(*), '/', sum(%s)) FROM %s", column, table)
	var want string
	check(f.database.QueryRow(ctx, query).Scan(&want))
	page := must(must(scdv1.NewQueryServiceClient(f.conn).Query(ctx, &scdv1.QueryRequest{Sql: query})).Recv())
	if got := page.GetRows()[0].GetValues()[0].GetString_(); got != want {
		here.Fatal(query, " gives ", got, " in scd, and ", want, " in PostgreSQL")
	}
}

func copyAndDrain() {
	keys, count := scaled(1_000_000), scaled(500_000)
	w, dir := newWorkload(keys, false), here.TempDir()
	rows := w.rows(0, keys)
	writeCSV(filepath.Join(dir, "rows.csv"), "at,"+strings.Join(columnNames, ","), keys, func(i int) []byte {
		return rows[i].csv()
	})
	direct := newService()
	loadRate := float64(keys) / direct.run(dir, "load", dimension, "rows.csv", "--time-column", "at")
	direct.settle()
	batchRate := ingest(direct, w.changes(count))
	direct.end(syscall.SIGKILL)

	f := newFollower(dimension)
	f.exec("CREATE TABLE " + dimension + " (id bigint PRIMARY KEY, " + each("@name @type") + ")")
	must(f.database.CopyFrom(ctx, pgx.Identifier{dimension}, columnNames,
		pgx.CopyFromSlice(keys, func(i int) ([]any, error) { return slices.Delete(rows[i].parameters(), 1, 3), nil })))
	f.exec("VACUUM ANALYZE")
	f.exec("CHECKPOINT")
	took, peak := f.catchUp()
	note(measured, "log_first_copy_per_s", float64(keys)/took)
	note(measured, "log_first_copy_peak_memory_mib", peak)
	note(measured, "log_load_of_same_rows_per_s", loadRate)
	note(measured, "log_grpc_batch_per_s", batchRate)
	note(targets, "log_first_copy_of_load", float64(keys)/took/loadRate)

	for _, perTransaction := range []int{1, batchSize} {
		f.settle()
		f.stop()
		f.exec("SET synchronous_commit = off")
		f.exec(fmt.Sprintf(`DO $$ DECLARE chosen bigint; BEGIN FOR i IN 1..%d LOOP
				chosen := floor(random() * %d);
				UPDATE %s SET visits = visits + 1 WHERE id = chosen;
				IF i %% %d = 0 THEN COMMIT; END IF;
			END LOOP; END $$`, count, keys, dimension, perTransaction))
		f.exec("RESET synchronous_commit")
		f.exec("CHECKPOINT")
		took, peak := f.catchUp()
		name := fmt.Sprintf("log_backlog_%d_row_transactions_", perTransaction)
		note(measured, name+"per_s", float64(count)/took)
		note(measured, name+"peak_memory_mib", peak)
		note(targets, name+"of_goal", float64(count)/took/min(30_000, batchRate/2))
	}
	f.compareSums(dimension, "visits")
	f.end(syscall.SIGKILL)
}

var pgbenchRate = regexp.MustCompile(`tps = ([\d.]+)`)

// followPgbench follows the three tables that pgbench updates. Its fourth has no key.
func followPgbench() {
	f := newFollower("pgbench_accounts", "pgbench_tellers", "pgbench_branches")
	pgbench := func(args ...string) []byte {
		out, err := exec.CommandContext(ctx, pgtest.Program(&here, "pgbench"), append(args, f.url)...).CombinedOutput()
		if err != nil {
			here.Fatal(err, string(out))
		}
		return out
	}
	pgbench("--initialize", "--quiet", "--scale", strconv.Itoa(max(1, int(10**scale))))
	f.catchUp()
	f.settle()

	ended := make(chan []byte, 1)
	var endedAt time.Time
	go func() {
		out := pgbench("--client=8", "--jobs=2", "--protocol=prepared", "--time", strconv.Itoa(max(3, int(60**scale))))
		endedAt = time.Now()
		ended <- out
	}()
	var lags []float64
	for ; len(ended) == 0; time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		f.inStep()
		lags = append(lags, time.Since(began).Seconds())
	}
	result := <-ended
	f.inStep()
	note(targets, "log_pgbench_catch_up_s", time.Since(endedAt).Seconds())
	note(targets, "log_pgbench_median_lag_s", median(lags))
	note(targets, "log_pgbench_max_lag_s", slices.Max(lags))
	note(measured, "log_pgbench_transactions_per_s",
		must(strconv.ParseFloat(string(pgbenchRate.FindSubmatch(result)[1]), 64)))
	f.compareSums("pgbench_accounts", "abalance")
	f.compareSums("pgbench_branches", "bbalance")
	f.end(syscall.SIGKILL)
}
