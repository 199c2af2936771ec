//go:build cgo

package snowflaketest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/scd/scd/internal/testutil/ducktest"
)

// A session that sets CLIENT_RESULT_CHUNK_SIZE gets the result of a query with its types, in Arrow, laid out as the
// driver reads it. The reply has the first chunk, and the driver fetches the others.
//
// A column in Server.DB has the nearest type of Snowflake. TIMESTAMP is TIMESTAMP_NTZ, and TIMESTAMPTZ is
// TIMESTAMP_LTZ. STRUCT(text VARCHAR) is a VARIANT. A struct whose one field has the name of another type, such as
// "timestamp_tz" or "array", has that type, and the field has the value as text.

// ChunkRows is the number of rows in a chunk.
const ChunkRows = 100

// FetchChunk stands for the download of a chunk among the statements whose fate a test decides.
const FetchChunk = "FETCH CHUNK"

// A resultColumn has Snowflake's type, and adds the values that DuckDB has given.
type resultColumn struct {
	typ              string
	precision, scale int32
	layout           arrow.DataType
	add              func(b array.Builder, value any)
}

func appending[T any](b array.Builder, value any) { b.(interface{ Append(T) }).Append(value.(T)) }

var (
	decimalType = regexp.MustCompile(`^DECIMAL\((\d+),(\d+)\)$`)
	structType  = regexp.MustCompile(`^STRUCT\("?(\w+)"? VARCHAR\)$`)

	instantFields = []arrow.Field{
		{Name: "epoch", Type: arrow.PrimitiveTypes.Int64}, {Name: "fraction", Type: arrow.PrimitiveTypes.Int32},
		{Name: "timezone", Type: arrow.PrimitiveTypes.Int32},
	}
	plainColumns = map[string]resultColumn{
		"VARCHAR": {typ: "text", layout: arrow.BinaryTypes.String, add: appending[string]},
		"DOUBLE":  {typ: "real", layout: arrow.PrimitiveTypes.Float64, add: appending[float64]},
		"BOOLEAN": {typ: "boolean", layout: arrow.FixedWidthTypes.Boolean, add: appending[bool]},
		"BLOB":    {typ: "binary", layout: arrow.BinaryTypes.Binary, add: appending[[]byte]},
		"INTEGER": number(38, 0), "BIGINT": number(38, 0),
		"TIMESTAMP": instant("timestamp_ntz", 2), "TIMESTAMP_NS": instant("timestamp_ntz", 2),
		"TIMESTAMPTZ": instant("timestamp_ltz", 2),
		"DATE": {typ: "date", layout: arrow.FixedWidthTypes.Date32, add: func(b array.Builder, value any) {
			appending[arrow.Date32](b, arrow.Date32FromTime(value.(time.Time)))
		}},
		"TIME": {typ: "time", scale: 9, layout: arrow.PrimitiveTypes.Int64, add: func(b array.Builder, value any) {
			t := value.(time.Time)
			appending[int64](b, int64(t.Sub(t.Truncate(24*time.Hour))))
		}},
	}
)

// number has 64 bits where they suffice, as Snowflake's narrow columns have.
func number(precision, scale int32) resultColumn {
	c := resultColumn{typ: "fixed", precision: precision, scale: scale, layout: &arrow.Decimal128Type{Precision: 38}}
	if precision <= 18 {
		c.layout = arrow.PrimitiveTypes.Int64
	}
	c.add = func(b array.Builder, value any) {
		whole, fraction, _ := strings.Cut(fmt.Sprint(value), ".")
		digits := whole + fraction + strings.Repeat("0", int(scale)-len(fraction))
		if precision <= 18 {
			appending[int64](b, must(strconv.ParseInt(digits, 10, 64)))
		} else {
			appending[decimal128.Num](b, must(decimal128.FromString(digits, 38, 0)))
		}
	}
	return c
}

// instant has the first few of instantFields.
func instant(typ string, fields int) resultColumn {
	add := func(b array.Builder, value any) {
		t, parts := value.(time.Time), b.(*array.StructBuilder)
		parts.Append(true)
		appending[int64](parts.FieldBuilder(0), t.Unix())
		appending[int32](parts.FieldBuilder(1), int32(t.Nanosecond()))
		if _, offset := t.Zone(); fields == 3 {
			appending[int32](parts.FieldBuilder(2), int32(offset/60+24*60))
		}
	}
	return resultColumn{typ: typ, scale: 9, layout: arrow.StructOf(instantFields[:fields]...), add: add}
}

func resultColumnOf(duckType string) resultColumn {
	if c, ok := plainColumns[duckType]; ok {
		return c
	} else if m := decimalType.FindStringSubmatch(duckType); m != nil {
		return number(int32(must(strconv.Atoi(m[1]))), int32(must(strconv.Atoi(m[2]))))
	}
	m := structType.FindStringSubmatch(duckType)
	if m == nil {
		refuse("the stand-in has no type for %s", duckType)
	}
	c, field := plainColumns["VARCHAR"], m[1]
	c.typ = strings.Replace(field, "text", "variant", 1)
	read := func(text string) any { return text }
	if field == "timestamp_tz" {
		c, read = instant(field, 3), func(text string) any { return must(time.Parse(time.RFC3339Nano, text)) }
	}
	add := c.add
	c.add = func(b array.Builder, value any) { add(b, read(value.(map[string]any)[field].(string))) }
	return c
}

var markedCase = regexp.MustCompile(`\^(.)`)

func (s *session) typedQuery(ctx context.Context, query string, binds []any) result {
	found := must(s.conn.QueryContext(ctx, query, binds...)) //nolint:rowserrcheck // ReadAll does
	types := must(found.ColumnTypes())
	_, rows, err := ducktest.ReadAll(found)
	must(0, err)
	var columns []resultColumn
	var described, further []result
	for _, t := range types {
		c := resultColumnOf(t.DatabaseTypeName())
		columns, described = append(columns, c), append(described, result{
			"name": markedCase.ReplaceAllString(t.Name(), "$1"), "type": c.typ, "precision": c.precision, "scale": c.scale,
			"nullable": true,
		})
	}
	first := ""
	for some := range slices.Chunk(rows, ChunkRows) {
		if chunk := encodeChunk(columns, some); first == "" {
			first = base64.StdEncoding.EncodeToString(chunk)
		} else {
			id := rand.Text()
			s.server.chunks[id] = chunk
			further = append(further, result{"url": s.server.URL + "/chunks/" + id, "rowCount": len(some)})
		}
	}
	return result{
		"statementTypeId": typeQuery, "queryResultFormat": "arrow", "rowtype": described, "rowsetbase64": first,
		"chunks": further, "total": len(rows),
	}
}

func encodeChunk(columns []resultColumn, rows [][]any) []byte {
	var fields []arrow.Field
	for i, c := range columns {
		fields = append(fields, arrow.Field{Name: strconv.Itoa(i), Type: c.layout, Nullable: true})
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	defer builder.Release()
	for _, row := range rows {
		for i, value := range row {
			if value == nil {
				builder.Field(i).AppendNull()
			} else {
				columns[i].add(builder.Field(i), value)
			}
		}
	}
	record := builder.NewRecordBatch()
	defer record.Release()
	var out bytes.Buffer
	w := ipc.NewWriter(&out, ipc.WithSchema(record.Schema()))
	must(0, w.Write(record))
	must(0, w.Close())
	return out.Bytes()
}

// serveChunk sends only half of a chunk that has a fault.
func (s *Server) serveChunk(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	chunk := s.chunks[r.PathValue("id")]
	w.Header().Set("Content-Length", strconv.Itoa(len(chunk)))
	if s.decide(r, FetchChunk) != NoFault {
		chunk = chunk[:len(chunk)/2]
	}
	_, _ = w.Write(chunk)
}
