package postgres_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/backup"
	"github.com/scd/scd/internal/ingest/postgres"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
)

func TestMain(m *testing.M) {
	code := m.Run()
	pgtest.StopShared()
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is an engine that follows a database of its own. Its table t feeds the dimension d.
type rig struct {
	t *testing.T
	// url is the superuser's, and database is how the source signs in.
	url, name string
	database  postgres.Database
	config    postgres.LogConfig
	engine    *engine.Engine
	log       *postgres.Log
	runner    *source.Runner
	stop      func()
	logged    lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func newRig(t *testing.T, statements ...string) *rig {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	return newRigOn(t, pgtest.Shared(t), statements...)
}

func newRigOn(t *testing.T, server *pgtest.Server, statements ...string) *rig {
	r := &rig{t: t, url: server.NewDatabase(t, statements...), stop: func() {}}
	r.database.URL = r.url
	r.follow("t", "d")
	s, err := badgerstore.Open(t.TempDir(), badgerstore.Options{})
	must(t, err)
	r.use(s)
	t.Cleanup(func() { // the server has only so many slots
		r.stop()
		_ = pgtest.Exec(r.url, `SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots
			WHERE database = current_database()`,
			"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
	})
	return r
}

func (r *rig) use(s *badgerstore.Store) {
	e, err := engine.Open(r.t.Context(), s, engine.Options{Scratch: r.t.TempDir()})
	must(r.t, err)
	r.engine = e
	r.t.Cleanup(func() {
		r.stop()
		e.Close()
		must(r.t, s.Close())
	})
}

func (r *rig) follow(table, dimension string) {
	r.config.Tables = append(r.config.Tables, postgres.Table{Name: table, Table: source.Table{Dimension: dimension}})
}

// backUp returns a function that puts the rig on a store restored to now.
func (r *rig) backUp() (restore func()) {
	t := r.t
	var file bytes.Buffer
	must(t, r.engine.WithView(t.Context(), func(view store.View) error {
		return backup.Write(t.Context(), &file, view, r.engine.Identity(), nil)
	}))
	return func() {
		r.stop()
		reader, err := backup.NewReader(&file, nil)
		must(t, err)
		s, err := badgerstore.Open(t.TempDir(), badgerstore.Options{Identity: reader.Identity})
		must(t, err)
		must(t, reader.Restore(t.Context(), s))
		r.use(s)
	}
}

func (r *rig) newLog() *postgres.Log {
	l, err := postgres.NewLog(r.name, r.database, r.config, slog.New(slog.NewTextHandler(&r.logged, nil)))
	must(r.t, err)
	return l
}

// start runs the source as a new process would.
func (r *rig) start() {
	r.stop()
	r.log = r.newLog()
	r.runner = source.NewRunner(r.engine, source.Feeds{r.log.Feed()})
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.runner.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
}

func (r *rig) exec(statements ...string) {
	r.t.Helper()
	must(r.t, pgtest.Exec(r.url, statements...))
}

func (r *rig) query(statement string) (text string) {
	r.t.Helper()
	conn, err := pgx.Connect(r.t.Context(), r.url)
	must(r.t, err)
	defer conn.Close(r.t.Context())
	must(r.t, conn.QueryRow(r.t.Context(), "SELECT coalesce(("+statement+")::text, '')").Scan(&text))
	return text
}

func (r *rig) status(dimension string) *scdv1.SourceStatus {
	return r.runner.Status(r.t.Context(), dimension)[0]
}

// await returns once got is as wanted.
func (r *rig) await(want string, got func() string) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); got() != want; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("got\n%.2000s\nand not\n%.2000s\nwith the status %v", got(), want, r.status(""))
		}
	}
}

func (r *rig) awaitStatus(dimension string, wanted func(*scdv1.SourceStatus) bool) {
	r.t.Helper()
	r.await("true", func() string { return fmt.Sprint(wanted(r.status(dimension))) })
}

func (r *rig) awaitOK() {
	r.t.Helper()
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool { return s.GetState() == scdv1.State_STATE_OK })
}

func (r *rig) awaitError(parts ...string) {
	r.t.Helper()
	r.awaitStatus("d", func(s *scdv1.SourceStatus) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(s.GetError(), part) })
	})
}

// versions has a line for each version of a dimension, or for each current one. A long value is cut, and shows its
// length. A version that has ended ends in a dot.
func (r *rig) versions(dimension string, withPast bool) string {
	var lines []string
	query := engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}
	for paging := (engine.Paging{}); ; {
		page, err := r.engine.History(r.t.Context(), dimension, query, engine.Current, paging)
		if err != nil {
			return err.Error()
		}
		for _, v := range page.Versions {
			var texts []string
			for _, value := range v.Values {
				text := value.String()
				if len(text) > 100 {
					text = fmt.Sprintf("%.3s*%d", text, len(text))
				}
				texts = append(texts, text)
			}
			if v.Current {
				lines = append(lines, strings.Join(texts, " "))
			} else if withPast {
				lines = append(lines, strings.Join(texts, " ")+".")
			}
		}
		paging.Token = page.NextToken
		if paging.Token == "" {
			return strings.Join(lines, "; ")
		}
	}
}

func (r *rig) awaitRows(want string) {
	r.t.Helper()
	r.await(want, func() string { return r.versions("d", false) })
}

func (r *rig) awaitHistory(want string) {
	r.t.Helper()
	r.await(want, func() string { return r.versions("d", true) })
}

// define takes columns as "name type", of which the first is the key.
func (r *rig) define(columns ...string) {
	d := schema.Definition{Name: "d"}
	for _, text := range columns {
		name, typ, _ := strings.Cut(text, " ")
		c := schema.Column{Name: name, SCD: 2}
		must(r.t, c.Type.UnmarshalText([]byte(typ)))
		d.Columns = append(d.Columns, c)
	}
	d.Key = []string{d.Columns[0].Name}
	_, err := r.engine.Apply(r.t.Context(), d, engine.ApplyOptions{})
	must(r.t, err)
}
