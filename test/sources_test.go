//go:build cgo && unix

package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
)

func writeConfig(t *testing.T, format string, args ...any) string {
	path := filepath.Join(t.TempDir(), "scd.yaml")
	must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

func pause() { time.Sleep(20 * time.Millisecond) }

func (p *process) await(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); pause() {
		if time.Now().After(deadline) {
			status, _ := p.scd("status")
			_ = p.end(syscall.SIGKILL)
			p.t.Fatalf("it never came true that %s\n%s\n%s", what, status, p.log.String())
		}
	}
}

func (p *process) sources() []*scdv1.SourceStatus {
	answer, err := p.replication.Status(p.t.Context(), &scdv1.StatusRequest{})
	must(p.t, err)
	return answer.GetSources()
}

func (p *process) awaitSources() {
	p.t.Helper()
	p.await("every source is ok", func() bool {
		return !slices.ContainsFunc(p.sources(), func(s *scdv1.SourceStatus) bool {
			return s.GetState() != scdv1.State_STATE_OK || (s.GetKind() == "query" && s.GetLastRun() == nil)
		})
	})
}

// expect runs a command, whose output must match a pattern.
func (p *process) expect(command, pattern string) {
	p.t.Helper()
	if out, _ := p.scd(strings.Fields(command)...); !regexp.MustCompile("(?s)" + pattern).MatchString(out) {
		p.t.Fatalf("%s printed\n%s", command, out)
	}
}

func (p *process) awaitRow(dimension, key, value string) {
	p.t.Helper()
	p.await(dimension+" has "+value, func() bool {
		out, _ := p.scd("get", dimension, key)
		return strings.Contains(out, value)
	})
}

// selectTexts returns a query's rows, with "" for null.
func selectTexts(t *testing.T, url, query string) [][]string {
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), query) // CollectRows reports the error
	values, err := pgx.CollectRows(rows, pgx.CollectableRow.Values)
	must(t, err)
	return asText(values)
}

const (
	shopTables = `CREATE TABLE customers (id int PRIMARY KEY, tier text); INSERT INTO customers VALUES (1, 'basic');
		CREATE TABLE plans (id int, name text); INSERT INTO plans VALUES (1, 'small'), (2, 'large')`
	shopSources = `sources:
  - {name: shop, postgres: '%s', tables: [{table: public.customers, dimension: customers}]}
  - {postgres: '%[1]s', query: SELECT * FROM plans, dimension: plans, key: [id], every: 1d}`
)

func TestSlowTheCommandsOfSources(t *testing.T) {
	slow.SkipUnlessAsked(t)
	url := pgtest.Start(t).NewDatabase(t, shopTables, "ALTER TABLE customers SET UNLOGGED")
	config := writeConfig(t, shopSources, url)
	p := start(t, "serve", "--data", t.TempDir(), "--config", config)

	const fix = `ALTER TABLE public.customers SET LOGGED;`
	refused(t, "reading shop would fail", "source", "check", "--config", config)
	p.expect("source check --config "+config, `FAILED +shop: .* is unlogged\n +try: `+fix+`\n.*ok +plans`)
	p.await("the log fails", func() bool { return p.sources()[0].GetError() != "" })
	p.expect("status customers", `shop +customers +failing.*shop is not being read: .*`+fix)
	must(t, pgtest.Exec(url, fix))
	run(t, "source", "check", "shop", "--config", config)
	p.awaitSources()

	must(t, pgtest.Exec(url, "UPDATE customers SET tier = 'gold'; UPDATE plans SET name = 'huge' WHERE id = 2"))
	p.awaitRow("customers", "1", "gold")
	p.expect("source run plans", "^plans fetched 2 rows: 0 inserted, 1 updated, 0 deleted\ntag query:plans")
	p.expect("source run shop", "^shop fetched 1 row: 0 inserted, 0 updated, 0 deleted\ntag postgres:shop")
	p.expect("source run nothing", `none named "nothing"`)
	p.awaitSources()
	p.expect("status",
		`last batch +age\ncustomers +\d.*s\nplans +\d.*shop +customers +ok .*B .*plans +plans +ok .*1 updated`)
	p.expect("status plans --json", `"kind": ?"query".*"last_run".*"updated": ?1.*"next_run_at".*"age_seconds"`)

	must(t, pgtest.Exec(url, "DELETE FROM plans"))
	p.expect("source run plans", "scd source run plans --force")
	p.expect("source run plans --force", "2 deleted")
	must(t, pgtest.Exec(url, "DROP TABLE plans"))
	p.expect("source run plans", `"plans" does not exist`)
	p.expect("status plans", `plans +plans +failing.*plans failed: .*does not exist`)

	refused(t, "is a query", "source", "drop-slot", "plans", "--config", config)
	refused(t, "first stop the server", "source", "drop-slot", "shop", "--config", config)
	must(t, p.end(syscall.SIGTERM))
	p.await("the slot is free", func() bool {
		return len(selectTexts(t, url, "SELECT 1 FROM pg_replication_slots WHERE active")) == 0
	})
	p.expect("source drop-slot shop --config "+config, `^dropped slot scd_shop_\w+\ndropped publication scd_shop\n$`)
	p.expect("source drop-slot shop --json --config "+config, `^{"dropped":\[\]}`)
}

func TestOneOfTwoServersRunsEachSource(t *testing.T) {
	teststore.OnlyMongoDB(t)
	url, store := pgtest.Start(t).NewDatabase(t, shopTables), teststore.New(t).URL
	config := writeConfig(t, shopSources, url)
	serve := func() *process { return start(t, "serve", "--data", t.TempDir(), "--store", store, "--config", config) }
	owner := serve()
	owner.awaitSources()

	for round, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		other, tier := serve(), fmt.Sprint("tier", round)
		other.expectOwner(owner)
		must(t, pgtest.Exec(url, "UPDATE customers SET tier = '"+tier+"'; UPDATE plans SET name = '"+tier+"'"))
		other.awaitRow("customers", "1", tier)
		other.expect("source run plans", "2 updated")
		other.expect("source run shop", "fetched 1 row")
		must(t, pgtest.Exec(url, "ALTER TABLE plans RENAME TO gone"))
		other.expect("source run plans", `"plans" does not exist`)
		must(t, pgtest.Exec(url, "ALTER TABLE gone RENAME TO plans"))
		other.expect("source run plans", "0 updated")
		if !strings.Contains(owner.metrics(), "scd_source_") || strings.Contains(other.metrics(), "scd_source_") {
			t.Error("the sources' metrics must come from their owner alone")
		}

		_ = owner.end(signal)
		must(t, pgtest.Exec(url, "UPDATE customers SET tier = 'meanwhile'", "UPDATE customers SET tier = 'after'"))
		other.awaitRow("customers", "1", "after")
		other.expectOwner(other)
		owner = other
	}
	owner.expect("history customers 1", "basic.*tier0.*meanwhile.*after.*tier1.*meanwhile.*after")
	if slots := selectTexts(t, url, "SELECT slot_name FROM pg_replication_slots"); len(slots) != 1 {
		t.Error("the slots are", slots)
	}
}

func (p *process) expectOwner(owner *process) {
	p.t.Helper()
	p.awaitSources()
	for _, s := range p.sources() {
		if !strings.HasSuffix(s.GetServer(), ":"+strconv.Itoa(owner.cmd.Process.Pid)) {
			p.t.Fatal("another server has", s)
		}
	}
}

func (p *process) metrics() string { return p.body("/metrics") }

// body returns the answer to a GET.
func (p *process) body(path string) string {
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+p.http+path, nil)
	response, err := http.DefaultClient.Do(request)
	must(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(p.t, err)
	return string(text)
}
