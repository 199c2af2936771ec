//go:build cgo

package replicate_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/modeltest"
	"github.com/scd/scd/replicate"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Exit(m.Run())
}

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A place is where a destination keeps its tables.
type place interface {
	// open returns a destination as a new process would.
	open() replicate.Destination
	isLocal() bool
	// setValidToCurrent applies to the destinations that are opened later.
	setValidToCurrent(text string)
	// comments returns those of a table by column, in lower case, and the table's own under "".
	comments(dimension, table string) map[string]string
	// tables returns a dimension's rows, as ducktest formats them, if its columns are the schema's.
	tables(s *schema.Schema) (current, history []string)
	// holds reports whether there is any trace of a dimension.
	holds(dimension string) bool
	// traces returns the files, tables or statements that have a text.
	traces(text string) []string
	dropHistory(dimension string)
	dropSuppressions()
	// tamper runs SQL on a table, "current" or "history", which it calls t. Its columns are named as defined.
	tamper(dimension, table, statement string)
}

// A rig is an engine that replicates to a place.
type rig struct {
	t           *testing.T
	engine      *engine.Engine
	place       place
	replicator  *replicate.Replicator
	hardDeletes schema.HardDeletes
	openEnd     schema.Value
	clock       schema.Time
	syncs       int
	policy      replicate.Policy
	now         modeltest.Clock
	clockSkew   schema.Time
}

func newRig(t *testing.T, p place) *rig { return newRigWithSkew(t, p, schema.ClockSkew) }

func newRigWithSkew(t *testing.T, p place, clockSkew schema.Time) *rig {
	s, err := badgerstore.Open(t.TempDir(), badgerstore.Options{})
	must(t, err)
	r := &rig{t: t, place: p, clockSkew: clockSkew}
	r.use(s)
	return r
}

// use puts the rig on a store, which ends with the test.
func (r *rig) use(s *badgerstore.Store) {
	e, err := engine.Open(r.t.Context(), s, engine.Options{Now: r.now.Now, ClockSkew: r.clockSkew})
	must(r.t, err)
	r.t.Cleanup(func() {
		e.Close()
		must(r.t, s.Close())
	})
	r.engine = e
	r.restart()
}

func (r *rig) restart() { r.restartWith(r.place.open()) }

func (r *rig) restartWith(d replicate.Destination) {
	var err error
	r.policy.TargetLag = cmp.Or(r.policy.TargetLag, time.Hour)
	r.replicator, err = replicate.New(r.t.Context(), r.engine, quiet,
		replicate.Target{Name: "test", Destination: d, Policy: r.policy, Local: r.place.isLocal()})
	must(r.t, err)
}

func (r *rig) background(run func(context.Context)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(r.t.Context())
	}()
	r.t.Cleanup(func() { <-done })
}

// define takes columns as "name type" or "name type scd", where a name may be "new<old". The first few are the key.
func (r *rig) define(name string, keyParts int, columns ...string) {
	d := schema.Definition{Name: name, HardDeletes: r.hardDeletes}
	for i, text := range columns {
		words, c := strings.Fields(text), schema.Column{SCD: 2}
		if scd, err := strconv.Atoi(words[len(words)-1]); err == nil {
			words, c.SCD = words[:len(words)-1], scd
		}
		c.Name, c.RenamedFrom, _ = strings.Cut(strings.Join(words[:len(words)-1], " "), "<")
		must(r.t, c.Type.UnmarshalText([]byte(words[len(words)-1])))
		d.Columns = append(d.Columns, c)
		if i < keyParts {
			d.Key = append(d.Key, c.Name)
		}
	}
	_, err := r.engine.Apply(r.t.Context(), d, engine.ApplyOptions{AllowDrop: true})
	must(r.t, err)
}

// alter edits the definition of d.
func (r *rig) alter(edit func(*schema.Definition)) {
	s, err := r.engine.Dimension(r.t.Context(), "d")
	must(r.t, err)
	d := s.Definition
	d.Columns = slices.Clone(d.Columns)
	edit(&d)
	_, err = r.engine.Apply(r.t.Context(), d, engine.ApplyOptions{AllowDrop: true})
	must(r.t, err)
}

func (r *rig) setValidToCurrent(text string) {
	var err error
	r.openEnd, err = replicate.ParseOpenEnd(text)
	must(r.t, err)
	r.place.setValidToCurrent(text)
	r.restart()
}

// A row holds strings, json and nil, for the dimension's first columns.
type (
	row  []any
	json string
)

func cells(values row) []change.Cell {
	all := make([]change.Cell, len(values))
	for i, value := range values {
		all[i].Column = i
		switch v := value.(type) {
		case string:
			all[i].Value = schema.Literal{Kind: schema.String, Text: v}
		case json:
			all[i].Value = schema.Literal{Kind: schema.JSON, Text: string(v)}
		}
	}
	return all
}

// write upserts rows, later than all before.
func (r *rig) write(dimension string, rows ...row) {
	r.clock++
	var changes []change.Change
	for _, values := range rows {
		changes = append(changes, change.Change{Time: new(r.clock), Values: cells(values)})
	}
	r.commit(dimension, changes...)
}

func (r *rig) commit(dimension string, changes ...change.Change) {
	s, err := r.engine.Dimension(r.t.Context(), dimension)
	must(r.t, err)
	batch := &engine.Batch{Changes: changes}
	for _, c := range s.Columns {
		batch.Columns = append(batch.Columns, c.Name)
	}
	_, err = r.engine.Upsert(r.t.Context(), dimension, batch)
	must(r.t, err)
}

func (r *rig) sync(dimension string) error {
	_, err := r.replicator.Sync(r.t.Context(), replicate.Request{Scope: of(dimension)})
	return err
}

func of(dimension string) replicate.Scope { return replicate.Scope{Dimension: dimension} }

func (r *rig) status(dimension string) replicate.Status {
	statuses, err := r.replicator.Status(r.t.Context(), of(dimension))
	must(r.t, err)
	return statuses[0]
}

// await returns once a dimension's status is as wanted.
func (r *rig) await(dimension string, wanted func(replicate.Status) bool) {
	r.t.Helper()
	r.awaitAll(dimension, func(all []replicate.Status) bool { return wanted(all[0]) })
}

func (r *rig) awaitAll(dimension string, wanted func([]replicate.Status) bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		statuses, err := r.replicator.Status(r.t.Context(), of(dimension))
		must(r.t, err)
		if wanted(statuses) {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("%+v", statuses)
		}
	}
}

// awaitNoStatus returns once there is no dimension, and no drop is pending.
func (r *rig) awaitNoStatus() {
	r.t.Helper()
	r.awaitAll("", func(all []replicate.Status) bool { return len(all) == 0 })
}

func isInStep(s replicate.Status) bool {
	return s.State == replicate.OK && s.Lag == 0 && s.Running == 0
}

// verify returns the keys of d that differ, and the problem.
func (r *rig) verify(repair bool) string {
	r.t.Helper()
	verdicts, err := r.replicator.Verify(r.t.Context(), of("d"), repair)
	must(r.t, err)
	v := verdicts[0]
	must(r.t, v.Err)
	found := v.Problem
	for _, key := range v.Keys {
		found += fmt.Sprint(key)
	}
	if v.Differing != uint64(len(v.Keys)) || v.Repaired != (repair && found != "") {
		r.t.Fatalf("%+v", v)
	}
	return found
}

func (r *rig) syncAndCompare(dimension string) replicate.Result {
	r.t.Helper()
	results, err := r.replicator.Sync(r.t.Context(), replicate.Request{Scope: of(dimension)})
	must(r.t, err)
	r.syncs++
	r.compare(dimension)
	return results[0]
}

func (r *rig) tables(dimension string) (current, history []string) {
	s, err := r.engine.Dimension(r.t.Context(), dimension)
	must(r.t, err)
	return r.place.tables(s)
}

// columnsOf returns the names that the two tables should have.
func columnsOf(s *schema.Schema) (current, history []string) {
	for _, f := range s.Fields {
		current = append(current, f.Name)
	}
	current = append(current, "scd_version_id", "scd_valid_from", "scd_valid_to", "scd_updated_at")
	return current, append(slices.Clone(current), "scd_is_current", "scd_is_deleted")
}

// readComments runs a query of names and comments.
func readComments(t *testing.T, db *sql.DB, query string, args ...any) map[string]string {
	rows, err := db.QueryContext(t.Context(), query, args...) //nolint:rowserrcheck // ReadAll does
	must(t, err)
	_, all, err := ducktest.ReadAll(rows)
	must(t, err)
	comments := map[string]string{}
	for _, row := range all {
		if row[1] != nil && row[1] != "" {
			comments[strings.ToLower(fmt.Sprint(row[0]))] = fmt.Sprint(row[1])
		}
	}
	return comments
}

func (r *rig) erase(dimension, key string) {
	_, err := r.engine.Erase(r.t.Context(), dimension, [][]schema.Literal{{{Kind: schema.String, Text: key}}})
	must(r.t, err)
}

func (r *rig) compare(dimension string) {
	r.t.Helper()
	current, history := r.tables(dimension)
	wantCurrent, wantHistory := r.expected(dimension)
	for _, pair := range [][2][]string{{current, wantCurrent}, {history, wantHistory}} {
		if !slices.Equal(pair[0], pair[1]) {
			r.t.Fatalf("the destination has\n%.3000s\nand the engine\n%.3000s",
				strings.Join(pair[0], "\n"), strings.Join(pair[1], "\n"))
		}
	}
}

// expected returns what the tables should hold.
func (r *rig) expected(dimension string) (current, history []string) {
	for paging := (engine.Paging{}); ; {
		page, err := r.engine.History(r.t.Context(), dimension, engine.HistoryQuery{From: schema.MinTime, To: schema.Forever},
			engine.Current, paging)
		must(r.t, err)
		for _, v := range page.Versions {
			if v.Current {
				current = append(current, r.line(page.Schema, &v))
			}
			history = append(history, r.line(page.Schema, &v, v.Current, v.Deleted))
		}
		paging.Token = page.NextToken
		if paging.Token != "" {
			continue
		}
		if values := page.Schema.UnknownRow; values != nil {
			const none = schema.Forever
			v := timeline.Version{Values: values, ID: "-1", ValidFrom: schema.MinTime, ValidTo: none, UpdatedAt: none}
			history = append(history, r.line(page.Schema, &v, false, false))
		}
		slices.Sort(current)
		slices.Sort(history)
		return current, history
	}
}

// line formats a version as ducktest does a row.
func (r *rig) line(s *schema.Schema, v *timeline.Version, flags ...bool) string {
	id := schema.StringValue(v.ID)
	if s.HasIntegerIDs() {
		number, err := strconv.ParseInt(v.ID, 10, 64)
		must(r.t, err)
		id = schema.IntValue(number)
	}
	var texts []string
	for _, value := range slices.Concat(v.Values,
		[]schema.Value{id, v.ValidFrom.Value(), cmp.Or(v.ValidTo.Value(), r.openEnd), v.UpdatedAt.Value()}) {
		texts = append(texts, value.String())
		if value.Kind() == schema.String {
			texts[len(texts)-1] = strconv.Quote(value.Text())
		}
	}
	for _, flag := range flags {
		texts = append(texts, strconv.FormatBool(flag))
	}
	return strings.Join(texts, ducktest.Separator)
}
