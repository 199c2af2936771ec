package debezium

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/quote"
)

// A Sampler reads the rows that the events of one file write, for inferring the types of their columns.
type Sampler struct {
	Settings *bind.Settings

	decoder Decoder
	// texts has an item for each column.
	texts []textCounts
}

// textCounts classify the values of a column that has no schema, to tell whether they are decimals in base64.
type textCounts struct {
	// odd counts the values in base64 that look like no word, and other the values that cannot be a decimal in base64.
	all, odd, other int
	padded          bool
	example         string
}

// Sample returns the row that an event writes, if any, with the types that its schema declares.
func (s *Sampler) Sample(m Message) ([]tabular.Column, []tabular.Cell, error) {
	d := &s.decoder
	e, err := open(m.Value)
	if err != nil || e == nil || e.Op == "m" {
		return nil, nil, err
	}
	taken, err := d.accepts(&e.Source, s.Settings)
	if err != nil || !taken || isNull(e.After) {
		return nil, nil, err
	}
	if err := d.useSchema(m.Schema, e.Schema); err != nil {
		return nil, nil, err
	}
	cells, err := d.objects.Parse(nil, e.After)
	for len(s.texts) < len(cells) {
		s.texts = append(s.texts, textCounts{})
	}
	for col, cell := range cells {
		column := &d.objects.Columns[col]
		f := d.fields[column.Name]
		if f != nil {
			column.Type = f.Declared()
		}
		switch {
		case isPlaceholder(cell, s.Settings.Placeholder), f == nil && infiniteText(cell) != 0:
			cells[col] = tabular.Cell{}
		case f != nil || cell.IsNull():
		case isScaledDecimal(cell):
			column.Type = anyScale
			cells[col], _ = scaledDecimal(cell)
		default:
			s.texts[col].add(cell)
		}
	}
	return d.objects.Columns, cells, err
}

var (
	scaledForm = regexp.MustCompile(`^\{\s*"scale"\s*:\s*-?\d+\s*,\s*"value"\s*:\s*"[\w+/=]+"\s*\}$`)
	// wordForm matches what people write, such as Oslo, iPad, A1B2 or AB/C.
	wordForm = regexp.MustCompile(`^(?:[a-z0-9].*|[A-Z][a-z0-9]*|[A-Z][A-Z0-9/+]*)$`)
)

func isScaledDecimal(cell tabular.Cell) bool {
	return cell.Kind == tabular.Nested && scaledForm.MatchString(cell.Text)
}

func (c *textCounts) add(cell tabular.Cell) {
	c.all++
	if c.other > 0 {
		return
	}
	b, err := base64.StdEncoding.Strict().DecodeString(cell.Text)
	// Sixteen bytes are more often a hash or a UUID. A number has no byte that only repeats its sign.
	isNumber := err == nil && len(b) > 0 && len(b) < 16 && (len(b) == 1 || int8(b[0]) != int8(b[1])>>7)
	switch {
	case cell.Kind != tabular.String || !isNumber:
		c.other++
	case strings.HasSuffix(cell.Text, "="):
		c.padded, c.example = true, cmp.Or(c.example, cell.Text)
	case len(b) == 3 && !wordForm.MatchString(cell.Text):
		c.odd++
		c.example = cmp.Or(c.example, cell.Text)
	}
}

// Undecided refuses a column whose values all look like decimals in base64, since only a schema has their scale.
func (s *Sampler) Undecided(col int) error {
	if col >= len(s.texts) {
		return nil
	}
	c := s.texts[col]
	if c.other > 0 || (!c.padded && 2*c.odd <= c.all) || s.Settings.Decimals == "string" {
		return nil
	}
	return fmt.Errorf("column %s: %s may be a decimal in base64, whose scale only the event's schema would give: "+
		"send schemas, or define the column as a decimal with the source's scale and load with %s base64; "+
		"if the source's column is no number, define it as a string or bytes",
		quote.Text(s.decoder.objects.Columns[col].Name), quote.Text(c.example), s.Settings.Option("decimals"))
}

// anyScale is the type for a decimal whose column has no scale of its own.
var anyScale = schema.Type{Kind: schema.Decimal, Precision: 38, Scale: 18}

// decimalType returns a string if no decimal has room.
func (f *Field) decimalType() schema.Type {
	scale, badScale := strconv.Atoi(string(f.Parameters["scale"]))
	precision, unknown := strconv.Atoi(string(f.Parameters["connect.decimal.precision"]))
	if unknown != nil {
		precision = 38
	} else if scale < 0 {
		precision -= scale
	}
	t, err := schema.ParseType(fmt.Sprintf("decimal(%d,%d)", max(precision, scale), max(scale, 0)))
	if badScale != nil || err != nil {
		return schema.Type{Kind: schema.String}
	}
	return t
}

// Declared returns the type of a new column for the field.
func (f *Field) Declared() schema.Type {
	kind := schema.String
	switch name := f.logical(); {
	case name == "Decimal":
		return f.decimalType()
	case name == "VariableScaleDecimal":
		return anyScale
	case strings.HasSuffix(name, "Date"):
		kind = schema.Date
	case strings.HasSuffix(name, "Timestamp"):
		kind = schema.Timestamp
	case strings.HasSuffix(name, "Time"):
	case name == "Json" || f.Type == "array" || f.Type == "map" || f.Type == "struct":
		kind = schema.JSON
	case strings.HasPrefix(f.Type, "int"):
		kind = schema.Int
	case strings.HasPrefix(f.Type, "float") || f.Type == "double":
		kind = schema.Float
	case f.Type == "boolean":
		kind = schema.Bool
	case f.Type == "bytes":
		kind = schema.Bytes
	}
	return schema.Type{Kind: kind}
}
