package schema

import (
	"iter"
	"slices"

	"github.com/scd/scd/internal/wire"
)

// A Row holds a value for each column outside the key, at the index of the column's ID.
type Row []Value

// Cells is a partial row in its stored form: pairs of a varint column ID and a value, in
// order of ID. A column that it leaves out is absent, which is not the same as null.
type Cells string

// AppendCell appends one pair to the Cells being built in b.
func AppendCell(b []byte, id int, v Value) []byte {
	b = wire.AppendUint(b, uint64(id))
	if v == "" {
		return append(b, 0)
	}
	return append(b, v...)
}

// All yields each column ID with its value.
func (c Cells) All() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for r := wire.NewReader(string(c)); r.More(); {
			id := uint32(r.Uint())
			if !yield(int(id), readValue(&r)) {
				return
			}
		}
	}
}

// Set writes the cells into r.
func (r Row) Set(cells Cells) {
	// Every fold spends its time here, and most cells have a one-byte ID and a one-byte length at most.
	for len(cells) > 2 && int(cells[0]) < min(len(r), 0x80) && Kind(cells[1]>>4)-1 < Bytes {
		end := 2 + int(cells[1]&15)
		if end == 2+longPayload {
			end = 3 + int(cells[2])
		}
		if end > min(len(cells), 3+0x7f) {
			break
		}
		r[cells[0]], cells = Value(cells[1:end]), cells[end:]
	}
	for id, v := range cells.All() {
		if id < len(r) {
			r[id] = v
		}
	}
}

// Contains reports whether Set would leave r as it is.
func (r Row) Contains(cells Cells) bool {
	for id, v := range cells.All() {
		if id < len(r) && r[id] != v {
			return false
		}
	}
	return true
}

// Equals reports whether r has the values of cells, and is null elsewhere.
func (r Row) Equals(cells Cells) bool {
	next := 0
	for id, v := range cells.All() {
		if id >= len(r) || r[id] != v || !r[next:id].isNull() {
			return false
		}
		next = id + 1
	}
	return r[next:].isNull()
}

func (r Row) isNull() bool { return !slices.ContainsFunc(r, func(v Value) bool { return v != "" }) }

// AppendDelta appends the Cells that turn base into r. A nil base is a row of nulls.
func (r Row) AppendDelta(b []byte, base Row) []byte {
	for id, v := range r {
		if (base == nil && v != "") || (base != nil && v != base[id]) {
			b = AppendCell(b, id, v)
		}
	}
	return b
}
