package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/query"
	"github.com/scd/scd/query/sqltext"
)

// The protocol fixes the types of a query's parameters and columns before it has the values. DuckDB types a parameter
// by its value, as it does a literal. This file finds types that hold for any values.

// anyDecimal is the type of a column whose scale depends on a parameter.
var anyDecimal = schema.Type{Kind: schema.Decimal}

// A describer is Engine.Describe for one session.
type describer func(sql string, params []schema.Kind) (query.Description, error)

// describeQuery sets the types of a query's parameters and columns. declared has 0 for a type that is left open.
func (s *session) describeQuery(st *statement, declared []uint32) error {
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	defer s.cancellable(cancel)()
	for i, oid := range declared {
		if oid == pgtype.UnknownOID {
			declared[i] = 0
		}
	}
	describe := describer(func(sql string, params []schema.Kind) (query.Description, error) {
		return s.server.Queries.Describe(ctx, s.request(sql, nil), params)
	})
	return s.call(ctx, Describe, func() error {
		err := describe.infer(st, describe.withArrays(st.Text, declared))
		return st.place(err)
	})
}

// withArrays adds the type of each parameter that is left open in x = ANY($1).
func (describe describer) withArrays(text sqltext.Text, declared []uint32) []uint32 {
	probe, indexes := arrayProbe(text, declared)
	if len(indexes) == 0 {
		return declared
	}
	d, _ := describe(probe.SQL, kindsOf(declared)) // if the query is at fault, infer says so
	oids := make([]uint32, max(len(d.Params), len(declared)))
	copy(oids, declared)
	for _, i := range indexes {
		if i < len(d.Params) {
			oids[i] = query.PostgresTypes[cmp.Or(d.Params[i], schema.String)].ArrayOID
		}
	}
	return oids
}

func (describe describer) infer(st *statement, declared []uint32) error {
	st.Text = castParams(st.Text, declared)
	d, err := describe(st.SQL, kindsOf(declared))
	if err != nil {
		return err
	}
	d = describe.withOperands(st.SQL, declared, d)
	st.columns, st.params = d.Columns, make([]uint32, len(d.Params))
	copy(st.params, declared)
	for i, kind := range d.Params {
		st.params[i] = cmp.Or(st.params[i], query.PostgresTypes[kind].OID, pgtype.TextOID)
	}
	// A parameter that nothing gives a type was described as NULL, but will be text.
	if slices.Contains(d.Params, schema.Null) {
		if asText, err := describe(st.SQL, replaced(d.Params, schema.Null, schema.String)); err == nil {
			d, st.columns = asText, asText.Columns
		}
	}
	// A column depends on a decimal parameter if it changes when that is a float.
	isDecimal := func(c query.Column) bool { return c.Type.Kind == schema.Decimal }
	if slices.Contains(d.Params, schema.Decimal) && slices.ContainsFunc(d.Columns, isDecimal) {
		asFloat, _ := describe(st.SQL, replaced(d.Params, schema.Decimal, schema.Float))
		for i, c := range st.columns {
			if isDecimal(c) && (i >= len(asFloat.Columns) || asFloat.Columns[i] != c) {
				st.columns[i].Type = anyDecimal
			}
		}
	}
	return checkWidth(max(len(st.columns), len(st.params)))
}

// withOperands takes each parameter that is left open in x + $1, and the like, as a number if the query allows that.
func (describe describer) withOperands(sql string, declared []uint32, d query.Description) query.Description {
	for _, number := range []schema.Kind{schema.Decimal, schema.Int} {
		kinds := slices.Clone(d.Params)
		for _, i := range openOperands(sql, declared) {
			if i < len(kinds) {
				kinds[i] = cmp.Or(kinds[i], number)
			}
		}
		if slices.Equal(kinds, d.Params) {
			break
		}
		if asNumbers, err := describe(sql, kinds); err == nil {
			return asNumbers
		}
	}
	return d
}

func kindsOf(oids []uint32) (kinds []schema.Kind) {
	for _, oid := range oids {
		kinds = append(kinds, paramKinds[oid])
	}
	return kinds
}

func replaced(kinds []schema.Kind, from, to schema.Kind) []schema.Kind {
	kinds = slices.Clone(kinds)
	for i, kind := range kinds {
		if kind == from {
			kinds[i] = to
		}
	}
	return kinds
}

// fits reports whether a column can be sent as the type that the client was promised.
func fits(actual, promised schema.Type, hasParams bool) bool {
	switch {
	case promised == anyDecimal: // a decimal parameter without a fraction is passed as an int
		return actual.Kind == schema.Decimal || actual.Kind == schema.Int
	case hasParams: // which can change a decimal's digits, as in round(x, $1). Each value is sent with its own scale.
		return actual.Kind == promised.Kind
	}
	return actual == promised
}
