package avro

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/avro"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/quote"
)

// Nulls and empty records take no bytes, so a short value can stand for any amount of JSON. Every step of decoding
// writes some JSON, so these limits bound the time too.
const (
	maxDepth = 200
	// The JSON of a value may have baseBytes, and growth bytes for each of the value's, up to maxBytes.
	baseBytes = 1 << 20
	growth    = 100
	maxBytes  = 64 << 20
)

// A Value is a decoded value.
type Value struct {
	JSON []byte
	// Row has the columns of a record, or of an event's rows. It is nil for any other value.
	Row *debezium.Schema
}

// Decode reads all of data as one value. If isEvent is set, the value is Debezium's envelope, and its rows are one
// level down. After an error, JSON is what had been written so far.
func (s *Schema) Decode(data []byte, isEvent bool) (v Value, _ error) {
	d := &decoder{data: data, limit: min(baseBytes+growth*len(data), maxBytes)}
	n := d.branch(s.root)
	row := n.rowOf(isEvent)
	if row != nil {
		v.Row, d.row = row.row, row
	}
	if isEvent {
		d.rowDepth = 1
	}
	d.value(n, 0, false)
	if len(d.data) > 0 {
		d.fail("%d bytes are left after its end", len(d.data))
	}
	v.JSON = d.out
	if d.err != nil && d.field != "" {
		return v, fmt.Errorf("field %s: %w", quote.Text(d.field), d.err)
	}
	return v, d.err
}

// A decoder keeps its first error, and after it reads only zeros. No error quotes a value.
type decoder struct {
	data, out []byte
	limit     int
	// A row is the record row, at rowDepth.
	row      *node
	rowDepth int

	err error
	// field is the innermost one that holds the error.
	field string
}

var null = &node{kind: "null"}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.err, d.data = fmt.Errorf(format, args...), nil
	}
}

func (d *decoder) long() int64 {
	n, size := binary.Varint(d.data)
	switch {
	case size == 0:
		d.fail("it is cut off")
	case size < 0:
		d.fail("a number has more than 64 bits")
	default:
		d.data = d.data[size:]
	}
	return n
}

// take returns nil after an error.
func (d *decoder) take(n int64) (b []byte) {
	switch {
	case n < 0:
		d.fail("a length is negative")
	case n > int64(len(d.data)):
		d.fail("it is cut off: %d bytes should follow, and only %d do", n, len(d.data))
	default:
		b, d.data = d.data[:n], d.data[n:]
	}
	return b
}

// index reads which of count choices was written. It returns -1 after an error.
func (d *decoder) index(count int, choices string) int {
	i := d.long()
	if i < 0 || i >= int64(count) {
		d.fail("it names none of the %d %s", count, choices)
	}
	if d.err != nil {
		return -1
	}
	return int(i)
}

// branch returns the type that was written, which for a union is one of its branches.
func (d *decoder) branch(n *node) *node {
	if n.kind != "union" {
		return n
	}
	if i := d.index(len(n.children), "branches of its union"); i >= 0 {
		return n.children[i]
	}
	return null
}

// value writes a value in Connect's form if it is a column's, and otherwise with its logical type applied.
func (d *decoder) value(n *node, depth int, isColumn bool) {
	if depth > maxDepth {
		d.fail("it is nested deeper than the limit of %d levels", maxDepth)
		return
	}
	n = d.branch(n)
	start := len(d.out)
	switch n.kind {
	case "record":
		d.record(n, depth)
	case "array":
		d.items(n, depth, '[', ']')
	case "map":
		d.items(n, depth, '{', '}')
	default:
		d.scalar(n)
	}
	if n.connect.Name != "" && !isColumn && d.err == nil {
		d.applyLogical(n, start)
	}
	if len(d.out) > d.limit {
		d.fail("as JSON it is larger than the limit of %d bytes for a message of its size", d.limit)
	}
}

func (d *decoder) record(n *node, depth int) {
	isRow := n == d.row && depth == d.rowDepth
	d.out = append(d.out, '{')
	for i, f := range n.fields {
		if i > 0 {
			d.out = append(d.out, ',')
		}
		d.out = append(append(d.out, f.quoted...), ':')
		// A union of several types has no one logical type, by which its column could be read later.
		d.value(f.node, depth+1, isRow && n.row.Fields[i].Name != "")
		if d.err != nil {
			d.field = cmp.Or(d.field, f.name)
			return
		}
	}
	d.out = append(d.out, '}')
}

// items reads the blocks of an array or a map.
func (d *decoder) items(n *node, depth int, open, end byte) {
	d.out = append(d.out, open)
	start := len(d.out)
	for count := d.long(); count != 0; count = d.long() {
		if count < 0 { // the block's size in bytes follows
			count = -max(count, -math.MaxInt64)
			d.long()
		}
		for ; count > 0 && d.err == nil; count-- {
			if len(d.out) > start {
				d.out = append(d.out, ',')
			}
			if n.kind == "map" {
				d.text(d.take(d.long()))
				d.out = append(d.out, ':')
			}
			d.value(n.children[0], depth+1, false)
		}
	}
	d.out = append(d.out, end)
}

func (d *decoder) scalar(n *node) {
	switch n.kind {
	case "null":
		d.out = append(d.out, "null"...)
	case "boolean":
		b := d.take(1)
		if d.err == nil && b[0] > 1 {
			d.fail("a boolean is neither 0 nor 1")
		}
		d.out = strconv.AppendBool(d.out, d.err == nil && b[0] == 1)
	case "int", "long":
		number := d.long()
		if n.kind == "int" && number != int64(int32(number)) {
			d.fail("an int has more than 32 bits")
		}
		d.out = strconv.AppendInt(d.out, number, 10)
	case "float":
		if b := d.take(4); d.err == nil {
			d.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(b))), 32)
		}
	case "double":
		if b := d.take(8); d.err == nil {
			d.float(math.Float64frombits(binary.LittleEndian.Uint64(b)), 64)
		}
	case "enum":
		if i := d.index(len(n.symbols), "symbols of its enum"); i >= 0 {
			d.out = append(d.out, n.symbols[i]...)
		}
	case "string":
		d.text(d.take(d.long()))
	case "bytes":
		d.bytes(n, d.take(d.long()))
	case "fixed":
		d.bytes(n, d.take(int64(n.size)))
	}
}

func (d *decoder) float(f float64, bits int) {
	text := parquet.FormatFloat(f, bits)
	if math.IsNaN(f) || math.IsInf(f, 0) {
		text = `"` + text + `"`
	}
	d.out = append(d.out, text...)
}

func (d *decoder) text(b []byte) {
	var err error
	d.out, err = jsontext.AppendQuote(d.out, b)
	if err != nil {
		d.fail("a string is not UTF-8")
	}
}

func (d *decoder) bytes(n *node, b []byte) {
	switch {
	case d.err != nil:
	case n.logical == "uuid":
		d.out = fmt.Appendf(d.out, `"%x-%x-%x-%x-%x"`, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case n.logical == "duration":
		d.text([]byte(avro.DurationFromBytes(b).String()))
	case n.logical == "big-decimal":
		inner := decoder{data: b}
		unscaled, scale := inner.take(inner.long()), inner.long()
		if inner.err != nil {
			d.fail("in a big-decimal, %w", inner.err)
		}
		d.out = fmt.Appendf(d.out, `{"scale":%d,"value":"%s"}`, scale, base64.StdEncoding.EncodeToString(unscaled))
	default:
		d.out = append(base64.StdEncoding.AppendEncode(append(d.out, '"'), b), '"')
	}
}

// applyLogical replaces the value that has been written from start on.
func (d *decoder) applyLogical(n *node, start int) {
	written := tabular.CellOf(d.out[start:])
	cell, err := n.connect.Decode(written, schema.Type{Kind: schema.JSON})
	switch {
	case err != nil:
		d.fail("a value %w", err)
	case cell == written:
	case cell.Kind == tabular.String:
		d.out = d.out[:start]
		d.text([]byte(cell.Text))
	case jsontext.Value(cell.Text).IsValid(): // or else it stays a string, as Debezium's placeholder must
		d.out = append(d.out[:start], cell.Text...)
	}
}
