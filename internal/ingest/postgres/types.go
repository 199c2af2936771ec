package postgres

import (
	"context"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/scd/scd/engine/schema"
)

// Queries and the log both give each value as the text that PostgreSQL prints, so they share one conversion.

// A columnType is how a type of PostgreSQL is stored.
type columnType struct {
	schema.Type
	// read leaves a value that does not fit as text, which the engine then refuses with its cause.
	read func(text string) schema.Literal
	// isNumber is set if an array has the values as JSON numbers.
	isNumber bool
}

func (t *columnType) literal(text []byte) schema.Literal {
	if text == nil {
		return schema.Literal{}
	}
	return t.read(string(text))
}

type typeKey struct {
	oid      uint32
	modifier int32
}

func asText(text string) schema.Literal { return schema.Literal{Kind: schema.String, Text: text} }

func simple(kind schema.Kind, read func(string) schema.Literal) *columnType {
	return &columnType{Type: schema.Type{Kind: kind}, read: read, isNumber: kind == schema.Int || kind == schema.Float}
}

var (
	textType     = simple(schema.String, asText)
	builtinTypes = map[uint32]*columnType{
		pgtype.TextOID: textType, pgtype.VarcharOID: textType, pgtype.BPCharOID: textType, pgtype.UUIDOID: textType,
		pgtype.Int2OID: simple(schema.Int, asText), pgtype.Int4OID: simple(schema.Int, asText),
		pgtype.Int8OID: simple(schema.Int, asText), pgtype.OIDOID: simple(schema.Int, asText),
		pgtype.Float4OID: simple(schema.Float, readFloat), pgtype.Float8OID: simple(schema.Float, readFloat),
		pgtype.BoolOID: simple(schema.Bool, readBool), pgtype.DateOID: simple(schema.Date, readDate),
		pgtype.TimestampOID: simple(schema.Timestamp, readTime), pgtype.TimestamptzOID: simple(schema.Timestamp, readTime),
		pgtype.JSONOID: simple(schema.JSON, readJSON), pgtype.JSONBOID: simple(schema.JSON, readJSON),
		pgtype.ByteaOID: simple(schema.Bytes, readBytes),
	}
)

// isBuiltIn reports whether typeOf needs no connection.
func isBuiltIn(oid uint32) bool { return builtinTypes[oid] != nil || oid == pgtype.NumericOID }

// typeOf follows a domain to its base type. An array is JSON, and a type that scd lacks is its text.
func (c *Conn) typeOf(ctx context.Context, oid uint32, modifier int32) (*columnType, error) {
	key := typeKey{oid, modifier}
	switch {
	case builtinTypes[oid] != nil:
		return builtinTypes[oid], nil
	case oid == pgtype.NumericOID:
		return numericType(modifier), nil
	case c.types[key] != nil:
		return c.types[key], nil
	}
	var base typeKey
	var element uint32
	err := c.QueryRow(ctx, `
		SELECT typbasetype, typtypmod,
			CASE WHEN typinput = 'pg_catalog.array_in'::regproc AND typdelim = ',' THEN typelem ELSE 0 END
		FROM pg_catalog.pg_type WHERE oid = $1`, oid).Scan(&base.oid, &base.modifier, &element)
	t := textType
	switch {
	case errors.Is(err, pgx.ErrNoRows): // the log may be from before the type was dropped
		err = nil
	case base.oid != 0:
		t, err = c.typeOf(ctx, base.oid, base.modifier)
	case element != 0:
		t, err = c.typeOf(ctx, element, modifier)
		t = simple(schema.JSON, arrayReader{t, pgtype.NewMap()}.read)
	}
	if err != nil {
		return nil, err
	}
	c.types[key] = t
	return t, nil
}

// numericType is text if a value may have more digits than a decimal has.
func numericType(modifier int32) *columnType {
	const header, maxDigits = 4, 38
	precision := int((modifier - header) >> 16)
	scale := int((modifier-header)&0x7ff^1024) - 1024 // it has 11 bits, and may be negative
	precision, scale = max(precision, precision-scale, scale), max(scale, 0)
	t := &columnType{Type: schema.Type{Kind: schema.String}, read: asText, isNumber: true}
	if modifier >= header && precision <= maxDigits {
		t.Type = schema.Type{Kind: schema.Decimal, Precision: precision, Scale: scale}
	}
	return t
}

func readFloat(text string) schema.Literal {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return asText(text)
	}
	return schema.Literal{Kind: schema.Float, Float: f}
}

func readBool(text string) schema.Literal { return asText(strconv.FormatBool(text == "t")) }

func readDate(text string) schema.Literal {
	switch text {
	case "infinity":
		text = "9999-12-31"
	case "-infinity":
		text = "0001-01-01"
	}
	return asText(text)
}

// readTime takes a time without a zone as UTC.
func readTime(text string) schema.Literal {
	switch {
	case text == "infinity":
		text = schema.MaxTime.String()
	case text == "-infinity":
		text = schema.MinTime.String()
	case !strings.HasSuffix(text, "BC"):
		day, clock, _ := strings.Cut(strings.TrimSuffix(text, "+00"), " ")
		text = day + "T" + clock + "Z"
	}
	return asText(text)
}

func readJSON(text string) schema.Literal { return schema.Literal{Kind: schema.JSON, Text: text} }

func readBytes(text string) schema.Literal {
	b, _ := hex.DecodeString(strings.TrimPrefix(text, `\x`)) // the session's settings see to the form
	return schema.Literal{Kind: schema.Bytes, Text: string(b)}
}

// An arrayReader gives nested JSON arrays. It is for one goroutine.
type arrayReader struct {
	element *columnType
	parser  *pgtype.Map
}

func (r arrayReader) read(text string) schema.Literal {
	var array pgtype.Array[pgtype.Text]
	if r.parser.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(text), &array) != nil {
		return readJSON(text) // which is not JSON, and is refused
	} else if len(array.Elements) == 0 {
		return readJSON("[]")
	}
	return readJSON(string(r.appendArray(nil, array.Dims, array.Elements)))
}

func (r arrayReader) appendArray(b []byte, dimensions []pgtype.ArrayDimension, elements []pgtype.Text) []byte {
	if len(dimensions) == 0 {
		return r.appendElement(b, elements[0])
	}
	b = append(b, '[')
	for i, each := 0, len(elements)/int(dimensions[0].Length); i < len(elements); i += each {
		if i > 0 {
			b = append(b, ',')
		}
		b = r.appendArray(b, dimensions[1:], elements[i:i+each])
	}
	return append(b, ']')
}

func (r arrayReader) appendElement(b []byte, element pgtype.Text) []byte {
	text := element.String
	switch kind := r.element.Kind; {
	case !element.Valid:
		return append(b, "null"...)
	case kind == schema.Bool || kind == schema.JSON:
		return append(b, r.element.read(text).Text...)
	case r.element.isNumber && jsontext.Value(text).IsValid(): // NaN and Infinity are not
		return append(b, text...)
	case kind == schema.Date || kind == schema.Timestamp:
		text = r.element.read(text).Text
	}
	b, _ = jsontext.AppendQuote(b, text) // PostgreSQL has checked the encoding
	return b
}
