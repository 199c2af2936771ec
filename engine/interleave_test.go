package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/mongotest"
)

// A write goes to one dimension, and describes its answer.
type write func(name string) string

// A twins is two dimensions that get the same writes. In "mixed", upserts come between the turns of a sweep or a
// revert. "serial" gets them all one after the other, in the order of mixed's log.
type twins struct {
	*rig
	*rand.Rand
	t             *testing.T
	mixed, serial string
	sequenced     bool
	// done counts the upserts that came before their batch was accepted, and after.
	done map[bool]int
}

const twinKeys = 12

func (w *twins) sequence() uint64 {
	if w.sequenced {
		return 1 + w.Uint64N(30)
	}
	return 0
}

func describeReceipt(r Receipt, err error) string {
	r.Batch, r.RecordedAt = "", 0
	slices.Sort(r.OverruledKeys)
	return fmt.Sprint(r, refusal.ReasonOf(err), err == nil)
}

// upsertAndRead also describes the keys as they are straight afterwards.
func (w *twins) upsertAndRead(tag string) write {
	batch := &Batch{Labels: Labels{Tag: tag}, Columns: simpleColumns, Source: Source{KeepCorrections: w.IntN(2) == 0}}
	for range 1 + w.IntN(6) {
		c := set(w.IntN(twinKeys+2), w.IntN(3), schema.Time(w.IntN(30)))
		c.Sequence = w.sequence()
		if w.IntN(5) == 0 {
			c.Op, c.Values = timeline.Delete, c.Values[:1]
		}
		batch.Changes = append(batch.Changes, c)
	}
	return func(name string) string {
		answer := describeReceipt(w.Upsert(w.t.Context(), name, batch))
		for _, c := range batch.Changes {
			answer += w.versions(name, []schema.Literal{c.Values[0].Value}, Current)
		}
		return answer
	}
}

func (w *twins) versions(name string, key []schema.Literal, knownAt schema.Time) string {
	query := HistoryQuery{Key: key, From: schema.MinTime, To: schema.Forever}
	page, err := w.History(w.t.Context(), name, query, knownAt, Paging{})
	check(w.t, err)
	var text strings.Builder
	for _, v := range page.Versions {
		if page.Schema.HasIntegerIDs() { // the keys get theirs in another order
			v.ID = fmt.Sprint(timeline.ParseID(v.ID) > 0)
		}
		fmt.Fprintln(&text, v)
	}
	return text.String()
}

func (w *twins) bulkWrite(step int) write {
	sweep := Sweep{Labels: Labels{Tag: fmt.Sprint("t", step)}, Time: new(schema.Time(w.IntN(30))), Sequence: w.sequence()}
	switch n := w.IntN(8); {
	case n == 0:
		return func(name string) string { return describeReceipt(w.Truncate(w.t.Context(), name, sweep)) }
	case n < 4 && step > 0:
		tag := fmt.Sprint([]string{"t", "u"}[w.IntN(2)], w.IntN(step))
		return func(name string) string {
			done, err := w.Revert(w.t.Context(), name, Revert{Tag: tag})
			if err != nil {
				return string(refusal.ReasonOf(err))
			}
			sampled := len(done.Sample)
			done.Sample, done.sampleBytes = nil, 0
			return fmt.Sprint(done.Batches, done.Changes, done.Impact, sampled)
		}
	}
	var rows []change.Change
	for _, key := range w.Perm(twinKeys)[w.IntN(4):] {
		rows = append(rows, set(key, w.IntN(2), 0))
	}
	sweep.KeepCorrections = w.IntN(2) == 0
	return func(name string) string {
		return describeReceipt(w.snapshot(w.t.Context(), name, sweep, true, simpleColumns, rows))
	}
}

func (w *twins) record(name string) (r catalog.Record) {
	check(w.t, w.catalog.With(w.t.Context(), name, func(d *catalog.Dimension) error {
		r = d.Record
		return nil
	}))
	return r
}

func (w *twins) same(what, mixed, serial string) {
	w.t.Helper()
	if mixed != serial {
		w.t.Fatalf("%s: %s is\n%s\nand one after the other\n%s", w.mixed, what, mixed, serial)
	}
}

func (w *twins) step(step int) {
	var writes [2][]write // before the batch is accepted, and after
	var answers [2][]string
	w.Engine.options.betweenTurns = func() {
		if w.IntN(3) > 0 {
			return
		}
		side, next := 0, w.upsertAndRead(fmt.Sprint("u", step))
		if w.record(w.mixed).Pending != catalog.NoWork {
			side = 1
		}
		w.done[side == 1]++
		writes[side], answers[side] = append(writes[side], next), append(answers[side], next(w.mixed))
	}
	bulk := w.bulkWrite(step)
	answer := bulk(w.mixed)
	w.Engine.options.betweenTurns = nil
	want := slices.Concat(answers[0], []string{answer}, answers[1])
	for i, next := range slices.Concat(writes[0], []write{bulk}, writes[1]) {
		w.same("an answer", want[i], next(w.serial))
	}
	w.same("the history", w.versions(w.mixed, nil, Current), w.versions(w.serial, nil, Current))
}

// log describes the history as it was known after each batch, and the keys that the batch has changed.
func (w *twins) log(name string) string {
	var text strings.Builder
	batches, _, err := w.Batches(w.t.Context(), name, BatchFilter{}, Current, Paging{Size: 1000})
	check(w.t, err)
	for _, b := range batches {
		fmt.Fprintln(&text, b.Kind, b.Tag, b.Changes, w.versions(name, nil, b.RecordedAt))
	}
	var events []string
	var ids []string
	if err := w.Watch(w.t.Context(), name, WatchStart{Beginning: true}, func(e *Event) error {
		if e.Kind == CaughtUp {
			return context.Canceled
		} else if !slices.Contains(ids, e.Batch) {
			ids = append(ids, e.Batch)
		}
		events = append(events, fmt.Sprint(len(ids), e.Key, int64(e.Since)))
		return nil
	}); !errors.Is(err, context.Canceled) {
		w.t.Fatal(err)
	}
	slices.Sort(events)
	return text.String() + strings.Join(events, "\n")
}

func TestUpsertsBetweenTheTurnsOfABatchGiveWhatTheyWouldOneAfterTheOther(t *testing.T) {
	r, runs, done := newRig(t), 18, map[bool]int{}
	if mongotest.Running() {
		runs = 2
	}
	for run := range runs {
		if run == runs/2 {
			r.wrap = func(inner store.Store) store.Store { return &distant{Store: inner} }
			r.restart(t)
		}
		w := &twins{
			rig: r, Rand: rand.New(rand.NewPCG(1, uint64(run))), t: t, sequenced: run%3 == 1, done: done,
			mixed: fmt.Sprint("mixed", run), serial: fmt.Sprint("serial", run),
		}
		d := definitionWith("", intColumn("a", []int{2, 2, 1, 3}[w.IntN(4)]))
		deletes := []schema.HardDeletes{schema.DeletesInvalidate, schema.DeletesNewRecord, schema.DeletesIgnore}
		d.HardDeletes = deletes[w.IntN(len(deletes))]
		if w.sequenced {
			d.Order = schema.OrderSequence
		} else if run%3 == 2 {
			d.VersionIDs = schema.IDsInteger
		}
		for _, d.Name = range []string{w.mixed, w.serial} {
			r.define(t, d)
		}
		for step := range 8 {
			w.step(step)
		}
		w.same("the log", w.log(w.mixed), w.log(w.serial))
	}
	if done[false] < runs || done[true] < runs {
		t.Error("too few upserts have come between:", done)
	}
}

// An upsert that is stamped while a snapshot is planned is the later of the two.
func TestASnapshotIsStampedWhenItsPlanBegins(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.Engine.options.betweenTurns = func() {
		r.Engine.options.betweenTurns = nil
		r.upsert(t, "d", change.Change{Values: set(0, 2, 0).Values})
	}
	_, err := r.snapshot(t.Context(), "d", Sweep{}, true, simpleColumns, rowsOf(20, 1))
	check(t, err)
	_, row, err := r.Get(t.Context(), "d", Lookup{Key: []schema.Literal{number(0)}, AsOf: Current}, Current)
	if err != nil || row.Values[1].Int() != 2 {
		t.Fatal(row, err)
	}
}

func TestAnUpsertCanTakeTheRequestIDOfASnapshotThatIsPlanned(t *testing.T) {
	r, labels := newRig(t), Labels{RequestID: "id"}
	r.simple(t, "d")
	r.Engine.options.betweenTurns = func() {
		_, err := r.Upsert(t.Context(), "d", &Batch{Labels: labels, Columns: simpleColumns, Changes: rowsOf(1, 2)})
		check(t, err)
	}
	_, err := r.snapshot(t.Context(), "d", Sweep{Labels: labels}, true, simpleColumns, rowsOf(20, 1))
	if refusal.ReasonOf(err) != refusal.RequestIDReused || len(r.history(t, "d")) != 1 {
		t.Fatal(err, r.history(t, "d"))
	}
}

// A reader, a watch and a restart each meet a snapshot that upserts have passed.
func TestABatchThatUpsertsHavePassedIsReadWatchedAndCompleted(t *testing.T) {
	r, crash := newRig(t), errors.New("crash")
	spy := r.spy(t)
	r.simple(t, "d")
	r.upsert(t, "d", rowsOf(20, 1)...)
	w := &twins{rig: r, t: t}
	var watching watch
	r.Engine.options.betweenTurns = func() {
		if w.record("d").Pending == catalog.NoWork {
			return
		}
		first := r.upsert(t, "d", set(18, 3, 9))
		r.upsert(t, "d", set(17, 3, 9))
		unreached := []schema.Literal{number(19)}
		w.same("a key that is not reached", w.versions("d", unreached, first.RecordedAt), w.versions("d", unreached, Current))
		check(t, r.withRows(t.Context(), "d", func(d *catalog.Dimension) error {
			return cmp.Or(watching.start(d, WatchStart{}), watching.read(d))
		}))
		spy.failAfter(0, crash)
	}
	if _, err := r.snapshot(t.Context(), "d", at(5), true, simpleColumns, rowsOf(20, 2)); !errors.Is(err, crash) {
		t.Fatal(err)
	}
	spy.before(nil)
	r.restart(t)
	events := len(watching.events)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := r.Watch(ctx, "d", WatchStart{Cursor: watching.at.String()}, func(e *Event) error {
		if e.Kind == CaughtUp {
			return context.Canceled
		}
		events++
		return nil
	})
	if versions := r.history(t, "d"); !errors.Is(err, context.Canceled) || events != 22 || len(versions) != 42 {
		t.Fatal(err, events, "events and versions:", len(versions))
	}
}
