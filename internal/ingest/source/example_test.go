package source_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/format/parse"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/source"
)

// A queue is a Source with one partition, in memory.
type queue struct {
	writer *source.Writer
	values []string
	// acknowledged is the position that outlasts Close. A real source stores it, with state.
	acknowledged int
	state        source.State
	drained      chan struct{}
}

func (q *queue) Poll(ctx context.Context) (*source.Batch, error) {
	if q.acknowledged == len(q.values) {
		close(q.drained)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	batch := &source.Batch{
		State:      &q.state,
		WaitIsOver: func(context.Context, *source.Batch) (bool, error) { return true, nil }, // there is no other partition
	}
	for i := q.acknowledged; i < len(q.values); i++ {
		m := &source.Message{Offset: int64(i), Time: time.Unix(int64(i), 0), Sequence: uint64(i)}
		m.Value = []byte(q.values[i])
		batch.Messages = append(batch.Messages, m)
	}
	if err := q.writer.Write(ctx, batch); err != nil {
		return nil, err
	}
	// A real source first stores each message that has a Fault as a dead letter.
	q.acknowledged += len(batch.Done)
	return batch, nil
}

func (q *queue) Lag(context.Context) (uint64, error) {
	return uint64(len(q.values) - q.acknowledged), nil
}
func (q *queue) Ready() bool           { return true }
func (q *queue) Close(context.Context) {}

// The source refuses the first connection, and then delivers three messages, of which one is bad.
func Example() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	store := must(badgerstore.Open(dir, badgerstore.Options{}))
	defer store.Close()
	e := must(engine.Open(context.Background(), store, engine.Options{}))
	defer e.Close()
	must(e.Apply(context.Background(), schema.Definition{
		Name: "customers", Key: []string{"id"},
		Columns: []schema.Column{{Name: "id", Type: schema.Type{Kind: schema.Int}, SCD: 2}},
	}, engine.ApplyOptions{}))

	q := &queue{
		values: []string{`{"id": 1}`, `{"id": "two"}`, `{"id": 3}`},
		state:  source.State{Evidence: parse.Evidence{}}, drained: make(chan struct{}),
	}
	attempts := 0
	feeds := source.NewRunner(e, source.Feeds{{
		Kind: "memory", Noun: "queue", Name: "signups", Dimensions: []string{"customers"},
		Log:      slog.New(slog.DiscardHandler),
		Settings: must(bind.NewSettings(bind.Mapping{}, bind.Key)), NewDecoder: source.NewJSONDecoder,
		Open: func(_ context.Context, w *source.Writer) (source.Source, error) {
			attempts++
			if attempts == 1 {
				return nil, errors.New("connection refused")
			}
			q.writer = w
			return q, nil
		},
	}})
	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { feeds.Run(ctx) })
	<-q.drained
	status := feeds.Status(ctx, "customers")[0]
	stop()
	wg.Wait()

	fmt.Println(status.GetState(), "after", attempts, "attempts, with lag", status.GetLag())
	fmt.Println(status.GetApplied(), "applied,", status.GetDeadLetters(), "dead letter")
	fmt.Println(status.GetLastDeadLetter())
	// Output:
	// STATE_OK after 2 attempts, with lag 0
	// 2 applied, 1 dead letter
	// partition 0, offset 1: column "id": "two" is not of type int
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
