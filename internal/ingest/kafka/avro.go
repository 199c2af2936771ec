package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/scd/scd/internal/ingest/avro"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// The headers that have a schema's id, if the key or the value does not start with it.
const (
	headerKeySchema   = "__key_schema_id"
	headerValueSchema = "__value_schema_id"
)

const (
	// These bound the schemas that a topic keeps, by their number and by the size of their texts.
	cachedSchemas = 1000
	cachedBytes   = 16 << 20
	// pollJSONBytes is how much JSON ends a poll early, since Avro can be far smaller.
	pollJSONBytes = 64 << 20
	// maxMisfits is how many messages stop a topic, if no message has ever fitted their schema.
	maxMisfits = 10
)

// An avroReader turns the keys and values of one topic into JSON.
//
// It must tell a bad message, which is a dead letter, from a wrong registry, which would make dead letters of all. A
// wrong registry lacks an id, or has another schema under it. So the topic waits for an id that the registry lacks,
// and for a schema that several messages do not fit and none does.
type avroReader struct {
	registry *registry
	topic    *Topic
	log      *slog.Logger

	schemas map[string]*writerSchema // by id
	bytes   int
	// These are of the poll at hand: the schemas that could not be had, the one that has reached maxMisfits, and the
	// size of the JSON.
	failures map[string]error
	doubted  *writerSchema
	written  int
}

type writerSchema struct {
	// Schema is nil if it is to be fetched again, since the registry may have been mended.
	*avro.Schema
	id    string
	bytes int
	// hasFitted is set once a message has been read. Until then, misfits has the partitions and offsets of the others.
	hasFitted bool
	misfits   map[[2]int64]bool
}

func newAvroReader(r *registry, t *Topic, log *slog.Logger) *avroReader {
	return &avroReader{registry: r, topic: t, log: log, schemas: map[string]*writerSchema{}}
}

// toJSON returns how many of the messages it has turned into JSON, or given a Fault. The others must come again.
func (a *avroReader) toJSON(ctx context.Context, messages []*source.Message) (n int, _ error) {
	a.failures, a.doubted, a.written = map[string]error{}, nil, 0
	for ; n < len(messages) && a.written < pollJSONBytes; n++ {
		m := messages[n]
		if !m.IsMarker {
			m.Fault = a.read(ctx, m)
		}
		if bind.IsFatal(m.Fault) {
			return 0, fmt.Errorf("partition %d, offset %d: %w", m.Partition, m.Offset, m.Fault)
		}
	}
	if s := a.doubted; s != nil && !s.hasFitted {
		s.Schema = nil
		return 0, a.stopAt(s.id, fmt.Errorf("%d or more messages do not fit schema %s of the registry at %s, and none does",
			maxMisfits, s.id, a.registry.url))
	}
	return n, nil
}

func (a *avroReader) read(ctx context.Context, m *source.Message) error {
	r, isEvent := recordOf(m), a.topic.hasEvents()
	if id, data := splitID(r, headerValueSchema, r.Value); id != "" {
		value, err := a.decode(ctx, m, id, data, isEvent)
		switch {
		case err != nil:
			return err
		case value.Row == nil && string(value.JSON) != "null" && !isEvent:
			return fmt.Errorf("it is no record, by schema %s", id)
		}
		m.Value, m.Schema = value.JSON, value.Row
	} else if len(r.Value) > 0 {
		return a.notAvro(r)
	} else if isEvent {
		return nil // a tombstone changes nothing
	}
	if id, data := splitID(r, headerKeySchema, r.Key); id != "" {
		key, err := a.decode(ctx, m, id, data, false)
		switch {
		case err != nil && isEvent:
			return fmt.Errorf("the message's key: %w", err)
		case err != nil:
			// A key that only looks like Avro, such as a number in 8 bytes, may never be needed.
			m.KeyFault = err
		case string(key.JSON) == "null":
			m.Key = nil
		default:
			m.Key, m.KeySchema = key.JSON, cmp.Or(key.Row, noFields)
		}
	}
	// Connect writes headers as text, unless its header.converter is Avro's.
	if id, data := splitID(r, "", m.OldKey); id != "" && isEvent {
		key, err := a.decode(ctx, m, id, data, false)
		if err != nil {
			return fmt.Errorf("the header %s: %w", headerOldKey, err)
		}
		m.OldKey = key.JSON
	}
	return nil
}

var noFields = debezium.NewSchema(nil)

// splitID returns the id of the schema of a key or a value, and the Avro itself. The id is "" if there is none.
func splitID(r *kgo.Record, idHeader string, data []byte) (id string, rest []byte) {
	var format sr.ConfluentHeader
	number, rest, err := format.DecodeID(data)
	for _, h := range r.Headers {
		if h.Key == idHeader && idHeader != "" && data != nil {
			number, id, _, err = format.DecodeIDOrGUID(h.Value)
			rest = data
		}
	}
	if err == nil && number > 0 && number <= math.MaxInt32 {
		id = strconv.Itoa(number)
	}
	return id, rest
}

func (a *avroReader) notAvro(r *kgo.Record) error {
	isApicurios := slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool {
		return strings.HasPrefix(h.Key, "apicurio.value.")
	})
	switch {
	case isApicurios || (len(r.Value) > 8 && bytes.HasPrefix(r.Value, make([]byte, 5))):
		return errors.New("it has no schema's id in Confluent's form: if Apicurio's serializer wrote it, " +
			"set as-confluent to true, use-id to contentId and headers.enabled to false")
	case r.Value[0] == '{' && jsontext.Value(r.Value).IsValid() && a.topic.hasEvents():
		return errors.New("it is JSON, and not Avro: if all messages are, set format to " + formatDebezium)
	case r.Value[0] == '{' && jsontext.Value(r.Value).IsValid():
		return errors.New("it is JSON, and not Avro: if all messages are, set format to " + formatJSON)
	}
	return errors.New("it is not Avro for a schema registry: it has no schema's id at its start or in a header")
}

// refuseAvro gives a Fault to the messages in Avro of a topic whose format is not.
func refuseAvro(messages []*source.Message, t *Topic) {
	format := formatAvro
	if t.hasEvents() {
		format = formatDebeziumAvro
	}
	for _, m := range messages {
		startsWithID := len(m.Value) > 4 && m.Value[0] == 0
		hasHeader := len(m.Value) > 0 && header(recordOf(m), headerValueSchema) != ""
		if !m.IsMarker && (startsWithID || (hasHeader && !jsontext.Value(m.Value).IsValid())) {
			m.Fault = fmt.Errorf("it is not JSON, and looks like Avro or Protobuf for a schema registry: "+
				"for Avro, set format to %s, and kafka.schema_registry", format)
		}
	}
}

// decode returns a fatal error if the topic must wait.
func (a *avroReader) decode(
	ctx context.Context, m *source.Message, id string, data []byte, isEvent bool,
) (avro.Value, error) {
	s, err := a.schema(ctx, id)
	if _, isUnusable := errors.AsType[unusableError](err); isUnusable {
		return avro.Value{}, a.stopAt(id, err)
	} else if err != nil {
		return avro.Value{}, bind.Fatal(err)
	}
	value, err := s.Decode(data, isEvent)
	a.written += len(value.JSON)
	if err != nil {
		// The key of a plain message that has a value may be in any encoding.
		mayBeOther := m.Schema != nil && !a.topic.hasEvents()
		if !s.hasFitted && !mayBeOther && a.waitsFor(id) {
			s.misfits[[2]int64{int64(m.Partition), m.Offset}] = true
			if len(s.misfits) >= maxMisfits {
				a.doubted = s
			}
		}
		return value, fmt.Errorf("it is not Avro of schema %s: %w", id, err)
	}
	if !s.hasFitted {
		s.hasFitted, s.misfits = true, nil
		if columns := s.DefaultedColumns(isEvent); len(columns) > 0 {
			a.log.WarnContext(ctx, "Kafka Connect may write these columns' defaults in place of null: "+
				"with Confluent's converter, set ignore.default.for.nullables to true", "schema", id, "columns", columns)
		}
	}
	return value, nil
}

func (a *avroReader) waitsFor(id string) bool {
	return !slices.Contains(a.topic.DeadLetterSchemas, id) && !slices.Contains(a.topic.DeadLetterSchemas, "all")
}

// stopAt makes the fault of a schema fatal, unless the topic is not to wait for that schema.
func (a *avroReader) stopAt(id string, fault error) error {
	if !a.waitsFor(id) {
		return fault
	}
	return bind.Fatal(fmt.Errorf("%w: check that the producers use this registry; "+
		"if they do, add %s to dead_letter_schemas to go on without such messages", fault, id))
}

func (a *avroReader) schema(ctx context.Context, id string) (*writerSchema, error) {
	cached := a.schemas[id]
	if err := a.failures[id]; err != nil || (cached != nil && cached.Schema != nil) {
		return cached, err
	}
	s := &writerSchema{id: id, misfits: map[[2]int64]bool{}}
	texts, err := a.registry.fetch(ctx, id)
	if err == nil {
		s.Schema, err = avro.Parse(texts, a.topic.hasEvents())
		if err != nil {
			err = unusable("schema %s is not valid Avro: %s", id, quote.Cut(err.Error()))
		}
	}
	if err != nil {
		a.failures[id] = err
		return nil, err
	}
	if cached != nil {
		s.misfits = cached.misfits
		a.forget(cached)
	}
	for _, text := range texts {
		s.bytes += len(text)
	}
	for _, other := range a.schemas { // in random order
		if len(a.schemas) < cachedSchemas && a.bytes+s.bytes <= cachedBytes {
			break
		}
		a.forget(other)
	}
	a.schemas[id] = s
	a.bytes += s.bytes
	return s, nil
}

func (a *avroReader) forget(s *writerSchema) {
	delete(a.schemas, s.id)
	a.bytes -= s.bytes
}
