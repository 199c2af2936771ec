package postgres

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/query/sqltext"
)

// This file finds $1, $2 and so on in a query's text, where DuckDB cannot tell their types or cannot take their values.

var (
	anyParam     = regexp.MustCompile(`(?i)\b(?:any|all) *\( *\$(\d{1,5}) *\)`)
	operandParam = regexp.MustCompile(`[-+*/%] *\$(\d{1,5})\b *(::)?|\$(\d{1,5}) *[-+*/%]`)
	param        = regexp.MustCompile(`\B\$(\d{1,5})\b`)
)

// declaredType returns the index of a parameter, and its type or else 0.
func declaredType(number string, declared []uint32) (i int, oid uint32) {
	position, _ := strconv.Atoi(number)
	if position < 1 || position > len(declared) {
		return position - 1, 0
	}
	return position - 1, declared[position-1]
}

// arrayProbe finds the parameters without a type in x = ANY($1). It returns their indexes, and the query with x = ($1),
// whose description tells the type of the elements.
func arrayProbe(text sqltext.Text, declared []uint32) (probe sqltext.Text, indexes []int) {
	probe = replace(text, anyParam, func(groups []string) string {
		i, oid := declaredType(groups[1], declared)
		if oid != 0 || i < 0 {
			return groups[0]
		}
		indexes = append(indexes, i)
		return "($" + groups[1] + ")"
	})
	return castParams(probe, declared), indexes
}

// openOperands returns the indexes of the parameters without a type that are beside an arithmetic operator.
func openOperands(sql string, declared []uint32) (indexes []int) {
	for _, groups := range operandParam.FindAllStringSubmatch(mask(sql), -1) {
		if i, oid := declaredType(groups[1]+groups[3], declared); oid == 0 && i >= 0 && groups[2] == "" {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// castParams casts the types that the engine lacks. It is given an array as JSON, and an interval as text.
func castParams(text sqltext.Text, declared []uint32) sqltext.Text {
	return replace(text, param, func(groups []string) string {
		_, oid := declaredType(groups[1], declared)
		if oid == pgtype.IntervalOID {
			return "(" + groups[0] + "::INTERVAL)"
		}
		if elementOf(oid) == 0 {
			return groups[0]
		}
		texts := fmt.Sprintf("try_cast(%s::VARCHAR AS JSON)::VARCHAR[]", groups[0]) // a description passes other text
		switch kind := paramKinds[elementOf(oid)]; kind {
		case schema.Null, schema.String:
			return "(" + texts + ")"
		case schema.Bytes:
			return "list_transform(" + texts + ", lambda scd_hex: from_hex(scd_hex))"
		default:
			return "(" + texts + "::" + listTypes[kind] + "[])"
		}
	})
}

var listTypes = map[schema.Kind]string{
	schema.Int: "BIGINT", schema.Float: "DOUBLE", schema.Decimal: arrayDecimal.String(), schema.Bool: "BOOLEAN",
	schema.Date: "DATE", schema.Timestamp: "TIMESTAMPTZ",
}
