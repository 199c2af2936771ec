package kafka

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"log"
	"log/slog"
	"math"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/certtest"
)

type object = map[string]any

// A fakeRegistry is franz-go's stand-in. test/interop has a real registry.
type fakeRegistry struct {
	*srfake.Registry
	types avro.SchemaCache
}

func newRegistry(t *testing.T) *fakeRegistry {
	f := &fakeRegistry{Registry: srfake.New()}
	t.Cleanup(f.Close)
	return f
}

func newAvroRig(t *testing.T, format string) (*rig, *fakeRegistry) {
	r, f := newRig(t, format), newRegistry(t)
	r.config.SchemaRegistry = &SchemaRegistry{URL: f.URL()}
	return r, f
}

func idBytes(id int) string { return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(id))) }

// add registers a schema as version 1 of a subject that is named after its id, and returns its encoder.
func (f *fakeRegistry) add(id int, text string, references ...sr.SchemaReference) func(any) string {
	f.SeedSchema(fmt.Sprint(id), 1, id, sr.Schema{Schema: text, References: references})
	s := value(f.types.Parse(text))
	return func(v any) string { return idBytes(id) + string(value(s.Encode(v))) }
}

func record(name string, fields ...string) string {
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(fields, ","))
}

func field(name, kind string) string { return fmt.Sprintf(`{"name":%q,"type":%s}`, name, kind) }

var idField, vField = field("id", `"long"`), field("v", `["null","string"]`)

func (r *rig) awaitDeadLetters(n uint64) {
	r.t.Helper()
	r.await(func(s *scdv1.SourceStatus) bool { return s.GetDeadLetters() == n })
}

func TestAvroKeysAndDeadLetters(t *testing.T) {
	r, f := newAvroRig(t, formatAvro)
	row, number, key := f.add(1, record("a", vField)), f.add(2, `"long"`), f.add(3, record("k", idField))
	whole := f.add(4, record("b", idField, vField))
	inHeaders := message(1, number(4)[5:], row(object{"v": "d"})[5:])
	stored, _ := f.GetSchema("1", 1)
	inHeaders.Headers = []kgo.RecordHeader{
		{Key: headerKeySchema, Value: []byte(idBytes(2))},
		{Key: headerValueSchema, Value: value(new(sr.ConfluentHeader).AppendEncodeGUID(nil, stored.GUID, nil))},
	}
	r.define()
	r.produceTo(0, message(1, "1", row(object{"v": "a"})), message(1, number(2), row(object{"v": "b"})),
		message(1, key(object{"id": 3}), row(object{"v": nil})), inHeaders,
		message(1, "\x00\x00\x00\x00\x63\x00\x00\x05", whole(object{"id": 5, "v": "e"})),
		message(2, number(1), ""), message(2, key(object{"id": 2}), ""),
		message(3, "1", `{"v":"json"}`), message(3, "1", "text"), message(3, "1", row(object{"v": "long"})[:8]),
		message(3, "1", number(1)), message(3, idBytes(2), row(object{"v": "x"})), message(3, "1", idBytes(0)+idBytes(1)))
	r.start()
	r.expect("1=a@1-2 2=b@1-2 3=null@1 4=d@1 5=e@1")
	causes := []string{"set format to json", "not Avro for", `field "v": it is cut off`, "no record", "key", "Apicurio"}
	for i, dead := range r.deadLetters(func(all []*kgo.Record) bool { return len(all) == len(causes) }) {
		if got := header(dead, headerError); !strings.Contains(got, causes[i]) {
			t.Errorf("got %s, want %s", got, causes[i])
		}
	}
}

func TestAvroSchemasEvolve(t *testing.T) {
	r, f := newAvroRig(t, formatAvro)
	r.newColumns, r.config.Topics[0].Timezone = schema.NewColumnsAdd, "+01:00"
	r.config.Topics[0].TimeColumn, r.config.Topics[0].DeleteColumn = "at", "gone"
	at := field("at", `{"type":"long","logicalType":"timestamp-millis"}`)
	f.add(1, `{"type":"fixed","name":"Money","size":16,"logicalType":"decimal","precision":38,"scale":2}`)
	first := f.add(2, record("a", at, vField, field("n", `"int"`), field("ratio", `"float"`), field("kept", `"bytes"`)))
	second := f.add(3, record("b", at, `{"name":"label","type":"string","aliases":["v"]}`,
		`{"name":"count","type":"long","aliases":["n"]}`, field("fee", `"Money"`), field("odd", `"double"`),
		field("seen", `{"type":"long","logicalType":"local-timestamp-micros"}`), field("zip", `"string"`),
		field("fees", `{"type":"array","items":"Money"}`),
	), sr.SchemaReference{Name: "Money", Subject: "1", Version: 1})
	deletion := f.add(4, record("c", at, field("gone", `"boolean"`)))
	fee, _ := new(big.Rat).SetString("-" + strings.Repeat("9", 36) + ".99")
	r.define()
	r.produceTo(0, message(9, "1", first(object{"at": 1000, "v": "a", "n": 1, "ratio": 0.1, "kept": []byte{255}})),
		message(9, "1", second(object{
			"at": 2000, "label": "b", "count": 1<<53 + 1, "fee": fee, "odd": math.NaN(), "seen": 1, "zip": "2025-01-01",
			"fees": []any{big.NewRat(5, 4)},
		})), message(9, "1", deletion(object{"at": 3000, "gone": true})))
	r.start()
	r.expect("1=a@1-2 1=b@2-3")
	r.expectColumns("n int=9007199254740993, ratio float=0.1, kept bytes=/w==, fee decimal(38,2)="+fee.FloatString(2)+
		", odd float=NaN, seen timestamp=1969-12-31T23:00:00.000001Z, zip string=2025-01-01, fees json=[1.25]", 0)
}

func TestAnAvroDeadLetterIsReplayed(t *testing.T) {
	r, f := newAvroRig(t, formatAvro)
	row := f.add(1, record("a", vField, field("more", `["null","int"]`)))
	r.define()
	r.feed(message(1, "1", row(object{"v": "a", "more": 7})))
	dead := r.deadLetters(func(all []*kgo.Record) bool { return len(all) == 1 })
	r.config.Topics[0].Ignore = []string{"more"}
	r.produceTo(0, message(5, "1", row(object{"v": "b"})),
		&kgo.Record{Topic: "in", Key: dead[0].Key, Value: dead[0].Value, Headers: dead[0].Headers})
	r.start()
	r.expect("1=a@1-5 1=b@5")
}

func TestDebeziumAvro(t *testing.T) {
	const unavailable = "__debezium_unavailable_value"
	r, f := newAvroRig(t, formatDebeziumAvro)
	r.order, r.newColumns, r.config.Topics[0].Timezone = schema.OrderSequence, schema.NewColumnsAdd, "+01:00"
	typed := func(name, kind, connect string) string {
		return field(name, fmt.Sprintf(`["null",{"type":%s,"connect.name":%q}]`, kind, connect))
	}
	row := record("Value", idField, vField, typed("ends", `"int"`, "io.debezium.time.Date"),
		typed("seen", `"long","logicalType":"timestamp-millis"`, "org.apache.kafka.connect.data.Timestamp"),
		typed("doc", `"string"`, "io.debezium.data.Json"),
		field("days", `["null",{"type":"array","items":{"type":"int","connect.name":"io.debezium.time.Date"}}]`))
	key := f.add(1, record("Key", idField))
	envelope := f.add(2, record("Envelope", field("before", `["null",`+row+`]`), field("after", `["null","Value"]`),
		field("source", record("Source", field("lsn", `"long"`), field("ts_ms", `"long"`))), field("op", `"string"`)))
	event := func(op string, at, id int, after any) *kgo.Record {
		return message(9, key(object{"id": id}),
			envelope(object{"op": op, "after": after, "source": object{"lsn": at, "ts_ms": 1000 * at}}))
	}
	var noDays []any
	for _, b := range []byte(unavailable) {
		noDays = append(noDays, int32(b))
	}
	moved := event("c", 5, 3,
		object{"id": 3, "v": unavailable, "ends": math.MaxInt32, "seen": 0, "doc": unavailable, "days": noDays})
	moved.Headers = []kgo.RecordHeader{{Key: headerOldKey, Value: []byte(key(object{"id": 2}))}}
	r.define()
	r.produceTo(0, event("r", 1, 1, object{"id": 1, "v": "a"}), event("t", 2, 0, nil),
		event("u", 4, 2, object{"id": 2, "v": "c", "doc": `{"a":1}`, "days": []any{1}}),
		event("c", 3, 2, object{"id": 2, "v": "b"}), event("d", 5, 2, nil), message(9, idBytes(99), ""), moved)
	r.start()
	r.expect("1=a@1-2 2=b@3-4 2=c@4-5 3=c@5")
	r.expectColumns(`ends date=9999-12-31, seen timestamp=1969-12-31T23:00:00Z, doc json={"a":1}, `+
		`days json=["1970-01-02"]`, 0)
}

func TestAvroOnATopicOfJSONIsToldTheFormat(t *testing.T) {
	for format, want := range map[string]string{formatJSON: "to avro,", formatDebezium: "to debezium-avro,"} {
		messages := []*source.Message{messageOf(message(1, "", idBytes(1)+"\x02")), messageOf(&kgo.Record{
			Value: []byte{2}, Headers: []kgo.RecordHeader{{Key: headerValueSchema, Value: []byte(idBytes(1))}},
		})}
		refuseAvro(messages, &Topic{Format: format})
		for _, m := range messages {
			if m.Fault == nil || !strings.Contains(m.Fault.Error(), want) {
				t.Errorf("got %v, want %s", m.Fault, want)
			}
		}
	}
}

func TestATopicWaitsForItsRegistry(t *testing.T) {
	r, f := newAvroRig(t, formatAvro)
	var isUp atomic.Bool
	f.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		isDown := !isUp.Load()
		if isDown {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return isDown
	})
	r.define()
	r.produceTo(0, message(1, "1", newRegistry(t).add(1, record("a", vField))(object{"v": "a"})))
	r.start()
	r.awaitError("status 503")
	isUp.Store(true)
	r.awaitError("does not have schema 1")
	f.add(1, record("a", vField))
	r.expect("1=a@1")
	r.await(func(s *scdv1.SourceStatus) bool { return s.GetError() == "" && s.GetDeadLetters() == 0 })
}

func TestAPollEndsEarlyIfItsJSONIsLarge(t *testing.T) {
	r, f := newAvroRig(t, formatAvro)
	f.add(1, record("a", field(strings.Repeat("n", 1000), `"null"`)))
	f.add(2, record("b", field("many", `{"type":"array","items":"a"}`)),
		sr.SchemaReference{Name: "a", Subject: "1", Version: 1})
	row := f.add(3, record("c", vField))
	messages := []*kgo.Record{message(1, "1", row(object{"v": "a"}))}
	for range pollJSONBytes>>20 + 1 {
		messages = append(messages, message(1, "1", idBytes(2)+string(binary.AppendVarint(nil, math.MaxInt64))))
	}
	r.config.Topics[0].DeadLetterSchemas = []string{"2"}
	r.define()
	r.produceTo(0, append(messages, message(2, "1", row(object{"v": "b"})))...)
	r.start()
	r.expect("1=a@1-2 1=b@2")
	r.awaitDeadLetters(uint64(len(messages) - 1))
}

// A poller passes messages straight to an avroReader.
type poller struct {
	*avroReader
	t *testing.T
}

func newPoller(t *testing.T, c *SchemaRegistry) poller {
	return poller{newAvroReader(value(c.client()), &Topic{Format: formatAvro}, slog.New(slog.DiscardHandler)), t}
}

// expect polls values from an offset on. want is in the error that stops the topic, or else counts the dead letters.
func (p poller) expect(want string, offset int, values ...string) {
	p.t.Helper()
	var messages []*source.Message
	for i, v := range values {
		messages = append(messages, messageOf(&kgo.Record{Offset: int64(offset + i), Value: []byte(v)}))
	}
	_, err := p.toJSON(p.t.Context(), messages)
	got := fmt.Sprint(err)
	if err == nil {
		got = fmt.Sprint("dead: ", len(slices.DeleteFunc(messages, func(m *source.Message) bool { return m.Fault == nil })))
	}
	if !strings.Contains(got, want) || strings.Contains(got, "secret") {
		p.t.Errorf("got %s, want %s", got, want)
	}
}

func TestAWrongRegistryStopsTheTopic(t *testing.T) {
	f, message := newRegistry(t), newRegistry(t).add(1, record("a", vField))(object{"v": "a"})
	other := f.add(1, record("b", idField))(object{"id": 1})
	f.SeedSchema("proto", 1, 2, sr.Schema{Schema: "message A {}", Type: sr.TypeProtobuf})
	f.SeedSchema("broken", 1, 3, sr.Schema{Schema: `{"type":"nothing"}`})
	p := newPoller(t, &SchemaRegistry{URL: f.URL()})
	p.expect("is PROTOBUF", 0, idBytes(2))
	p.expect("not valid Avro", 0, idBytes(3))
	p.expect("add 4 to dead_letter_schemas", 0, idBytes(4))
	for range 2 { // a message that is read again counts once
		p.expect("dead: 9", 0, slices.Repeat([]string{message}, maxMisfits-1)...)
	}
	for range 2 {
		p.expect("do not fit schema 1", maxMisfits, message)
	}
	p.expect("dead: 1", maxMisfits, message, other)
	p.expect("dead: 20", 100, slices.Repeat([]string{message}, 20)...)

	p = newPoller(t, &SchemaRegistry{URL: f.URL()})
	p.topic.DeadLetterSchemas = []string{"1", "4"}
	p.expect("dead: 21", 0, append(slices.Repeat([]string{message}, 20), idBytes(4))...)
	p.expect("does not have schema 5", 0, idBytes(5))
	p.topic.DeadLetterSchemas = []string{"all"}
	p.expect("dead: 2", 0, idBytes(5), idBytes(2))

	p.registry = value((&SchemaRegistry{URL: f.URL() + "/elsewhere"}).client())
	p.expect("there is no schema registry", 0, idBytes(5))
	f.Close()
	p.expect("cannot be read", 0, idBytes(5))
	p.expect("dead: 0", 0, other)
}

func TestARegistryWithTLSAndAPassword(t *testing.T) {
	authority := certtest.New(t, "authority", nil)
	own, password := certtest.New(t, "scd", authority), filepath.Join(t.TempDir(), "password")
	f := &fakeRegistry{Registry: srfake.NewRegistry(
		srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("scd:secret"))))}
	message := f.add(1, record("a", vField))(object{"v": "a"})
	server := httptest.NewUnstartedServer(f.Handler())
	server.Config.ErrorLog = log.New(t.Output(), "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{certtest.New(t, "registry", authority).Certificate},
		ClientCAs:    authority.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	}
	server.StartTLS()
	defer server.Close()
	value(0, os.WriteFile(password, []byte("old secret"), 0o600))
	c := &SchemaRegistry{URL: server.URL, User: "scd", PasswordFile: password}
	newPoller(t, c).expect("certificate", 0, message)
	c.TLS = &TLS{CAFile: authority.CertFile, CertFile: own.CertFile, KeyFile: own.KeyFile}
	p := newPoller(t, c)
	p.expect("refuses the sign-in", 0, message)
	value(0, os.WriteFile(password, []byte("secret\n"), 0o600))
	p.expect("dead: 0", 0, message)
}

func TestASlowRegistryStopsTheTopic(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	p := newPoller(t, &SchemaRegistry{URL: server.URL})
	p.registry.timeout = time.Millisecond
	p.expect("has not answered within", 0, idBytes(1))
}

func TestTheCacheOfSchemasIsBounded(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = fmt.Fprintf(w, `{"schema":%q}`, record("a"))
	}))
	defer server.Close()
	p := newPoller(t, &SchemaRegistry{URL: server.URL})
	for id := range cachedSchemas + 5 {
		p.expect("dead: 0", 0, idBytes(id+1), idBytes(id+1))
	}
	if len(p.schemas) != cachedSchemas || requests.Load() != cachedSchemas+5 || p.bytes != cachedSchemas*len(record("a")) {
		t.Error(len(p.schemas), requests.Load(), p.bytes)
	}
}

func TestBadRegistryConfigs(t *testing.T) {
	for want, registry := range map[string]*SchemaRegistry{
		"needs kafka.schema_registry": nil,
		"such as https":               {URL: "scd:secret@127.0.0.1"},
		"no user or password":         {URL: "http://scd:secret@127.0.0.1"},
		"starts with https":           {URL: "http://127.0.0.1", TLS: &TLS{}},
		"set together":                {URL: "http://127.0.0.1", User: "scd"},
		"no such file":                {URL: "http://127.0.0.1", User: "scd", PasswordFile: "missing"},
	} {
		_, err := New(&Config{
			Brokers: []string{"127.0.0.1:1"}, SchemaRegistry: registry,
			Topics: []Topic{{Topic: "a", Dimension: "d", Format: formatAvro}},
		}, slog.Default())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
