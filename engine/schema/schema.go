package schema

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"sync"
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
	// Lead is MaxFuture in microseconds. Retention is Retain, or zero.
	Lead, Retention Time
	// UnknownRow has the unknown member's value for each of Fields. It is nil if the dimension has no such member.
	UnknownRow []Value

	byName       map[string]int
	resemblances func() map[string]int
	asReceived   func() *Schema
	types        []Type // by column ID; zero where the column was dropped
}

// A Field is a column as readers see it.
type Field struct {
	Name   string
	Type   Type
	Source Source
	// Index is the place in the key for FromKey, and otherwise the column's ID.
	Index int
	// Prefix starts the name of a field that is worked out from another.
	Prefix string
}

// Identity is the same for a field in all of a dimension's definitions, whatever its name,
// and is never another field's.
func (f *Field) Identity() string {
	if f.Source == FromKey {
		return "key_" + strconv.Itoa(f.Index)
	}
	return f.Prefix + strconv.Itoa(f.Index)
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
func Compile(d Definition) (_ *Schema, err error) {
	s := &Schema{
		Definition: d, KeyColumns: make([]Column, len(d.Key)), byName: map[string]int{}, types: make([]Type, d.Width),
	}
	s.resemblances, s.asReceived = sync.OnceValue(s.indexResemblances), sync.OnceValue(s.withType2)
	s.Lead, err = ParseDuration("max_future", d.MaxFuture)
	if err != nil {
		return nil, err
	}
	if d.Retain != "" {
		s.Retention, err = ParseDuration("retain", d.Retain)
		if err != nil {
			return nil, err
		} else if s.Retention == 0 {
			return nil, errors.New("retain: it must be above zero; leave it out to keep history for ever")
		}
	}
	for _, c := range d.Columns {
		s.byName[c.Name] = len(s.Fields)
		if part := slices.Index(d.Key, c.Name); part >= 0 {
			s.KeyColumns[part] = c
			s.Fields = append(s.Fields, Field{c.Name, c.Type, FromKey, part, ""})
			continue
		}
		s.Stored = append(s.Stored, c)
		s.Fields = append(s.Fields, d.fieldsOf(c)...)
		s.types[c.ID] = c.Type
	}
	slices.SortFunc(s.Stored, func(a, b Column) int { return a.ID - b.ID })
	if d.Unknown != nil {
		s.UnknownRow = make([]Value, len(s.Fields))
		for i, f := range s.Fields {
			if f.Source != FromPrevious {
				s.UnknownRow[i] = Value(d.Unknown[f.Name[len(f.Prefix):]])
			}
		}
	}
	return s, nil
}

func (d *Definition) fieldsOf(c Column) []Field {
	field := func(prefix string, source Source) Field { return Field{prefix + c.Name, c.Type, source, c.ID, prefix} }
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

// AsReceived returns the schema with every column of type 2. That is s itself if it has no other.
func (s *Schema) AsReceived() *Schema { return s.asReceived() }

func (s *Schema) withType2() *Schema {
	if !slices.ContainsFunc(s.Stored, func(c Column) bool { return c.SCD != 2 }) {
		return s
	}
	d := s.Definition
	d.Columns = slices.Clone(d.Columns)
	for i := range d.Columns {
		d.Columns[i].SCD = 2
	}
	received, _ := Compile(d) // only a duration can be wrong, and s has the same
	return received
}

// Field returns the field of the defined column with this exact name, or nil.
func (s *Schema) Field(name string) *Field {
	if i, ok := s.byName[name]; ok {
		return &s.Fields[i]
	}
	return nil
}

// UnknownID is the version id of the unknown member.
const UnknownID = "-1"

// HasIntegerIDs reports whether versions are numbered.
func (d *Definition) HasIntegerIDs() bool { return d.VersionIDs == IDsInteger }

// IgnoresNulls reports whether a null in an upsert leaves the column unchanged.
func (s *Schema) IgnoresNulls(c *Column) bool { return cmp.Or(c.Nulls, s.Nulls) == NullsIgnore }

// Horizon returns the time before which retain keeps no history. It is never before an earlier horizon.
func (s *Schema) Horizon(earlier, now Time) Time {
	if s.Retention == 0 {
		return earlier
	}
	return max(earlier, now-s.Retention)
}
