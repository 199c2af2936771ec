// Package arrowstream writes rows in Arrow's IPC streaming format, which DataFrame libraries read without parsing.
package arrowstream

import (
	"bytes"
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/scd/scd/engine/schema"
)

// A Writer makes one stream, piece by piece.
type Writer struct {
	types   []schema.Type
	batch   *array.RecordBuilder
	stream  *ipc.Writer
	written bytes.Buffer
}

// NewWriter starts a stream whose columns have these names and types.
func NewWriter(names []string, types []schema.Type) *Writer {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		fields[i] = arrow.Field{Name: name, Type: typeOf(types[i]), Nullable: true}
		if types[i].Kind == schema.JSON { // not the extension type arrow.json, on which Polars 1.20 fails
			fields[i].Metadata = arrow.MetadataFrom(map[string]string{"scd.type": "json"})
		}
	}
	shape := arrow.NewSchema(fields, nil)
	w := &Writer{types: types, batch: array.NewRecordBuilder(memory.NewGoAllocator(), shape)}
	w.stream = ipc.NewWriter(&w.written, ipc.WithSchema(shape))
	return w
}

func typeOf(t schema.Type) arrow.DataType {
	switch t.Kind {
	case schema.Int:
		return arrow.PrimitiveTypes.Int64
	case schema.Float:
		return arrow.PrimitiveTypes.Float64
	case schema.Decimal:
		return &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	case schema.Bool:
		return arrow.FixedWidthTypes.Boolean
	case schema.Date:
		return arrow.FixedWidthTypes.Date32
	case schema.Timestamp:
		return arrow.FixedWidthTypes.Timestamp_us
	case schema.Bytes:
		return arrow.BinaryTypes.Binary
	default:
		return arrow.BinaryTypes.String
	}
}

// Append adds a row that has a value for each column.
func (w *Writer) Append(row []schema.Value) {
	for i, v := range row {
		if v.Kind() == schema.Null {
			w.batch.Field(i).AppendNull()
			continue
		}
		switch column := w.batch.Field(i).(type) {
		case *array.Int64Builder:
			column.Append(v.Int())
		case *array.Float64Builder:
			column.Append(v.Float())
		case *array.Decimal128Builder:
			b := v.Unscaled(w.types[i].Scale)
			column.Append(decimal128.New(int64(binary.BigEndian.Uint64(b[:8])), binary.BigEndian.Uint64(b[8:])))
		case *array.BooleanBuilder:
			column.Append(v.Bool())
		case *array.Date32Builder:
			column.Append(arrow.Date32(v.Int()))
		case *array.TimestampBuilder:
			column.Append(arrow.Timestamp(v.Int()))
		case *array.BinaryBuilder:
			column.AppendString(v.Text())
		case *array.StringBuilder:
			column.Append(v.Text())
		}
	}
}

// Flush returns the next piece, with the rows appended since the piece before. The first piece starts with the schema.
// Only the last has the end-of-stream marker, by which a reader knows that it has all the rows.
func (w *Writer) Flush(last bool) ([]byte, error) {
	rows := w.batch.NewRecordBatch()
	defer rows.Release()
	err := w.stream.Write(rows)
	if err == nil && last {
		err = w.stream.Close()
	}
	defer w.written.Reset()
	return bytes.Clone(w.written.Bytes()), err
}
