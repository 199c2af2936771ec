//go:build cgo

package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/scd/scd/internal/testutil/certtest"
)

const endless = "SELECT sum(range) FROM range(1000000000000)"

// A postgresRig has the dimension d, in which key 1 was "old" in 2024 and is "new" since.
type postgresRig struct {
	*rig
	t       *testing.T
	address string
}

func newPostgresRig(t *testing.T, o Options) postgresRig {
	o.Postgres = listen(t)
	r := postgresRig{newRig(t, o, nil), t, o.Postgres.Addr().String()}
	if o.TLS == (TLS{}) {
		r.expect(200, "PUT", "/v1/dimensions/d", simple, "Authorization", "Bearer root")
		r.expect(200, "POST", "/v1/dimensions/d:upsert", `{"changes": [
			{"time": "2024-01-01", "values": {"id": 1, "v": "old"}}, {"time": "2025-01-01", "values": {"id": 1, "v": "new"}}]}`,
			"Authorization", "Bearer root")
	}
	return r
}

func (r postgresRig) tryConnect(parameters string, withTLS *tls.Config) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig("postgresql://anyone@" + r.address + "/any?sslmode=disable&" + parameters)
	must(r.t, err)
	config.TLSConfig = withTLS
	conn, err := pgx.ConnectConfig(r.t.Context(), config)
	if err == nil {
		r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	}
	return conn, err
}

func (r postgresRig) connect(parameters string) *pgx.Conn {
	conn, err := r.tryConnect(parameters, nil)
	must(r.t, err)
	return conn
}

func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return fmt.Sprint(err)
}

// script runs each line as a simple query. After "=>" come its values, any SQLSTATE, and the transaction's status.
func (r postgresRig) script(conn *pgx.Conn, lines string) {
	r.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		sql, want, _ := strings.Cut(line, "=>")
		results, err := conn.PgConn().Exec(r.t.Context(), sql).ReadAll()
		var got []string
		for _, result := range results {
			for _, row := range result.Rows {
				for _, value := range row {
					got = append(got, string(value))
				}
			}
		}
		if err != nil {
			got = append(got, sqlState(err))
		}
		if got := strings.Join(append(got, string(conn.PgConn().TxStatus())), " "); got != strings.TrimSpace(want) {
			r.t.Errorf("%s\ngave %s (%v)", strings.TrimSpace(line), got, err)
		}
	}
}

// exchange sends messages and a Sync. It returns each answer's kind, or a row's first value, or a SQLSTATE.
func (r postgresRig) exchange(conn *pgx.Conn, messages ...pgproto3.FrontendMessage) string {
	frontend := conn.PgConn().Frontend()
	for _, m := range append(messages, &pgproto3.Sync{}) {
		frontend.Send(m)
	}
	must(r.t, frontend.Flush())
	var got []string
	for {
		switch m, _ := frontend.Receive(); m := m.(type) {
		case nil, *pgproto3.ReadyForQuery:
			return strings.Join(got, " ")
		case *pgproto3.DataRow:
			got = append(got, string(m.Values[0]))
		case *pgproto3.ErrorResponse:
			got = append(got, m.Code)
		default:
			got = append(got, strings.TrimPrefix(fmt.Sprintf("%T", m), "*pgproto3."))
		}
	}
}

func TestPostgresValuesAreTheSameInTextAndBinary(t *testing.T) {
	conn := newPostgresRig(t, Options{}).connect("")
	for expression, want := range map[string]string{
		"-9223372036854775807 - 1": "int8 -9223372036854775808", "true": "bool t", "NULL::DATE": "date ", "''": "text ",
		"0.1::DOUBLE": "float8 0.1", "'nan'::DOUBLE": "float8 NaN", "'-inf'::DOUBLE": "float8 -Infinity",
		"1e300": "float8 1e+300", "0::DECIMAL(9,2)": "numeric 0.00", "-12345.60": "numeric -12345.60",
		"0.00000001": "numeric 0.00000001", "100000000::HUGEINT": "numeric 100000000",
		"DATE '0001-01-01'": "date 0001-01-01", "DATE '9999-12-31'": "date 9999-12-31",
		"TIMESTAMPTZ '0001-01-01 01:00:00+01'":   "timestamptz 0001-01-01 00:00:00+00",
		"TIMESTAMP '9999-12-31 23:59:59.999999'": "timestamptz 9999-12-31 23:59:59.999999+00",
		"{'a': [1]}":                             `json {"a":[1]}`, `'\x00ff'::bytea`: `bytea \x00ff`,
	} {
		var decoded [2]string
		for format := range int16(2) {
			result := conn.PgConn().ExecParams(t.Context(), "SELECT "+expression, nil, nil, nil, []int16{format}).Read()
			must(t, result.Err)
			column, _ := conn.TypeMap().TypeForOID(result.FieldDescriptions[0].DataTypeOID)
			if got := column.Name + " " + string(result.Rows[0][0]); format == pgx.TextFormatCode && got != want {
				t.Errorf("%s gave %s", expression, got)
			}
			value, err := column.Codec.DecodeValue(conn.TypeMap(), column.OID, format, result.Rows[0][0])
			must(t, err)
			switch v := value.(type) {
			case time.Time:
				value = v.UTC()
			case pgtype.Numeric:
				value, _ = v.Float64Value()
			}
			decoded[format] = fmt.Sprint(value)
		}
		if decoded[0] != decoded[1] {
			t.Errorf("%s is %q in text and binary", expression, decoded)
		}
	}
}

func TestPostgresParameters(t *testing.T) {
	r := newPostgresRig(t, Options{})
	at := time.Date(2025, 1, 1, 0, 30, 0, 0, time.FixedZone("", 3600))
	for _, mode := range []string{"cache_statement", "simple_protocol"} {
		conn := r.connect("default_query_exec_mode=" + mode)
		for sql, params := range map[string][]any{
			"SELECT v = 'old' FROM d_as_of($1) WHERE id = $2 LIMIT $3":     {at, 1, 10},
			"SELECT count(*) = 1 FROM d_history WHERE scd_valid_from > $1": {at},
			"SELECT true FROM d WHERE v LIKE $1 AND id BETWEEN $2 AND $3":  {"n%", -1, math.MaxInt64},
			"SELECT true FROM d WHERE id = ANY($1) AND v <> ALL($2)":       {[]int{1, 2}, []string{"old"}},
			"SELECT $1::bytea = from_hex('005c61') AND $2::float8 = 0.5":   {[]byte{0, '\\', 'a'}, 0.5},
			"SELECT $1::int IS NULL AND $2::bool AND length($3) = 4":       {nil, true, "it's"},
			"SELECT true FROM d WHERE 1.25 * id > $1":                      {1.2},
			"SELECT true FROM d WHERE id + $1 = 3 AND v IN ($2, $3)":       {2, "new", "x"},
		} {
			var ok bool
			if err := conn.QueryRow(t.Context(), sql, params...).Scan(&ok); err != nil || !ok {
				t.Errorf("%s: %s gave %v, %v", mode, sql, ok, err)
			}
		}
	}
	// The type of each of these columns depends on the value, in DuckDB.
	conn := r.connect("").PgConn()
	for _, c := range []struct {
		sql         string
		oid         uint32
		value, want string
	}{
		{"SELECT 1.5 * $1", pgtype.NumericOID, "0.001", "0.0015"}, {"SELECT $1", pgtype.NumericOID, "2", "2"},
		{"SELECT 1.5 * $1", pgtype.Int8OID, "10000000000", "15000000000.0"}, {"SELECT length($1)", 0, "abc", "3"},
		{"SELECT $1", 0, "abc", "abc"}, {"SELECT $1", pgtype.TimestamptzOID, "2025-01-02 +01", "2025-01-01 23:00:00+00"},
		{"SELECT strftime(DATE '2025-01-02', $1)", 0, "%Y", "2025"},
		{"SELECT year(date_trunc($1, DATE '2025-01-02'))", pgtype.TextOID, "month", "2025"},
		{"SELECT round(1.2345, $1)", pgtype.Int4OID, "3", "1.235"}, {"SELECT DATE '2025-01-02' + $1", 0, "1", "2025-01-03"},
		{"SELECT year(DATE '2025-01-02' - $1::INTERVAL)", 0, "2 days", "2024"},
		{"SELECT $1::JSON ->> 'a'", 0, `{"a": 1}`, "1"},
		{"SELECT hour(TIMESTAMPTZ '2025-01-02' AT TIME ZONE $1)", 0, "Asia/Tokyo", "9"},
		{"SELECT coalesce(max(id), $1) FROM d", 0, "5", "1"}, {"SELECT $1::DECIMAL(9,3)", 0, "1.5", "1.500"},
		{"SELECT $1", pgtype.Int8OID, "1.5", "22P02"}, {"SELECT $1", pgtype.Int8ArrayOID, "{{1},{2}}", "22P02"},
	} {
		result := conn.ExecParams(t.Context(), c.sql, [][]byte{[]byte(c.value)}, []uint32{c.oid}, nil, nil).Read()
		if sqlState(result.Err) != c.want && (result.Err != nil || string(result.Rows[0][0]) != c.want) {
			t.Errorf("%v gave %s, %v", c, result.Rows, result.Err)
		}
	}
}

func TestPostgresRefusesAStatementWhoseTypesHaveChanged(t *testing.T) {
	r := newPostgresRig(t, Options{})
	conn := r.connect("")
	var v any
	must(t, conn.QueryRow(t.Context(), "SELECT max(v) FROM d").Scan(&v))
	r.expect(200, "DELETE", "/v1/dimensions/d", "")
	r.expect(200, "PUT", "/v1/dimensions/d", strings.Replace(simple, "string", "int", 1))
	if err := conn.QueryRow(t.Context(), "SELECT max(v) FROM d").Scan(&v); sqlState(err) != "0A000" {
		t.Error(v, err)
	}
	must(t, conn.QueryRow(t.Context(), "SELECT max(v) FROM d").Scan(&v)) // pgx prepares it again
}

func TestPostgresTransactionsAndSettings(t *testing.T) {
	r := newPostgresRig(t, Options{})
	r.script(r.connect("TimeZone=Asia/Tokyo"), `
		; -- nothing => I
		SELECT 1; SELECT ';'; SELECT nope; SELECT 2 => 1 ; 42703 I
		SET scd.as_of = '2024-06-01'; SELECT v FROM d; SHOW scd.as_of => old 2024-06-01 I
		RESET scd.as_of; SELECT v FROM d => new I
		SET scd.as_of TO '2024-06-01 10:00:00+00'; DELETE FROM d => 25006 I
		SET scd.known_at = '2020-01-01'; SELECT count(*) FROM d; RESET ALL; SELECT v FROM d => 0 new I
		SET scd.as_of = 'soon' => 22023 I
		BEGIN READ ONLY, ISOLATION LEVEL READ COMMITTED; SET LOCAL scd.as_of = '2024-06-01'; SELECT v FROM d => old T
		SAVEPOINT "A"; RESET scd.as_of; FROM absent => 42P01 E
		SELECT 1 => 25P02 E
		ROLLBACK TO a => 3B001 E
		ROLLBACK TO SAVEPOINT "A"; RELEASE "A"; SELECT v FROM d => old T
		COMMIT; SELECT v FROM d => new I
		START TRANSACTION; SET scd.as_of = '2024-06-01'; SELEC => 42601 E
		COMMIT; SELECT v FROM d => new I
		SAVEPOINT a => 25P01 I
		BEGIN ISOLATION LEVEL REPEATABLE READ => 0A000 I
		SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE => 0A000 I
		SET default_transaction_isolation = 'serializable' => 0A000 I
		SET TIME ZONE 'Europe/Paris' => 0A000 I
		SET TIME ZONE 'Etc/UTC'; SET search_path = "$user", public; SHOW TimeZone => UTC I
		SET search_path = other => 0A000 I
		SET memory_limit = '1TB' => 42704 I
		SET ROLE admin => 0A000 I
		SET statement_timeout = 1; `+endless+` => 57014 I
		SET application_name = 'a b'; SHOW application_name; DISCARD ALL; SHOW statement_timeout => a b 0 I
		DEALLOCATE absent => 26000 I
		SHOW TABLES => d d_history I`)
	r.script(r.connect("options=-c%20scd.as_of%3D2024-06-01"), "RESET ALL; SELECT v FROM d => old I")
	if _, err := r.tryConnect("client_encoding=LATIN1", nil); sqlState(err) != "0A000" {
		t.Error(err)
	}
}

func TestPostgresSyntaxIsRewrittenOnlyOutsideStrings(t *testing.T) {
	r := newPostgresRig(t, Options{})
	r.script(r.connect(""), `
		SELECT 'a' OPERATOR(pg_catalog.~) 'a' COLLATE pg_catalog.default, '1::regclass' /* 'a */ => t 1::regclass I
		SELECT relname, c.oid::regclass FROM pg_class c WHERE oid = 'public.d'::regclass => d d I
		SELECT 20::regtype, 'x'::name, 'r' = ANY('{r,v}'), 3 = ANY('{1,2}') => bigint x t f I
		SELECT current_user, current_schema, current_catalog, current_setting('TimeZone') => scd public scd UTC I
		SELECT current_setting('memory_limit') => 22000 I
		SELECT version() LIKE 'PostgreSQL 15.0 (scd, with DuckDB v%' => t I
		SELECT data_type FROM information_schema.columns WHERE table_name = 'd' LIMIT 2 => bigint text I
		SELECT from_hex('0102') = '\x0102' => 42P18 I
		SELECT '\x0102'::text, error('a' || chr(0)) => 22000 I`)
}

func TestPostgresPortals(t *testing.T) {
	r := newPostgresRig(t, Options{})
	conn := r.connect("")
	expect := func(want string, messages ...pgproto3.FrontendMessage) {
		t.Helper()
		if got := r.exchange(conn, messages...); !strings.HasSuffix(got, want) {
			t.Errorf("got %.300s, want %s", got, want)
		}
	}
	start := func(portal, sql string) []pgproto3.FrontendMessage {
		return []pgproto3.FrontendMessage{
			&pgproto3.Parse{Query: sql}, &pgproto3.Bind{DestinationPortal: portal},
			&pgproto3.Execute{Portal: portal, MaxRows: 2},
		}
	}
	expect("26000", &pgproto3.Bind{PreparedStatement: "absent"}, &pgproto3.Execute{})
	expect("BindComplete EmptyQueryResponse", start("", "")...)
	expect("42601", start("", "SELECT 1; SELECT 2")...)
	expect("54000", start("", strings.Repeat(" ", 2<<20))...)
	r.script(conn, "BEGIN => T")
	expect("0 1 PortalSuspended", start("small", "FROM range(3)")...)
	for _, name := range []string{"a", "b", "c", "d"} {
		expect("0 1 PortalSuspended", start(name, "FROM range(1000000)")...)
	}
	expect("2 CommandComplete", &pgproto3.Execute{Portal: "small", MaxRows: 2})
	expect("2 PortalSuspended", &pgproto3.Execute{Portal: "a", MaxRows: 1})
	expect("54000", start("e", "FROM range(1000000)")...)
	r.script(conn, "ROLLBACK => I")
	expect("34000", &pgproto3.Execute{Portal: "a"})
	if n := r.inFlight(); n != 0 {
		t.Error(n, "queries are left")
	}

	var statements, portals []pgproto3.FrontendMessage
	for i := range 1025 {
		statements = append(statements, &pgproto3.Parse{Name: fmt.Sprint(i), Query: "BEGIN"})
		portals = append(portals, &pgproto3.Bind{DestinationPortal: fmt.Sprint(i), PreparedStatement: "0"})
	}
	expect("ParseComplete 54000", statements...)
	expect("BindComplete 54000", portals...)
}

func TestPostgresEndsAQueryThatIsCancelledOrAbandoned(t *testing.T) {
	r := newPostgresRig(t, Options{})
	start := func(conn *pgx.Conn) *pgconn.MultiResultReader {
		eventually(t, func() bool { return r.inFlight() == 0 })
		results := conn.PgConn().Exec(t.Context(), endless)
		eventually(t, func() bool { return r.inFlight() == 1 })
		return results
	}
	conn := r.connect("")
	results := start(conn)
	conn.PgConn().SecretKey()[0]++
	must(t, conn.PgConn().CancelRequest(t.Context()))
	if r.inFlight() != 1 {
		t.Error("a wrong secret ended the query")
	}
	conn.PgConn().SecretKey()[0]--
	must(t, conn.PgConn().CancelRequest(t.Context()))
	if err := results.Close(); sqlState(err) != "57014" {
		t.Error(err)
	}
	r.script(conn, "SELECT 1 => 1 I")

	results = start(conn)
	must(t, conn.PgConn().Conn().Close())
	eventually(t, func() bool { return r.inFlight() == 0 })
	_ = results.Close()
}

func TestPostgresStopsAfterTheQueriesInFlight(t *testing.T) {
	r := newPostgresRig(t, Options{})
	idle, busy := r.connect(""), r.connect("")
	results := busy.PgConn().Exec(t.Context(), "FROM range(2000000)") // more than the sockets' buffers hold
	results.NextResult()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		r.Stop(t.Context())
	}()
	if _, err := idle.PgConn().ReceiveMessage(t.Context()); sqlState(err) != "57P01" {
		t.Error(err)
	}
	if tag, err := results.ResultReader().Close(); err != nil || tag.RowsAffected() != 2_000_000 {
		t.Error(tag, err)
	}
	must(t, results.Close())
	<-stopped
}

func TestPostgresDropsAClientThatIsSlowOrMalformed(t *testing.T) {
	r := newPostgresRig(t, Options{limits: shortTimeouts})
	for text, want := range map[string]string{
		"Q\x00\x00\x00\x10SEL": "", // and no more
		"Q\x00\x00\x00\x00":    "",
		"?\x00\x00\x00\x04":    "08P01",
		"B\x00\x00\x00\x10\x00\x00\x00\x00\x00\x01\xff\xff\xff\xfe\x00\x00": "08P01", // a value of length -2
	} {
		conn := r.connect("").PgConn().Conn()
		_, err := io.WriteString(conn, text)
		must(t, err)
		if got, _ := io.ReadAll(conn); !strings.Contains(string(got), want) {
			t.Errorf("%q gave %q", text, got)
		}
	}
	silent, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.address)
	must(t, err)
	defer silent.Close()
	if got, err := io.ReadAll(silent); len(got) > 0 || err != nil {
		t.Error(got, err)
	}
	results := r.connect("").PgConn().Exec(t.Context(), "FROM range(1000000000000)")
	results.NextResult()
	eventually(t, func() bool { return r.inFlight() == 0 })
	if results.Close() == nil {
		t.Error("a result that was cut off ended well")
	}
}

func TestPostgresLimitsItsConnections(t *testing.T) {
	r := newPostgresRig(t, Options{})
	var last *pgx.Conn
	for range 256 {
		last = r.connect("")
	}
	if _, err := r.tryConnect("", nil); sqlState(err) != "53300" {
		t.Error(err)
	}
	must(t, last.Close(t.Context()))
	eventually(t, func() bool {
		_, err := r.tryConnect("", nil)
		return err == nil
	})
}

func TestPostgresChecksTheTokenAtEachStatement(t *testing.T) {
	var log lockedBuffer
	file := accessFile(t)
	r := newPostgresRig(t, Options{
		AccessFile: file, Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	r.expect(200, "PUT", "/v1/dimensions/e", simple, "Authorization", "Bearer root")
	if _, err := r.tryConnect("password=SECRET", nil); sqlState(err) != "28P01" {
		t.Error(err)
	}
	conn := r.connect("password=owner")
	r.script(conn, `
		SELECT v, 'SECRET' FROM d => new SECRET I
		SELECT 'SECRET' FROM e => 42501 I
		SELECT relname FROM pg_catalog.pg_class => d d_history I
		SELECT count(DISTINCT attrelid), 'e'::regclass IS NULL FROM pg_attribute => 2 t I
		SELECT conname FROM pg_constraint => d_pkey I`)
	metrics := r.expect(200, "GET", "/metrics", "", "Authorization", "Bearer root")
	if !strings.Contains(metrics, `scd_requests_total{method="Postgres/Query",outcome="permission_denied"} 1`) {
		t.Error(metrics)
	}
	must(t, os.Remove(file))
	eventually(t, func() bool {
		_, err := conn.Exec(t.Context(), "SELECT 1")
		return sqlState(err) == "28P01"
	})
	log.Lock()
	defer log.Unlock()
	if text := string(log.text); strings.Contains(text, "SECRET") || !strings.Contains(text, "Postgres/Query") {
		t.Error(text)
	}
}

func TestPostgresWithCertificatesThatAreReplaced(t *testing.T) {
	first, second := certtest.New(t, "first", nil), certtest.New(t, "second", nil)
	own, file := certtest.New(t, "server", first), filepath.Join(t.TempDir(), "access.yaml")
	must(t, os.WriteFile(file, []byte("- {name: etl, certificate: known, read: [d]}"), 0o600))
	r := newPostgresRig(t, Options{AccessFile: file, TLS: TLS{own.CertFile, own.KeyFile, first.CertFile}})
	connect := func(trusted, client *certtest.Certificate) error {
		_, err := r.tryConnect("", &tls.Config{
			RootCAs: trusted.Pool(), ServerName: "127.0.0.1", Certificates: []tls.Certificate{client.Certificate},
		})
		return err
	}
	known, later := certtest.New(t, "known", first), certtest.New(t, "known", second)
	must(t, connect(first, known))
	if err := connect(first, certtest.New(t, "stranger", first)); sqlState(err) != "28P01" {
		t.Error(err)
	}
	if _, err := r.tryConnect("", nil); sqlState(err) != "28000" {
		t.Error(err)
	}
	if connect(first, later) == nil {
		t.Error("a client of another authority got in")
	}
	renewed := certtest.New(t, "server", second)
	for from, to := range map[string]string{
		renewed.CertFile: own.CertFile, renewed.KeyFile: own.KeyFile, second.CertFile: first.CertFile,
	} {
		must(t, os.Rename(from, to))
	}
	eventually(t, func() bool { return connect(second, later) == nil })
}

func TestPostgresGivesAnErrorsPositionInWhatTheClientSent(t *testing.T) {
	conn := newPostgresRig(t, Options{}).connect("").PgConn()
	check := func(before string, err error) {
		t.Helper()
		if failure, _ := errors.AsType[*pgconn.PgError](err); failure == nil ||
			int(failure.Position) != 1+utf8.RuneCountInString(before) {
			t.Errorf("after %q: %#v", before, err)
		}
	}
	const rewritten = `SELECT 'é', '\x00'::bytea, 1 OPERATOR(pg_catalog.+) 1, `
	for _, parts := range [][2]string{
		{rewritten, "nope FROM public.d WHERE v::name = ''"},
		{"SELECT 'ü'; SET application_name = 'x';\n" + rewritten + "1 FROM public.d, ", "nowhere; SELECT 1"},
	} {
		_, err := conn.Exec(t.Context(), parts[0]+parts[1]).ReadAll()
		check(parts[0], err)
	}
	const withParam, rest = "; " + rewritten + "$1, ", " FROM public.d"
	interval := []uint32{pgtype.IntervalOID}
	_, err := conn.Prepare(t.Context(), "", withParam+"nope"+rest, interval)
	check(withParam, err)
	_, err = conn.ExecParams(t.Context(), withParam+"CAST(v AS INT)"+rest, [][]byte{[]byte("1 day")}, interval, nil, nil).
		Close()
	check(withParam, err)
}
