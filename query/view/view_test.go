//go:build cgo

package view

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
	"github.com/scd/scd/query"
	"github.com/scd/scd/query/worker"
)

var rounds = flag.Int("rounds", 2, "how many times the sources change under each query")

func TestMain(m *testing.M) {
	worker.RunIfChild()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type rig struct {
	*Host
	t       *testing.T
	queries *query.Engine
}

// newRig defines items and kinds.
func newRig(t *testing.T) *rig {
	t.Parallel()
	s := teststore.New(t).Open(t, nil)
	e, err := engine.Open(t.Context(), s, engine.Options{})
	must(t, err)
	r := &rig{NewHost(e, query.Options{Scratch: t.TempDir()}), t, query.New(e, query.Options{Scratch: t.TempDir()})}
	t.Cleanup(func() {
		r.Close()
		r.queries.Close()
		e.Close()
		must(t, s.Close())
	})
	r.define("items", "id int", "kind int", "price decimal(10,2)", "weight float", "name string")
	r.define("kinds", "kind int", "label string", "rate int")
	return r
}

// define takes columns as "name type", with the SCD type after them unless it is 2. The first is the key.
func (r *rig) define(name string, columns ...string) {
	d := schema.Definition{Name: name}
	for _, text := range columns {
		words := append(strings.Fields(text), "2")
		typ, err := schema.ParseType(words[1])
		must(r.t, err)
		d.Columns = append(d.Columns, schema.Column{Name: words[0], Type: typ, SCD: int(words[2][0] - '0')})
	}
	d.Key = []string{d.Columns[0].Name}
	_, err := r.engine.Apply(r.t.Context(), d, engine.ApplyOptions{})
	must(r.t, err)
}

func day(n int) schema.Time { return schema.Time(n) * 86_400e6 }

// write takes a row's first values, with "" for null. Only the key is a delete.
func (r *rig) write(name string, at schema.Time, row ...string) {
	s, err := r.engine.Dimension(r.t.Context(), name)
	must(r.t, err)
	batch := &engine.Batch{Changes: []change.Change{{Time: &at}}}
	for i, value := range row {
		l := schema.Literal{Kind: schema.String, Text: value}
		if value == "" {
			l.Kind = schema.Null
		}
		batch.Columns = append(batch.Columns, s.Columns[i].Name)
		batch.Changes[0].Values = append(batch.Changes[0].Values, change.Cell{Column: i, Value: l})
	}
	if len(row) == 1 {
		batch.Changes[0].Op = timeline.Delete
	}
	_, err = r.engine.Upsert(r.t.Context(), name, batch)
	must(r.t, err)
}

func (r *rig) compile(sql string) (*Plan, error) {
	return r.Compile(r.t.Context(), Query{SQL: sql, Key: []string{"id"}, History: true,
		Source: func(name string) (*schema.Schema, error) { return r.engine.Dimension(r.t.Context(), name) }})
}

// A follower keeps a view's result, from its changes alone after the first time.
type follower struct {
	*View
	rows []Row
}

func (r *rig) follow(sql string) *follower {
	plan, err := r.compile(sql)
	if err != nil {
		r.t.Fatalf("%s: %v", sql, err)
	}
	return &follower{View: r.Open(plan)}
}

func (r *rig) refresh(f *follower) (whole string, err error) {
	ctx := r.t.Context()
	names := each(f.plan.Sources, func(s *schema.Schema) string { return s.Name })
	must(r.t, r.engine.Follower().WithReadSnapshots(ctx, names, func(snapshots []*follow.ReadSnapshot) error {
		for _, s := range snapshots {
			must(r.t, f.Load(ctx, s))
		}
		return nil
	}))
	whole, err = f.Update(ctx, 1)
	if err != nil {
		return whole, err
	} else if whole != "" {
		f.rows = nil
	}
	return whole, f.Rows(ctx, whole != "", func(row Row) error {
		row.Values = slices.Clone(row.Values)
		f.rows = append(f.rows, row)
		return nil
	})
}

func line(row []schema.Value) string { return strings.Join(each(row, schema.Value.String), ", ") }

// at returns how often the result has each row at a time.
func (f *follower) at(t schema.Time) map[string]int64 {
	counts := map[string]int64{}
	for _, row := range f.rows {
		if row.From <= t && t < row.To {
			counts[line(row.Values)] += row.Count
		}
	}
	maps.DeleteFunc(counts, func(_ string, count int64) bool { return count == 0 })
	return counts
}

// check compares the result at some times with a plain query as of each.
func (r *rig) check(f *follower, sql string, times ...schema.Time) {
	r.t.Helper()
	for _, at := range times {
		want := map[string]int64{}
		err := r.queries.Query(r.t.Context(), query.Request{SQL: sql, AsOf: &at}, func(page *query.Page) error {
			for _, row := range page.Rows {
				want[line(row)]++
			}
			return nil
		})
		if got := f.at(at); err != nil || !maps.Equal(got, want) {
			r.t.Fatalf("%s\nas of %s: %v\n got %v\nwant %v", sql, at, err, got, want)
		}
	}
}

// TestSlowQueries reads testdata/queries.sql, which explains its form.
func TestSlowQueries(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	const days = 4
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	text, err := os.ReadFile("testdata/queries.sql")
	must(t, err)
	cases := strings.Split(string(text), "\n\n")[1:]
	followers := each(cases, func(c string) *follower {
		sql, _, _ := strings.Cut(c, ";\n")
		f := r.follow(sql)
		if f.plan.Incremental == strings.HasPrefix(c, "-- whole") {
			t.Errorf("%s\nis %s", sql, f.plan.Method)
		}
		return f
	})
	for round := range *rounds {
		for range max(30-30*round, 1+random.IntN(8)) {
			name, row := "items", []string{pick("1", "2", "3", "4", "5", "6", "7"), pick("", "1", "1", "2", "3"),
				pick("", "1.01", "1.01", "2.50", "-2.50"), pick("", "0.1", "0.2", "0.3", "1e16"), pick("", "a", "b", "B")}
			if random.IntN(4) == 0 {
				name, row = "kinds", []string{pick("1", "2", "4"), pick("", "a", "b"), pick("", "1", "2")}
			}
			r.write(name, day(random.IntN(days)), row[:max(1, min(len(row), random.IntN(20)))]...)
		}
		for i, f := range followers {
			if whole, err := r.refresh(f); err != nil || (whole != "") != (round == 0) {
				t.Fatalf("%s\nround %d: whole because %q: %v", cases[i], round, whole, err)
			}
			if parts := strings.Split(cases[i], ";\n"); round > 0 {
				r.check(f, parts[len(parts)-1], day(-1), day(0), day(1), day(2), day(3))
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	for sql, want := range map[string]string{
		"SELECT id, now() AS at FROM items":                                  "now() is not deterministic",
		"SELECT id FROM items WHERE id IN (SELECT id + random() FROM items)": "random() is not deterministic",
		"SELECT id, current_date AS at FROM items":                           "current_date is not deterministic",
		"SELECT ago(INTERVAL 1 DAY) AS at":                                   "ago() is not deterministic",
		"SELECT age(TIMESTAMP '2020-01-01')::VARCHAR":                        "age() is not deterministic",
		"FROM items USING SAMPLE 1":                                          "a sample is not",
		"FROM items POSITIONAL JOIN range(3)":                                "POSITIONAL join is not",
		"FROM items LIMIT 1":                                                 "LIMIT depends on the order",
		"SELECT DISTINCT ON (kind) * FROM items":                             "DISTINCT ON depends on the order",
		"SELECT name.first() FROM items":                                     "first(...) depends on the order",
		"SELECT row_number() OVER (PARTITION BY kind) FROM items":            "row_number(...) OVER (...) depends",
		"SELECT sum(id) OVER (ROWS 1 PRECEDING) FROM items":                  "sum(...) OVER (...) depends",
		"SELECT geomean(price) FROM items":                                   "write it out, as exp(avg(ln(x)))",
		"SELECT id, [id] AS ids FROM items":                                  `"ids" is of type BIGINT[]`,
		"SELECT INTERVAL 1 DAY AS d":                                         `"d" is of type INTERVAL`,
		"SELECT * FROM items, kinds":                                         `two columns named "kind"`,
		"FROM items_as_of('2020-01-01')":                                     "join to NAME_history",
		"FROM items WHERE id = $1":                                           "takes no parameters",
		"SELECT scd_is_current FROM items_history":                           `"scd_is_current" not found`,
		"SELECT scd_valid_from FROM items":                                   `"scd_valid_from" not found`,
		"FROM duckdb_views":                                                  `there is no dimension "duckdb_views"`,
		"FROM (WITH x AS (FROM items) FROM x), x":                            `there is no dimension "x"`,
		"FROM query_table('items')":                                          `"query_table" is not available`,
		"SELECT current_setting('threads')":                                  `"current_setting" is not available`,
		"DESCRIBE items":                                                     "must be a SELECT",
		"DELETE FROM items":                                                  "only a query",
	} {
		if _, err := r.compile(sql); refusal.ReasonOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", sql, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	r := newRig(t)
	r.define("people", "id int", "email string 1", "city string 6")
	for sql, want := range map[string]string{
		"SELECT id, city FROM people":                           "",
		"SELECT id, upper(email) FROM people":                   "people.email comes from a column of type 1",
		"SELECT id, current_city FROM people":                   "people.current_city comes from a column of type 6",
		"SELECT round(avg(price), 2) AS mean FROM items":        "the result has floats in mean.",
		"SELECT id, price / 2 AS half FROM items":               "decimals turn into floats",
		"SELECT round(avg(price)::DECIMAL(38,8), 2) FROM items": "",
		"SELECT weight * 1.5, price FROM items":                 "",
	} {
		plan, err := r.compile(sql)
		must(t, err)
		if got := strings.Join(plan.Warnings, "\n"); !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}

func TestAFailureNamesItsKeyAndTimeAndPasses(t *testing.T) {
	r := newRig(t)
	for sql, want := range map[string]string{
		"SELECT id FROM items JOIN range(3) AS r(x) ON x = 10 // kind": "fails as of 1970-01-03T00:00:00Z: ",
		"SELECT id, sum(10 // kind) OVER (PARTITION BY id) FROM items": "fails as of 1970-01-03T00:00:00Z: ",
		"SELECT id, DATE '0001-01-01' + (kind - 1)::INT AS x FROM items": "key [2] as of 1970-01-03T00:00:00Z: " +
			`Result Error: a value in column "x"`,
		"SELECT id, 10 // kind AS x FROM items":           "fails for key [2] as of 1970-01-03T00:00:00Z: ",
		"SELECT 1 AS id, sum(10 // kind) AS x FROM items": "fails as of 1970-01-03T00:00:00Z: ",
		"SELECT id, (SELECT 10 // kind) AS x FROM items":  "fails as of 1970-01-03T00:00:00Z: ",
	} {
		f := r.follow(sql)
		for _, kind := range []string{"1", "0", "2"} {
			r.write("items", day(1), "1", "5")
			r.write("items", day(2), "2", kind)
			if _, err := r.refresh(f); (err != nil) != (kind == "0") ||
				(err != nil && !strings.Contains(err.Error(), want)) {
				t.Errorf("%s with a kind of %s: got %v, want %s", sql, kind, err, want)
			}
		}
	}
}

func TestWhatRetentionHasLeftOfThePastFailsNoQuery(t *testing.T) {
	r := newRig(t)
	r.write("items", day(1), "1", "0")
	r.write("items", day(0), "2", "5")
	r.write("items", day(2), "2", "2")
	s, err := r.engine.Dimension(t.Context(), "items")
	must(t, err)
	retained := s.Definition
	retained.Retain = "20d"
	_, err = r.engine.Apply(t.Context(), retained, engine.ApplyOptions{AllowDrop: true})
	must(t, err)
	for _, sql := range []string{"SELECT 10 // sum(kind) FROM items", "SELECT (SELECT 10 // sum(kind) FROM items)"} {
		f := r.follow(sql)
		_, err := r.refresh(f)
		must(t, err)
		r.check(f, sql, schema.MaxTime)
	}
}

func TestAMovingSumOfFloatsDependsOnlyOnItsFrame(t *testing.T) {
	r := newRig(t)
	const sql = "SELECT id, sum(id / 10) OVER (PARTITION BY kind ORDER BY id ROWS 29 PRECEDING) FROM items QUALIFY id > 30"
	for id := range 100 {
		r.write("items", day(2-min(id, 1)), strconv.Itoa(id), "1")
	}
	f := r.follow(sql)
	_, err := r.refresh(f)
	must(t, err)
	if before, after := f.at(day(1)), f.at(day(2)); len(before) == 0 || !maps.Equal(before, after) {
		t.Errorf("before: %v\nafter: %v", before, after)
	}
}

func TestAJoinThatExplodesIsRefused(t *testing.T) {
	r := newRig(t)
	r.write("items", day(1), "1", "5")
	for _, id := range []string{"x", "x + (SELECT 0)"} {
		_, err := r.refresh(r.follow("SELECT " + id + " AS id FROM items, range(3000) AS a(x), range(3000) AS b(y)"))
		if refusal.ReasonOf(err) != refusal.LimitExceeded || !strings.Contains(err.Error(), "history: false") {
			t.Errorf("%s: got %v", id, err)
		}
	}
}
