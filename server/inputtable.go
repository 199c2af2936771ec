package server

import (
	"slices"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/server/internal/admission"
)

func badTable(format string, args ...any) error {
	return refusal.New(refusal.InvalidRequest, "table: "+format, args...)
}

var errTableAndList = badTable("the request also lists rows one by one: send only one of the two")

// orInTable returns the changes that a request lists, or else those in its table.
func orInTable(listed []change.Change, t *scdv1.InputTable, columns []string) ([]change.Change, error) {
	switch {
	case t == nil:
		return listed, nil
	case len(listed) > 0:
		return nil, errTableAndList
	case len(t.GetValues()) != len(columns) && t.GetCount() > 0:
		return nil, badTable("there are %d vectors for %d columns", len(t.GetValues()), len(columns))
	}
	vectors, err := vectorsOf(t)
	if err != nil {
		return nil, err
	}
	widths, total := make([]int, t.GetCount()), 0
	for _, v := range vectors {
		for i := range v.length {
			widths[v.row(i)]++
		}
		total += v.length
	}
	changes, cells := make([]change.Change, len(widths)), make([]change.Cell, total)
	for i, width := range widths {
		changes[i].Values, cells = cells[:0:width], cells[width:]
	}
	for column, v := range vectors {
		for i := range v.length {
			c := &changes[v.row(i)]
			c.Values = append(c.Values, change.Cell{Column: column, Value: v.literal(i)})
		}
	}
	for i := range t.GetTimes() {
		changes[i].Time = (*schema.Time)(&t.Times[i])
	}
	for i, sequence := range t.GetSequences() {
		changes[i].Sequence = sequence
	}
	return changes, nil
}

func lookupsIn(t *scdv1.InputTable) ([]engine.Lookup, error) {
	vectors, err := vectorsOf(t)
	if err != nil {
		return nil, err
	}
	count, width := int(t.GetCount()), len(vectors)
	if len(t.GetSequences()) > 0 || slices.ContainsFunc(vectors, func(v vector) bool { return v.length != count }) {
		return nil, badTable("lookups have no sequences, and each has a value in every vector")
	}
	lookups, parts := make([]engine.Lookup, count), make([]schema.Literal, 0, count*width)
	for i := range lookups {
		for _, v := range vectors {
			parts = append(parts, v.literal(i))
		}
		lookups[i] = engine.Lookup{Key: parts[i*width:], AsOf: engine.Current}
	}
	for i, micros := range t.GetTimes() {
		lookups[i].AsOf = schema.Time(micros)
		if lookups[i].AsOf < schema.MinTime || lookups[i].AsOf > schema.MaxTime {
			return nil, refusal.New(refusal.InvalidRequest, "lookup %d: as_of is outside the years 1 to 9999", i)
		}
	}
	return lookups, nil
}

// A vector is one column of an input table, whose lists are known to fit each other.
type vector struct {
	*scdv1.Vector
	kind   schema.Kind
	length int
}

// vectorsOf checks the lengths of all the lists, so that a small request cannot ask for much memory by its count.
func vectorsOf(t *scdv1.InputTable) ([]vector, error) {
	count := int(t.GetCount())
	if count > admission.MaxItems {
		return nil, refusal.New(refusal.LimitExceeded, "the table has more rows than the limit of %d", admission.MaxItems)
	} else if !isEmptyOr(count, t.GetTimes()) || !isEmptyOr(count, t.GetSequences()) {
		return nil, badTable("count is %d, and there are %d times and %d sequences",
			count, len(t.GetTimes()), len(t.GetSequences()))
	}
	vectors := make([]vector, len(t.GetValues()))
	for i, m := range t.GetValues() {
		columnType, err := schema.ParseType(m.GetType())
		if err != nil {
			return nil, badTable("vector %d: %v", i, err)
		}
		vectors[i] = vector{m, columnType.Kind, len(m.Strings) + len(m.Ints) + len(m.Floats) + len(m.Blobs)}
		if fault := vectors[i].fault(count); fault != "" {
			return nil, badTable("vector %d: %s", i, fault)
		}
	}
	if count > 0 && !slices.ContainsFunc(vectors, func(v vector) bool { return v.length == count }) {
		return nil, badTable("count is %d, and no vector has so many values, as the key's must", count)
	}
	return vectors, nil
}

func isEmptyOr[T any](length int, list []T) bool { return len(list) == 0 || len(list) == length }

func (v vector) fault(count int) string {
	switch {
	case v.length != v.listLength():
		return "it has values in a list that does not suit its type"
	case v.kind == schema.Bool && slices.ContainsFunc(v.Ints, func(n int64) bool { return n != 0 && n != 1 }):
		return "a bool is neither 0 nor 1"
	case !isEmptyOr(v.length, v.Nulls):
		return "nulls does not have an item for each value"
	case len(v.Rows) == 0 && v.length != 0 && v.length != count:
		return "it has no rows listed, and not as many values as the table's count"
	case !isEmptyOr(v.length, v.Rows):
		return "rows does not have an item for each value"
	}
	for i, row := range v.Rows {
		if int(row) >= count || (i > 0 && row <= v.Rows[i-1]) {
			return "rows must rise, and stay below the table's count"
		}
	}
	return ""
}

// listLength is that of the list which suits the vector's type.
func (v vector) listLength() int {
	switch v.kind {
	case schema.String, schema.JSON, schema.Decimal:
		return len(v.Strings)
	case schema.Float:
		return len(v.Floats)
	case schema.Bytes:
		return len(v.Blobs)
	default:
		return len(v.Ints)
	}
}

// row returns the row of the ith value.
func (v vector) row(i int) int {
	if len(v.Rows) > 0 {
		return int(v.Rows[i])
	}
	return i
}

func (v vector) literal(i int) schema.Literal {
	if len(v.Nulls) > 0 && v.Nulls[i] {
		return schema.Literal{}
	}
	l := schema.Literal{Kind: v.kind}
	switch v.kind {
	case schema.String, schema.JSON, schema.Decimal:
		l.Text = v.Strings[i]
	case schema.Float:
		l.Float = v.Floats[i]
	case schema.Bytes:
		l.Text = string(v.Blobs[i])

	case schema.Date:
		const far = 1 << 32 // days, which no date is and whose seconds do not overflow
		l.Text = time.Unix(min(max(v.Ints[i], -far), far)*24*60*60, 0).UTC().Format(time.DateOnly)
	default:
		l.Int = v.Ints[i]
	}
	return l
}
