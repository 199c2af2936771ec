package debezium

import (
	"cmp"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Field is a schema of Kafka Connect.
type Field struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Default    Scalar            `json:"default"`
	Fields     []*Field          `json:"fields"`
	Parameters map[string]Scalar `json:"parameters"`

	// Only Avro has these. Aliases are the field's former names. IsUTC is set for a timestamp that is no local time.
	Aliases []string `json:"-"`
	IsUTC   bool     `json:"-"`
}

func (f *Field) byName() map[string]*Field {
	fields := map[string]*Field{}
	for i := 0; f != nil && i < len(f.Fields); i++ {
		if f.Fields[i] != nil {
			fields[f.Fields[i].Field] = f.Fields[i]
		}
	}
	return fields
}

// A Schema has the fields of a row, for a message whose JSON has been made from another format.
type Schema struct {
	Fields []*Field
	ByName map[string]*Field
}

// NewSchema returns the schema of a row with these fields.
func NewSchema(fields []*Field) *Schema {
	return &Schema{Fields: fields, ByName: (&Field{Fields: fields}).byName()}
}

// useSchema takes the schema that came beside a message, or else the one in its text, if any.
func (d *Decoder) useSchema(beside *Schema, text jsontext.Value) error {
	if beside != nil {
		d.schema, d.fields = nil, beside.ByName
		return nil
	}
	if d.schema != nil && string(text) == *d.schema {
		return nil
	}
	var whole *Field
	if len(text) > 0 && json.Unmarshal(text, &whole) != nil {
		return errors.New("the event's schema cannot be read")
	}
	images := whole.byName()
	d.schema, d.fields = new(string(text)), cmp.Or(images["after"], images["before"]).byName()
	return nil
}
