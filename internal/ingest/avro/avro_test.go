package avro

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/avro"
)

func parse(t testing.TB, texts ...string) *Schema {
	t.Helper()
	s, err := Parse(texts, false)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// wire encodes numbers as longs and strings with their lengths. Bytes stay as they are.
func wire(parts ...any) (b []byte) {
	for _, part := range parts {
		switch part := part.(type) {
		case int:
			b = binary.AppendVarint(b, int64(part))
		case string:
			b = append(binary.AppendVarint(b, int64(len(part))), part...)
		default:
			b, _ = binary.Append(b, binary.LittleEndian, part)
		}
	}
	return b
}

func logical(kind, name, more string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q%s}`, kind, name, more)
}

func connect(kind, name, more string) string {
	return fmt.Sprintf(`{"type":%q,"connect.name":%q%s}`, kind, name, more)
}

func recordOf(kind string) string {
	return `{"type":"record","name":"r","fields":[{"name":"v","type":` + kind + `}]}`
}

func TestTypes(t *testing.T) {
	const nines = "\x4b\x3b\x4c\xa8\x5a\x86\xc4\x7a\x09\x8a\x22\x3f\xff\xff\xff\xff" // 38 of them
	for _, c := range []struct {
		kind           string
		data           []byte
		want, declared string
	}{
		{`"long"`, wire(math.MinInt64), `-9223372036854775808`, "int"},
		{`"boolean"`, wire(true), `true`, "bool"},
		{`"float"`, wire(float32(0.1)), `0.1`, "float"},
		{`"float"`, wire(float32(math.Inf(1))), `"Infinity"`, "float"},
		{`"double"`, wire(math.Inf(-1)), `"-Infinity"`, "float"},
		{`"double"`, wire(math.NaN()), `"NaN"`, "float"},
		{`"string"`, wire("é\"\n"), `"é\"\n"`, "string"},
		{`"bytes"`, wire("\x00\xff"), `"AP8="`, "bytes"},
		{`{"type":"fixed","name":"f","size":2}`, []byte{0, 255}, `"AP8="`, "bytes"},
		{`{"type":"enum","name":"e","symbols":["A","B"]}`, wire(1), `"B"`, "string"},
		{logical("bytes", "decimal", `,"precision":38,"scale":2`), wire(nines), strings.Repeat("9", 36) + ".99",
			"decimal(38,2)"},
		{logical("fixed", "decimal", `,"name":"f","size":2,"precision":4`), []byte{255, 251}, `-5`, "decimal(4,0)"},
		{logical("bytes", "decimal", `,"precision":50,"scale":1`), wire("\x0c"), `1.2`, "string"},
		{logical("bytes", "big-decimal", ""), wire(string(wire("\x0c", 3))), `0.012`, "decimal(38,18)"},
		{logical("int", "date", ""), wire(-1), `"1969-12-31"`, "date"},
		{logical("int", "time-millis", ""), wire(1500), `"00:00:01.5"`, "string"},
		{logical("long", "time-micros", ""), wire(1), `"00:00:00.000001"`, "string"},
		{logical("long", "timestamp-millis", ""), wire(-1), `"1969-12-31T23:59:59.999Z"`, "timestamp"},
		{logical("long", "timestamp-micros", ""), wire(1), `"1970-01-01T00:00:00.000001Z"`, "timestamp"},
		{logical("long", "timestamp-nanos", ""), wire(1), `"1970-01-01T00:00:00.000000001Z"`, "timestamp"},
		{logical("long", "local-timestamp-millis", ""), wire(1), `"1970-01-01T00:00:00.001"`, "timestamp"},
		{logical("long", "local-timestamp-micros", ""), wire(1), `"1970-01-01T00:00:00.000001"`, "timestamp"},
		{logical("long", "local-timestamp-nanos", ""), wire(1), `"1970-01-01T00:00:00.000000001"`, "timestamp"},
		{logical("fixed", "uuid", `,"name":"f","size":16`), []byte(nines), `"4b3b4ca8-5a86-c47a-098a-223fffffffff"`,
			"string"},
		{logical("fixed", "duration", `,"name":"f","size":12`), wire([]uint32{14, 3, 1500}), `"P1Y2M3DT1.500S"`, "string"},
		{logical("string", "date", ""), wire("soon"), `"soon"`, "string"},
		{logical("long", "unheard-of", ""), wire(1), `1`, "int"},
		{`["null",` + logical("int", "date", "") + `]`, wire(1, 1), `"1970-01-02"`, "date"},
		{`["int","null","long"]`, wire(1), `null`, "int"},
		{`["int","float"]`, wire(0, 7), `7`, "float"},
		{`["string",` + logical("int", "date", "") + `]`, wire(1, 1), `"1970-01-02"`, "json"},
		{`{"type":"map","values":"int"}`, wire(1, "a", 1, -1, 3, "b", 2, 0), `{"a":1,"b":2}`, "json"},
		{connect("long", "io.debezium.time.MicroTimestamp", ""), wire(1), `"1970-01-01T00:00:00.000001"`, "timestamp"},
		{connect("long", "org.apache.kafka.connect.data.Timestamp", ""), wire(0), `"1970-01-01T00:00:00Z"`, "timestamp"},
		{connect("string", "io.debezium.time.ZonedTimestamp", ""), wire("infinity"), `"infinity"`, "timestamp"},
		{connect("string", "io.debezium.data.Json", ""), wire(`{"a":1}`), `{"a":1}`, "json"},
		{connect("long", "shop.Date", ""), wire(1), `1`, "int"},
		{connect("bytes", "org.apache.kafka.connect.data.Decimal",
			`,"logicalType":"decimal","precision":64,"scale":-2,"connect.parameters":{"scale":"-2"}`),
			wire("\x0c"), `1200`, "decimal(38,0)"},
		{connect("record", "io.debezium.data.VariableScaleDecimal",
			`,"name":"d","fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]`),
			wire(1, "\x0c"), `1.2`, "decimal(38,18)"},
	} {
		inside, err := parse(t, `{"type":"array","items":`+c.kind+`}`).Decode(wire(1, c.data, 0), false)
		if got := string(inside.JSON); err != nil || got != "["+c.want+"]" {
			t.Errorf("%s: got %s, %v; want %s", c.kind, got, err, c.want)
		}
		row, err := parse(t, recordOf(c.kind)).Decode(c.data, false)
		if got := row.Row.ByName["v"].Declared().String(); err != nil || got != c.declared {
			t.Errorf("%s: the type is %s, %v; want %s", c.kind, got, err, c.declared)
		}
	}
}

func TestANullStaysNullWhateverTheDefault(t *testing.T) {
	s := parse(t, `{"type":"record","name":"r","fields":[
		{"name":"tier","type":[{"type":"string","connect.default":"basic"},"null"],"default":"basic"},
		{"name":"misfit","type":"string","default":null}]}`)
	v, err := s.Decode(wire(1, `"default":`), false)
	if string(v.JSON) != `{"tier":null,"misfit":"\"default\":"}` || err != nil || v.Row.ByName["tier"].Default != "basic" {
		t.Errorf("%s, %v", v.JSON, err)
	}
	if got := s.DefaultedColumns(false); !slices.Equal(got, []string{"tier"}) {
		t.Error(got)
	}
}

func TestAUnionOfReferencedRecords(t *testing.T) {
	s := parse(t, `{"type":"enum","name":"shop.Tier","symbols":["A"]}`,
		`{"type":"record","name":"Made","namespace":"shop","fields":[{"name":"tier","type":"Tier"}]}`,
		`{"type":"record","name":"Moved","fields":[{"name":"to","type":"shop.Tier"},{"name":"via","type":["null","Moved"]}]}`,
		`["shop.Made","Moved"]`)
	v, err := s.Decode(wire(1, 0, 1, 0, 0), false)
	if string(v.JSON) != `{"to":"A","via":{"to":"A","via":null}}` || err != nil || v.Row.ByName["to"] == nil {
		t.Errorf("%s, %v", v.JSON, err)
	}
}

func TestBadValues(t *testing.T) {
	// Each level doubles the JSON, and none takes a byte.
	doubling := `{"type":"record","name":"r0","fields":[]}`
	for i := range 60 {
		doubling = fmt.Sprintf(
			`{"type":"record","name":"r%d","fields":[{"name":"a","type":%s},{"name":"b","type":"r%d"}]}`, i+1, doubling, i)
	}
	for _, c := range []struct {
		kind string
		data []byte
		want string
	}{
		{`"long"`, nil, `field "v": it is cut off`},
		{`"long"`, wire(1, 1), "1 bytes are left"},
		{`"long"`, slices.Repeat([]byte{255}, 11), "more than 64 bits"},
		{`"int"`, wire(1 << 31), "more than 32 bits"},
		{`"boolean"`, []byte{2}, "neither 0 nor 1"},
		{`"string"`, wire(math.MaxInt64), "cut off"},
		{`"bytes"`, wire(-1), "negative"},
		{`"string"`, wire("\xff"), "not UTF-8"},
		{`["null","int"]`, wire(2), "none of the 2 branches"},
		{`{"type":"enum","name":"e","symbols":["A"]}`, wire(-1), "none of the 1 symbols"},
		{`{"type":"array","items":"int"}`, wire(math.MaxInt64, 1), "cut off"},
		{`{"type":"array","items":"null"}`, wire(math.MinInt64, 0), "larger than the limit"},
		{doubling, nil, "larger than the limit"},
		{`["null","r"]`, slices.Repeat(wire(1), 100_000), "nested deeper"},
		{`"r"`, nil, "nested deeper"},
		{logical("bytes", "big-decimal", ""), wire("\x08"), "in a big-decimal"},
		{`{"type":"array","items":` + logical("long", "time-micros", "") + `}`, wire(1, math.MaxInt64, 0), "too large"},
	} {
		v, err := parse(t, recordOf(c.kind)).Decode(c.data, false)
		if err == nil || !strings.Contains(err.Error(), c.want) || len(v.JSON) > 2*baseBytes {
			t.Errorf("%.80s: got %d bytes and %v, want %s", c.kind, len(v.JSON), err, c.want)
		}
	}
}

const mixed = `{"type":"record","name":"r","fields":[
	{"name":"id","type":"long"},{"name":"name","type":["null","string"]},{"name":"ok","type":"boolean"},
	{"name":"tier","type":{"type":"enum","name":"e","symbols":["A","B"]}},
	{"name":"parts","type":{"type":"array","items":["int","r"]}}]}`

func sample(t testing.TB) []byte {
	inner := map[string]any{"id": 2, "name": nil, "ok": false, "tier": "A", "parts": []any{}}
	data, err := avro.MustParse(mixed).Encode(
		map[string]any{"id": 1 << 60, "name": "Zoë", "ok": true, "tier": "B", "parts": []any{int32(7), inner}})
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Whatever a damaged message is read as, the library reads the same.
func TestDamagedValuesAgreeWithTheLibrary(t *testing.T) {
	ours, theirs, whole, random := parse(t, mixed), avro.MustParse(mixed), sample(t), rand.New(rand.NewPCG(1, 2))
	accepted := 0
	for range 5000 {
		data := slices.Clone(whole[:len(whole)-random.IntN(4)/3*random.IntN(len(whole))])
		data[random.IntN(len(data))] ^= 1 << random.IntN(8)
		got, err := ours.Decode(data, false)
		if err != nil {
			continue
		}
		accepted++
		var value any
		rest, err := theirs.Decode(data, &value)
		want, _ := theirs.EncodeJSON(value)
		_, _ = (*jsontext.Value)(&want).Format(), (*jsontext.Value)(&got.JSON).Format()
		if err != nil || len(rest) > 0 || string(got.JSON) != string(want) {
			t.Fatalf("%x: got %s, want %s, %v", data, got.JSON, want, err)
		}
	}
	if accepted < 500 {
		t.Error("too few were read:", accepted)
	}
}

func BenchmarkDecode(b *testing.B) {
	s, data := parse(b, mixed), sample(b)
	for b.Loop() {
		if _, err := s.Decode(data, false); err != nil {
			b.Fatal(err)
		}
	}
}
