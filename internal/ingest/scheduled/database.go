package scheduled

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// A Database is where a query runs.
type Database interface {
	// Connect signs in for one run, which may take up to timeout.
	Connect(ctx context.Context, timeout time.Duration) (Conn, error)
}

// A Conn runs one query at a time. Only the errors of Rows.Next may quote values.
type Conn interface {
	// Clock returns the database's time.
	Clock(ctx context.Context) (schema.Time, error)
	// Describe returns a query's columns, and fetches no row.
	Describe(ctx context.Context, query string) ([]schema.Column, error)
	// Rows streams a query's rows, or with a bound only some of them.
	Rows(ctx context.Context, query string, bound *Bound) (source.Rows, error)
	Close(ctx context.Context)
}

// A Bound picks the rows in which a column is null, or at least a time. A date is compared with the time's day.
type Bound struct {
	Column string
	Time   schema.Time
}

// A driver runs statements in one dialect. Their parameters are texts.
type driver interface {
	Rows(ctx context.Context, statement string, parameters ...string) (source.Rows, error)
	Close(ctx context.Context)
}

// A dialect is what differs between the databases' SQL.
type dialect struct {
	clock, parameter string
	// token matches a comment, as its first group, or else a text in quotes, a word or a sign.
	token *regexp.Regexp
	// naturalName returns the name that a column goes by in scd.
	naturalName func(string) string
}

// An sqlConn implements Conn. It runs every query as a subquery, so the text can be nothing but one query.
type sqlConn struct {
	driver
	*dialect
}

// selectFrom leaves out the semicolons at the query's end. The line breaks end any comment.
func (d *dialect) selectFrom(query string) string {
	end := 0
	for _, at := range d.token.FindAllStringSubmatchIndex(query, -1) {
		if isComment := at[2] >= 0; !isComment && query[at[0]] != ';' {
			end = at[1]
		}
	}
	return "SELECT * FROM (" + query[:end] + "\n) AS scd_query"
}

func (c sqlConn) Clock(ctx context.Context) (schema.Time, error) {
	rows, err := c.driver.Rows(ctx, "SELECT "+c.clock)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	row, err := rows.Next()
	if err != nil {
		return 0, err
	} else if len(row) != 1 {
		return 0, errors.New("the database did not tell its time")
	}
	text := row[0].Text
	if _, err := rows.Next(); err != nil {
		return 0, err
	}
	return schema.ParseTime(text)
}

// describe returns the columns with the database's own names.
func (c sqlConn) describe(ctx context.Context, query string) ([]schema.Column, error) {
	rows, err := c.driver.Rows(ctx, c.selectFrom(query)+" LIMIT 0")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	_, err = rows.Next() // a result must be read to its end
	return rows.Columns(), err
}

func (c sqlConn) Describe(ctx context.Context, query string) ([]schema.Column, error) {
	columns, err := c.describe(ctx, query)
	return c.naturalNames(columns), err
}

func (c sqlConn) Rows(ctx context.Context, query string, bound *Bound) (source.Rows, error) {
	statement, parameters := c.selectFrom(query), []string(nil)
	if bound != nil {
		columns, err := c.describe(ctx, query)
		if err != nil {
			return nil, err
		}
		i, err := findTimeColumn(c.naturalNames(columns), bound.Column)
		if err != nil {
			return nil, err
		}
		// The database reads the parameter as the column's type, so an index serves. The session's zone is UTC.
		layout := "2006-01-02 15:04:05.000000"
		if columns[i].Type.Kind == schema.Date {
			layout = time.DateOnly
		}
		name := `"` + strings.ReplaceAll(columns[i].Name, `"`, `""`) + `"`
		statement += " WHERE " + name + " >= " + c.parameter + " OR " + name + " IS NULL"
		parameters = []string{bound.Time.UTC().Format(layout)}
	}
	rows, err := c.driver.Rows(ctx, statement, parameters...)
	if err != nil {
		return nil, err
	}
	return renamedRows{rows, c.naturalNames(rows.Columns())}, nil
}

func (d *dialect) naturalNames(columns []schema.Column) []schema.Column {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].Name = d.naturalName(columns[i].Name)
	}
	return columns
}

type renamedRows struct {
	source.Rows
	columns []schema.Column
}

func (r renamedRows) Columns() []schema.Column { return r.columns }

// findColumn returns the index of the column that a key of the config file names. Case counts only among look-alikes.
func findColumn(columns []schema.Column, key, name string) (int, error) {
	i := slices.IndexFunc(columns, func(c schema.Column) bool { return c.Name == name })
	if i < 0 {
		i = slices.IndexFunc(columns, func(c schema.Column) bool { return bind.SameName(c.Name, name) })
	}
	if i >= 0 {
		return i, nil
	}
	var names []string
	for _, c := range columns {
		names = append(names, quote.Text(c.Name))
	}
	return 0, fmt.Errorf("%s: the query has no column %s, only %s", key, quote.Text(name), strings.Join(names, ", "))
}

func findTimeColumn(columns []schema.Column, name string) (int, error) {
	i, err := findColumn(columns, "time_column", name)
	if err == nil && columns[i].Type.Kind != schema.Timestamp && columns[i].Type.Kind != schema.Date {
		err = fmt.Errorf("time_column: %s has the type %s: convert it to a timestamp or a date in the query",
			quote.Text(name), columns[i].Type)
	}
	return i, err
}
