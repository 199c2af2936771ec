package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parse"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/ingest/infer"
)

// A Message is one record of a source. The messages of one partition are in order.
type Message struct {
	debezium.Message
	Partition int32
	Offset    int64
	// Time and Sequence are those of the change, unless the message's value has its own.
	Time     time.Time
	Sequence uint64
	// IsMarker is set for a message that only takes up an offset, such as the end of a transaction.
	IsMarker bool
	// Fault says why the message cannot be applied. If the source has set it, the message is not decoded.
	Fault error
	// KeyFault says why the key cannot be read. It is a fault only if the value lacks the key.
	KeyFault error
	// Native is the source's own form of the message.
	Native any

	// event is nil if the message changes nothing.
	event *debezium.Event
	// progress is the partition's position in the database's log. Decoding moves it past this message.
	progress debezium.Progress
}

func (m *Message) locatedFault() error {
	return fmt.Errorf("partition %d, offset %d: %w", m.Partition, m.Offset, m.Fault)
}

// needsOrdering is false for a plain message whose change is complete as it is.
func (m *Message) needsOrdering() bool {
	return m.event != nil && m.Fault == nil && m.event.Changes == nil
}

// State is what decoding has learned from earlier messages. A source stores it with its position. It holds no key and
// no value.
type State struct {
	Evidence parse.Evidence `json:"habits"`
	// Table is the table that Debezium's events have come from.
	Table string `json:"table,omitzero"`
}

// A Batch is the messages of one poll. The source sets the first three fields, and Write the others.
type Batch struct {
	Messages []*Message
	State    *State
	// WaitIsOver is called when every remaining partition waits for another. It reports whether the event that
	// Waiting[0][0] needs can no longer come. That message is then applied without the event, or gets a Fault.
	WaitIsOver func(context.Context, *Batch) (bool, error)

	// Done has the messages that can be acknowledged, in the order in which they were applied.
	Done []*Message
	// Waiting has the remaining messages of each partition that waits. The source must deliver them again.
	Waiting [][]*Message
	// fatal says why the feed cannot go past the messages in Done.
	fatal error
}

// A Writer commits the messages of one open Source.
type Writer struct {
	*Feed
	Engine *engine.Engine
	// Dimension is where Write writes.
	Dimension string
	// Progress has each partition's position in the database's log. The source stores and restores it.
	Progress map[int32]debezium.Progress

	sequencer debezium.Sequencer
}

// Write returns once the changes of batch.Done are durable, except for the messages that have a Fault.
func (w *Writer) Write(ctx context.Context, batch *Batch) error {
	s, err := w.Engine.Dimension(ctx, w.Dimension)
	if err != nil {
		return err
	}
	binder, newColumns := w.newBinder(s, batch)
	binder.Warn, binder.Earlier = w.warnOnce, batch.State.Evidence
	if err := w.decode(binder, batch); err != nil {
		return err
	}
	w.sequencer.Begin(binder.Schema, w.Settings, engineStore{w.Engine, w.Dimension}, 0)
	if err := w.order(ctx, batch); err != nil {
		return err
	}
	for rest := batch.Done; len(rest) > 0; {
		rest, err = w.commit(ctx, binder.Columns, newColumns, rest)
		if err != nil {
			return err
		}
	}
	for _, m := range batch.Done {
		w.Progress[m.Partition] = m.progress
	}
	return nil
}

func (w *Writer) warnOnce(_ int, text string) {
	if w.warned == nil {
		w.warned = map[string]bool{}
	}
	if !w.warned[text] && len(w.warned) < 1000 {
		w.warned[text] = true
		w.Log.Warn(text)
	}
}

// decode fills batch.Waiting. If it fails, nothing of the batch is applied.
func (w *Writer) decode(binder *bind.Binder, batch *Batch) error {
	decoder := w.NewDecoder(binder, batch.State)
	progress, queueOf := maps.Clone(w.Progress), map[int32]int{}
	for _, m := range batch.Messages {
		m.progress = progress[m.Partition]
		if !m.IsMarker && m.Fault == nil {
			m.event, m.Fault = decoder.Decode(m)
			m.Fault = cmp.Or(m.Fault, binder.EndMessage())
		}
		if bind.IsFatal(m.Fault) {
			return m.locatedFault()
		}
		progress[m.Partition] = m.progress
		i, ok := queueOf[m.Partition]
		if !ok {
			i = len(batch.Waiting)
			queueOf[m.Partition], batch.Waiting = i, append(batch.Waiting, nil)
		}
		batch.Waiting[i] = append(batch.Waiting[i], m)
	}
	return nil
}

// order moves messages from Waiting to Done, until each partition is finished or waits.
//
// The two events of a row whose key changes go to two partitions. If the new key's event needs a value of the old key,
// its partition waits until the old key's events have been read. No two partitions wait for each other, because each
// waits only for what comes earlier in the database's log.
func (w *Writer) order(ctx context.Context, b *Batch) error {
	var events []*debezium.Event
	for _, m := range slices.Concat(b.Waiting...) {
		if m.needsOrdering() {
			events = append(events, m.event)
		}
	}
	if err := w.sequencer.Prepare(ctx, events); err != nil {
		return err
	}
	for {
		before := len(b.Done)
		for i := range b.Waiting {
			for moved := true; moved && len(b.Waiting[i]) > 0 && b.fatal == nil; {
				moved = w.orderFirst(ctx, b, i, false)
			}
		}
		b.Waiting = slices.DeleteFunc(b.Waiting, func(queue []*Message) bool { return len(queue) == 0 })
		if b.fatal != nil || len(b.Waiting) == 0 {
			return nil //nolint:nilerr // the feed stops once the messages in Done are acknowledged
		}
		if len(b.Done) > before {
			continue
		}
		slices.SortFunc(b.Waiting, func(x, y []*Message) int { return x[0].event.Compare(y[0].event) })
		isOver, err := b.WaitIsOver(ctx, b)
		if err != nil || !isOver {
			return err
		}
		w.orderFirst(ctx, b, 0, true)
	}
}

// orderFirst reports whether it has moved the first message of a queue to Done.
func (w *Writer) orderFirst(ctx context.Context, b *Batch, queue int, final bool) bool {
	m := b.Waiting[queue][0]
	if m.needsOrdering() {
		fault := w.sequencer.Place(ctx, m.event, final)
		if errors.Is(fault, debezium.ErrWaiting) {
			return false
		}
		m.Fault = fault
	}
	if bind.IsFatal(m.Fault) {
		b.fatal = m.locatedFault()
		return false
	}
	b.Done, b.Waiting[queue] = append(b.Done, m), b.Waiting[queue][1:]
	return true
}

// commit writes the changes up to the first truncate as one batch, and then the truncate. It returns the messages
// after that. A message that the engine refuses gets a Fault.
func (w *Writer) commit(
	ctx context.Context, columns []string, newColumns []infer.NewColumn, messages []*Message,
) (rest []*Message, _ error) {
	batch := &engine.Batch{
		Labels: engine.Labels{Tag: w.Tag()}, Columns: columns, SkipInvalid: true, Sequenced: true,
		Source: engine.Source{KeepCorrections: true, Since: new(schema.MinTime)},
	}
	var origins []*Message // by change
	var truncate *Message
	for i, m := range messages {
		if m.event == nil || m.Fault != nil {
			continue
		}
		if m.event.Truncate != nil {
			truncate, rest = m, messages[i+1:]
			break
		}
		for _, c := range m.event.Changes {
			batch.Changes, origins = append(batch.Changes, c), append(origins, m)
		}
	}
	if len(origins) > 0 {
		added := filledBy(batch.Changes, columns, newColumns)
		for _, c := range added {
			batch.AddColumns = append(batch.AddColumns, c.Column)
		}
		receipt, err := w.Engine.Upsert(ctx, w.Dimension, batch)
		if err != nil {
			return nil, err
		}
		w.logAdded(ctx, added)
		for _, reject := range receipt.Rejects {
			m := origins[reject.Index]
			m.Fault = cmp.Or(m.Fault, errors.New(reject.Message))
		}
	}
	if truncate == nil {
		return nil, nil
	}
	truncate.event.Truncate.Labels = batch.Labels
	_, err := w.Engine.Truncate(ctx, w.Dimension, *truncate.event.Truncate)
	switch refusal.ReasonOf(err) {
	case refusal.InvalidRequest, refusal.InvalidChange, refusal.BehindHorizon:
		truncate.Fault = err
		return rest, nil
	default:
		return rest, err
	}
}
