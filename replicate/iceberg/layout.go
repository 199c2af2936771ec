package iceberg

import (
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
)

// A layout is the columns that a table must have for a dimension's definition.
type layout struct {
	columns []parquet.Column
	// ids is for state.Fields.
	ids map[string]int
	// replaces is set if a column needs a new field id although it has values, which must then be written again.
	replaces bool
	// key has the indexes of the key's columns, in the key's order.
	key                []int
	validTo, updatedAt int
}

// newLayout keeps the field ids that it can. m is nil for a table that is yet to be created.
func newLayout(s *schema.Schema, isHistory bool, m metadata, known map[string]int) layout {
	l := layout{columns: parquet.HistoryColumns(s), ids: map[string]int{}, key: make([]int, len(s.Key))}
	if !isHistory {
		l.columns = l.columns[:len(l.columns)-parquet.HistoryOnly]
	}
	l.validTo = slices.IndexFunc(l.columns, func(c parquet.Column) bool { return c.Name == schema.MetaValidTo })
	l.updatedAt = slices.IndexFunc(l.columns, func(c parquet.Column) bool { return c.Name == schema.MetaUpdatedAt })
	current, lastID := iceberg.NewSchema(0), 0
	if m.Metadata != nil {
		current, lastID = m.CurrentSchema(), m.LastColumnID()
	}
	for i := range l.columns {
		c := &l.columns[i]
		identity := c.Name
		if i < len(s.Fields) {
			identity = s.Fields[i].Identity()
			if s.Fields[i].Source == schema.FromKey {
				l.key[s.Fields[i].Index] = i
			}
		}
		field, found := current.FindFieldByID(known[identity])
		if known == nil { // every row is to be written, so any field will do
			field, found = current.FindFieldByName(c.Name)
		}
		c.ID = field.ID
		if !found || !canPromote(field.Type, typeOf(c.Type)) {
			lastID++
			c.ID, l.replaces = lastID, l.replaces || known[identity] != 0
		}
		l.ids[identity] = c.ID
	}
	return l
}

// canPromote reports whether readers take the values of one type as another. Of the widenings that a definition
// allows, Iceberg has only that of a decimal's precision.
func canPromote(from, to iceberg.Type) bool {
	narrow, wasDecimal := from.(iceberg.DecimalType)
	wide, isDecimal := to.(iceberg.DecimalType)
	if wasDecimal && isDecimal {
		return narrow.Scale() == wide.Scale() && narrow.Precision() <= wide.Precision()
	}
	return from.Equals(to)
}

func typeOf(t schema.Type) iceberg.Type {
	switch t.Kind {
	case schema.Int:
		return iceberg.PrimitiveTypes.Int64
	case schema.Float:
		return iceberg.PrimitiveTypes.Float64
	case schema.Decimal:
		return iceberg.DecimalTypeOf(t.Precision, t.Scale)
	case schema.Bool:
		return iceberg.PrimitiveTypes.Bool
	case schema.Date:
		return iceberg.PrimitiveTypes.Date
	case schema.Timestamp:
		return iceberg.PrimitiveTypes.TimestampTz
	case schema.Bytes:
		return iceberg.PrimitiveTypes.Binary
	default:
		return iceberg.PrimitiveTypes.String
	}
}

// schema has only optional fields: the unknown member may have null in any of them.
func (l *layout) schema(id int) *iceberg.Schema {
	var fields []iceberg.NestedField
	for _, c := range l.columns {
		fields = append(fields, iceberg.NestedField{ID: c.ID, Name: c.Name, Type: typeOf(c.Type), Doc: c.Description})
	}
	return iceberg.NewSchema(id, fields...)
}

// keyIDField is below the ids that Iceberg reserves, and far above any that it assigns.
const keyIDField = 2_000_000_000

// unknownKeyID stands for the key id of the unknown member. Those of keys start at 1.
const unknownKeyID = 0

// keyID returns the column by which data files are sorted.
func (l *layout) keyID() parquet.Column { return l.hidden("_scd_key_id", keyIDField) }

// lineage returns the columns in which format version 3 keeps the identity of a row that moves to another file.
func (l *layout) lineage() []parquet.Column {
	return []parquet.Column{
		l.hidden(iceberg.RowIDColumnName, iceberg.RowIDFieldID),
		l.hidden(iceberg.LastUpdatedSequenceNumberColumnName, iceberg.LastUpdatedSequenceNumberFieldID),
	}
}

// hidden returns a column of integers that data files have and the table has not.
func (l *layout) hidden(name string, id int) parquet.Column {
	for slices.ContainsFunc(l.columns, func(c parquet.Column) bool { return c.Name == name }) {
		name += "_"
	}
	return parquet.Column{Name: name, Type: schema.Type{Kind: schema.Int}, ID: id}
}
