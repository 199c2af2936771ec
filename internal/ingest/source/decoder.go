package source

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
)

// A Decoder reads the messages of one format, in the order in which a source delivers them.
type Decoder interface {
	// Decode returns nil for a message that changes nothing. An error makes the message a dead letter, unless it is
	// fatal: see bind.IsFatal.
	Decode(*Message) (*debezium.Event, error)
}

type debeziumDecoder struct {
	events debezium.Decoder
	binder *bind.Binder
	state  *State
}

// NewDebeziumDecoder reads Debezium's events in JSON, or made from Avro.
func NewDebeziumDecoder(b *bind.Binder, state *State) Decoder {
	d := &debeziumDecoder{binder: b, state: state}
	d.events.Use(b)
	if b.Table == "" {
		d.events.Accepted = state.Table
	}
	return d
}

func (d *debeziumDecoder) Decode(m *Message) (*debezium.Event, error) {
	d.events.Progress = m.progress
	event, err := d.events.Decode(m.Message)
	m.progress = d.events.Progress
	d.state.Table = cmp.Or(d.events.Accepted, d.state.Table)
	return event, err
}

type jsonDecoder struct {
	binder *bind.Binder
	parser tabular.Objects
}

// NewJSONDecoder reads plain JSON: each message is a change, with a member for each column that it sets.
// A message without a value, a tombstone, deletes its key.
func NewJSONDecoder(b *bind.Binder, _ *State) Decoder { return &jsonDecoder{binder: b} }

// parse reads bytes and logical types by the object's schema, if it was made from Avro.
func (d *jsonDecoder) parse(object []byte, row *debezium.Schema) ([]tabular.Cell, error) {
	cells, err := d.parser.Parse(nil, object)
	d.binder.Bind(d.parser.Columns)
	for col := 0; row != nil && err == nil && col < len(cells); col++ {
		name, t := d.parser.Columns[col].Name, d.binder.TypeAt(col)
		f := row.ByName[name]
		if !cells[col].IsNull() && (f.Name != "" || f.Type == "bytes") && (t.Kind != schema.Null || d.binder.Known(name)) {
			cells[col], err = debezium.ReadCell(d.binder, 0, name, cells[col], f, t)
		}
	}
	return cells, err
}

func (d *jsonDecoder) Decode(m *Message) (event *debezium.Event, err error) {
	c := change.Change{Time: new(schema.Time(m.Time.UnixMicro())), Sequence: m.Sequence}
	bySequence := d.binder.Schema.Order == schema.OrderSequence
	switch value := bytes.TrimSpace(m.Value); {
	case len(value) > 0 && string(value) != "null":
		// A stream cannot pair the two images of an update, so it drops the old row.
		if op, err := d.read(&c, value, m.Schema); err != nil || op == bind.OldRow {
			return nil, err
		}
	case d.binder.SequenceColumn == "" || !bySequence:
		c.Op = timeline.Delete
	case d.binder.DeleteColumn == "":
		return nil, errors.New(
			"a tombstone has no sequence_column to place it by: send deletes as messages, with a delete_column")
	default:
		return nil, nil //nolint:nilnil // the tombstone only follows the message that has deleted the row
	}
	if !slices.ContainsFunc(c.Values, d.inKey) && len(m.Key) > 0 {
		c.Values, err = d.appendKey(c.Values, m)
		if err != nil {
			return nil, fmt.Errorf("the message's key: %w", err)
		}
	}
	if d.binder.SequenceColumn == "" && bySequence && c.Op != timeline.Correct {
		return debezium.AtOffset(d.binder, c)
	}
	_, _, err = d.binder.Check(&c)
	return &debezium.Event{Changes: []change.Change{c}}, err
}

func (d *jsonDecoder) read(c *change.Change, value []byte, row *debezium.Schema) (bind.Operation, error) {
	cells, err := d.parse(value, row)
	if err != nil {
		return 0, err
	}
	for i, cell := range cells {
		name := d.parser.Columns[i].Name
		if cell.Kind == tabular.Nested && wrapsRow(name) && !d.binder.Known(name) {
			if _, ignored := d.binder.Renamed(name); !ignored && row != nil {
				return 0, fmt.Errorf("the row is inside %s: if Debezium wrote it, set format to debezium-avro", name)
			} else if !ignored {
				return 0, fmt.Errorf("the row is inside %s: set format to debezium, or turn off the converter's schemas", name)
			}
		}
	}
	return d.binder.ReadChange(c, cells, 0)
}

// wrapsRow reports whether an object of this name is likely to be the row, in a message that is not plain JSON.
func wrapsRow(name string) bool { return name == "payload" || name == "after" }

func (d *jsonDecoder) inKey(c change.Cell) bool {
	return slices.Contains(d.binder.Schema.Key, d.binder.Columns[c.Column])
}

// appendKey takes an object, or for a key of one column its value, as JSON or bare text.
func (d *jsonDecoder) appendKey(values []change.Cell, m *Message) ([]change.Cell, error) {
	if m.KeyFault != nil {
		return nil, m.KeyFault
	}
	key, row := m.Key, m.KeySchema
	isTyped := row != nil && len(row.Fields) == 0
	if isTyped {
		row = nil
	}
	if text := jsontext.Value(key); !text.IsValid() || text.Kind() != '{' {
		if len(d.binder.Schema.Key) > 1 {
			return nil, errors.New(
				"it must be a JSON object or an Avro record, since the dimension's key has several columns")
		}
		if !isTyped && (!text.IsValid() || text.Kind() != '"') {
			var err error
			text, err = jsontext.AppendQuote(nil, key)
			if err != nil || bytes.HasPrefix(key, []byte("Struct{")) || bytes.ContainsFunc(key, unicode.IsControl) {
				return nil, errors.New("it is not JSON, or a value as text")
			}
		}
		name, _ := jsontext.AppendQuote(nil, d.binder.Schema.Key[0])
		key = fmt.Appendf(nil, "{%s:%s}", name, []byte(text))
	}
	cells, err := d.parse(key, row)
	if err != nil {
		return nil, err
	}
	return d.binder.Values(values, cells, 0, true)
}
