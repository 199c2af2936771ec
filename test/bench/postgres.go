//go:build cgo && linux

package main

import (
	_ "embed"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/scd/scd/internal/testutil/pgtest"
)

//go:embed postgres.sql.tmpl
var postgresSchema string

// each repeats pattern for each column, with its @name, @type and @bit.
func each(pattern string) string {
	parts := make([]string, len(columns))
	for i, c := range columns {
		parts[i] = strings.NewReplacer("@name", c.name, "@type", c.sql, "@bit", strconv.Itoa(1<<i)).Replace(pattern)
	}
	return strings.Join(parts, ", ")
}

// postgres is a server of its own, with a connection for each client.
type postgres struct {
	server *pgtest.Server
	conns  []*pgx.Conn
}

var postgresSettings = []string{
	"fsync=on", "synchronous_commit=on", "track_commit_timestamp=off", "dynamic_shared_memory_type=posix",
	"shared_buffers=4GB", "work_mem=64MB", "wal_buffers=64MB", "max_wal_size=16GB", "checkpoint_timeout=30min",
	"wal_level=minimal", "max_wal_senders=0", "jit=off", "random_page_cost=1.1", "max_connections=200",
	// Every statement here is planned once, as index look-ups.
	"plan_cache_mode=force_generic_plan", "enable_mergejoin=off", "enable_hashjoin=off", "enable_bitmapscan=off",
}

func newPostgres() *postgres {
	server := pgtest.Start(&here, postgresSettings...)
	p := dialPostgres(server.URL("postgres"), maxClients)
	p.server = server
	var schema strings.Builder
	check(must(template.New("").Funcs(template.FuncMap{"each": each}).Parse(postgresSchema)).Execute(&schema, nil))
	must(p.conns[0].Exec(ctx, schema.String()))
	return p
}

func dialPostgres(url string, clients int) *postgres {
	p := &postgres{}
	for range clients {
		p.conns = append(p.conns, must(pgx.Connect(ctx, url)))
	}
	return p
}

func (p *postgres) address() string { return p.server.URL("postgres") }

// resume pauses nothing, so PostgreSQL may do its upkeep on the other side's time.
func (*postgres) resume() (pause func()) { return func() {} }

func (p *postgres) kill() { p.server.StopImmediately() }

// stop returns the size of the tables and their indexes once they are rewritten, without the write-ahead log.
func (p *postgres) stop() (bytes float64) {
	size := func() (bytes float64) {
		must(p.conns[0].Exec(ctx, "VACUUM FULL current, history"))
		check(p.conns[0].QueryRow(ctx,
			"SELECT (pg_total_relation_size('current') + pg_total_relation_size('history'))::float8").Scan(&bytes))
		return bytes
	}
	bytes = size()
	// Without their spare room the tables are smaller, and slower to update.
	must(p.conns[0].Exec(ctx, "ALTER TABLE current RESET (fillfactor); ALTER TABLE history RESET (fillfactor)"))
	note(measured, "postgres_packed_share", size()/bytes)
	p.kill()
	return bytes
}

// arguments are the columns of a change, where one that is absent is null.
func (r *row) arguments() (a struct {
	texts   [4]pgtype.Text
	visits  pgtype.Int8
	balance pgtype.Numeric
	score   pgtype.Float8
	seen    pgtype.Timestamptz
	active  pgtype.Bool
	born    pgtype.Date
},
) {
	for i, column := range [...]int{0, 1, 2, 7} {
		a.texts[i] = pgtype.Text{String: r.text(column), Valid: r.has(column)}
	}
	if r.has(4) {
		a.balance = pgtype.Numeric{Int: big.NewInt(r.cents), Exp: -2, Valid: true}
	}
	a.visits, a.score = pgtype.Int8{Int64: r.visits, Valid: r.has(3)}, pgtype.Float8{Float64: r.score, Valid: r.has(5)}
	a.seen, a.born = pgtype.Timestamptz{Time: r.seen, Valid: r.has(6)}, pgtype.Date{Time: r.born, Valid: r.has(9)}
	a.active = pgtype.Bool{Bool: r.active, Valid: r.has(8)}
	return a
}

func (r *row) parameters() []any {
	a := r.arguments()
	return []any{
		r.id, r.from, r.mask, a.texts[0], a.texts[1], a.texts[2], a.visits, a.balance, a.score, a.seen,
		a.texts[3], a.active, a.born,
	}
}

func (p *postgres) load(rows []row) {
	names := append([]string{"id", "valid_from", "mask"}, columnNames[1:]...)
	must(p.conns[0].CopyFrom(ctx, pgx.Identifier{"history"}, names,
		pgx.CopyFromSlice(len(rows), func(i int) ([]any, error) {
			return rows[i].parameters(), nil
		})))
	for _, statement := range []string{
		"INSERT INTO current SELECT id, valid_from, NULL, " + each("@name") + " FROM history", "VACUUM ANALYZE",
	} {
		must(p.conns[0].Exec(ctx, statement))
	}
}

const thirteen = "($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)"

func (p *postgres) settle() {
	must(p.conns[0].Exec(ctx, "VACUUM ANALYZE"))
	syscall.Sync()
}

func (p *postgres) batch(changes []row) { p.batchFrom(0, changes) }

func (p *postgres) batchFrom(client int, changes []row) {
	n := len(changes)
	ids, times, masks := make([]int64, n), make([]time.Time, n), make([]int16, n)
	visits, balances, scores := make(pgtype.FlatArray[pgtype.Int8], n), make(pgtype.FlatArray[pgtype.Numeric], n),
		make(pgtype.FlatArray[pgtype.Float8], n)
	seen, active, born := make(pgtype.FlatArray[pgtype.Timestamptz], n), make(pgtype.FlatArray[pgtype.Bool], n),
		make(pgtype.FlatArray[pgtype.Date], n)
	var texts [4]pgtype.FlatArray[pgtype.Text]
	for i := range changes {
		r, a := &changes[i], changes[i].arguments()
		ids[i], times[i], masks[i] = r.id, r.from, r.mask
		visits[i], balances[i], scores[i], seen[i], active[i], born[i] = a.visits, a.balance,
			a.score, a.seen, a.active, a.born
		for j := range texts {
			texts[j] = append(texts[j], a.texts[j])
		}
	}
	must(p.conns[client].Exec(ctx, "SELECT apply_batch"+thirteen,
		ids, times, masks, texts[0], texts[1], texts[2], visits, balances, scores, seen, texts[3], active, born))
}

func (p *postgres) single(client int, r *row) {
	must(p.conns[client].Exec(ctx, "SELECT apply_one"+thirteen, r.parameters()...))
}

var (
	versionColumns = "id, valid_from, valid_to, " + each("@name")
	postgresAsOf   = "SELECT " + versionColumns + " FROM history WHERE id = %s AND valid_from <= %s ORDER BY valid_from " +
		"DESC LIMIT 1"
	postgresOne  = fmt.Sprintf(postgresAsOf, "$1", "$2")
	postgresMany = "SELECT v.* FROM unnest($1::bigint[], $2::timestamptz[]) AS p(k, t), LATERAL (" +
		fmt.Sprintf(postgresAsOf, "k", "t") + ") v"
)

func (p *postgres) read(client int, found *digest, query string, args ...any) {
	var r row
	var to pgtype.Timestamptz
	var balance pgtype.Numeric
	targets := []any{
		&r.id, &r.from, &to, &r.name, &r.email, &r.street, &r.visits, &balance, &r.score, &r.seen,
		&r.tier, &r.active, &r.born,
	}
	must(pgx.ForEachRow(must(p.conns[client].Query(ctx, query, args...)), targets, func() error {
		r.to, r.cents = to.Time, balance.Int.Int64()
		for range balance.Exp + 2 {
			r.cents *= 10
		}
		found.add(&r)
		return nil
	}))
}

func (p *postgres) lookup(client int, at probe, found *digest) {
	p.read(client, found, postgresOne, at.id, at.at)
}

func (p *postgres) lookups(client int, probes []probe, found *digest) {
	ids, times := make([]int64, len(probes)), make([]time.Time, len(probes))
	for i, at := range probes {
		ids[i], times[i] = at.id, at.at
	}
	p.read(client, found, postgresMany, ids, times)
}

func (p *postgres) dump(current, history *digest) {
	p.read(0, current, "SELECT id, valid_from, NULL::timestamptz, "+each("@name")+" FROM current")
	p.read(0, history, "SELECT "+versionColumns+" FROM history")
}
