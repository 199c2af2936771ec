package client

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// A Version is a row as it was from ValidFrom up to, but not including, ValidTo. Its times are UTC.
type Version[T any] struct {
	Row T
	// ID is the version's surrogate key.
	ID        string
	ValidFrom time.Time
	// ValidTo is zero while the version is open.
	ValidTo time.Time
	// UpdatedAt is the last instant in the span at which a value changed.
	UpdatedAt time.Time
	// Deleted is set on the version that a delete adds under hard_deletes: new_record.
	Deleted bool
	// Current is set on the key's current row. If a change is scheduled, that is not the open version.
	Current bool
	// Revision is for [Change.IfRevision]. Only Get and Lookup give it, and only without KnownAt.
	Revision string
}

// cells are the columns that a row names, and their values.
type cells struct {
	names  []string
	values []*scdv1.Value
}

// encodeRow leaves out what is absent. With keyOnly it does not look at the other columns.
func (d *Dimension[T]) encodeRow(row T, keyOnly bool) (cells, error) {
	v, most := reflect.ValueOf(&row).Elem(), len(d.members)
	if d.members == nil {
		most = v.Len()
	}
	out, values := cells{make([]string, 0, most), make([]*scdv1.Value, 0, most)}, make([]scdv1.Value, most)
	add := func(name string, c column, v reflect.Value) error {
		if c.derived || (keyOnly && !c.inKey) {
			return nil
		}
		value := &values[len(out.values)]
		if err := encode(value, v, c.kind); err != nil {
			return &columnError{name, err}
		} else if value.Kind != nil {
			out.names, out.values = append(out.names, name), append(out.values, value)
		}
		return nil
	}
	for i := range d.members {
		m := &d.members[i]
		if field := v.FieldByIndex(m.index); !m.omitZero || !isZero(field) {
			if err := add(m.name, m.column, field); err != nil {
				return cells{}, err
			}
		}
	}
	if d.members == nil {
		m := v.Convert(mapType).Interface().(map[string]any)
		// In order, so that a repeat of the request finds the same error.
		for _, name := range slices.Sorted(maps.Keys(m)) {
			if err := add(name, d.columns[name], reflect.ValueOf(m[name])); err != nil {
				return cells{}, err
			}
		}
	}
	return out, nil
}

// size is a little more than the cells take in a message.
func (c cells) size() (bytes int) {
	for _, v := range c.values {
		bytes += v.SizeVT() + 8
	}
	return bytes
}

// A header lists the columns of a request, each once.
type header struct {
	names  []string
	places map[string]uint32
}

// indexes returns a row's column_indexes, which are nil if its values are in place without them.
func (h *header) indexes(names []string) []uint32 {
	if len(names) <= len(h.names) && slices.Equal(names, h.names[:len(names)]) {
		return nil
	}
	if h.places == nil {
		h.places = map[string]uint32{}
	}
	indexes := make([]uint32, len(names))
	for i, name := range names {
		place, ok := h.places[name]
		if !ok {
			place = uint32(len(h.names))
			h.places[name], h.names = place, append(h.names, name)
		}
		indexes[i] = place
	}
	return indexes
}

// A rowReader reads the versions of one answer.
type rowReader[T any] struct {
	members []member
	columns []string
	places  []int // of each member in columns
}

func (d *Dimension[T]) reader(columns []string) (*rowReader[T], error) {
	r := &rowReader[T]{members: d.members, columns: make([]string, len(columns)), places: make([]int, len(d.members))}
	places := make(map[string]int, len(columns))
	for i, name := range columns {
		// The answer's own text would keep its page in memory, as a map's key.
		r.columns[i], places[name] = d.columns[name].name, i
		if r.columns[i] == "" {
			r.columns[i] = strings.Clone(name)
		}
	}
	for i, m := range d.members {
		var ok bool
		r.places[i], ok = places[m.name]
		if !ok {
			return nil, refuse(ErrTypeMismatch,
				"field %s: the dimension %s no longer has the column %q, or AsReceived leaves it out", m.field, d.name, m.name)
		}
	}
	return r, nil
}

// version is for an answer that holds a single version.
func (d *Dimension[T]) version(columns []string, m *scdv1.Version) (Version[T], error) {
	r, err := d.reader(columns)
	if err != nil {
		return Version[T]{}, err
	}
	return r.version(m)
}

func (r *rowReader[T]) version(m *scdv1.Version) (Version[T], error) {
	v := Version[T]{
		ID: strings.Clone(m.GetVersionId()), Deleted: m.GetDeleted(), Revision: strings.Clone(m.GetRevision()),
		Current:   m.GetCurrent() || (m.Current == nil && m.GetValidTo() == nil && !m.GetDeleted()),
		ValidFrom: timeOf(m.GetValidFrom()), ValidTo: timeOf(m.GetValidTo()), UpdatedAt: timeOf(m.GetUpdatedAt()),
	}
	if err := r.read(reflect.ValueOf(&v.Row).Elem(), m.GetValues()); err != nil {
		return Version[T]{}, refuse(ErrTypeMismatch, "version %s, %w", v.ID, err)
	}
	return v, nil
}

func (r *rowReader[T]) read(row reflect.Value, values []*scdv1.Value) (err error) {
	if len(values) != len(r.columns) {
		return errors.New("the answer does not have a value for each of its columns")
	}
	if r.members == nil {
		m := make(map[string]any, len(values))
		for i, name := range r.columns {
			m[name], _, err = goValue(values[i])
			if err != nil {
				return &columnError{name, err}
			}
		}
		row.Set(reflect.ValueOf(m).Convert(row.Type()))
	}
	for i := range r.members {
		m := &r.members[i]
		field := row.FieldByIndex(m.index)
		value, k, err := goValue(values[r.places[i]])
		if err == nil && (value != nil || !m.omitZero || isField(field.Type())) {
			err = decode(field, value, k)
		}
		if err != nil {
			return &columnError{m.name, err}
		}
	}
	return nil
}
