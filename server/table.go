package server

import (
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// newTable returns a table of n versions by column, for setRow to fill.
func newTable(s *schema.Schema, n int) *scdv1.Table {
	t := &scdv1.Table{
		Found: make([]bool, n), VersionIds: make([]string, n),
		ValidFrom: make([]int64, n), ValidTo: make([]int64, n), UpdatedAt: make([]int64, n),
	}
	for i := range s.Fields {
		t.Values = append(t.Values, newVector(s.Fields[i].Type.Kind, n))
	}
	return t
}

// setRow takes nil for a row that is null in every column.
func setRow(t *scdv1.Table, s *schema.Schema, row int, v *timeline.Version) {
	if v != nil {
		t.Found[row], t.VersionIds[row] = true, v.ID
		t.ValidFrom[row], t.ValidTo[row], t.UpdatedAt[row] = int64(v.ValidFrom), int64(v.ValidTo), int64(v.UpdatedAt)
	}
	for i, vector := range t.Values {
		var value schema.Value
		if v != nil {
			value = v.Values[i]
		}
		switch value.Kind() {
		case schema.Null:
			if vector.Nulls == nil {
				vector.Nulls = make([]bool, len(t.Found))
			}
			vector.Nulls[row] = true
		case schema.String, schema.JSON:
			vector.Strings[row] = value.Text()
		case schema.Decimal:
			vector.Strings[row] = value.Fixed(s.Fields[i].Type.Scale)
		case schema.Int, schema.Bool, schema.Date, schema.Timestamp:
			vector.Ints[row] = value.Int()
		case schema.Float:
			vector.Floats[row] = value.Float()
		case schema.Bytes:
			vector.Blobs[row] = []byte(value.Text())
		}
	}
}

func newVector(kind schema.Kind, n int) *scdv1.Vector {
	switch kind {
	case schema.String, schema.JSON, schema.Decimal:
		return &scdv1.Vector{Strings: make([]string, n)}
	case schema.Float:
		return &scdv1.Vector{Floats: make([]float64, n)}
	case schema.Bytes:
		return &scdv1.Vector{Blobs: make([][]byte, n)}
	default:
		return &scdv1.Vector{Ints: make([]int64, n)}
	}
}
