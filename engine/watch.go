package engine

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
)

// An EventKind says what an Event tells of.
type EventKind int

// The values of EventKind.
const (
	// Changed: a key's versions differ from Since on.
	Changed EventKind = iota
	// KeyErased: the key that had these version ids is gone.
	KeyErased
	// CaughtUp: all that was acknowledged so far has been sent.
	CaughtUp
	// Altered: the dimension has a new definition. Schema is the one in force as the event is read.
	Altered
)

// An Event is one message of a watch.
type Event struct {
	Kind   EventKind
	Schema *schema.Schema
	// Cursor resumes the watch after this event.
	Cursor     string
	Batch      string
	RecordedAt schema.Time

	Key []schema.Value
	// Row is the key's current row as the event is read, which may be after later batches. It may be nil.
	Row   *timeline.Version
	Since schema.Time

	// These are as in timeline.Traces. A long history takes several events.
	VersionIDs, FormerIDs []string
}

// A watchPosition is where a watch resumes in the log: after some of the items of a batch's part.
type watchPosition struct {
	dimension, batch uint64
	recordedAt       schema.Time
	part, items      uint64
	// joined is the latest batch when a watch from the beginning started. It has seen nothing of a key erased by then.
	joined uint64
}

const (
	positionFormat = "w%016x-%d-%d-%d-%d"
	joinedMark     = "-j"
	// lastPart marks the end of a batch.
	lastPart = math.MaxUint32
	// A quiet watch says this often that it has caught up, which keeps its cursor from expiring.
	heartbeat = 30 * time.Second
	// watchPoll notices the commits of other processes that share the store, and the changes that fall due.
	watchPoll = time.Second
)

func (p watchPosition) String() string {
	text := fmt.Sprintf(positionFormat, p.dimension, p.batch, int64(p.recordedAt), p.part, p.items)
	if p.joined > 0 && p.joined >= p.batch {
		text += fmt.Sprint(joinedMark, p.joined)
	}
	return text
}

func (p *watchPosition) parse(cursor string) error {
	text, joined, _ := strings.Cut(cursor, joinedMark)
	p.joined, _ = strconv.ParseUint(joined, 10, 64)
	_, err := fmt.Sscanf(text, positionFormat, &p.dimension, &p.batch, &p.recordedAt, &p.part, &p.items)
	if err != nil || p.String() != cursor || p.part > lastPart {
		return refusal.New(refusal.InvalidRequest, "cursor %s is not one that a watch has sent", quote.Text(cursor))
	}
	return nil
}

// A WatchStart says where a watch starts. The zero value starts now.
type WatchStart struct {
	Cursor string
	// Beginning starts with the dimension's first batch.
	Beginning bool
}

// Watch sends the dimension's events until ctx ends or send fails. It reads them from the log
// and holds no view while it sends, so a slow watcher costs writers nothing.
func (e *Engine) Watch(ctx context.Context, name string, start WatchStart, send func(*Event) error) error {
	var w watch
	if err := e.withRows(ctx, name, func(d *catalog.Dimension) error { return w.start(d, start) }); err != nil {
		return err
	}
	for nextBeat := time.Now(); ; {
		if w.nextDue <= e.now() {
			if err := e.awaitWriters(ctx, name); err != nil { // which logs what is due
				return err
			}
		}
		committed := e.catalog.Await(w.at.dimension)
		if err := e.withRows(ctx, name, w.read); err != nil {
			return err
		}
		if w.caughtUp && !time.Now().Before(nextBeat) {
			w.events = append(w.events,
				Event{Kind: CaughtUp, Schema: w.schema, Cursor: w.at.String(), RecordedAt: schema.Forever, Since: schema.Forever})
			nextBeat = time.Now().Add(heartbeat)
		}
		for i := range w.events {
			if err := send(&w.events[i]); err != nil {
				return err
			}
		}
		if w.caughtUp || w.waiting {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-committed:
			case <-time.After(watchPoll):
			}
		}
	}
}

type watch struct {
	at watchPosition

	// From the last read:
	nextDue  schema.Time
	schema   *schema.Schema
	events   []Event
	caughtUp bool
	waiting  bool // for the rest of a batch
}

func (w *watch) start(d *catalog.Dimension, start WatchStart) error {
	w.nextDue = d.NextDue
	switch {
	case start.Cursor != "" && start.Beginning:
		return refusal.New(refusal.InvalidRequest, "a watch starts either at a cursor or at the beginning")
	case start.Cursor != "":
		return w.at.parse(start.Cursor)
	case start.Beginning && d.Trimmed > 0:
		return refusal.New(refusal.CursorExpired,
			"retain has trimmed the beginning of the log: watch from now, and read the rows")
	case start.Beginning:
		w.at = watchPosition{dimension: d.ID, part: lastPart, joined: d.Batch}
	default:
		h, err := changelog.ReadHeader(d, d.PendingBatch())
		w.at = watchPosition{dimension: d.ID, batch: d.PendingBatch(), recordedAt: h.RecordedAt, part: lastPart}
		if d.Pending != catalog.NoWork {
			w.at.part = 0 // a read made now may not yet see all of this batch
		}
		return err
	}
	return nil
}

const watchAnew = ": watch without a cursor, and read the rows anew"

func (w *watch) check(d *catalog.Dimension) error {
	if w.at.dimension != d.ID {
		return refusal.New(refusal.CursorExpired,
			"the cursor is not from this dimension, or from one of its name that was dropped"+watchAnew)
	}
	follows, err := changelog.Has(d, w.at.batch, w.at.recordedAt)
	switch {
	case err != nil || follows:
		return err
	case w.at.batch <= d.Trimmed:
		return refusal.New(refusal.CursorExpired, "the cursor has expired: retain has trimmed the log past it"+watchAnew)
	}
	return refusal.New(refusal.CursorExpired, "the cursor is not in the log, as after a restore from a backup"+watchAnew)
}

// read gathers the next events, and moves past them if it succeeds.
func (w *watch) read(d *catalog.Dimension) error {
	if err := w.check(d); err != nil {
		return err
	}
	r := watchRead{Dimension: d, at: w.at, room: pager{size: keyrecord.AtOnce}}
	more, err := r.run()
	if err != nil {
		return err
	}
	w.schema, w.events, w.at, w.nextDue = d.Schema, r.events, r.at, d.NextDue
	w.caughtUp, w.waiting = !more && d.Pending == catalog.NoWork, !more && d.Pending != catalog.NoWork
	if w.caughtUp {
		w.at.part, w.at.items = lastPart, 0
	}
	return nil
}

type watchRead struct {
	*catalog.Dimension
	at     watchPosition
	kind   change.Kind // of the batch at hand
	room   pager
	events []Event
}

// run reports whether the log has more.
func (r *watchRead) run() (more bool, err error) {
	h, err := changelog.ReadHeader(r.Dimension, r.at.batch)
	if err != nil {
		return false, err
	}
	r.kind = h.Kind
	parts := 0
	for part, err := range changelog.Read(r.Dimension, r.at.batch, r.at.part) {
		parts++
		if err != nil || parts > keyrecord.AtOnce {
			return true, err
		} else if part.Batch > r.PendingBatch() { // which has more parts to come
			break
		}
		if part.Batch != r.at.batch {
			r.at, r.kind = watchPosition{r.ID, part.Batch, part.Header.RecordedAt, 0, 0, r.at.joined}, part.Header.Kind
		} else if part.Number != r.at.part {
			r.at.part, r.at.items = part.Number, 0
		}
		if err := r.take(part); err != nil || r.at.items < itemsOf(part) {
			return true, err
		}
	}
	return false, nil
}

// take adds the events of a part, as far as there is room.
func (r *watchRead) take(part *changelog.Part) error {
	if r.kind == change.KindExpire { // no fact needs enriching again
		r.at.items = uint64(len(part.Touches))
	}
	if part.Number == 0 && r.kind.Alters() && r.at.items == 0 && r.room.fits(0) {
		r.at.items++
		r.add(Event{Kind: Altered, Since: schema.Forever})
	}
	for _, e := range part.Erasures[min(r.at.items, uint64(len(part.Erasures))):] {
		if e.Expired && part.Batch > r.at.joined {
			return refusal.New(refusal.CursorExpired,
				"the cursor is from before an erasure whose version ids have left the log"+watchAnew)
		} else if e.Expired {
			r.at.items++
			continue
		}
		if !r.room.fits(40 * (len(e.VersionIDs) + len(e.FormerIDs))) {
			return nil
		}
		r.at.items++
		r.add(Event{Kind: KeyErased, Since: schema.Forever, VersionIDs: e.VersionIDs, FormerIDs: e.FormerIDs})
	}
	touches := part.Touches[min(r.at.items, uint64(len(part.Touches))):]
	touches = touches[:min(len(touches), r.room.size-r.room.items)]
	keys, err := keyrecord.KeysOf(r.Dimension, change.KeyIDs(touches))
	if err != nil {
		return err
	}
	records, err := keyrecord.GetAll(r.Dimension, keys)
	for i := 0; i < len(records) && err == nil; i++ {
		if touches[i].Since == schema.Forever || keys[i] == "" {
			r.at.items++
			continue
		}
		event := Event{Kind: Changed, Since: touches[i].Since}
		event.Row, err = records[i].AsOf(Current)
		if err != nil || !r.room.fits(sizeOf(event.Row)) {
			break
		}
		event.Key, err = records[i].Parts()
		r.at.items++
		r.add(event)
	}
	return err
}

func (r *watchRead) add(e Event) {
	e.Schema, e.Cursor = r.Schema, r.at.String()
	e.Batch, e.RecordedAt = r.BatchID(r.at.batch, r.at.recordedAt), r.at.recordedAt
	r.events = append(r.events, e)
}

// itemsOf counts the events that a part can give. Part 0 of a new definition gives one.
func itemsOf(p *changelog.Part) uint64 {
	if p.Number == 0 && p.Header.Kind.Alters() {
		return 1
	}
	return uint64(len(p.Touches) + len(p.Erasures))
}
