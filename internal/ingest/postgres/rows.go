package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
)

// A layout is the columns of a result, or of a table in the log.
type layout struct {
	columns []schema.Column
	types   []*columnType
}

func (l *layout) add(ctx context.Context, c *Conn, name string, oid uint32, modifier int32) error {
	t, err := c.typeOf(ctx, oid, modifier)
	if err == nil {
		l.columns, l.types = append(l.columns, schema.Column{Name: name, Type: t.Type}), append(l.types, t)
	}
	return err
}

// describe runs nothing.
func (c *Conn) describe(ctx context.Context, statement string) (l layout, _ []pgconn.FieldDescription, _ error) {
	described, err := c.PgConn().Prepare(ctx, "", statement, nil)
	if err != nil {
		return l, nil, err
	}
	for _, f := range described.Fields {
		if err := l.add(ctx, c, f.Name, f.DataTypeOID, f.TypeModifier); err != nil {
			return l, nil, err
		}
	}
	return l, described.Fields, nil
}

// rows implement source.Rows.
type rows struct {
	layout
	conn   *pgconn.PgConn
	result *pgconn.ResultReader
	row    []schema.Literal
	ended  bool
}

// Rows runs one statement, with its parameters as text, and streams the result. If that is closed before its end, so
// is the connection.
func (c *Conn) Rows(ctx context.Context, statement string, parameters ...string) (source.Rows, error) {
	described, fields, err := c.describe(ctx, statement)
	if err != nil {
		return nil, err
	}
	r := &rows{layout: described, conn: c.PgConn(), row: make([]schema.Literal, len(fields))}
	var values [][]byte
	for _, p := range parameters {
		values = append(values, []byte(p))
	}
	r.result = c.PgConn().ExecParams(ctx, statement, values, nil, nil, nil)
	if actual := r.result.FieldDescriptions(); actual != nil && !slices.Equal(actual, fields) {
		r.Close()
		return nil, errors.New("the columns changed as the query began")
	}
	return r, nil
}

func (r *rows) Columns() []schema.Column { return r.columns }

func (r *rows) Next() ([]schema.Literal, error) {
	if !r.result.NextRow() {
		r.ended = true
		_, err := r.result.Close()
		return nil, err
	}
	for i, text := range r.result.Values() {
		r.row[i] = r.types[i].literal(text)
	}
	return r.row, nil
}

func (r *rows) Close() {
	if !r.ended { // the library would read all the rest
		_ = r.conn.Conn().Close()
		_, _ = r.result.Close()
	}
}
