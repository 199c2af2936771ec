package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/certtest"
	"github.com/scd/scd/internal/testutil/slow"
)

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func init() { sendDelay = time.Hour } // so that only a message's timestamp ends a wait

// A rig is an engine, and franz-go's stand-in for a cluster. test/interop has a real broker.
type rig struct {
	t       *testing.T
	cluster *kfake.Cluster
	engine  *engine.Engine
	config  *Config
	sources *source.Runner
	// These are settings of the dimension.
	order      schema.Order
	newColumns schema.NewColumns
	// kind is that of the column v.
	kind schema.Kind
}

func newRig(t *testing.T, format string, options ...kfake.Opt) *rig {
	t.Parallel()
	store := value(badgerstore.Open(t.TempDir(), badgerstore.Options{}))
	r := &rig{
		t: t, kind: schema.String, engine: value(engine.Open(t.Context(), store, engine.Options{})),
		cluster: value(kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(2, "in"))...)),
	}
	r.config = &Config{Brokers: r.cluster.ListenAddrs(), Topics: []Topic{{Topic: "in", Dimension: "d", Format: format}}}
	t.Cleanup(func() {
		r.cluster.Close()
		r.engine.Close()
		_ = store.Close()
	})
	return r
}

func (r *rig) define() {
	value(r.engine.Apply(r.t.Context(),
		schema.Definition{Name: "d", Key: []string{"id"}, Order: r.order, NewColumns: r.newColumns, Columns: []schema.Column{
			{Name: "id", Type: schema.Type{Kind: schema.Int}, SCD: 2}, {Name: "v", Type: schema.Type{Kind: r.kind}, SCD: 2},
		}}, engine.ApplyOptions{AllowDrop: true}))
}

func (r *rig) start() (stop func()) {
	r.sources = source.NewRunner(r.engine, value(New(r.config, slog.New(slog.NewTextHandler(r.t.Output(), nil)))))

	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { r.sources.Run(ctx) })
	stop = func() {
		cancel()
		wg.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) client(options ...kgo.Opt) *kgo.Client {
	client := value(kgo.NewClient(append(value(r.config.connection()), options...)...))
	r.t.Cleanup(client.Close)
	return client
}

func message(second int64, key, text string) *kgo.Record {
	m := &kgo.Record{Topic: "in", Key: []byte(key), Timestamp: time.Unix(second, 0)}
	if text != "" {
		m.Value = []byte(text)
	}
	return m
}

func (r *rig) produce(messages ...*kgo.Record) {
	value(0, r.client(kgo.ProducerBatchMaxBytes(8<<20)).ProduceSync(r.t.Context(), messages...).FirstErr())
}

func (r *rig) await(done func(*scdv1.SourceStatus) bool) *scdv1.SourceStatus {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; <-time.After(10 * time.Millisecond) {
		if status := r.sources.Status(r.t.Context(), "d")[0]; done(status) {
			return status
		} else if time.Now().After(deadline) {
			r.t.Fatal("it stays at", status)
		}
	}
}

// expect waits until nothing is left to read, and so checks that offsets follow the engine's commits.
func (r *rig) expect(history string) {
	r.t.Helper()
	r.await(func(s *scdv1.SourceStatus) bool { return s.Lag != nil && s.GetLag() == 0 })
	if got := r.history(); got != history {
		r.t.Fatalf("got  %s\nwant %s", got, history)
	}
}

func (r *rig) awaitError(text string) {
	r.t.Helper()
	r.await(func(s *scdv1.SourceStatus) bool { return strings.Contains(s.GetError(), text) })
}

func (r *rig) history() string {
	var got []string
	for _, v := range value(r.engine.History(r.t.Context(), "d",
		engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}, schema.Forever, engine.Paging{})).Versions {
		text := fmt.Sprintf("%s=%s@%d", v.Values[0], v.Values[1], int64(v.ValidFrom/1e6))
		if v.ValidTo != schema.Forever {
			text += fmt.Sprint("-", int64(v.ValidTo/1e6))
		}
		got = append(got, text)
	}
	return strings.Join(got, " ")
}

func (r *rig) deadLetters(enough func([]*kgo.Record) bool) (records []*kgo.Record) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for client := r.client(kgo.ConsumeTopics("in.scd-dead-letters")); !enough(records); {
		fetches := client.PollFetches(ctx)
		records = append(records, value(fetches.Records(), fetches.Err())...)
	}
	return records
}

func TestPlainJSONWithDeadLetters(t *testing.T) {
	r := newRig(t, formatJSON)
	r.produce(message(1, "1", `{"v": "a"}`), message(2, "1", `{"id": "x"}`), message(3, "1", `{"v": "b"}`),
		message(3, "1", `{"v": "c"}`),
		message(1, `{"id":2}`, `{"id": 2}`), message(5, `{"id":2}`, ""), message(6, "1", "\xff"))
	stop := r.start()
	r.awaitError("no dimension")
	r.define()
	r.expect("1=a@1-3 1=c@3 2=null@1-5")
	r.await(func(s *scdv1.SourceStatus) bool {
		return s.GetState() == scdv1.State_STATE_OK && s.GetApplied() == 5 && s.GetDeadLetters() == 2
	})
	dead := r.deadLetters(func(records []*kgo.Record) bool { return len(records) == 2 })
	if string(dead[0].Value) != `{"id": "x"}` || !strings.Contains(header(dead[0], headerError), `column "id"`) ||
		string(dead[1].Value) != "\xff" {
		t.Fatalf("%+v", dead[0])
	}

	// A dead letter that is mended and sent again takes its old place, and a restart reads only what is new.
	stop()
	r.produce(&kgo.Record{Topic: "in", Key: dead[0].Key, Value: []byte(`{"v": "mended"}`), Headers: dead[0].Headers})
	r.start()
	r.expect("1=a@1-2 1=mended@2-3 1=c@3 2=null@1-5")
	r.await(func(s *scdv1.SourceStatus) bool { return s.GetApplied() == 1 })
}

func TestDebeziumIsReadAgainIntoANewDimension(t *testing.T) {
	r := newRig(t, formatDebezium)
	event := func(op string, at int, rest string) string {
		return fmt.Sprintf(`{"op":%q,"source":{"lsn":%d,"ts_ms":%d}%s}`, op, at, 1000*at, rest)
	}
	r.define()
	r.produce(message(9, `{"id":1}`, event("c", 1, `,"after":{"id":1,"v":"a"}`)),
		message(9, `{"id":1}`, event("d", 2, "")), message(9, `{"id":1}`, ""),
		message(9, `{"id":2}`, event("c", 3, `,"after":{"id":2,"v":"b"}`)), message(9, "", event("t", 4, "")))
	r.start()
	r.expect("1=a@1-2 2=b@3-4")
	value(0, r.engine.Drop(t.Context(), "d"))
	r.define()
	r.expect("1=a@1-2 2=b@3-4")
}

func TestARowWithoutAPositionFollowsThoseBeforeARestart(t *testing.T) {
	r := newRig(t, formatDebezium)
	r.order = schema.OrderSequence
	r.define()
	r.produce(message(1, "1", `{"op":"c","after":{"id":1,"v":"a"},"source":{"lsn":100,"ts_ms":1000}}`))
	stop := r.start()
	r.expect("1=a@1")
	stop()
	r.produce(message(1, "1", `{"op":"r","after":{"id":1,"v":"b"},"source":{"snapshot":"incremental","ts_ms":2000}}`))
	r.start()
	r.expect("1=a@1-2 1=b@2")
}

func TestWhatWouldBeMisreadIsADeadLetter(t *testing.T) {
	r := newRig(t, formatJSON)
	r.order, r.config.Topics[0].SequenceColumn, r.config.Topics[0].IgnoreUnknown = schema.OrderSequence, "n", true
	r.define()
	r.produce(message(1, "1", `{"v":"a","n":100}`), message(2, "1", ""),
		message(3, "1", `{"n":101,"schema":{},"payload":{"v":"b"}}`))
	r.start()
	r.expect("1=a@1")
	r.await(func(s *scdv1.SourceStatus) bool { return s.GetDeadLetters() == 2 })
}

func TestNoOffsetPassesAMessageThatIsNowhere(t *testing.T) {
	r := newRig(t, formatJSON)
	r.define()
	// This one is too large for one dead letter.
	large := message(1, "1", strings.Repeat(rand.Text(), 60_000))
	r.produce(large, message(2, "1", `{"v": "a"}`))
	var allowed atomic.Bool
	r.cluster.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.cluster.KeepControl()
		answer, asked := request.ResponseKind().(*kmsg.ProduceResponse), request.(*kmsg.ProduceRequest).Topics[0]
		answer.Topics = []kmsg.ProduceResponseTopic{{
			Topic: asked.Topic, TopicID: asked.TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}},
		}}
		return answer, nil, !allowed.Load()
	})
	r.start()
	status := r.await(func(s *scdv1.SourceStatus) bool {
		return strings.Contains(s.GetError(), "dead-letter topic") && s.Lag != nil
	})
	if status.GetLag() != 2 {
		t.Fatal(status)
	}
	allowed.Store(true)
	r.expect("1=a@2")
	var whole []byte
	r.deadLetters(func(parts []*kgo.Record) bool {
		whole = nil
		for _, part := range parts {
			whole = append(whole, part.Value...)
		}
		return len(whole) >= len(large.Value)
	})
	if !bytes.Equal(whole, large.Value) {
		t.Error("the parts do not make the message")
	}
}

func TestSlowMutualTLSAndSASL(t *testing.T) {
	slow.SkipUnlessAsked(t)
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			authority := certtest.New(t, "authority", nil)
			broker, own := certtest.New(t, "broker", authority), certtest.New(t, "scd", authority)
			r := newRig(t, formatJSON, kfake.EnableSASL(), kfake.Superuser(mechanism, "scd", "secret"), kfake.TLS(&tls.Config{
				Certificates: []tls.Certificate{broker.Certificate}, ClientCAs: authority.Pool(),
				ClientAuth: tls.RequireAndVerifyClientCert,
			}))
			password := filepath.Join(t.TempDir(), "password")
			r.config.TLS = &TLS{CAFile: authority.CertFile, CertFile: own.CertFile, KeyFile: own.KeyFile}
			r.config.SASL = &SASL{Mechanism: mechanism, User: "scd", PasswordFile: password}
			value(0, os.WriteFile(password, []byte("wrong"), 0o600))
			r.define()
			r.start()
			r.await(func(s *scdv1.SourceStatus) bool { return s.GetState() == scdv1.State_STATE_FAILING })
			value(0, os.WriteFile(password, []byte("secret\n"), 0o600))
			r.produce(message(1, "1", `{"v": "a"}`))
			r.expect("1=a@1")
		})
	}
}

func TestBadConfigs(t *testing.T) {
	good := Topic{Topic: "a", Dimension: "d", Format: formatJSON}
	for want, c := range map[string]Config{
		"must be set": {},
		"format":      {Topics: []Topic{{Topic: "a", Dimension: "d"}}},
		"twice":       {Topics: []Topic{good, good}},
		"come back": {Topics: []Topic{
			good, {Topic: "a.scd-dead-letters", Dimension: "d", Format: formatJSON, DeadLetter: "a"},
		}},
		"accept_gaps":    {Topics: []Topic{{Topic: "a", Dimension: "d", Format: formatJSON, AcceptGaps: []string{"all"}}}},
		"or forever":     {Topics: []Topic{{Topic: "a", Dimension: "d", Format: formatJSON, DeadLetterRetention: "1s"}}},
		"password_file":  {Topics: []Topic{good}, SASL: &SASL{User: "u"}},
		"no certificate": {Topics: []Topic{good}, TLS: &TLS{CAFile: "kafka.go"}},
	} {
		c.Brokers = []string{"127.0.0.1:1"}
		if _, err := New(&c, slog.Default()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Released servers have stored checkpoints in this form.
func TestACheckpointKeepsItsStoredForm(t *testing.T) {
	const text = `{"cursor":"c","offsets":{"0":7},"habits":{"epoch of at":"us"},"table":"shop.t",` +
		`"shorten_retention_at":"2026-01-02T00:00:00Z"}`
	stored := emptyCheckpoint()
	value(0, json.Unmarshal([]byte(text), stored))
	if got := string(value(json.Marshal(stored, json.Deterministic(true)))); got != text {
		t.Errorf("got  %s\nwant %s", got, text)
	}
}

func TestPlainJSONCarriesCorrections(t *testing.T) {
	for _, order := range []schema.Order{schema.OrderTime, schema.OrderSequence} {
		t.Run(string(order), func(t *testing.T) {
			r := newRig(t, formatJSON)
			r.order, r.config.Topics[0].DeleteColumn, r.config.Topics[0].UntilColumn = order, "op", "until"
			r.define()
			r.feed(message(1, "1", `{"v": "a"}`),
				message(5, "1", `{"op": "correct", "until": "1970-01-01T00:02:00Z", "v": "x"}`))
			r.produceTo(0, message(3, "1", `{"v": "b"}`), message(9, "1", `{"op": "correct", "v": "y"}`))
			stop := r.start()
			const want = "1=a@1-3 1=b@3-5 1=x@5-120 1=b@120"
			r.expect(want)
			r.await(func(s *scdv1.SourceStatus) bool { return strings.Contains(s.GetLastDeadLetter(), "end of its span") })
			stop()
			r.config.Group = "again"
			r.start()
			r.expect(want)
		})
	}
}
