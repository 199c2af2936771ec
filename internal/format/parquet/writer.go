// Package parquet reads Parquet files, and writes them in a conservative form that old readers take too:
// version 1 pages, plain encoding, and Snappy unless the file is Iceberg's.
package parquet

import (
	"encoding/binary"
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/scd/scd/engine/schema"
)

// A Column is one column of a file.
type Column struct {
	Name string
	Type schema.Type
	// Local is set for timestamps that have no zone.
	Local       bool
	Description string
	// ID is Iceberg's field id. A column that has one also has the physical type that Iceberg prescribes.
	ID int
	// Required is set if the column cannot hold null, and Dictionary if it has few values.
	Required, Dictionary bool
}

// descriptionKey is that of the table's description, in a file's key-value metadata. A column's description is under
// this key, a dot and the column's name.
const descriptionKey = "description"

// rowGroupBytes bounds what a Writer holds in memory.
const rowGroupBytes = 16 << 20

// A Writer writes one file.
type Writer struct {
	columns []Column
	file    *parquet.GenericWriter[any]
	rows    [1]parquet.Row
	held    int
	hasNaN  []bool // by column
	// Rows and Bytes count what has been written, before compression.
	Rows, Bytes int
}

// NewWriter starts a file. Timestamps are in UTC; zoned says whether the file declares that.
func NewWriter(w io.Writer, columns []Column, zoned bool) *Writer {
	return newWriter(w, columns, zoned, parquet.Compression(&parquet.Snappy))
}

// NewIcebergWriter starts a file of an Iceberg table. Its pages are small, so that a search reads little.
func NewIcebergWriter(w io.Writer, columns []Column) *Writer {
	return newWriter(w, columns, true, parquet.Compression(&parquet.Zstd), parquet.PageBufferSize(icebergPageBytes))
}

const icebergPageBytes = 64 << 10

func newWriter(w io.Writer, columns []Column, zoned bool, options ...parquet.WriterOption) *Writer {
	group := ordered{Group: parquet.Group{}}
	for _, c := range columns {
		group.Group[c.Name] = c.node(zoned)
		group.fields = append(group.fields, parquet.Group{c.Name: group.Group[c.Name]}.Fields()...)
	}
	// Statistics in a page's header hold whole values, and readers refuse a large header.
	// Never add SkipPageBounds: it still writes a page index, whose bounds are then all zero.
	file := parquet.NewGenericWriter[any](w, append(options,
		parquet.NewSchema("scd", group), parquet.DataPageVersion(1), parquet.DataPageStatistics(false),
		parquet.DefaultEncoding(&parquet.Plain),
	)...)
	for _, c := range columns {
		if c.Description != "" {
			file.SetKeyValueMetadata(descriptionKey+"."+c.Name, c.Description)
		}
	}
	return &Writer{columns: columns, file: file, hasNaN: make([]bool, len(columns))}
}

// Describe gives the file its table's description, unless that is empty.
func (w *Writer) Describe(description string) {
	if description != "" {
		w.file.SetKeyValueMetadata(descriptionKey, description)
	}
}

// ordered keeps columns in their order, where a Group sorts them by name.
type ordered struct {
	parquet.Group
	fields []parquet.Field
}

func (o ordered) Fields() []parquet.Field { return slices.Clone(o.fields) }

func (c *Column) node(zoned bool) parquet.Node {
	node := c.leaf(zoned && !c.Local)
	if c.Dictionary {
		node = parquet.Encoded(node, &parquet.RLEDictionary)
	}
	if !c.Required {
		node = parquet.Optional(node)
	}
	if c.ID != 0 {
		node = parquet.FieldID(node, c.ID)
	}
	return node
}

func (c *Column) leaf(zoned bool) parquet.Node {
	switch t := c.Type; t.Kind {
	case schema.String:
		return parquet.String()
	case schema.Int:
		return parquet.Int(64)
	case schema.Float:
		return parquet.Leaf(parquet.DoubleType)
	case schema.Decimal:
		switch size := c.decimalBytes(); size {
		case 4:
			return parquet.Decimal(t.Scale, t.Precision, parquet.Int32Type)
		case 8:
			return parquet.Decimal(t.Scale, t.Precision, parquet.Int64Type)
		default:
			return parquet.Decimal(t.Scale, t.Precision, parquet.FixedLenByteArrayType(size))
		}
	case schema.Bool:
		return parquet.Leaf(parquet.BooleanType)
	case schema.Date:
		return parquet.Date()
	case schema.Timestamp:
		return parquet.TimestampAdjusted(parquet.Microsecond, zoned)
	case schema.JSON:
		if c.ID != 0 {
			return parquet.String()
		}
		return parquet.JSON()
	default:
		return parquet.Leaf(parquet.ByteArrayType)
	}
}

// decimalBytes is the size of a decimal's unscaled value.
func (c *Column) decimalBytes() int {
	switch digits := c.Type.Precision; {
	case c.ID == 0:
		return 16
	case digits <= 9:
		return 4
	case digits <= 18:
		return 8
	default:
		return int(math.Ceil((float64(digits)*math.Log2(10) + 1) / 8))
	}
}

// Write adds a row that has a value for each column. A string column takes json and decimals too.
func (w *Writer) Write(values []schema.Value) error {
	row := w.rows[0][:0]
	for i, v := range values {
		c, defined := &w.columns[i], 1
		if v == "" || c.Required {
			defined = 0
		}
		if v.Kind() == schema.Float && math.IsNaN(v.Float()) {
			w.hasNaN[i] = true
		}
		row = append(row, c.cell(v).Level(0, defined, i))
		w.held += len(v) + 8
		w.Bytes += len(v) + 8
	}
	w.rows[0] = row
	w.Rows++
	if _, err := w.file.WriteRows(w.rows[:]); err != nil || w.held < rowGroupBytes {
		return err
	}
	w.held = 0
	return w.file.Flush()
}

func (c *Column) cell(v schema.Value) parquet.Value {
	switch v.Kind() {
	case schema.Null:
		return parquet.NullValue()
	case schema.Int, schema.Timestamp:
		return parquet.Int64Value(v.Int())
	case schema.Float:
		return parquet.DoubleValue(v.Float())
	case schema.Decimal:
		if c.Type.Kind == schema.String {
			return parquet.ByteArrayValue([]byte(v.Text()))
		}
		unscaled := v.Unscaled(c.Type.Scale)
		switch size := c.decimalBytes(); size {
		case 4:
			return parquet.Int32Value(int32(binary.BigEndian.Uint32(unscaled[12:])))
		case 8:
			return parquet.Int64Value(int64(binary.BigEndian.Uint64(unscaled[8:])))
		default:
			return parquet.FixedLenByteArrayValue(unscaled[16-size:])
		}
	case schema.Bool:
		return parquet.BooleanValue(v.Bool())
	case schema.Date:
		return parquet.Int32Value(int32(v.Int()))
	default:
		return parquet.ByteArrayValue([]byte(v.Text()))
	}
}

// Close writes the footer. It does not close the underlying writer.
func (w *Writer) Close() error { return w.file.Close() }
