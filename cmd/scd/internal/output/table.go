// Package output formats what the commands print: tables, summaries and progress.
package output

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

// A Table is rows of cells. An empty row ends a block of aligned columns.
type Table [][]string

// Add appends a row. It formats a timestamp as Time does, an enum by its name in the API, and the rest as fmt does.
func (t *Table) Add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		switch cell := cell.(type) {
		case *timestamppb.Timestamp:
			row[i] = Time(cell)
		case protoreflect.Enum:
			row[i] = apijson.EnumName(cell)
		default:
			row[i] = fmt.Sprint(cell)
		}
	}
	*t = append(*t, row)
}

// String aligns the cells.
func (t Table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range t {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder never fails
	return text.String()
}

// Time leaves out a time of day that is midnight.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return strings.TrimSuffix(t.AsTime().Format(time.RFC3339Nano), "T00:00:00Z")
}

// Value quotes text that could be mistaken for something else, or drive the terminal.
func Value(v *scdv1.Value) string {
	text := string(apijson.AppendValue(nil, v))
	switch kind := v.GetKind().(type) {
	case *scdv1.Value_String_:
		text = kind.String_
		if text == "" || text == "null" || text != strings.TrimSpace(text) {
			return strconv.Quote(text)
		}
	case *scdv1.Value_Json:
	default:
		return strings.Trim(text, `"`)
	}
	if !isPrintable(text) {
		return strconv.Quote(text)
	}
	return text
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// Text is Value for a label, which may be empty.
func Text(text string) string {
	if text == "" {
		return "-"
	}
	return Value(&scdv1.Value{Kind: &scdv1.Value_String_{String_: text}})
}

// Key formats the parts of a key, as in "7, eu".
func Key(key []*scdv1.Value) string {
	parts := make([]string, len(key))
	for i, part := range key {
		parts[i] = Value(part)
	}
	return strings.Join(parts, ", ")
}

// Cells formats the values that are set, as in "a=1, b=null".
func Cells(values []*scdv1.Value, columns []string) string {
	var cells []string
	for i, v := range values {
		if v.GetKind() != nil {
			cells = append(cells, columns[i]+"="+Value(v))
		}
	}
	return strings.Join(cells, ", ")
}

// Count returns a text such as "1 batch" or "2 batches".
func Count[N int | uint64](n N, thing string) string { return english.Plural(int(n), thing, "") }

// Print writes a command's result as one line of JSON, or else the text that describes it.
func Print(w io.Writer, asJSON bool, result any, text string) (err error) {
	if asJSON {
		var b []byte
		if m, ok := result.(proto.Message); ok {
			b = apijson.Marshal(m)
		} else {
			b, err = json.Marshal(result, jsontext.AllowInvalidUTF8(true))
		}
		text = string(b) + "\n"
	}
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	return err
}
