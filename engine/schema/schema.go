package schema

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/scd/scd/internal/quote"
)

// A Schema is a checked Definition with what is worked out from it. It is never modified.
type Schema struct {
	Definition
	// KeyColumns are the key's columns, in the key's order.
	KeyColumns []Column
	// Stored are the other columns, in order of ID.
	Stored []Column
	// Fields are the columns that readers see: as defined, each type 3 and type 6
	// column followed by its previous_ or current_ one.
	Fields []Field
	// Width is the length of a Row.
	Width int
	// Horizon is MaxFuture in microseconds.
	Horizon Time

	byName map[string]int
}

// A Field is a column as readers see it.
type Field struct {
	Name   string
	Type   Type
	Source Source
	// Index is the place in the key for FromKey, and otherwise the column's ID.
	Index int
}

// A Source says where a version takes a field's value from.
type Source uint8

// The values of Source.
const (
	FromKey      Source = iota
	FromVersion         // the last value inside the version's span
	FromLatest          // the latest value of the life
	FromFirst           // the first non-null value of the life
	FromPrevious        // the different value that the latest one replaced
)

// Compile returns the Schema of a definition that Define has once returned.
func Compile(d Definition) (*Schema, error) {
	horizon, err := parseMaxFuture(d.MaxFuture)
	if err != nil {
		return nil, err
	}
	s := &Schema{Definition: d, Horizon: horizon, KeyColumns: make([]Column, len(d.Key)), byName: map[string]int{}}
	for _, c := range d.Columns {
		s.byName[c.Name] = len(s.Fields)
		if part := slices.Index(d.Key, c.Name); part >= 0 {
			s.KeyColumns[part] = c
			s.Fields = append(s.Fields, Field{c.Name, c.Type, FromKey, part})
			continue
		}
		s.Stored = append(s.Stored, c)
		s.Fields = append(s.Fields, d.fieldsOf(c)...)
		s.Width = max(s.Width, c.ID+1)
	}
	slices.SortFunc(s.Stored, func(a, b Column) int { return a.ID - b.ID })
	return s, nil
}

func (d *Definition) fieldsOf(c Column) []Field {
	field := func(prefix string, source Source) Field { return Field{prefix + c.Name, c.Type, source, c.ID} }
	switch {
	case c.SCD == 0:
		return []Field{field("", FromFirst)}
	case c.SCD == 1 && d.Type1 == Type1AllVersions:
		return []Field{field("", FromLatest)}
	case c.SCD == 3:
		return []Field{field("", FromLatest), field("previous_", FromPrevious)}
	case c.SCD == 6:
		return []Field{field("", FromVersion), field("current_", FromLatest)}
	}
	return []Field{field("", FromVersion)}
}

// Field returns the field of the defined column with this exact name, or nil.
func (s *Schema) Field(name string) *Field {
	if i, ok := s.byName[name]; ok {
		return &s.Fields[i]
	}
	return nil
}

// IgnoresNulls reports whether a null in an upsert leaves the column unchanged.
func (s *Schema) IgnoresNulls(c *Column) bool { return cmp.Or(c.Nulls, s.Nulls) == NullsIgnore }

// Difference describes one way in which other differs from s, or returns "" if they mean the same.
func (s *Schema) Difference(other *Schema) string {
	for _, setting := range []struct {
		name string
		same bool
	}{
		{"the key", slices.Equal(s.Key, other.Key)},
		{"nulls", s.Nulls == other.Nulls},
		{"hard_deletes", s.HardDeletes == other.HardDeletes},
		{"type1", s.Type1 == other.Type1},
		{"order", s.Order == other.Order},
		{"max_future", s.Horizon == other.Horizon},
		{"the number of columns", len(s.Columns) == len(other.Columns)},
	} {
		if !setting.same {
			return setting.name + " differs"
		}
	}
	for i, c := range s.Columns {
		if c != other.Columns[i] {
			return fmt.Sprintf("column %s differs", quote.Text(c.Name))
		}
	}
	return ""
}
