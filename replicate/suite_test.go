//go:build cgo

package replicate_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/modeltest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/replicate"
)

// TestDestinations is the suite that every destination must pass.
func TestDestinations(t *testing.T) {
	testDestinations(t, map[string]func(*testing.T) place{
		"parquet": newFolder, "snowflake": newAccount, "iceberg": func(t *testing.T) place { return newLake(t, 2, byPath) },
	})
}

func TestSlowDestinations(t *testing.T) {
	slow.SkipUnlessAsked(t)
	testDestinations(t, map[string]func(*testing.T) place{
		"iceberg3": func(t *testing.T) place { return newLake(t, 3, inCatalog) },
	})
}

func testDestinations(t *testing.T, places map[string]func(*testing.T) place) {
	for kind, newPlace := range places {
		for name, test := range map[string]func(*testing.T, *rig){
			"EveryType": everyType, "AwkwardNames": awkwardNames, "EmptyTables": emptyTables, "RandomWrites": randomWrites,
			"AnotherStore": anotherStore, "DefinedAgain": definedAgain, "DroppedTable": droppedTable, "Schedule": schedule,
			"RandomRepairs": randomRepairs, "Erasures": erasures, "Tampering": tampering, "FullRefresh": fullRefresh,
			"Suspension": suspension, "Fence": fence, "IntegerIDs": integerIDs, "UnknownMember": unknownMember,
			"TamperedUnknownMember": tamperedUnknownMember, "ValidToCurrent": validToCurrent, "Comments": comments,
			"ScheduledChanges": scheduledChanges, "FallingDue": fallingDue,
			"ErasureInARound":                   erasureInARound,
			"ErasedIDsLeave":                    erasedIDsLeave,
			"BehindTheErasedIDs":                behindTheErasedIDs,
			"Dropping":                          dropping,
			"DroppingAndDefiningAgain":          droppingAndDefiningAgain,
			"DroppingWhileNotConfigured":        droppingWhileNotConfigured,
			"DroppingLeavesAnotherStoresTables": droppingLeavesAnotherStoresTables,
			"RestoredStore":                     restoredStore,
			"RestoredStoreWithoutAStart":        restoredStoreWithoutAStart,
			"DerivedVersions":                   derivedVersions,
			"DerivedErasure":                    derivedErasure,
			"Unavailable":                       unavailable,
			"OlderDestination":                  olderDestination,
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, newRig(t, newPlace(t)))
			})
		}
	}
}

func everyType(t *testing.T, r *rig) {
	r.define("d", 2, "id string", "day date", "i int", "f float", "n decimal(38,4)", "small decimal(2,2)", "b bool",
		"at timestamp", "j json", "raw bytes")
	r.write("d",
		row{"", "0001-01-01", "-9223372036854775808", "NaN", "-" + strings.Repeat("9", 34) +
			".9999", "-0.5", "true", "0001-01-01", json(`{"a":[1.5,null]}`), ""},
		row{`\N`, "9999-12-31", "9223372036854775807", "-Inf", strings.Repeat("9",
			34), "0", "false", "9999-12-31T23:59:59.999999Z", "text", "AP8="},
		row{
			"'; DROP TABLE D; --", "1969-12-31", "0", "5e-324", "0.0001", "0.99", nil, "1969-12-31T23:59:59.999999Z",
			json(`12345678901234567890`), nil,
		},
		row{"é\x00😀", "1970-01-01"}, row{"a", "1970-01-02"}, row{"A", "1970-01-02"},
	)
	r.syncAndCompare("d")
	r.write("d", row{"", "0001-01-01", "1"}, row{"a", "1970-01-02", nil, "1.5", nil, nil, nil, nil, json("[]")})
	r.syncAndCompare("d")
	if found := r.verify(false); found != "" {
		t.Fatal(found)
	}
}

func awkwardNames(_ *testing.T, r *rig) {
	r.define("table", 1, "order int", "date int 6", "localtime int", "GICS Sector int", `a "b",c? int`,
		"ünï.x int 3", "SINCE int", "C0 int",
		"role int 6", "user int 6", "time int 6", "timestamp int 6", "constraint int 3", "localtimestamp int")
	r.write("table", row{"1", "2", "3", "4", "5", "6", "7", "8"})
	r.syncAndCompare("table")
	r.write("table", row{"1", "3", "4", "5", "6", "7", "8", "9"})
	r.restart()
	r.syncAndCompare("table")
}

func emptyTables(_ *testing.T, r *rig) {
	r.define("d", 1, "id int")
	r.syncAndCompare("d")
	r.write("d", row{"1"})
	r.syncAndCompare("d")
	// A delete in the same instant takes away the key's only version.
	r.commit("d", change.Change{Op: timeline.Delete, Time: new(r.clock), Values: cells(row{"1"})})
	r.syncAndCompare("d")
}

// Late changes, sweeps and lives open, close, rewrite and remove versions.
func randomWrites(t *testing.T, r *rig) {
	random := rand.New(rand.NewPCG(3, 4))
	r.hardDeletes = schema.DeletesNewRecord
	r.define("d", 1, "id int", "a int", "b int 1")
	number := func(n int) string { return fmt.Sprint(random.IntN(n)) }
	for range 25 {
		at := new(schema.Time(random.IntN(30)))
		if random.IntN(8) == 0 {
			_, err := r.engine.Truncate(t.Context(), "d", engine.Sweep{Time: at})
			must(t, err)
		}
		for range random.IntN(12) {
			c := change.Change{
				Time: new(schema.Time(random.IntN(30))), Values: cells(row{number(5), number(2), number(2)}[:1+random.IntN(3)]),
			}
			if random.IntN(6) == 0 {
				c.Op = timeline.Delete
			}
			r.commit("d", c)
		}
		if random.IntN(5) == 0 {
			r.restart()
		}
		if result := r.syncAndCompare("d"); result.Reason != "" && r.syncs > 1 {
			t.Fatal("a later sync copied everything")
		}
	}
}

var runs = flag.Int("runs", 4, "how many dimensions RandomRepairs drives")

// The driver holds the engine against the naive model, and the rig the tables against the engine.
func randomRepairs(t *testing.T, r *rig) {
	r = newRigWithSkew(t, r.place, 10) // so that the driver schedules changes
	random, done := rand.New(rand.NewPCG(5, 6)), map[string]int{}
	for run := range *runs {
		name := fmt.Sprint("d", run)
		d := modeltest.New(t, r.engine, &r.now, name, func(label string, n int) int {
			if fixed, ok := map[string]int{"repairs in 100": 0, "retention": run % 2}[label]; ok {
				return fixed
			}
			return random.IntN(n)
		})
		for range 45 {
			d.Step()
			if random.IntN(4) == 0 {
				r.syncAndCompare(name)
			} else if random.IntN(10) == 0 {
				r.restart()
			}
		}
		r.syncAndCompare(name)
		if verdicts, err := r.replicator.Verify(t.Context(), of(name), false); err != nil || verdicts[0].Err != nil ||
			verdicts[0].Differing > 0 || verdicts[0].Problem != "" {
			t.Fatal(verdicts, err)
		}
		for kind, n := range d.Done {
			done[kind] += min(n, 1)
		}
	}
	for _, kind := range []string{
		"revert", "erase", "add", "rename", "drop", "widen", "scd", "expired versions", "scheduled", "correct", "by id",
	} {
		if done[kind] == 0 {
			t.Errorf("no %s: %v", kind, done)
		}
	}
}

// Each erasure happens while the destination is behind.
func erasures(t *testing.T, r *rig) {
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(5)...)
	all := engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}
	page, err := r.engine.History(t.Context(), "d", all, engine.Current, engine.Paging{})
	must(t, err)
	r.commit("d", change.Change{Time: new(r.clock), VersionID: page.Versions[4].ID, Values: cells(row{"8"})})
	r.syncAndCompare("d")

	r.write("d", row{"1", "1"}, row{"6", "1"})
	r.erase("d", "1")
	r.erase("d", "6")
	r.clock += 1000
	r.write("d", row{"1", "2"}) // a new life after the erasure
	r.restart()
	if r.syncAndCompare("d").Action != replicate.Incremental {
		t.Error("an erasure copied everything")
	}

	// The version that the destination holds was gone before the erasure.
	r.commit("d", change.Change{Time: new(schema.Time(0)), Values: cells(row{"2", "0"})})
	r.erase("d", "2")
	r.syncAndCompare("d")

	// Its imported id is the one that another key derives.
	r.erase("d", "8")
	r.syncAndCompare("d")
}

func anotherStore(t *testing.T, r *rig) {
	r.define("d", 1, "id int")
	r.write("d", row{"1"})
	r.syncAndCompare("d")
	other := newRig(t, r.place)
	other.define("d", 1, "id int")
	other.define("e", 1, "id int")
	if results, err := other.replicator.Sync(t.Context(), replicate.Request{}); !errors.Is(err, replicate.ErrNotOurs) ||
		len(results) != 1 {
		t.Fatal(results, err)
	}
	r.compare("d")
	other.compare("e")
	_, err := other.replicator.Sync(t.Context(), replicate.Request{TakeOver: true})
	must(t, err)
	other.compare("d")
}

func definedAgain(t *testing.T, r *rig) {
	for _, id := range []string{"1", "2"} {
		r.define("d", 1, "id int")
		r.write("d", row{id})
		if r.syncAndCompare("d").Reason == "" {
			t.Fatal("the new dimension was not copied whole")
		}
		must(t, r.engine.Drop(t.Context(), "d"))
	}
}

func droppedTable(t *testing.T, r *rig) {
	r.define("d", 1, "id int")
	r.write("d", row{"1"}, row{"2"})
	r.syncAndCompare("d")
	for _, noticed := range []func(){
		r.restart,
		func() { r.write("d", row{"3"}) },
		func() {
			_, err := r.replicator.Sync(t.Context(), replicate.Request{Check: true})
			must(t, err)
		},
		func() {
			if r.verify(false) == "" || r.verify(true) == "" {
				t.Fatal("verify did not notice")
			}
		},
	} {
		r.place.dropHistory("d")
		noticed()
		r.syncAndCompare("d")
	}
}

func schedule(_ *testing.T, r *rig) {
	r.define("d", 1, "id int")
	r.policy.TargetLag = 50 * time.Millisecond
	r.restart()
	r.background(r.replicator.Run)
	for _, id := range []string{"1", "2"} {
		r.write("d", row{id})
		r.await("d", isInStep)
		r.compare("d")
	}
}

func tampering(t *testing.T, r *rig) {
	r.define("d", 2, "id int", "zone string", "a float", "n decimal(4,2)")
	for _, a := range []string{"0.1", "0.2"} {
		r.write("d", row{"1", "e|u", a}, row{"2", "eu", a, "-0.5"}, row{"3", "~", a})
	}
	r.syncAndCompare("d")
	for _, c := range []struct{ table, statement, want string }{
		{"current", "UPDATE t SET a = nextafter(a, 1) WHERE id = 1", "[1 e|u]"},
		{"history", "UPDATE t SET n = NULL WHERE id = 2 AND scd_is_current", "[2 eu]"},
		{"history", "UPDATE t SET scd_valid_to = NULL WHERE id = 3", "[3 ~]"},
		{"history", "DELETE FROM t WHERE id = 2 AND NOT scd_is_current", "[2 eu]"},
		{"current", "INSERT INTO t FROM t WHERE id = 3", "[3 ~]"},
		{"current", "UPDATE t SET id = 9 WHERE id = 1", "[1 e|u][9 e|u]"},
		{"history", "INSERT INTO t (id) VALUES (7)", "[7 null]"},
	} {
		r.place.tamper("d", c.table, c.statement)
		if found, mended := r.verify(false), r.verify(true); found != c.want || mended != c.want {
			t.Fatalf("%s: found %s, and then %s", c.statement, found, mended)
		}
		r.compare("d")
		if found := r.verify(false); found != "" || r.syncAndCompare("d").Action != replicate.None {
			t.Fatal("after the repair:", found)
		}
	}

	// The next sync notices rows that were removed or added, and says so.
	for i, statement := range []string{"DELETE FROM t", "INSERT INTO t FROM t; INSERT INTO t (id) VALUES (7)"} {
		r.place.tamper("d", "history", statement)
		r.write("d", row{"4", "eu", fmt.Sprint(i)})
		if result := r.syncAndCompare("d"); result.Reason == "" {
			t.Fatalf("%+v", result)
		}
	}
}

func fullRefresh(t *testing.T, r *rig) {
	r.policy.Mode = replicate.Full
	r.restart()
	r.define("d", 1, "id int", "a int")
	for _, a := range []string{"1", "2"} {
		r.write("d", row{"1", a}, row{a + "0", a})
		if first, again := r.syncAndCompare("d"), r.syncAndCompare("d"); first.Action != replicate.Full ||
			again.Action != replicate.None {
			t.Fatal(first, again)
		}
	}
}

func suspension(t *testing.T, r *rig) {
	r.define("d", 1, "id int")
	must(t, r.replicator.Suspend(t.Context(), replicate.Scope{}, true))
	r.define("e", 1, "id int")
	r.restart()
	if err := r.sync("e"); err == nil || r.status("e").State != replicate.Suspended {
		t.Fatal(err)
	}
	must(t, r.replicator.Suspend(t.Context(), of("e"), false))
	r.restart()
	if err := r.sync(""); err == nil || !strings.Contains(err.Error(), "sync d to test: replication is suspended") {
		t.Fatal(err)
	}
	r.compare("e")
	must(t, r.replicator.Suspend(t.Context(), replicate.Scope{}, false))
	r.syncAndCompare("d")
}

func manyRows(count int) []row {
	rows := make([]row, count)
	for i := range rows {
		rows[i] = row{fmt.Sprint(i), "0"}
	}
	return rows
}
