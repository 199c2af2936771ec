package schema

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/internal/quote"
)

// maxValueBytes is what the smallest of a warehouse's columns, BINARY, holds by default.
const maxValueBytes = 8 << 20

// A Literal is a value as a producer sent it, before a column's type is applied.
// The zero Literal is null.
type Literal struct {
	Kind Kind
	// Text holds a string, a decimal (any number as text), a date, json or bytes.
	Text string
	// Int holds an int, a bool as 0 or 1, or a timestamp's microseconds since 1970.
	Int   int64
	Float float64
}

// String returns l as an error message shows it.
func (l Literal) String() string {
	switch l.Kind {
	case Null:
		return "null"
	case Int, Bool, Timestamp:
		return intValue(l.Kind, l.Int).String()
	case Float:
		return floatValue(l.Float).String()
	case Decimal, JSON:
		return quote.Cut(l.Text)
	default:
		return quote.Text(l.Text)
	}
}

// Parse returns l as a value of type t. It never rounds: what does not fit is refused.
// A string is read as the type's usual format. Errors continue a sentence that starts
// with the literal, and never repeat it, so they can be stored apart from the data.
func (t Type) Parse(l Literal) (Value, error) {
	switch {
	case l.Kind == Null:
		return "", nil
	case len(l.Text) > maxValueBytes && (t.Kind != Bytes || l.Kind != String):
		return "", errTooLong
	case l.Kind != Bytes && !utf8.ValidString(l.Text):
		return "", errors.New("is not valid UTF-8")
	}
	switch t.Kind {
	case String:
		if l.Kind == String {
			return StringValue(l.Text), nil
		}
	case Int, Float, Decimal:
		return t.parseNumeric(l)
	case Bool:
		return t.parseBool(l)
	case Date, Timestamp:
		return t.parseTemporal(l)
	case JSON:
		return t.parseJSON(l)
	case Bytes:
		return t.parseBytes(l)
	case Null:
	}
	return "", t.mismatch()
}

var errTooLong = fmt.Errorf("is longer than the limit of %d MiB", maxValueBytes>>20)

func (t Type) mismatch() error { return fmt.Errorf("is not of type %s", t) }

// numberText formats a literal that may stand for a number.
func (l Literal) numberText() string {
	switch l.Kind {
	case Int:
		return strconv.FormatInt(l.Int, 10)
	case Float:
		return strconv.FormatFloat(l.Float, 'g', -1, 64)
	case Decimal, String:
		return l.Text
	default:
		return ""
	}
}

func (t Type) parseNumeric(l Literal) (Value, error) {
	switch {
	case t.Kind == Int && l.Kind == Int:
		return intValue(Int, l.Int), nil
	case t.Kind == Float && l.Kind == Float:
		return floatValue(l.Float), nil
	}
	text := l.numberText()
	if t.Kind == Decimal {
		if plain, ok := t.plainDecimal(text); ok {
			return makeValue(Decimal, plain), nil
		}
	}
	n, ok := parseNumber(text)
	switch {
	case t.Kind == Float:
		return t.parseFloat(text, n, ok)
	case !ok:
		return "", t.mismatch()
	case t.Kind == Int && n.exponent < 0:
		return "", errors.New("is not a whole number, as type int needs")
	case t.Kind == Int:
		i, err := strconv.ParseInt(n.normal(), 10, 64)
		if err != nil {
			return "", errors.New("does not fit the 64 bits of type int")
		}
		return intValue(Int, i), nil
	case -n.exponent > t.Scale:
		return "", fmt.Errorf("has more digits after the point than %s holds", t)
	case n.wholeDigits() > t.Precision-t.Scale:
		return "", fmt.Errorf("has more digits before the point than %s holds", t)
	}
	return makeValue(Decimal, n.plain()), nil
}

// plainDecimal is a short cut for the usual decimal that fits: one like 12.50, with no sign and no leading zero.
func (t Type) plainDecimal(text string) (plain string, ok bool) {
	whole := len(text)
	for i := range len(text) {
		if c := text[i]; c == '.' && whole == len(text) {
			whole = i
		} else if c < '0' || c > '9' {
			return "", false
		}
	}
	if whole < len(text) {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text, whole > 0 && text[0] != '0' && whole <= t.Precision-t.Scale && len(text)-whole-1 <= t.Scale
}

func (t Type) parseFloat(text string, n number, isNumber bool) (Value, error) {
	if isNumber {
		if f, ok := n.float(); ok {
			return floatValue(f), nil
		}
		return "", errors.New("would be rounded by type float, which holds about 16 digits")
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && (math.IsNaN(f) || math.IsInf(f, 0)) {
		return floatValue(f), nil
	}
	return "", t.mismatch()
}

func (t Type) parseBool(l Literal) (Value, error) {
	switch {
	case l.Kind == Bool:
		return BoolValue(l.Int != 0), nil
	case l.Kind == String && (strings.EqualFold(l.Text, "true") || strings.EqualFold(l.Text, "false")):
		return BoolValue(strings.EqualFold(l.Text, "true")), nil
	}
	return "", t.mismatch()
}

func (t Type) parseTemporal(l Literal) (Value, error) {
	at := Time(l.Int)
	switch l.Kind {
	case Timestamp:
		if at < MinTime || at > MaxTime {
			return "", errTimeRange
		}
	case String, Date:
		var err error
		at, err = ParseTime(l.Text)
		if errors.Is(err, errTimeSyntax) && t.Kind == Date {
			return "", errors.New("is not a date such as " + time.DateOnly)
		} else if err != nil {
			return "", err
		}
	default:
		return "", t.mismatch()
	}
	if t.Kind == Timestamp {
		return at.Value(), nil
	}
	if at%day != 0 || (len(l.Text) > len(time.DateOnly) && !strings.HasPrefix(l.Text[len(time.DateOnly)+1:], "00:00")) {
		return "", errors.New("has a time of day or a zone, which type date would lose")
	}
	return intValue(Date, int64(at/day)), nil
}

// parseJSON takes a string literal as a JSON string, never as JSON text.
func (t Type) parseJSON(l Literal) (Value, error) {
	text := l.Text
	switch l.Kind {
	case JSON:
	case String:
		quoted, _ := jsontext.AppendQuote(nil, text) // fails only on invalid UTF-8
		text = string(quoted)
	case Bool:
		text = l.String()
	case Int, Float, Decimal:
		text = l.numberText()
	default:
		return "", t.mismatch()
	}
	normal, err := normalJSON(text)
	switch {
	case err != nil || string(normal) == "null":
		return "", err
	case len(normal) > maxValueBytes:
		return "", errTooLong
	}
	return makeValue(JSON, normal), nil
}

func (t Type) parseBytes(l Literal) (Value, error) {
	if l.Kind == Bytes {
		return makeValue(Bytes, l.Text), nil
	}
	if l.Kind != String {
		return "", t.mismatch()
	}
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(l.Text, "-_") {
		encoding = base64.RawURLEncoding
	}
	b, err := encoding.Strict().DecodeString(strings.TrimRight(l.Text, "="))
	switch {
	case err != nil:
		return "", errors.New("is not base64, as type bytes needs")
	case len(b) > maxValueBytes:
		return "", errTooLong
	}
	return makeValue(Bytes, b), nil
}
