// Package source runs the sources that a server reads by itself, and writes their events to dimensions. They are
// Kafka's topics, PostgreSQL's log, and scheduled queries.
//
// The work has four parts, and a new kind of source writes only the first one or two:
//
//   - A [Source] speaks to the outside system. It fetches messages, stores its position, and knows its lag.
//   - A [Decoder] turns one message into an event. Any source can use any decoder.
//   - A [Writer] decodes a batch of messages, orders the events among the stored changes, and commits them.
//   - A [Feed] supervises. It opens the source, polls until an error, and opens it again after a backoff. It also
//     keeps the status, from which the server derives its metrics.
//
// A database's rows have types and are no messages. Its Source binds them with a [Table], and writes to the engine.
//
// Delivery is at least once. A source acknowledges a message only after Write has returned, so after a crash some
// messages are read again. That changes nothing, because each change has its own time and sequence.
//
// An error of one message does not fail the batch: the source must put that message aside as a dead letter. Any other
// error closes the source, and the next one starts from the acknowledged position.
//
// Several servers may run the same feed. Either the source sees to it that each partition has one owner, as Kafka's
// consumer groups do, or the feed is exclusive and runs under a lease (feeds.go).
//
// For example, a poll fetches offsets 7, 8 and 9 of a partition, and 8 has a text in a column of numbers. Write commits
// 7 and 9 as one batch, and sets the Fault of 8. The source stores 8 as a dead letter, acknowledges up to 9, and
// returns the batch. The status then counts two messages as applied, and one dead letter. example_test.go has the code.
package source

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/lease"
	"github.com/scd/scd/internal/quote"
)

// A Source is an open connection to a stream of events. Ready may be called at any time, also after Close.
type Source interface {
	// Poll waits briefly for messages, passes them to the Writer, and acknowledges those that are done.
	// The batch may be empty. After an error, Poll is not called again.
	Poll(ctx context.Context) (*Batch, error)
	// Ready reports whether the source has finished starting, as when it knows which partitions it owns.
	// A Poll that begins while it is ready, and succeeds, clears the feed's failure.
	Ready() bool
	// Close gives up the partitions. Its context may have ended.
	Close(ctx context.Context)
}

// A Lagger is a Source that can count its backlog.
type Lagger interface {
	// Lag returns how many messages are not yet acknowledged. It may be called at any time, also after Close, and
	// should give up after a few seconds.
	Lag(ctx context.Context) (uint64, error)
}

// A Feed keeps one source flowing into its dimensions.
type Feed struct {
	// Kind, such as "kafka", is the caller of the feed's batches. Their tag is Kind:Name.
	Kind, Name string
	// Noun is what the log calls the source, such as "topic".
	Noun string
	// Dimensions each get a status. Writer.Write writes to the first.
	Dimensions []string
	// Exclusive makes one server on a shared store run the feed for all. The contexts of Open, Poll and RunNow then end
	// with its lease, and the source must not rely on what it knew before Open.
	Exclusive bool
	// Open connects to the source, which writes through w until it is closed.
	Open func(ctx context.Context, w *Writer) (Source, error)
	// Describe, if set, adds the source's own figures to a dimension's status. An error that it sets makes the state
	// failing. It must not block, and is also called while the source is closed.
	Describe func(dimension string, out *scdv1.SourceStatus)
	// RunNow, if set, runs the source on request, and returns an error unless the run has succeeded. It may be called at
	// any time, and by several callers at once.
	RunNow func(ctx context.Context, e *engine.Engine, force bool) (*scdv1.SourceRun, error)
	Log    *slog.Logger

	// Only Writer.Write needs these. NewDecoder is called for each batch.
	Settings   *bind.Settings
	NewDecoder func(*bind.Binder, *State) Decoder

	warned map[string]bool
	lease  lease.Holder

	mu     sync.Mutex
	status status
}

var validName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)

// CheckName refuses a name from the config file that could not be part of a tag, a lease or a slot's name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("name: %s is not a lower-case letter and up to 39 more, digits or _", quote.Text(name))
	}
	return nil
}

// Tag is the tag of the feed's batches.
func (f *Feed) Tag() string { return f.Kind + ":" + f.Name }

const maxDelay = 5 * time.Second

// run retries until ctx ends. An error that repeats is logged once, until the source has made progress.
func (f *Feed) run(ctx context.Context, e *engine.Engine) {
	ctx = engine.WithCaller(ctx, f.Kind)
	delays := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: maxDelay}
	logged := ""
	attempt := func() (any, error) {
		return nil, f.read(ctx, e, func() {
			delays.Reset()
			logged = ""
		})
	}
	report := func(err error, _ time.Duration) {
		f.update(func(s *status) { s.failure = err })
		if err.Error() != logged {
			logged = err.Error()
			f.Log.WarnContext(ctx, "the "+f.Noun+" is not being read; trying again", "error", err)
		}
	}
	_, _ = backoff.Retry(ctx, attempt,
		backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0), backoff.WithNotify(report))
}

// read opens the source and polls it until an error, so it never returns nil.
func (f *Feed) read(ctx context.Context, e *engine.Engine, onProgress func()) error {
	if err := f.refuseDerived(ctx, e); err != nil {
		return err
	}
	writer := &Writer{Feed: f, Engine: e, Dimension: f.Dimensions[0], Progress: map[int32]debezium.Progress{}}
	source, err := f.Open(ctx, writer)
	if err != nil {
		return err
	}
	defer source.Close(ctx)
	f.update(func(s *status) { s.source = source })
	defer f.update(func(s *status) { s.source = nil })
	for opened := time.Now(); ctx.Err() == nil; {
		wasReady := source.Ready()
		batch, err := source.Poll(ctx)
		if err != nil {
			return err
		}
		if len(batch.Done) > 0 || (wasReady && time.Since(opened) > maxDelay) {
			onProgress()
		}
		f.update(func(s *status) { s.add(batch, wasReady) })
		if batch.fatal != nil {
			return batch.fatal
		}
	}
	return ctx.Err()
}

// refuseDerived leaves a dimension that is missing for the source to create or report.
func (f *Feed) refuseDerived(ctx context.Context, e *engine.Engine) error {
	for _, name := range f.Dimensions {
		if s, err := e.Dimension(ctx, name); err == nil && s.IsDerived() {
			return fmt.Errorf("%s is derived from a query, so it takes no writes: feed its sources (%s)",
				name, strings.Join(s.Derivation.Sources, ", "))
		}
	}
	return nil
}
