package debezium

import (
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/quote"
)

// image returns the cells of a row. Those at the indexes in unavailable were not in the log, and are absent.
func (d *Decoder) image(object []byte, fields map[string]*Field) (cells []tabular.Cell, unavailable []int, err error) {
	if isNull(object) {
		return nil, nil, nil
	}
	cells, err = d.objects.Parse(nil, object)
	if err != nil {
		return nil, nil, err
	}
	d.binder.Bind(d.objects.Columns)
	for col, cell := range cells {
		name, t := d.objects.Columns[col].Name, d.binder.TypeAt(col)
		switch {
		case t.Kind == schema.Null && isPlaceholder(cell, d.binder.Placeholder) && d.binder.IsNew(name):
			cells[col] = tabular.Cell{}
		case cell.IsNull() || t.Kind == schema.Null:
		case isPlaceholder(cell, d.binder.Placeholder):
			cells[col], unavailable = tabular.Cell{}, append(unavailable, col)
		default:
			cells[col], err = ReadCell(d.binder, d.line, name, cell, fields[name], t)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return cells, unavailable, nil
}

// ReadCell reads a value of the source's column name, for a column of type t. f is nil without a schema.
func ReadCell(
	b *bind.Binder, line int, name string, cell tabular.Cell, f *Field, t schema.Type,
) (read tabular.Cell, err error) {
	switch infinite := infinity(cell, f, t); {
	case infinite != "":
		read = tabular.TextCell(infinite)
		if t.Kind != schema.String {
			b.Warn(line, "infinity and -infinity become the last and the first time that a column holds")
		}
	case f != nil:
		read, err = f.Decode(cell, t)
	default:
		read, err = decodeBare(b, cell, t)
	}
	if err != nil {
		return read, fmt.Errorf("column %s: %s %w", quote.Text(name), quote.Text(cell.Text), err)
	}
	return read, nil
}

// isPlaceholder knows the forms that stand for an unchanged large value of each type.
func isPlaceholder(cell tabular.Cell, placeholder string) bool {
	if len(cell.Text) < len(placeholder) || len(cell.Text) > 13*len(placeholder)+64 {
		return false
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(placeholder))
	if cell.Text == placeholder || cell.Text == encoded {
		return true
	}
	var texts []string
	var numbers []int
	var pairs map[string]string
	switch text := []byte(cell.Text); {
	case text[0] == '{':
		return json.Unmarshal(text, &pairs) == nil && len(pairs) == 1 && pairs[placeholder] == placeholder
	case cell.Kind != tabular.Nested:
		return false
	case json.Unmarshal(text, &texts) != nil:
		return json.Unmarshal(text, &numbers) == nil &&
			slices.EqualFunc(numbers, []byte(placeholder), func(n int, b byte) bool { return n == int(b) })
	case len(texts) == 1:
		sum := md5.Sum([]byte(placeholder)) // for an array of UUIDs, the one of version 3 that is made from it
		sum[6], sum[8] = sum[6]&0x0f|0x30, sum[8]&0x3f|0x80
		return texts[0] == placeholder || texts[0] == encoded ||
			strings.ReplaceAll(texts[0], "-", "") == fmt.Sprintf("%x", sum)
	default: // from Avro, an array of dates has those numbers as text
		return slices.EqualFunc(texts, []byte(placeholder), func(day string, b byte) bool {
			return day == parquet.FormatDate(int32(b))
		})
	}
}

// logical is the last part of a type's name, which Debezium's and Kafka Connect's own have in common.
func (f *Field) logical() string { return f.Name[strings.LastIndexByte(f.Name, '.')+1:] }

var units = map[string]time.Duration{
	"Timestamp": time.Millisecond, "MicroTimestamp": time.Microsecond, "NanoTimestamp": time.Nanosecond,
	"Time": time.Millisecond, "MicroTime": time.Microsecond, "NanoTime": time.Nanosecond,
}

// Decode reads a value by its schema, for a column of type t.
func (f *Field) Decode(cell tabular.Cell, t schema.Type) (tabular.Cell, error) {
	name := f.logical()
	switch {
	case name == "Decimal" && cell.Kind == tabular.String:
		scale, err := strconv.Atoi(string(f.Parameters["scale"]))
		if err != nil {
			return cell, errors.New("has no scale in its schema")
		}
		return decimal(cell.Text, scale)
	case name == "VariableScaleDecimal":
		return scaledDecimal(cell)
	case name == "Json" && t.Kind == schema.JSON:
		return tabular.Cell{Kind: tabular.Nested, Text: cell.Text}, nil
	case cell.Kind == tabular.String && tabular.KindOf(t.Kind) == tabular.Number && f.Type == "bytes":
		return cell, errors.New("is bytes, and no number")
	case cell.Kind == tabular.String && tabular.KindOf(t.Kind) == tabular.Number:
		cell.Kind = tabular.Number
	case cell.Kind == tabular.Number && tabular.KindOf(t.Kind) != tabular.Number && (name == "Date" || units[name] != 0):
		return temporal(cell, name, !f.IsUTC)
	}
	return cell, nil
}

func temporal(cell tabular.Cell, name string, isLocal bool) (tabular.Cell, error) {
	var text string
	n, err := strconv.ParseInt(cell.Text, 10, 64)
	switch {
	case err != nil || (name == "Date" && n != int64(int32(n))):
		return cell, errors.New("is not a " + name)
	case strings.HasSuffix(name, "Time") && n != int64(time.Duration(n)*units[name]/units[name]):
		return cell, errors.New("is too large for a time")
	case name == "Date":
		text = parquet.FormatDate(int32(n))
	case strings.HasSuffix(name, "Time"):
		text = parquet.FormatClock(time.Duration(n) * units[name])
	default:
		text = parquet.FormatTime(parquet.UnixTime(n, units[name]), isLocal)
	}
	return tabular.Cell{Kind: tabular.String, Text: text}, nil
}

var plainNumber = regexp.MustCompile(`^-?(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|Infinity|NaN)$`)

// decodeBare reads a value that has no schema by its column's type. A timestamp's unit is left to its size.
func decodeBare(b *bind.Binder, cell tabular.Cell, t schema.Type) (tabular.Cell, error) {
	isNumeric := tabular.KindOf(t.Kind) == tabular.Number
	switch {
	case isNumeric && cell.Kind == tabular.Nested:
		return scaledDecimal(cell)
	case isNumeric && cell.Kind == tabular.String:
		_, err := base64.StdEncoding.DecodeString(cell.Text)
		switch isBase64 := err == nil; {
		case b.Decimals == "base64" && t.Kind != schema.Float:
			return decimal(cell.Text, t.Scale)
		case b.Decimals == "string" || !isBase64 || (t.Kind != schema.Decimal && plainNumber.MatchString(cell.Text)):
			return tabular.Cell{Kind: tabular.Number, Text: cell.Text}, nil
		}
		return cell,
			fmt.Errorf("may be a decimal in base64, whose scale only the event's schema would give: send schemas, or set %s "+
				"to base64 if the column is a decimal with the source's scale, or to string if the connector writes digits",
				b.Option("decimals"))
	case t.Kind == schema.Date && cell.Kind == tabular.Number && len(cell.Text) <= len("2932896"):
		return temporal(cell, "Date", true)
	case t.Kind == schema.JSON && cell.Kind == tabular.String && jsontext.Value(cell.Text).IsValid():
		cell.Kind = tabular.Nested
	}
	return cell, nil
}

// minScale is the lowest that PostgreSQL allows. A negative scale stands for zeros before the point.
const minScale = -1000

func decimal(encoded string, scale int) (tabular.Cell, error) {
	b, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(b) == 0 || len(b) > 1024 {
		return tabular.Cell{}, errors.New("is not a decimal in base64")
	}
	unscaled := parquet.BigInt(b)
	if scale < 0 && scale >= minScale {
		unscaled.Mul(unscaled, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(-scale)), nil))
		scale = 0
	}
	return tabular.Cell{Kind: tabular.Number, Text: parquet.FormatDecimal(unscaled, scale)}, nil
}

func scaledDecimal(cell tabular.Cell) (tabular.Cell, error) {
	var v struct {
		Scale *int32 `json:"scale"`
		Value string `json:"value"`
	}
	if json.Unmarshal([]byte(cell.Text), &v) != nil || v.Scale == nil {
		return cell, errors.New("is not a decimal with its scale")
	}
	return decimal(v.Value, int(*v.Scale))
}
