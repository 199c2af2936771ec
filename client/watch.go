package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// An EventKind says what an [Event] tells of.
type EventKind string

// The values of EventKind.
const (
	// Changed means that a key's versions have changed.
	Changed EventKind = "changed"
	// Erased means that a key has been erased.
	Erased EventKind = "erased"
	// CaughtUp means that all that was acknowledged so far has been sent. It comes when that is first
	// true on a connection, and then at most every 30 seconds. It has only a cursor.
	CaughtUp EventKind = "caught_up"
	// Altered means that the dimension has a new definition. Rows from before it may have other columns.
	Altered EventKind = "altered"
)

var eventKinds = map[scdv1.EventKind]EventKind{
	scdv1.EventKind_EVENT_KIND_CHANGED: Changed, scdv1.EventKind_EVENT_KIND_ERASED: Erased,
	scdv1.EventKind_EVENT_KIND_CAUGHT_UP: CaughtUp,
	scdv1.EventKind_EVENT_KIND_ALTERED:   Altered,
}

// An Event is one step of a watch.
type Event[T any] struct {
	Kind EventKind
	// Cursor resumes the watch after this event. Store it with the event's effect.
	Cursor string
	// Batch and RecordedAt are those of the batch that caused it.
	Batch      string
	RecordedAt time.Time

	// Key is the key that changed, with values as a map holds them.
	Key Key
	// Current is its row as the event is sent, which may be after later batches, or nil if it has none.
	Current *Version[T]
	// Since is the earliest time affected: the key's facts from then on need enriching again.
	Since time.Time

	// The ids that an erased key's versions had, and those that they may have had before.
	VersionIDs, FormerVersionIDs []string

	// Definition is set for Altered. It is the one in force as the event is sent.
	Definition *Definition
}

// WatchOptions are for [Dimension.Watch]. The zero value starts now.
type WatchOptions struct {
	// Cursor is that of the last event that was handled.
	Cursor string
	// FromBeginning starts with the dimension's first batch, if Cursor is empty.
	FromBeginning bool
}

// Watch yields an event for each key whose versions change, in the order of the batches. A watch
// that starts now is sure to see the writes that follow its first event.
//
// After a broken connection it resumes by itself, with no gap and no repeat. It goes on until the
// loop is left, or until it yields an error: when ctx ends, when the server has been away for longer
// than [Options.Patience], or [ErrCursorExpired].
func (d *Dimension[T]) Watch(ctx context.Context, o WatchOptions) iter.Seq2[Event[T], error] {
	return func(yield func(Event[T], error) bool) {
		w := watch[T]{dimension: d, at: o, retrier: retrier{client: d.client}}
		for {
			failure := w.follow(ctx, yield)
			if failure == nil {
				return
			}
			if err := w.wait(ctx, failure); err != nil {
				yield(Event[T]{}, err)
				return
			}
		}
	}
}

type watch[T any] struct {
	retrier
	dimension *Dimension[T]
	at        WatchOptions
}

// follow yields the events of one stream. It returns the stream's failure, or nil if the loop is over.
func (w *watch[T]) follow(ctx context.Context, yield func(Event[T], error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := w.client.rpc.Watch(ctx, &scdv1.WatchRequest{
		Dimension: w.dimension.name, Cursor: w.at.Cursor, FromBeginning: w.at.FromBeginning && w.at.Cursor == "",
	})
	if err != nil {
		return err
	}
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return status.Error(codes.Unavailable, "the stream ended")
		} else if err != nil {
			return err
		}
		w.resetBackoff()
		w.at.Cursor = m.GetCursor()
		if _, known := eventKinds[m.GetKind()]; !known {
			continue
		}
		if e, err := w.dimension.event(m); !yield(e, err) || err != nil {
			return nil //nolint:nilerr // it has been yielded
		}
	}
}

func (d *Dimension[T]) event(m *scdv1.WatchResponse) (Event[T], error) {
	e := Event[T]{
		Kind: eventKinds[m.GetKind()], Cursor: m.GetCursor(), Batch: m.GetBatch(), RecordedAt: timeOf(m.GetRecordedAt()),
		Since: timeOf(m.GetSince()), VersionIDs: m.GetVersionIds(), FormerVersionIDs: m.GetFormerVersionIds(),
	}
	if m.GetKind() == scdv1.EventKind_EVENT_KIND_ALTERED {
		e.Definition = new(definitionOf(m.GetDefinition()))
	}
	for _, part := range m.GetKey() {
		value, _, err := goValue(part)
		if err != nil {
			return Event[T]{}, refuse(ErrTypeMismatch, "an event's key: %w", err)
		}
		e.Key = append(e.Key, value)
	}
	if m.GetRow() == nil {
		return e, nil
	}
	v, err := d.version(m.GetColumns(), m.GetRow())
	if err != nil {
		return Event[T]{}, err
	}
	e.Current = &v
	return e, nil
}
