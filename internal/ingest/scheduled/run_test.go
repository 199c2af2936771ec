package scheduled

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/ingest/source"
)

var (
	snapshots   = Config{Key: []string{"id"}, Table: source.Table{Ignore: []string{"at"}}}
	incremental = Config{Key: []string{"id"}, TimeColumn: "at"}
	alwaysFull  = Config{Key: []string{"id"}, TimeColumn: "at", FullEvery: "0s"}
)

func startRig(t *testing.T, c Config) *rig {
	t.Parallel()
	r := newRig(t)
	r.at("00:00")
	r.start(c, r.db)
	return r
}

func TestSnapshots(t *testing.T) {
	r := startRig(t, snapshots)
	r.runAt("10:00", "1 Oslo null", "2 Bern null", "3 Rome null")
	r.hasColumns("id int, city string")
	r.erase("3")
	r.write(timeline.Correct, "10:30", "1", "Mended")
	run := r.runAt("11:00", "1 Oslo null", "3 Rome null", "4 Riga null")
	if run.GetTag() != "query:d:2" || !run.GetFull() || run.GetRows() != 3 || run.GetDeleted() != 1 {
		t.Error(run)
	}
	r.hasHistory("1 Oslo 10:00-10:30", "1 Mended 10:30-23:00", "1 Oslo 23:00-", "2 Bern 10:00-11:00", "4 Riga 11:00-")
	r.revert(run)
	r.hasRows("1 Oslo", "2 Bern")

	// The database's clock goes back, across a restart.
	r.start(snapshots, r.db)
	r.db.clock = timeOf("09:00").UTC
	r.runAt("12:00", "2 Graz null")
	r.expect("key 2", r.versions(true)[2:],
		[]string{"2 Bern 10:00-11:00:00.000001Z", "2 Graz 11:00:00.000001Z-"})
}

func TestAFailedRunChangesNothing(t *testing.T) {
	for name, config := range map[string]Config{"snapshots": snapshots, "time column": alwaysFull} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, config)
			r.runAt("10:00", numbered(600, "Oslo 09:00")...)
			r.at("11:00")
			moved := numbered(600, "Bern 10:30")
			r.db.rows, r.db.breakage = moved, errBroken
			r.fails(errBroken.Error())
			r.db.rows, r.db.breakage = slices.Concat(moved, []string{"secret Bern 10:30"}), nil
			r.fails(`"secret" is not of type int`)
			r.db.rows[600] = "7 Rome 10:30"
			r.fails("rows 7 and 600 both have the key [7]")
			r.db.rows = nil
			r.fails("is empty: if the query's result is complete, run scd source run d --force")
			r.db.rows = moved[:299]
			r.fails("would delete 301 of 600 live rows: if the query's result is complete, run scd source run d --force")

			config.Timeout = "1ms"
			r.start(config, r.db)
			r.db.takes = time.Hour
			r.fails("longer than its timeout of 1ms")
			config.Timeout, r.db.takes = "", 0
			r.start(config, r.db)
			if run := must(r.runNow(t.Context(), r.engine, true)); run.GetDeleted() != 301 || run.GetUpdated() != 299 {
				t.Error(run)
			}
			note := must(r.engine.Note(t.Context(), r.noteName()))
			if kept := r.logged.String() + note; strings.Contains(kept, "secret") || strings.Contains(kept, "[7]") {
				t.Error("a value has left the status:", kept)
			}
		})
	}
}

func TestIncrementalRuns(t *testing.T) {
	r := startRig(t, incremental)
	if run := r.runAt("10:00", "1 Oslo 05:00", "2 Bern 09:00"); !run.GetFull() || r.db.bound != nil {
		t.Error(run, r.db.bound)
	}
	r.hasColumns("id int, city string")
	r.writesNothing("10:30")

	// Key 3 commits late but within the overlap, and key 4 later than that.
	r.start(incremental, r.db)
	run := r.runAt("11:00", "2 Graz 10:45", "3 Rome 08:30", "4 Riga 07:00")
	if run.GetFull() || r.db.bound.Time != timeOf("08:00") || run.GetRows() != 2 || run.GetAccepted() != 2 {
		t.Error(run, r.db.bound)
	}
	r.hasHistory("1 Oslo 05:00-", "2 Bern 09:00-10:45", "2 Graz 10:45-", "3 Rome 08:30-")

	// A run that breaks off leaves the last time seen.
	r.db.rows, r.db.breakage = append(r.db.rows, "5 Kyiv 10:59"), errBroken
	r.fails(errBroken.Error())
	r.db.rows, r.db.breakage = r.db.rows[:3], nil
	r.writesNothing("12:00")
	if r.db.bound.Time != timeOf("09:45") {
		t.Error(r.db.bound)
	}

	r.start(alwaysFull, r.db)
	r.runAt("13:00", r.db.rows...)
	r.hasHistory("1 Oslo 05:00-13:00", "2 Bern 09:00-10:45", "2 Graz 10:45-", "3 Rome 08:30-", "4 Riga 07:00-")
	r.writesNothing("14:00")

	// A dimension that has been dropped is filled again.
	r.start(incremental, r.db)
	must(0, r.engine.Drop(t.Context(), "d"))
	r.runAt("15:00", r.db.rows...)
	r.hasHistory("2 Graz 10:45-", "3 Rome 08:30-", "4 Riga 07:00-")
}

func TestARowThatWasFetchedUndoesNothing(t *testing.T) {
	r := startRig(t, alwaysFull)
	rows := []string{"1 Rone 09:00", "2 Oslo 09:00", "3 Bern 09:00", "4 Riga null", "5 Graz 09:00", "6 Kyiv null"}
	r.runAt("10:00", append(rows, "7 Linz 09:00", "8 Pisa 09:00")...)
	rows = append(rows, "7 Wrong 10:30")
	r.revert(r.runAt("11:00", rows...))
	r.write(timeline.Upsert, "09:00", "1", "Rome")
	r.write(timeline.Upsert, "10:30", "2", "Later")
	r.write(timeline.Delete, "10:30", "3", "")
	r.write(timeline.Upsert, "10:00", "4", "Mended")
	r.erase("5")
	r.erase("6")
	history := []string{
		"1 Rome 09:00-", "2 Oslo 09:00-10:30", "2 Later 10:30-", "3 Bern 09:00-10:30", "4 Mended 10:00-", "7 Linz 09:00-",
		"8 Pisa 09:00-",
	}
	r.writesNothing("12:00")
	// It is the same after a crash that has lost the state.
	must(0, r.engine.SetNote(t.Context(), r.noteName(), ""))
	r.start(alwaysFull, r.db)
	r.writesNothing("13:00")
	r.hasHistory(history...)

	// What changes at the source is written again. The reverted row is not in the way of one with its time.
	r.runAt("14:00", "1 Rone 13:30", "2 Oslo 09:00", "3 Bern 13:30", "5 Graz 13:30", "7 Right 10:30", "8 Pisa 09:00")
	r.hasHistory("1 Rome 09:00-13:30", "1 Rone 13:30-", "2 Oslo 09:00-10:30", "2 Later 10:30-", "3 Bern 09:00-10:30",
		"3 Bern 13:30-", "4 Mended 10:00-14:00", "5 Graz 13:30-", "7 Linz 09:00-10:30", "7 Right 10:30-", "8 Pisa 09:00-")
	r.writesNothing("15:00")
	r.runAt("16:00", r.db.rows[:5]...)
	r.hasRows("1 Rone", "2 Later", "3 Bern", "5 Graz", "7 Right")

	// A user brings a row back before the source does. Its next delete still counts.
	r.at("16:10")
	r.write(timeline.Upsert, "16:10", "8", "Pisa")
	r.writesNothing("16:20")
	r.runAt("16:30", append(r.db.rows, "8 Pisa 09:00")...)
	r.runAt("16:40", r.db.rows[:5]...)
	r.hasRows("1 Rone", "2 Later", "3 Bern", "5 Graz", "7 Right")

	must(r.engine.Truncate(t.Context(), "d", engine.Sweep{}))
	r.runAt("17:00", r.db.rows...)
	r.hasRows("1 Rone", "2 Oslo", "3 Bern", "5 Graz", "7 Right")
}

func TestRowsThatTheirTimeCannotDate(t *testing.T) {
	r := startRig(t, alwaysFull)
	r.runAt("10:00", "1 Oslo 09:00", "2 Oslo 09:00", "3 Oslo null", "4 Oslo 2099-01-01", "5 Oslo 1960-01-01")
	if advice := r.status().GetAdvice(); !strings.Contains(advice, "at was ahead of the database's clock in 1 of") {
		t.Error(advice)
	}
	r.writesNothing("10:30")
	r.runAt("11:00", "1 Bern 09:00", "3 Bern null", "4 Bern 10:45", "5 Bern 1950-01-01")
	r.writesNothing("11:30")
	r.runAt("12:00", "1 Oslo 09:00", "2 Oslo 09:00", "3 Oslo null", "4 Bern 10:45", "5 Bern 1950-01-01")
	r.writesNothing("12:30")
	r.hasHistory("1 Oslo 09:00-11:00", "1 Bern 11:00-12:00", "1 Oslo 12:00-", "2 Oslo 09:00-11:00", "2 Oslo 12:00-",
		"3 Oslo 10:00-11:00", "3 Bern 11:00-12:00", "3 Oslo 12:00-", "4 Oslo 10:00-10:45", "4 Bern 10:45-",
		"5 Oslo 1960-01-01T00:00-11:00", "5 Bern 11:00-")
}

func TestATimeInTheFuture(t *testing.T) {
	r := startRig(t, incremental)
	r.runAt("10:00", "1 Oslo 05:00", "2 Oslo 20:00", "3 Oslo 2099-01-01")
	r.runAt("11:00", append(r.db.rows, "4 Oslo 06:00")...)
	r.hasHistory("1 Oslo 05:00-", "2 Oslo 10:00-", "3 Oslo 10:00-", "4 Oslo 06:00-")
	r.runAt("11:30", "2 Bern 11:20")
	r.hasRows("1 Oslo", "2 Bern", "3 Oslo", "4 Oslo")
	r.start(alwaysFull, r.db)
	r.runAt("12:00", "1 Oslo 05:00")
	r.hasRows("1 Oslo")
}

func TestSeveralRowsOfAKey(t *testing.T) {
	r := startRig(t, alwaysFull)
	r.define(schema.Definition{VersionIDs: schema.IDsInteger})
	r.runAt("10:00", "1 Oslo 09:00", "1 Bern 1960-01-01", "1 Oslo 07:00")
	r.write(timeline.Upsert, "07:00", "1", "Rome")
	r.writesNothing("10:30")
	r.runAt("11:00", append(r.db.rows, "1 Graz 08:00")...)
	r.hasHistory("1 Bern 1960-01-01T00:00-07:00", "1 Rome 07:00-08:00", "1 Graz 08:00-09:00", "1 Oslo 09:00-")
	r.db.rows = append(r.db.rows, "1 Riga null")
	r.fails("both have the key [1], and no times that tell them apart")
	must(r.engine.Check(t.Context()))
}

func TestContinuingAnImportedHistory(t *testing.T) {
	r := startRig(t, alwaysFull)
	r.define(schema.Definition{})
	for _, c := range []string{
		"06:00 1 Oslo", "08:00 1 Bern", "06:00 2 Oslo", "06:00 3 Rone", "07:00 3 Rome", "06:00 4 X",
	} {
		f := strings.Fields(c)
		r.write(timeline.Upsert, f[0], f[1], f[2])
	}
	r.runAt("10:00", "1 Bern 07:30", "2 Graz 09:00", "3 Rone 05:00")
	r.hasHistory("1 Oslo 06:00-08:00", "1 Bern 08:00-", "2 Oslo 06:00-09:00", "2 Graz 09:00-", "3 Rone 06:00-07:00",
		"3 Rome 07:00-", "4 X 06:00-10:00")
}

func TestRetain(t *testing.T) { inBubble(t, testRetain) }

func testRetain(r *rig) {
	r.at("00:00")
	r.start(alwaysFull, r.db)
	r.define(schema.Definition{Retain: "48h"})
	r.runAt("10:00", "1 Rone 2020-01-01", "2 Oslo 09:00", "3 Bern 09:00", "4 Graz 09:00")
	r.write(timeline.Upsert, "10:00", "1", "Rome")
	r.runAt("11:00", r.db.rows[:3]...)
	r.hasHistory("1 Rome 10:00-", "2 Oslo 09:00-", "3 Bern 09:00-", "4 Graz 09:00-11:00")
	r.writesNothing("2025-03-09")
	r.define(schema.Definition{Retain: "24h"})
	synctest.Wait()
	kept := must(r.engine.Changes(r.Context(), "d", []schema.Literal{text("1")}, engine.Current, engine.Paging{}))
	if len(kept.Changes) > 0 {
		r.Fatal("retention has not folded the changes away")
	}
	r.writesNothing("2025-03-10")
	r.runAt("2025-03-11", "1 Rone 2020-01-01", "2 Riga 2025-03-05", "4 Graz 09:00")
	r.hasRows("1 Rome", "2 Riga", "4 Graz")
}

func TestColumns(t *testing.T) {
	r := startRig(t, alwaysFull)
	r.define(schema.Definition{NewColumns: schema.NewColumnsAdd, HardDeletes: schema.DeletesIgnore})
	r.runAt("10:00", "1 Oslo 09:00", "2 Bern 09:00", "3 Graz 09:00")
	r.db.columns = append(r.db.columns, column("tier", schema.Int))
	r.db.rows = []string{"1 Oslo 09:00 null", "2 Bern 09:00 null"}
	r.writesNothing("10:30")
	run := r.runAt("11:00", "1 Oslo 09:00 null", "2 Bern 09:00 5")
	r.hasHistory("1 Oslo null 09:00-", "2 Bern null 09:00-11:00", "2 Bern 5 11:00-", "3 Graz null 09:00-")
	r.define(schema.Definition{HardDeletes: schema.DeletesIgnore, Columns: []schema.Column{
		{Name: "tier", Type: schema.Type{Kind: schema.Decimal, Precision: 30, Scale: 2}, SCD: 2},
	}})
	r.writesNothing("12:00")
	r.revert(run)
	r.hasRows("1 Oslo null", "2 Bern null", "3 Graz null")

	// A dimension that has the time column gets its values.
	r.define(schema.Definition{Columns: []schema.Column{column("at", schema.Timestamp)}})
	r.fails(`"tier"`)
	r.db.columns = r.db.columns[:3]
	r.runAt("13:00", "1 Oslo 12:30")
	r.hasRows("1 Oslo " + day + "T12:30:00Z")
}

func TestWhatDoesNotSuitTheDimension(t *testing.T) {
	r := startRig(t, Config{})
	r.fails("dimension d does not exist: set key")
	r.define(schema.Definition{})
	for want, c := range map[string]Config{
		`key is "city", but the key of dimension d is "id"`:      {Key: []string{"CITY"}},
		`key: the query has no column "nr", only "id", "city"`:   {Key: []string{"nr"}},
		`time_column: the query has no column "when"`:            {TimeColumn: "when"},
		`time_column: "city" has the type string: convert it to`: {TimeColumn: "city"},
	} {
		r.start(c, r.db)
		r.fails(want)
		if err := r.Check(t.Context()); (err == nil) != strings.Contains(want, "dimension") { // it needs no store
			t.Error(want, err)
		}
	}
	must(0, r.engine.Drop(t.Context(), "d"))
	r.define(schema.Definition{Order: schema.OrderSequence})
	r.start(snapshots, r.db)
	r.fails("has order: sequence")
}

// Whatever happens to the table and its times, a full run makes the dimension equal to it, and a second writes nothing.
func TestRandomTables(t *testing.T) {
	r := startRig(t, incremental)
	random, table, now := rand.New(rand.NewPCG(1, 9)), map[int]string{}, timeOf("00:00").UTC()
	for round := range 120 {
		now = now.Add(time.Hour)
		for range 4 {
			id, at := random.IntN(10), now.Add(-time.Duration(random.IntN(200))*time.Minute).Format(time.RFC3339)
			if old := strings.Fields(table[id]); len(old) > 0 && random.IntN(3) == 0 {
				at = old[2]
			} else if random.IntN(4) == 0 {
				at = []string{"null", "2099-01-01", "2020-01-01"}[random.IntN(3)]
			}
			table[id] = fmt.Sprint(id, " ", []string{"A", "B", "null"}[random.IntN(3)], " ", at)
			if random.IntN(5) == 0 {
				delete(table, id)
			}
		}
		rows, isFull := slices.Sorted(maps.Values(table)), round%3 == 0
		r.start(map[bool]Config{false: incremental, true: alwaysFull}[isFull], r.db)
		r.runAt(now.Format(time.RFC3339), rows...)
		r.writesNothing(now.Add(time.Second).Format(time.RFC3339))
		if isFull {
			var want []string
			for _, row := range rows {
				want = append(want, row[:strings.LastIndex(row, " ")])
			}
			r.hasRows(want...)
		}
	}
	must(r.engine.Check(t.Context()))
}
