package kafka

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/slow"
)

// A connector gives the position of change i of transaction tx, and the sequence that the first release stored for it.
type connector func(tx, i, row int) (source string, released uint64)

var connectors = map[string]connector{
	"postgresql": func(tx, i, _ int) (string, uint64) {
		return fmt.Sprintf(`"lsn":%d`, 100*tx+i), uint64(100*tx + i)
	},
	"mysql": func(tx, i, _ int) (string, uint64) {
		return fmt.Sprintf(`"file":"b.000003","pos":%d,"row":%d`, 100*tx, i), 3<<44 | uint64(100*tx)<<12 | uint64(i)
	},
	"compressed mysql": func(tx, _, row int) (string, uint64) {
		return fmt.Sprintf(`"file":"b.000003","pos":%d,"row":%d`, 100*tx, row), 3<<44 | uint64(100*tx)<<12 | uint64(row)
	},
	"sqlserver": func(tx, i, _ int) (string, uint64) {
		return fmt.Sprintf(`"change_lsn":"00000027:%08x:%04x","commit_lsn":"00000027:%08[1]x:0020"`, tx, i+1),
			0x27<<40 | uint64(tx)<<12 | 0x20
	},
	"oracle": func(tx, i, _ int) (string, uint64) {
		return fmt.Sprintf(`"scn":"%d","commit_scn":"%d"`, 100*tx+i, 100*tx+20), uint64(100*tx + 20)
	},
}

// A logged is one update of the key 1.
type logged struct {
	record   *kgo.Record
	v        string
	second   int
	released uint64
}

// randomLog has a transaction a second, whose values often return to earlier ones. It also returns the right history.
func randomLog(random *rand.Rand, c connector) (log []logged, history string) {
	var versions []string
	v, op, before := "", "c", "null"
	for tx := 1; tx <= 3; tx++ {
		was := v
		for i := range 1 + random.IntN(5) {
			v = string("abc"[(strings.Index("abc", v)+1+random.IntN(2))%3])
			source, released := c(tx, i, random.IntN(3))
			after := fmt.Sprintf(`{"id":1,"v":%q}`, v)
			log = append(log, logged{event(op, tx, source, `"before":`+before+`,"after":`+after), v, tx, released})
			op, before = "u", after
		}
		if v != was {
			versions = append(versions, fmt.Sprintf("%d 1=%s@%[1]d", tx, v))
		}
	}
	_, history, _ = strings.Cut(strings.Join(versions, "-"), " ")
	return log, history
}

// The first release has stored the start of a log. The rest arrives in random polls, and after a crash the
// connector goes back by some events.
func TestSlowALogKeepsItsOrderThroughUpgradesAndReplays(t *testing.T) {
	slow.SkipUnlessAsked(t)
	for name, c := range connectors {
		t.Run(name, func(t *testing.T) {
			r := newDebeziumRig(t)
			for seed := range uint64(40) {
				random := rand.New(rand.NewPCG(seed, 0))
				log, want := randomLog(random, c)
				r.define()
				next := random.IntN(2) * random.IntN(len(log))
				for _, e := range log[:next] {
					r.write("kafka:in", e.v, e.second, e.released)
				}
				if name == "compressed mysql" {
					next = 0 // the release has lost the order of those, so they have to be read again
				}
				steps := fmt.Sprint("stored ", next)
				for crashes := 3; next < len(log) || crashes > 0; {
					if crashes > 0 && (next == len(log) || random.IntN(3) == 0) {
						next, crashes = random.IntN(min(next+1, len(log))), crashes-1
					}
					end := next + 1 + random.IntN(len(log)-next)
					r.deliver(log[next:end])
					steps += fmt.Sprintf(", %d-%d", next, end)
					next = end
				}
				if got := r.history(); got != want {
					for _, e := range log {
						t.Log(string(e.record.Value))
					}
					t.Errorf("seed %d, %s:\ngot  %s\nwant %s", seed, steps, got, want)
				}
				value(0, r.engine.Drop(t.Context(), "d"))
			}
		})
	}
}

// deliver is one poll of a new session, without a broker.
func (r *rig) deliver(log []logged) {
	var records []*kgo.Record
	for _, e := range log {
		records = append(records, e.record)
	}
	feed := value(New(r.config, slog.Default()))[0]
	writer := &source.Writer{Dimension: "d", Feed: feed, Engine: r.engine, Progress: map[int32]debezium.Progress{}}
	s := &session{Writer: writer, topic: r.config.Topics[0]}
	done := value(s.write(r.t.Context(), records)).Done
	if len(done) != len(records) || slices.ContainsFunc(done, func(m *source.Message) bool { return m.Fault != nil }) {
		r.t.Fatalf("%d of %d messages are done, or one has a fault", len(done), len(records))
	}
}
