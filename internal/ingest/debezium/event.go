// Package debezium reads Debezium's change events, as Kafka Connect's JSON converter writes them. Package avro gives
// events in Avro that form. Fatal errors (see bind.IsFatal) hold no value of any row, so they can be logged.
//
// A Decoder reads each message alone. A Sequencer then works out what depends on the key's other changes: the event's
// position among them, the row that it deletes, and the values that it leaves out.
package debezium

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/quote"
)

// An envelope is a message. With a schema, the other fields are in the payload.
type envelope struct {
	Schema  jsontext.Value `json:"schema"`
	Payload jsontext.Value `json:"payload"`

	Op     string         `json:"op"`
	Before jsontext.Value `json:"before"`
	After  jsontext.Value `json:"after"`
	Source source         `json:"source"`
	Millis int64          `json:"ts_ms"`
}

func isNull(v []byte) bool { return len(v) == 0 || string(v) == "null" }

// open returns nil for a tombstone.
func open(message []byte) (e *envelope, err error) {
	message = bytes.TrimSpace(message)
	if len(message) > 0 {
		err = json.Unmarshal(message, &e)
	}
	if err == nil && e != nil && e.Op == "" && len(e.Payload) > 0 {
		outer := *e
		err = json.Unmarshal(outer.Payload, &e)
		if e != nil {
			e.Schema = outer.Schema
		}
	}
	if mismatch, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, fmt.Errorf("it is not a Debezium event: there is an unexpected value at %s",
			quote.Text(string(mismatch.JSONPointer)))
	} else if err != nil {
		return nil, tabular.InvalidJSON(err)
	}
	return e, nil
}

// IsEvent reports whether a JSON record has the form of an event.
func IsEvent(message []byte) bool {
	e, err := open(message)
	return err == nil && e != nil && len(e.Op) == 1 && (len(e.Before) > 0 || len(e.After) > 0 || e.Source.Connector != "")
}

// A Message is a line of a file, or a record of a topic.
type Message struct {
	Value []byte
	Line  int
	// Key is the record's. When a primary key changes, Debezium sends a delete with the header NewKey, and then a
	// create with the header OldKey.
	Key, OldKey, NewKey []byte
	// Schema and KeySchema are set if the value and the key came as Avro. For an event, Schema is that of its rows.
	// A key that is no record has a KeySchema without fields.
	Schema, KeySchema *Schema
}

// An Event is what a message does. It is ready to be applied once a Sequencer has placed it.
type Event struct {
	// Changes has two changes if the key has changed. It is empty if applying the event again would undo a later one.
	Changes  []change.Change
	Truncate *engine.Sweep
	Line     int

	binder *bind.Binder
	at     position
	time   schema.Time
	table  string
	// key and cells are those of the row that the event writes, if it writes one.
	key    schema.Key
	cells  schema.Cells
	values []change.Cell
	// former is the key that the event deletes, if any. If search is set, former is yet to be confirmed.
	former schema.Key
	search *search
	before []tabular.Cell
	// unavailable names the columns that a create or an update has left out.
	unavailable []string
	isCreate    bool
	// oldKey is the key that a create's row had before. precedesCreate is set on the delete of that key.
	oldKey         schema.Key
	precedesCreate bool
}

// Compare orders two events by their places in the log.
func (e *Event) Compare(other *Event) int {
	return cmp.Or(cmp.Compare(e.at.sequence, other.at.sequence), cmp.Compare(e.at.lsn, other.at.lsn))
}

// A Decoder reads the messages of one load or topic, in their order.
type Decoder struct {
	Progress
	Tables

	objects tabular.Objects
	binder  *bind.Binder
	line    int
	// fields are those of the last schema.
	schema *string
	fields map[string]*Field
}

// Use sets the binder. It must be new, or have been used only by a Decoder on the same messages.
func (d *Decoder) Use(b *bind.Binder) {
	b.LocalEpochs = true
	d.binder, d.objects = b, tabular.Objects{}
}

// Decode returns nil for a message that changes nothing, such as a tombstone or an event of another table.
func (d *Decoder) Decode(m Message) (*Event, error) {
	d.line = m.Line
	e, err := open(m.Value)
	if err != nil || e == nil || e.Op == "m" { // a message that was written to the log, of no table
		return nil, err
	}
	if e.Op == "" {
		return nil, errors.New("it is not a Debezium event: it has no op")
	}
	at := e.time()
	if at == nil {
		return nil, errors.New("the event has no ts_ms")
	}
	event := &Event{Line: m.Line, binder: d.binder, time: *at, table: e.Source.table(), isCreate: e.Op == "c"}
	var badPosition error
	event.at, badPosition = d.position(&e.Source, baseAt(d.binder.Resets, *at))
	taken, err := d.accepts(&e.Source, d.binder.Settings)
	if err != nil || !taken {
		return nil, err
	}
	if err := cmp.Or(badPosition, d.useSchema(m.Schema, e.Schema)); err != nil {
		return nil, err
	}
	switch e.Op {
	case "t":
		err = d.truncate(event)
	case "d":
		err = d.remove(event, e, m)
	case "c", "r", "u":
		err = d.write(event, e, m)
	default:
		err = fmt.Errorf("the op %s is not one of r, c, u, d, t", quote.Text(e.Op))
	}
	if err != nil {
		return nil, err
	}
	return event, nil
}

// AtOffset returns the event for a plain change, whose sequence is its offset in a partition.
func AtOffset(b *bind.Binder, c change.Change) (*Event, error) {
	key, cells, err := b.Check(&c)
	if err != nil {
		return nil, err
	}
	e := &Event{binder: b, time: *c.Time, at: position{kind: offset, sequence: c.Sequence, high: c.Sequence}}
	if c.Op == timeline.Delete {
		e.former = key
	} else {
		e.key, e.cells, e.values = key, cells, c.Values
	}
	return e, e.at.raise(baseAt(b.Resets, e.time))
}

// time returns when the change happened. It uses the connector's clock where the source has none, as in MySQL's
// snapshots.
func (e *envelope) time() *schema.Time {
	const far = int64(schema.Forever / 1000)
	if micros := cmp.Or(e.Source.Micros, 1000*max(-far, min(far, cmp.Or(e.Source.Millis, e.Millis)))); micros != 0 {
		return new(schema.Time(micros))
	}
	return nil
}

func (d *Decoder) truncate(event *Event) error {
	if len(d.binder.Shards) > 0 {
		return fmt.Errorf("the shard %s was truncated, and a truncate would empty the dimension: delete that shard's keys",
			quote.Text(event.table))
	}
	event.Truncate = &engine.Sweep{Time: &event.time, Sequence: event.at.commit()}
	return d.binder.CheckTime(&event.time)
}

// keyOf returns "" unless every part of the key is among cells.
func (d *Decoder) keyOf(cells []tabular.Cell, event *Event) (schema.Key, error) {
	values, err := d.binder.Values(nil, cells, event.Line, true)
	parts := 0
	for _, v := range values {
		if v.Value.Kind != schema.Null {
			parts++
		}
	}
	if err != nil || parts < len(d.binder.Schema.Key) {
		return "", err
	}
	key, _, err := d.binder.Check(&change.Change{Op: timeline.Delete, Time: &event.time, Values: values})
	return key, err
}

func (d *Decoder) remove(event *Event, e *envelope, m Message) (err error) {
	event.precedesCreate = len(m.NewKey) > 0 || e.Source.Serial == "1"
	event.before, _, err = d.image(e.Before, d.fields)
	if err != nil {
		return err
	}
	event.former, err = d.keyOf(event.before, event)
	if err != nil {
		return err
	}
	if event.former == "" {
		cells, err := d.keyImage(m.Key)
		if err != nil {
			return err
		}
		event.former, err = d.keyOf(cells, event)
		if err != nil || event.former != "" {
			return err
		}
	}
	if e.Source.isPostgres() {
		event.search = d.searchBefore(event, e.Before, m.Key)
	}
	if event.former == "" && event.search == nil {
		return errors.New("the delete has no key: give the source's table a primary key, or REPLICA IDENTITY FULL")
	}
	return d.binder.CheckTime(&event.time)
}

// unwrapKey returns a message's key without its schema, and the fields to read it by.
func (d *Decoder) unwrapKey(key []byte) ([]byte, map[string]*Field) {
	var wrapped struct {
		Schema  Field          `json:"schema"`
		Payload jsontext.Value `json:"payload"`
	}
	if json.Unmarshal(key, &wrapped) == nil && wrapped.Schema.Type != "" {
		return wrapped.Payload, wrapped.Schema.byName()
	}
	return key, d.fields
}

func (d *Decoder) keyImage(key []byte) ([]tabular.Cell, error) {
	cells, _, err := d.image(d.unwrapKey(key))
	if err != nil {
		return nil, fmt.Errorf("the message's key: %w", err)
	}
	return cells, nil
}

func (d *Decoder) write(event *Event, e *envelope, m Message) error {
	if isNull(e.After) {
		return errors.New("the event has no after")
	}
	after, unavailable, err := d.image(e.After, d.fields)
	if err != nil {
		return err
	}
	before, _, err := d.image(e.Before, d.fields)
	if err != nil {
		return err
	}
	for _, col := range unavailable {
		if col < len(before) && !before[col].IsNull() && before[col].Text != "" {
			after[col] = before[col]
		} else if e.Op != "r" {
			event.unavailable = append(event.unavailable, d.binder.Target(d.objects.Columns[col].Name))
		}
	}
	event.values, err = d.binder.Values(nil, after, event.Line, false)
	if err != nil {
		return err
	}
	event.key, event.cells, err = d.binder.Check(&change.Change{Time: &event.time, Values: event.values})
	if err != nil {
		return err
	}
	former, err := d.keyOf(before, event)
	if err != nil {
		return fmt.Errorf("in before: %w", err)
	}
	event.before = before
	if former != event.key {
		event.former = former
	}
	switch {
	case event.isCreate && len(event.unavailable) > 0:
		// If the header cannot be read, the delete at the same position still tells the old key.
		cells, _ := d.keyImage(m.OldKey)
		event.oldKey, _ = d.keyOf(cells, event)
	case e.Op != "u" || !e.Source.isPostgres():
	case former == "":
		event.search = d.searchAfter(event, after, m.Key)
	case former != event.key:
		event.search = d.searchBefore(event, e.Before, m.Key)
	}
	return nil
}
