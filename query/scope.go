package query

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/query/internal/duck"
	"github.com/scd/scd/query/internal/statement"
	"github.com/scd/scd/query/sqltext"
)

const asOfSuffix = "_as_of"

// A scope is what the names in a statement stand for.
type scope struct {
	dimensions map[string]*source
	// catalog has the statements that define the catalog's tables and macros.
	catalog []string
}

// A source is a dimension in a scope.
type source struct {
	schema  *schema.Schema
	horizon schema.Time
	// versions is a subquery with the columns of allVersions.
	// open has at least the current ones among them. It is the simpler to plan.
	versions, open string
	// future, if set, names the table of addFuture.
	future string
	// These say which of its three names the statement uses.
	current, history, asOf bool
}

// resolve refuses a name that the caller may not use. It checks the right first, so that a refusal does not tell
// whether the dimension exists.
func (a *attempt) resolve() (*scope, error) {
	s, st := &scope{dimensions: map[string]*source{}}, a.statement
	var catalogNames []string
	for _, name := range slices.Sorted(maps.Keys(st.Tables)) {
		err := a.resolveTable(s, name)
		switch _, inCatalog := catalogTables[name]; {
		case err == nil:
		case refusal.ReasonOf(err) != refusal.DimensionNotFound && !isDenied(err):
			return nil, err
		case inCatalog:
			catalogNames = append(catalogNames, name)
		case !st.CTEs[name] || st.Tables[name].IsQualified || statement.BuiltInTable.MatchString(name):
			return nil, st.AtName(st.Tables[name], err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(st.TableFunctions)) {
		dimension, isAsOf := strings.CutSuffix(name, asOfSuffix)
		if slices.Contains(statement.AllowedTableFunctions, name) {
			continue
		}
		if !isAsOf {
			err := statement.Invalid("table function %s is not available here: there are NAME_as_of, %s",
				quote.Text(name), strings.Join(statement.AllowedTableFunctions, ", "))
			return nil, st.AtName(st.TableFunctions[name], err)
		}
		d, err := a.addDimension(s, dimension)
		if err != nil {
			return nil, st.AtName(st.TableFunctions[name], err)
		}
		d.asOf = true
	}
	return s, a.addCatalog(s, catalogNames)
}

// resolveTable takes customers_history as the history of customers, or else as a dimension of that name.
// The engine never has both.
func (a *attempt) resolveTable(s *scope, name string) error {
	var first error
	if dimension, isHistory := strings.CutSuffix(name, schema.HistorySuffix); isHistory {
		d, err := a.addDimension(s, dimension)
		if err == nil {
			d.history = true
			return nil
		}
		first = err
	}
	d, err := a.addDimension(s, name)
	if err == nil {
		d.current = true
	} else if first != nil {
		return first
	}
	return err
}

// A denial is an error of Request.Authorize.
type denial struct{ error }

func (d denial) Unwrap() error { return d.error }

func isDenied(err error) bool {
	_, denied := err.(denial) //nolint:errorlint // addDimension has just made it
	return denied
}

func (a *attempt) authorize(dimension string) error {
	if a.request.Authorize == nil {
		return nil
	}
	if err := a.request.Authorize(dimension); err != nil {
		return denial{err}
	}
	return nil
}

func (a *attempt) addDimension(s *scope, name string) (*source, error) {
	if d := s.dimensions[name]; d != nil {
		return d, nil
	}
	if schema.CheckName(name) != nil {
		return nil, refusal.New(refusal.DimensionNotFound, "there is no dimension %s", quote.Text(name))
	}
	if err := a.authorize(name); err != nil {
		return nil, err
	}
	found, err := a.engine.Dimension(a.ctx, name)
	if err != nil {
		return nil, err
	}
	// Until read is called, the dimension has its columns and no rows.
	nulls := join(layoutOf(found), func(c Column) string { return "NULL::" + duck.SQLType(c.Type) + " AS " + c.Name })
	none := "(SELECT " + nulls + ", NULL::TIMESTAMPTZ AS scd__ends LIMIT 0)"
	s.dimensions[name] = &source{schema: found, horizon: schema.MinTime, versions: none, open: none}
	return s.dimensions[name], nil
}

func (s *scope) dimensionNames() []string { return slices.Sorted(maps.Keys(s.dimensions)) }

// checkAsOf takes the time that a bare name stands for, or nil. NAME_as_of checks its own time against the horizon.
func (d *source) checkAsOf(s *follow.ReadSnapshot, asOf *schema.Time) error {
	isPast := asOf != nil && d.current
	switch err := s.CheckAvailable(); {
	case err != nil:
		return err
	case isPast && *asOf < s.Horizon():
		return refusal.New(refusal.BehindHorizon, "%s", horizonMessage(s.Schema.Name, s.Horizon()))
	case isPast || d.asOf:
		return s.CheckAsOf(schema.MaxTime) // which fails only if it keeps no history
	}
	return nil
}

// read takes the rows from a copy that equals a read snapshot.
func (d *source) read(snapshot *follow.ReadSnapshot, c *dimensionCopy) {
	d.schema, d.horizon = snapshot.Schema, snapshot.Horizon()
	d.versions, d.open = allVersions(c.prefix()), c.prefix()+`open"`
}

// overlay replaces the keys that differ at another time by their versions as known then.
// Those are in temporary tables, whose names no statement may use.
func (d *source) overlay(ctx context.Context, conn *duck.Conn, past follow.Past) error {
	if !past.All && len(past.Touches) == 0 {
		return nil
	}
	l, name := layoutOf(d.schema), "known."+d.schema.Name+"."
	prefix := `temp.main."` + name
	if err := conn.Exec(strings.ReplaceAll(l.createTables(prefix), "CREATE TABLE", "CREATE TEMP TABLE")); err != nil {
		return err
	}
	w := newVersionWriter(ctx, conn, d.schema, "temp", name)
	if past.All {
		d.versions, d.open = allVersions(prefix), prefix+`open"`
		return w.finish(past.VisitRange(1, past.Keys, w))
	}
	if err := w.finish(past.Visit(past.Touches, w)); err != nil {
		return err
	}
	d.versions = fmt.Sprintf(`(FROM %s ANTI JOIN %skeys" ON key = scd__key UNION ALL FROM %s)`,
		d.versions, prefix, allVersions(prefix))
	d.open = d.versions
	return createTouches(conn, name+"keys", past.Touches)
}

// definitions returns the statements that make the scope's names temporary views and macros.
// asOf, unless it is nil, is the time that a bare name stands for.
func (s *scope) definitions(asOf *schema.Time) string {
	statements := slices.Clone(s.catalog)
	for name, d := range s.dimensions {
		if d.current {
			rows := fmt.Sprintf("SELECT %s FROM %s WHERE scd__is_current", d.selectList(), d.open)
			if asOf != nil {
				rows = d.rows(timestamp(*asOf))
			}
			statements = append(statements, fmt.Sprintf(`CREATE TEMP VIEW "%s" AS %s`, name, rows))
		}
		if d.history {
			statements = append(statements, fmt.Sprintf(`CREATE TEMP VIEW "%s%s" AS SELECT %s FROM %s`,
				name, schema.HistorySuffix, layoutOf(d.schema).selectList(historyColumns(d.schema)), d.versions))
		}
		if d.asOf {
			statements = append(statements, fmt.Sprintf(`CREATE TEMP MACRO "%s%s"(scd__time) AS TABLE %s`,
				name, asOfSuffix, d.rowsAsOf("scd__time::TIMESTAMPTZ")))
		}
	}
	return strings.Join(statements, ";\n")
}

// rows returns the query of the rows at a time. The time is apart from the users' names for the columns, because it may
// hold a column of an outer query that has one of those names.
func (d *source) rows(at string) string {
	versions, starts := d.versions, "scd__valid_from"
	if d.future != "" {
		versions, starts = withFuture(d.versions, d.future), "scd__starts"
	}
	return fmt.Sprintf("SELECT %s FROM (FROM %s AS scd__v WHERE %s)", d.selectList(), versions, covers(starts, at))
}

func (d *source) selectList() string { return layoutOf(d.schema).selectList(currentColumns(d.schema)) }

// rowsAsOf is rows for a time that the query works out. A branch of its own checks the horizon, so that the check does
// not depend on any version. That branch's columns are calls, because a filter on constants would remove the branch.
func (d *source) rowsAsOf(at string) string {
	if d.horizon == schema.MinTime {
		return d.rows(at)
	}
	columns := join(currentColumns(d.schema), func(c Column) string { return "error('')::" + duck.SQLType(c.Type) })
	return fmt.Sprintf("%s UNION ALL SELECT %s WHERE CASE WHEN %s < %s THEN error(%s) ELSE false END",
		d.rows(at), columns, at, timestamp(d.horizon), sqltext.String(horizonMessage(d.schema.Name, d.horizon)))
}

// covers returns the condition that a version is a row at a time.
func covers(starts, at string) string {
	return fmt.Sprintf("NOT scd__is_deleted AND %[1]s <= %[2]s AND scd__ends > least(%[2]s, %[3]s)",
		starts, at, timestamp(schema.MaxTime)) // the time may be infinity too
}

func timestamp(t schema.Time) string { return "TIMESTAMPTZ " + sqltext.String(t.String()) }

const horizonPrefix = "the time asked of dimension "

func horizonMessage(dimension string, horizon schema.Time) string {
	return horizonPrefix + dimension + " " + change.BehindHorizon(horizon)
}
