package debezium

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/bind"
)

func newDecoder(typeName string) *Decoder {
	t, _ := schema.ParseType(typeName)
	s, _ := schema.Define(schema.Definition{Name: "d", Key: []string{"id"}, Columns: []schema.Column{
		{Name: "id", Type: schema.Type{Kind: schema.Int}, SCD: 2}, {Name: "v", Type: t, SCD: 2},
	}})
	settings, _ := bind.NewSettings(bind.Mapping{}, bind.Flag)
	b, d := bind.New(s, settings), &Decoder{}
	b.Warn = func(int, string) {}
	d.Use(b)
	return d
}

func eventWith(field, value string) string {
	payload := fmt.Sprintf(`{"op":"u","after":{"id":1,"v":%s},"source":{"ts_ms":1,"lsn":1}}`, value)
	if field == "" {
		return payload
	}
	return fmt.Sprintf(`{"schema":{"fields":[{"field":"after","fields":[{"field":"v",%s}]}]},"payload":%s}`,
		field, payload)
}

var encodings = []struct{ kind, field, value, want string }{
	{"decimal(6,2)", `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`,
		`"+y4="`, "-12.34"},
	{"decimal(6,3)", `"type":"struct","name":"io.debezium.data.VariableScaleDecimal"`,
		`{"scale":1,"value":"BNI="}`, "123.4"},
	{"decimal(6,2)", `"type":"string"`, `"1234"`, "1234"},
	{"decimal(6,2)", "", `"12.34"`, "12.34"},
	{"decimal(6,2)", "", `"1234"`, "error"},
	{"date", `"type":"int32","name":"io.debezium.time.Date"`, "-719162", "0001-01-01"},
	{"date", "", "0", "1970-01-01"},
	{"timestamp", `"type":"int64","name":"io.debezium.time.Timestamp"`, "-1", "1969-12-31T23:59:59.999Z"},
	{"timestamp", `"type":"int64","name":"io.debezium.time.NanoTimestamp"`, "1999", "1970-01-01T00:00:00.000001Z"},
	{"timestamp", `"type":"string","name":"io.debezium.time.ZonedTimestamp"`,
		`"2025-01-01T01:00:00+01:00"`, "2025-01-01T00:00:00Z"},
	{"timestamp", "", "1735689600000000", "2025-01-01T00:00:00Z"},
	{"timestamp", "", "5", "error"},
	{"string", `"type":"int64","name":"io.debezium.time.MicroTime"`, "3723000001", "01:02:03.000001"},
	{"json", `"type":"string","name":"io.debezium.data.Json"`, `"{\"a\": 1}"`, `{"a":1}`},
	{"string", "", `"__debezium_unavailable_value"`, "absent"},
	{"bytes", "", `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`, "absent"},
	{"json", "", `["__debezium_unavailable_value"]`, "absent"},
	{"string", "", "null", "null"},
	{"int", `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"-2"}`, `"DA=="`, "1200"},
	{"timestamp", "", "253402214400000", "9999-12-31T00:00:00Z"},
	{"timestamp", `"type":"string","name":"io.debezium.time.ZonedTimestamp"`, `"-infinity"`, "0001-01-01T00:00:00Z"},
	{"timestamp", "", "9223372036825200000", "9999-12-31T23:59:59.999999Z"},
	{"date", `"type":"int32","name":"io.debezium.time.Date"`, "-2147472692", "9999-12-31"},
	{"string", `"type":"int64","name":"io.debezium.time.MicroTimestamp"`, "-9223372036832400000", "-infinity"},
}

func TestEncodings(t *testing.T) {
	for _, c := range encodings {
		d, got := newDecoder(c.kind), "absent"
		e, err := d.Decode(Message{Value: []byte(eventWith(c.field, c.value))})
		if err != nil {
			got = "error"
		} else if values := e.values; len(values) == 2 {
			v, _ := d.binder.Schema.Columns[1].Type.Parse(values[1].Value)
			got = v.String()
		}
		if got != c.want {
			t.Errorf("%s %s: got %s (%v), want %s", c.kind, c.value, got, err, c.want)
		}
	}
}

func TestSequencesRiseWithTheLog(t *testing.T) {
	for _, sources := range [][]string{
		{`"file":"b.000009","pos":4000000000,"row":0`, `"file":"b.000009","pos":4000000000,"row":1`,
			`"file":"b.000010","pos":4,"row":0`},
		// The second was under way when the snapshot was taken.
		{`"lsn":500,"snapshot":"true"`, `"lsn":400,"sequence":"[null,\"400\"]"`,
			`"lsn":450,"sequence":"[\"600\",\"450\"]"`, `"lsn":700`},
		{`"commit_lsn":"00000027:00000758:0005"`, `"commit_lsn":"00000027:00000759:0001"`},
	} {
		d, last := newDecoder("int"), uint64(0)
		for _, source := range sources {
			e, err := d.Decode(Message{Value: fmt.Appendf(nil, `{"op":"c","ts_ms":1,"after":{"id":1},"source":{%s}}`, source)})
			if err != nil || e.at.sequence <= last {
				t.Fatalf("%s: %+v after %d, %v", source, e, last, err)
			}
			last = e.at.sequence
		}
	}
}

// Whatever is decoded is a change that the engine takes.
func FuzzDecode(f *testing.F) {
	for _, c := range encodings {
		f.Add(eventWith(c.field, c.value), `{"id":1}`)
		f.Add(strings.NewReplacer(`"u"`, `"d"`, `"after":`, `"before":`).Replace(eventWith(c.field, c.value)),
			`{"schema":{"type":"struct"},"payload":{"id":1}}`)
	}
	f.Fuzz(func(t *testing.T, message, key string) {
		for _, kind := range []string{"string", "decimal(6,2)", "float", "date", "timestamp", "json", "bytes"} {
			d := newDecoder(kind)
			_, _, _ = (&Sampler{Settings: d.binder.Settings}).Sample(Message{Value: []byte(message)})
			e, _ := d.Decode(Message{Value: []byte(message), Key: []byte(key)})
			if e == nil {
				continue
			}
			var log Sequencer
			log.Begin(d.binder.Schema, d.binder.Settings, nil, 0)
			err := cmp.Or(log.Prepare(t.Context(), []*Event{e}), log.Place(t.Context(), e, true))
			for i := 0; i < len(e.Changes) && err == nil; i++ {
				if _, _, err := d.binder.Check(&e.Changes[i]); err != nil {
					t.Error(err)
				}
			}
		}
	})
}
