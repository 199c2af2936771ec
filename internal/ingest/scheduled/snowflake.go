package scheduled

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/internal/snowflakeconn"
)

var snowflakeDialect = &dialect{
	clock: "CURRENT_TIMESTAMP()", parameter: "?",
	token: regexp.MustCompile(`(?s)(--[^\r\n]*|//[^\r\n]*|/\*.*?\*/)|'(?:[^'\\]|\\.)*'|"[^"]*"|\$\$.*?\$\$|\w[\w$]*|\S`),
	// Snowflake turns a name that was written without quotes into upper case.
	naturalName: func(name string) string {
		if name == strings.ToUpper(name) {
			return strings.ToLower(name)
		}
		return name
	},
}

type snowflakeDatabase struct{ snowflakeconn.Connection }

// Snowflake checks the settings of a Snowflake account, and returns it. It does not connect.
func Snowflake(c snowflakeconn.Connection) (Database, error) { return &snowflakeDatabase{c}, c.Check() }

func (d *snowflakeDatabase) Connect(ctx context.Context, timeout time.Duration) (Conn, error) {
	conn, err := d.Connection.Connect(ctx, snowflakeconn.Options{
		Timeout: timeout, TimeoutKey: "timeout",
		Parameters: map[string]string{
			// The driver holds the chunk of rows that is being read, and one more for each thread. The size is in MB.
			"CLIENT_RESULT_CHUNK_SIZE": "48", "CLIENT_PREFETCH_THREADS": "1",
			// The bound is sent as text.
			"TIMESTAMP_INPUT_FORMAT": "AUTO", "DATE_INPUT_FORMAT": "AUTO",
		},
	})
	if err != nil {
		return nil, err
	}
	return sqlConn{snowflakeDriver{conn}, snowflakeDialect}, nil
}

type snowflakeDriver struct{ conn *snowflakeconn.Conn }

func (d snowflakeDriver) Close(context.Context) { d.conn.Close() }

func (d snowflakeDriver) Rows(ctx context.Context, statement string, parameters ...string) (source.Rows, error) {
	var binds []any
	for _, p := range parameters {
		binds = append(binds, p)
	}
	result, err := d.conn.QueryContext(ctx, statement, binds...) //nolint:rowserrcheck // Next does
	if err != nil {
		return nil, d.conn.Failed("query", cmp.Or(ctx.Err(), err))
	}
	r := &snowflakeRows{conn: d.conn, result: result}
	if err := r.describe(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// snowflakeRows implement source.Rows.
type snowflakeRows struct {
	conn    *snowflakeconn.Conn
	result  *sql.Rows
	columns []schema.Column
	// cells point to where a row's values are scanned.
	cells []any
	row   []schema.Literal
}

// snowflakeKinds is by the driver's names of types. A NUMBER is FIXED.
var snowflakeKinds = map[string]schema.Kind{
	"FIXED": schema.Decimal, "REAL": schema.Float, "BOOLEAN": schema.Bool, "BINARY": schema.Bytes, "DATE": schema.Date,
	"TEXT": schema.String, "TIME": schema.String, "DECFLOAT": schema.String,
	"TIMESTAMP_NTZ": schema.Timestamp, "TIMESTAMP_LTZ": schema.Timestamp, "TIMESTAMP_TZ": schema.Timestamp,
	"VARIANT": schema.JSON, "OBJECT": schema.JSON, "ARRAY": schema.JSON,
}

func (r *snowflakeRows) describe() error {
	const intDigits = 18
	types, err := r.result.ColumnTypes()
	if err != nil {
		return r.conn.Failed("query", err)
	}
	for _, c := range types {
		kind, known := snowflakeKinds[c.DatabaseTypeName()]
		if !known {
			return fmt.Errorf("column %s has the type %s, which scd cannot read: cast it to VARIANT or VARCHAR in the query",
				quote.Text(c.Name()), c.DatabaseTypeName())
		}
		t := schema.Type{Kind: kind}
		if precision, scale, _ := c.DecimalSize(); kind == schema.Decimal && scale == 0 && precision <= intDigits {
			t.Kind = schema.Int
		} else if kind == schema.Decimal {
			t.Precision, t.Scale = int(precision), int(scale)
		}
		r.columns, r.cells = append(r.columns, schema.Column{Name: c.Name(), Type: t}), append(r.cells, new(any))
	}
	r.row = make([]schema.Literal, len(types))
	return nil
}

func (r *snowflakeRows) Columns() []schema.Column { return r.columns }

func (r *snowflakeRows) Close() { _ = r.result.Close() }

func (r *snowflakeRows) Next() ([]schema.Literal, error) {
	if !r.result.Next() {
		if err := r.result.Err(); err != nil {
			return nil, r.conn.Failed("fetch", err)
		}
		return nil, nil
	} else if err := r.result.Scan(r.cells...); err != nil {
		return nil, r.conn.Failed("fetch", err)
	}
	for i, cell := range r.cells {
		r.row[i] = snowflakeLiteral(r.columns[i].Type.Kind, *cell.(*any))
	}
	return r.row, nil
}

// snowflakeLiteral takes a value as the driver gives it. That has a NUMBER as text, with all its digits.
func snowflakeLiteral(kind schema.Kind, value any) schema.Literal {
	var text string
	switch v := value.(type) {
	case nil:
		return schema.Literal{}
	case []byte:
		return schema.Literal{Kind: schema.Bytes, Text: string(v)}
	case float64:
		return schema.Literal{Kind: schema.Float, Float: v}
	case time.Time:
		text = v.UTC().Format(snowflakeLayouts[kind])
	case string:
		text = v
	default:
		text = fmt.Sprint(v)
	}
	// A result in JSON, unlike one in Arrow, has these as text too.
	switch kind {
	case schema.Float:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return schema.Literal{Kind: schema.Float, Float: f}
		}
	case schema.Bool:
		if b, err := strconv.ParseBool(text); err == nil {
			text = strconv.FormatBool(b)
		}
	case schema.JSON:
		return schema.Literal{Kind: schema.JSON, Text: variantAsJSON(text)}
	default:
	}
	return schema.Literal{Kind: schema.String, Text: text}
}

var snowflakeLayouts = map[schema.Kind]string{
	schema.Timestamp: time.RFC3339Nano, schema.Date: time.DateOnly, schema.String: "15:04:05.999999999",
}

var (
	variantWords = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|undefined|NaN|-?Infinity`)
	jsonWords    = map[string]string{
		"undefined": "null", "NaN": `"NaN"`, "Infinity": `"Infinity"`, "-Infinity": `"-Infinity"`,
	}
)

// variantAsJSON replaces the words that Snowflake prints and JSON lacks. An SQL null in an array is undefined.
func variantAsJSON(text string) string {
	if !strings.Contains(text, "undefined") && !strings.Contains(text, "NaN") && !strings.Contains(text, "Infinity") {
		return text
	}
	return variantWords.ReplaceAllStringFunc(text, func(word string) string { return cmp.Or(jsonWords[word], word) })
}
