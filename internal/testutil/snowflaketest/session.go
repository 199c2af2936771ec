//go:build cgo

package snowflaketest

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/scd/scd/internal/testutil/ducktest"
)

// prelude gives DuckDB what it lacks of Snowflake.
const prelude = macros + `
CREATE SCHEMA standin;
CREATE VIEW standin.columns AS SELECT
	'` + Schema + `' AS TABLE_SCHEMA,
	regexp_replace(table_name, '\^(.)', '\1', 'g') AS TABLE_NAME,
	regexp_replace(column_name, '\^(.)', '\1', 'g') AS COLUMN_NAME,
	CASE regexp_extract(data_type, '^\w+')
		WHEN 'VARCHAR' THEN 'TEXT' WHEN 'DOUBLE' THEN 'FLOAT' WHEN 'TIMESTAMP' THEN 'TIMESTAMP_NTZ' WHEN 'BLOB' THEN 'BINARY'
		WHEN 'DECIMAL' THEN 'NUMBER' WHEN 'STRUCT' THEN 'VARIANT' ELSE data_type END AS DATA_TYPE,
	CASE WHEN data_type LIKE 'DECIMAL%' THEN numeric_precision END AS NUMERIC_PRECISION,
	CASE WHEN data_type LIKE 'DECIMAL%' THEN numeric_scale END AS NUMERIC_SCALE
FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal`

type session struct {
	server        *Server
	conn          *sql.Conn
	inTransaction bool
	expired, used bool
	isTyped       bool              // see arrow.go
	stages        map[string]string // the folder of each temporary stage
	loaded        map[string]bool   // by table and file
}

// end rolls back, and drops what is temporary.
func (s *session) end() {
	_ = s.conn.Close()
	s.server.unlock(s)
	for _, dir := range s.stages {
		_ = os.RemoveAll(dir)
	}
}

type result = map[string]any

// The kinds of statement that the driver tells apart.
const (
	typeQuery = 0x1000
	typeDML   = 0x3000
	typeOther = 0x6000
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(refusal{err})
	}
	return value
}

func (s *session) run(ctx context.Context, statement string, binds []any, fault Fault) (data result, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = value.(refusal).error
		}
	}()
	p, kind := newParser(statement), typeDML
	switch {
	case p.skip("BEGIN"):
		p.end()
		return s.setTransaction(ctx, true, "BEGIN"), nil
	case p.accept("COMMIT"), p.accept("ROLLBACK"):
		p.end()
		return s.setTransaction(ctx, false, p.sql()), nil
	case p.skip("PUT"):
		return s.put(p, fault == Skip), nil
	case p.skip("COPY INTO"):
		return s.copy(ctx, p, fault), nil
	case p.skip("CREATE TEMPORARY STAGE"):
		return s.createStage(ctx, p), nil
	case p.skip("ALTER DYNAMIC TABLE"):
		p.name()
		p.expect("REFRESH")
		p.end()
		return s.setTransaction(ctx, false, "COMMIT"), nil
	case p.accept("CREATE TABLE"), p.accept("CREATE TEMPORARY TABLE"):
		p.createTableRest(90)
		kind = typeOther
	case p.skip("CREATE TRANSIENT TABLE"):
		p.emit("CREATE TABLE")
		p.createTableRest(1)
		kind = typeOther
	case p.accept("INSERT INTO"):
		p.insertRest()
	case p.accept("ALTER TABLE"):
		p.alterTableRest(func(table, column string) string {
			var scale sql.NullString
			_ = s.conn.QueryRowContext(ctx, "SELECT NUMERIC_SCALE FROM standin.columns WHERE TABLE_NAME = ? AND COLUMN_NAME = ?",
				table, column).Scan(&scale)
			return scale.String
		})
		kind = typeOther
	case p.accept("DROP TABLE"):
		p.accept("IF EXISTS")
		p.name()
		kind = typeOther
	case p.accept("SELECT"):
		p.selectRest()
		kind = typeQuery
	case p.accept("MERGE INTO"):
		p.mergeRest()
	case p.accept("UPDATE"):
		p.name()
		p.assignments()
		p.where()
	case p.accept("DELETE FROM"):
		p.name()
		p.alias()
		if p.accept("USING") {
			p.source()
		}
		p.where()
	default:
		p.unexpected()
	}
	p.end()
	if p.binds != len(binds) {
		refuse("the statement has %d bind variables and %d values", p.binds, len(binds))
	}
	if kind == typeOther {
		s.setTransaction(ctx, false, "COMMIT") // as all DDL does
	} else if kind == typeQuery && s.isTyped {
		return s.typedQuery(ctx, p.sql(), binds), nil
	}
	//nolint:rowserrcheck // ReadAll does
	names, rows, err := ducktest.ReadAll(must(s.conn.QueryContext(ctx, p.sql(), binds...)))
	return table(kind, names, rows), err
}

// setTransaction ignores a second BEGIN, and a COMMIT or ROLLBACK without one.
func (s *session) setTransaction(ctx context.Context, open bool, statement string) result {
	if s.inTransaction != open {
		s.inTransaction = open
		s.server.unlock(s)
		must(s.conn.ExecContext(ctx, statement))
	}
	return table(typeOther, []string{"status"}, [][]any{{"Statement executed successfully."}})
}

// table sends every column as text.
func table(kind int, names []string, rows [][]any) result {
	var columns []result
	for _, name := range names {
		columns = append(columns, result{"name": name, "type": "text", "nullable": true})
	}
	for _, row := range rows {
		for i, cell := range row {
			if cell != nil {
				row[i] = fmt.Sprint(cell)
			}
		}
	}
	return result{
		"statementTypeId": kind, "queryResultFormat": "json", "rowtype": columns, "rowset": rows,
		"total": len(rows), "returned": len(rows),
	}
}

func (s *session) createStage(ctx context.Context, p *parser) result {
	mayExist := p.skip("IF NOT EXISTS")
	name := p.name()
	p.end()
	if s.stages[name] == "" {
		s.stages[name] = must(os.MkdirTemp(s.server.dir, "stage"))
	} else if !mayExist {
		refuse("object %s already exists", name)
	}
	return s.setTransaction(ctx, false, "COMMIT")
}

func (s *session) stage(p *parser) string {
	p.expect("@")
	name := p.name()
	if s.stages[name] == "" {
		refuse("stage %s does not exist or is not authorized", name)
	}
	return s.stages[name]
}

// exactly refuses options other than those whose effect the stand-in models.
func exactly(got, modelled map[string]string) {
	if !maps.Equal(got, modelled) {
		refuse("the stand-in knows only the options %v, not %v", modelled, got)
	}
}

// put has the driver copy the file to the stage's folder.
func (s *session) put(p *parser, skip bool) result {
	path, isFile := strings.CutPrefix(p.text(), "file://")
	dir := s.stage(p)
	exactly(p.options("", map[string]string{}), map[string]string{"AUTO_COMPRESS": "FALSE"})
	p.end()
	if !isFile {
		refuse("PUT takes a file:// address")
	}
	if skip { // the driver skips a name that is there
		must(0, os.WriteFile(filepath.Join(dir, filepath.Base(path)), nil, 0o600))
	}
	return result{
		"command": "UPLOAD", "src_locations": []string{path}, "autoCompress": false, "overwrite": false,
		"sourceCompression": "auto_detect",
		"stageInfo":         result{"locationType": "LOCAL_FS", "location": dir},
	}
}

func (s *session) copy(ctx context.Context, p *parser, fault Fault) result {
	p.name()
	into := p.sql()
	p.expect("FROM")
	dir, options := s.stage(p), p.options("", map[string]string{})
	p.end()
	exactly(options, map[string]string{
		"FILES": options["FILES"], "MATCH_BY_COLUMN_NAME": "CASE_SENSITIVE", "ON_ERROR": "ABORT_STATEMENT", "PURGE": "TRUE",
		"FILE_FORMAT.TYPE": "PARQUET", "FILE_FORMAT.USE_LOGICAL_TYPE": "TRUE", "FILE_FORMAT.BINARY_AS_TEXT": "FALSE",
		"FILE_FORMAT.USE_VECTORIZED_SCANNER": "TRUE", "FILE_FORMAT.NULL_IF": "",
	})
	files := strings.Split(options["FILES"], ",")
	if len(files) > 1000 {
		refuse("FILES takes at most 1,000 names")
	}
	var rows [][]any
	short := map[Fault]string{Short: " OFFSET 1"}[fault]
	for _, file := range files {
		if fault == Skip || s.loaded[into+file] {
			continue
		}
		path := filepath.Join(dir, file)
		s.refuseEmptyValues(ctx, path)
		n := must(must(s.conn.ExecContext(ctx,
			"INSERT INTO "+into+" BY NAME SELECT * FROM read_parquet("+quoted(path)+")"+short)).RowsAffected())
		must(0, os.Remove(path))
		s.loaded[into+file] = true
		s.server.copied += int(n)
		rows = append(rows, []any{file, "LOADED", n, n})
	}
	if len(rows) == 0 {
		return table(typeOther, []string{"status"}, [][]any{{"Copy executed with 0 files processed."}})
	}
	return table(typeOther, []string{"file", "status", "rows_parsed", "rows_loaded"}, rows)
}

// refuseEmptyValues follows the documentation of MATCH_BY_COLUMN_NAME, by which one in a Parquet file is an error.
func (s *session) refuseEmptyValues(ctx context.Context, path string) {
	query := "SELECT count(*) FROM read_parquet(" + quoted(path) + ") WHERE '' IN (UNPACK(COLUMNS(*)::VARCHAR))"
	var rows int
	must(0, s.conn.QueryRowContext(ctx, query).Scan(&rows))
	if rows > 0 {
		refuse("the file has an empty column value")
	}
}
