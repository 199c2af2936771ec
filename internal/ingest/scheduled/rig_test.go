package scheduled

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/teststore"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
	code := m.Run()
	pgtest.StopShared()
	os.Exit(code)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func text(s string) schema.Literal {
	if s == "null" {
		return schema.Literal{}
	}
	return schema.Literal{Kind: schema.String, Text: s}
}

// day is the date of the times in these tests, which are written as "09:15".
const day = "2025-03-01"

func timeOf(clock string) schema.Time {
	if len(clock) == len("09:15") {
		clock = day + "T" + clock + ":00Z"
	}
	return must(schema.ParseTime(clock))
}

// A fake is a Database with one table. A row is its cells with spaces between them, such as "1 Oslo 09:15".
type fake struct {
	mu      sync.Mutex
	columns []schema.Column
	rows    []string
	clock   func() time.Time
	// refusal fails a sign-in, and breakage the end of a result. takes is how long a result takes to end.
	refusal, breakage error
	takes             time.Duration

	open, mostOpen int
	signIns        []time.Time
	bound          *Bound
}

func column(name string, kind schema.Kind) schema.Column {
	return schema.Column{Name: name, Type: schema.Type{Kind: kind}, SCD: 2}
}

func newFake(clock func() time.Time) *fake {
	return &fake{clock: clock, columns: []schema.Column{
		column("id", schema.Int), column("city", schema.String), column("at", schema.Timestamp),
	}}
}

func (f *fake) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) Connect(context.Context, time.Duration) (_ Conn, err error) {
	f.with(func() {
		f.signIns, err = append(f.signIns, f.clock()), f.refusal
		if err == nil {
			f.open++
			f.mostOpen = max(f.mostOpen, f.open)
		}
	})
	return f, err
}

func (f *fake) Close(context.Context)                                     { f.with(func() { f.open-- }) }
func (f *fake) Clock(context.Context) (schema.Time, error)                { return schema.TimeOf(f.clock()) }
func (f *fake) Describe(context.Context, string) ([]schema.Column, error) { return f.columns, nil }

func (f *fake) Rows(ctx context.Context, _ string, bound *Bound) (source.Rows, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bound = bound
	takes, breakage := f.takes, f.breakage
	rows := &fakeRows{columns: f.columns, end: func() error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(takes):
			return breakage
		}
	}}
	for _, line := range f.rows {
		var row []schema.Literal
		for cell := range strings.FieldsSeq(line) {
			row = append(row, text(cell))
		}
		if at := &row[2]; at.Kind != schema.Null {
			if bound != nil && timeOf(at.Text) < bound.Time {
				continue
			}
			at.Text = timeOf(at.Text).String()
		}
		rows.left = append(rows.left, row)
	}
	return rows, nil
}

type fakeRows struct {
	columns []schema.Column
	left    [][]schema.Literal
	end     func() error
}

func (r *fakeRows) Columns() []schema.Column { return r.columns }
func (r *fakeRows) Close()                   {}

func (r *fakeRows) Next() (row []schema.Literal, _ error) {
	if len(r.left) == 0 {
		return nil, r.end()
	}
	row, r.left = r.left[0], r.left[1:]
	return row, nil
}

// A rig is a query that feeds the dimension d.
type rig struct {
	*testing.T
	*Query
	engine *engine.Engine
	db     *fake
	logged bytes.Buffer

	clock sync.Mutex
	now   time.Time // zero for the system's
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	r.db = newFake(r.time)
	store := teststore.New(t).Open(t, nil)
	r.engine = must(engine.Open(t.Context(), store, engine.Options{Now: r.time, Scratch: t.TempDir()}))
	t.Cleanup(func() {
		r.engine.Close()
		_ = store.Close()
		if r.db.open != 0 {
			t.Errorf("%d connections are left open", r.db.open)
		}
	})
	return r
}

func (r *rig) time() time.Time {
	r.clock.Lock()
	defer r.clock.Unlock()
	return cmp.Or(r.now, time.Now())
}

// at sets the clocks of the engine and the fake.
func (r *rig) at(clock string) {
	r.clock.Lock()
	defer r.clock.Unlock()
	r.now = timeOf(clock).UTC()
}

// start replaces the query, as a restart does.
func (r *rig) start(c Config, db Database) {
	c.Query, c.Dimension = cmp.Or(c.Query, "SELECT * FROM t"), "d"
	if c.Cron == "" {
		c.Every = cmp.Or(c.Every, "1h")
	}
	r.Query = must(New("", c, db, slog.New(slog.NewTextHandler(&r.logged, nil))))
}

// define creates the dimension, with the columns id and city.
func (r *rig) define(d schema.Definition) {
	d.Name, d.Key = "d", []string{"id"}
	d.Columns = append([]schema.Column{column("id", schema.Int), column("city", schema.String)}, d.Columns...)
	must(r.engine.Apply(r.Context(), d, engine.ApplyOptions{AllowDrop: true}))
}

func (r *rig) run() *scdv1.SourceRun {
	r.Helper()
	run, err := r.runNow(r.Context(), r.engine, false)
	if err != nil {
		r.Fatal(source.Reveal(err, "d"))
	}
	return run
}

// runAt runs the query when the fake has some rows.
func (r *rig) runAt(clock string, rows ...string) *scdv1.SourceRun {
	r.Helper()
	r.at(clock)
	r.db.rows = rows
	return r.run()
}

func (r *rig) status() *scdv1.SourceStatus {
	out := &scdv1.SourceStatus{}
	r.describe("d", out)
	return out
}

func (r *rig) batches() int {
	state, _ := r.engine.Follower().State(r.Context(), "d")
	return int(state.Batch)
}

// fails expects a run to change nothing, and to say why.
func (r *rig) fails(want string) {
	r.Helper()
	before := r.batches()
	_, err := r.runNow(r.Context(), r.engine, false)
	if err == nil || !strings.Contains(source.Reveal(err, "d"), want) || !strings.Contains(r.status().GetError(), want) {
		r.Fatalf("got %v with the status %v, want %q", err, r.status(), want)
	} else if r.batches() != before {
		r.Fatal("a failed run has written")
	}
}

// writesNothing expects a run to log no batch.
func (r *rig) writesNothing(clock string) {
	r.Helper()
	before := r.batches()
	if run := r.runAt(clock, r.db.rows...); run.GetAccepted() != 0 || r.batches() != before {
		r.Fatalf("the run at %s has written: %v", clock, run)
	}
}

// write sends a change as a user would.
func (r *rig) write(op timeline.Op, clock, id, city string) {
	c := change.Change{Op: op, Time: new(timeOf(clock)), Values: []change.Cell{{Value: text(id)}}}
	if op != timeline.Delete {
		c.Values = append(c.Values, change.Cell{Column: 1, Value: text(city)})
	}
	if op == timeline.Correct {
		c.Until = new(timeOf("23:00"))
	}
	must(r.engine.Upsert(r.Context(), "d", &engine.Batch{Columns: []string{"id", "city"}, Changes: []change.Change{c}}))
}

func (r *rig) revert(run *scdv1.SourceRun) {
	must(r.engine.Revert(r.Context(), "d", engine.Revert{Tag: run.GetTag()}))
}

func (r *rig) erase(id string) {
	must(r.engine.Erase(r.Context(), "d", [][]schema.Literal{{text(id)}}))
}

// versions returns each as its values and its span, by key and then in order of time.
func (r *rig) versions(withSpans bool) (all []string) {
	short := strings.NewReplacer(day+"T", "", ":00Z", "")
	byKey := map[string][]string{}
	query := engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}
	for paging := (engine.Paging{}); ; {
		page := must(r.engine.History(r.Context(), "d", query, engine.Current, paging))
		for _, v := range page.Versions {
			var cells []string
			for i := range v.Values {
				cells = append(cells, v.Values[i].String())
				if v.Values[i] == "" {
					cells[i] = "null"
				}
			}
			line := strings.Join(cells, " ")
			if withSpans {
				line += short.Replace(fmt.Sprint(" ", v.ValidFrom, "-"))
			}
			if withSpans && v.ValidTo != schema.Forever {
				line += short.Replace(v.ValidTo.String())
			}
			if withSpans || v.ValidTo == schema.Forever {
				byKey[cells[0]] = append(byKey[cells[0]], line)
			}
		}
		paging.Token = page.NextToken
		if paging.Token == "" {
			break
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		all = append(all, byKey[key]...)
	}
	return all
}

func (r *rig) expect(what string, got, want []string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Fatalf("%s:\n  %s\nwant:\n  %s", what, strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

func (r *rig) hasHistory(want ...string) {
	r.Helper()
	r.expect("history", r.versions(true), want)
}

func (r *rig) hasRows(want ...string) {
	r.Helper()
	r.expect("rows", r.versions(false), want)
}

func (r *rig) hasColumns(want string) {
	r.Helper()
	var got []string
	for _, c := range must(r.engine.Dimension(r.Context(), "d")).Columns {
		got = append(got, fmt.Sprint(c.Name, " ", c.Type))
	}
	r.expect("columns", got, strings.Split(want, ", "))
}

func numbered(count int, rest string) (rows []string) {
	for i := range count {
		rows = append(rows, fmt.Sprint(i, " ", rest))
	}
	return rows
}

var errBroken = errors.New("the connection broke")
