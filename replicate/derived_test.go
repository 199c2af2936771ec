//go:build cgo

package replicate_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/replicate"
)

// derivedColumns are the key "id" and a column "a" of a type.
func (r *rig) derivedColumns(typ string) []schema.Column {
	a, err := schema.ParseType(typ)
	must(r.t, err)
	return []schema.Column{{Name: "id", Type: schema.Type{Kind: schema.String}, SCD: 2}, {Name: "a", Type: a, SCD: 2}}
}

func (r *rig) defineDerived(typ string) {
	_, err := r.engine.Apply(r.t.Context(), schema.Definition{
		Name: "d", Key: []string{"id"}, Columns: r.derivedColumns(typ), Derivation: &schema.Derivation{Query: "SELECT"},
	}, engine.ApplyOptions{})
	must(r.t, err)
}

// A derivedRow is a version of d.
type derivedRow struct {
	id, a    string
	from, to schema.Time
}

func forAllTime(id, a string) derivedRow { return derivedRow{id, a, schema.MinTime, schema.Forever} }

func (r *rig) refresh(typ string, erases bool, rows ...derivedRow) {
	seen, err := r.engine.Follower().State(r.t.Context(), "d")
	must(r.t, err)
	columns := r.derivedColumns(typ)
	refresh, err := r.engine.BeginRefresh(seen, engine.RefreshOptions{
		Columns: columns, Whole: true, Erases: erases, Horizon: schema.MinTime, WaitingFrom: schema.Forever,
	})
	must(r.t, err)
	defer refresh.Close()
	for _, row := range rows {
		a, err := columns[1].Type.Parse(schema.Literal{Kind: schema.String, Text: row.a})
		must(r.t, err)
		must(r.t, refresh.Add([]schema.Value{schema.StringValue(row.id), a}, 1, row.from, row.to))
	}
	_, err = refresh.Commit(r.t.Context())
	must(r.t, err)
}

func derivedVersions(t *testing.T, r *rig) {
	r.defineDerived("int")
	r.refresh("int", false, forAllTime("x", "1"), derivedRow{"y", "2", 5, 9})
	r.syncAndCompare("d")
	for _, rows := range [][]derivedRow{
		{{"x", "1", schema.MinTime, 7}, {"x", "3", 7, schema.Forever}, forAllTime("y", "2")},
		{forAllTime("x", "4")},
	} {
		r.refresh("int", false, rows...)
		if result := r.syncAndCompare("d"); result.Action != replicate.Incremental {
			t.Fatalf("%+v", result)
		}
	}
	for _, next := range [][2]string{{"decimal(22,2)", "4.25"}, {"decimal(3,2)", "4.25"}, {"date", "2020-02-02"}} {
		r.refresh(next[0], false, forAllTime("x", next[1]))
		r.syncAndCompare("d")
	}
	// The column is replaced twice between two syncs, and ends with the name and the type that it had.
	r.refresh("bool", false, forAllTime("x", "true"))
	r.refresh("date", false, forAllTime("x", "2021-01-01"))
	r.syncAndCompare("d")
	if found := r.verify(false); found != "" {
		t.Fatal(found)
	}
}

func derivedErasure(t *testing.T, r *rig) {
	gone, emptied, value := rand.Text(), rand.Text(), rand.Text()
	r.defineDerived("string")
	r.refresh("string", false, forAllTime(gone, "1"), forAllTime(emptied, "2"), forAllTime("stays", value))
	r.syncAndCompare("d")
	r.refresh("string", false, forAllTime(gone, "1"), forAllTime("stays", value))
	r.refresh("string", true, forAllTime("stays", "3"))
	must(t, r.replicator.Forget(t.Context(), "d"))
	if !r.place.isLocal() {
		must(t, r.sync("d"))
	}
	r.compare("d")
	if _, history := r.tables("d"); len(history) != 1 {
		t.Fatal(history)
	}
	if _, keepsOldRows := r.place.(*lake); keepsOldRows {
		r.wantNoTrace([]string{gone, emptied, value})
	}
}

func unavailable(t *testing.T, r *rig) {
	r.policy.TargetLag = replicate.Manual
	r.restart()
	r.defineDerived("int")
	r.fill("e")
	expectRefusals := func(state replicate.State) {
		t.Helper()
		r.write("e", row{"1"})
		for _, name := range []string{"d", ""} {
			if err := r.sync(name); refusal.ReasonOf(err) != refusal.DerivedUnavailable {
				t.Fatal("the sync gave", err)
			}
		}
		r.compare("e")
		verdicts, err := r.replicator.Verify(t.Context(), replicate.Scope{}, false)
		if err != nil || len(verdicts) != 2 || verdicts[0].Err == nil || verdicts[1].Err != nil {
			t.Fatalf("%+v %v", verdicts, err)
		}
		s := r.status("d")
		if r.place.holds("d") || s.State != state || s.Failures > 0 || !strings.Contains(s.Error, "no result") {
			t.Fatalf("%+v", s)
		}
	}
	expectRefusals(replicate.Starting)

	r.refresh("int", false, forAllTime("x", "1"))
	r.syncAndCompare("d")
	must(t, r.engine.PurgeResult(t.Context(), "d", ""))
	must(t, r.replicator.Forget(t.Context(), "d"))
	if r.place.isLocal() && r.place.holds("d") {
		t.Fatal("the local tables have outlasted Forget")
	}
	expectRefusals(replicate.Failing)
	must(t, r.replicator.Finish(t.Context()))

	// The schedule ships the dimension once it is back, also with no rows, and drops the tables after a purge.
	r.policy.TargetLag = 20 * time.Millisecond
	r.restart()
	r.background(r.replicator.Run)
	r.refresh("int", false)
	r.await("d", isInStep)
	r.compare("d")
	must(t, r.engine.PurgeResult(t.Context(), "d", ""))
	r.await("d", func(s replicate.Status) bool { return s.Running == 0 && s.Synced.IsZero() })
	if r.place.holds("d") {
		t.Fatal("the tables are still there")
	}
}

func TestTargetLagIsTheShortestOfThoseNotSuspended(t *testing.T) {
	r := newRig(t, newFolder(t))
	r.defineDerived("int")
	target := func(name string, lag time.Duration) replicate.Target {
		return replicate.Target{Name: name, Destination: r.place.open(), Policy: replicate.Policy{TargetLag: lag}}
	}
	own := target("own", time.Hour)
	own.Dimensions = map[string]replicate.Policy{"d": {TargetLag: time.Second}}
	replicator, err := replicate.New(t.Context(), r.engine, quiet,
		target("manual", replicate.Manual), own, target("common", time.Minute))
	must(t, err)
	for i, want := range []time.Duration{time.Second, time.Minute, replicate.Manual} {
		if got, err := replicator.TargetLag(t.Context(), "d"); got != want || err != nil {
			t.Fatal(got, "instead of", want, err)
		}
		must(t, replicator.Suspend(t.Context(), replicate.Scope{Destination: []string{"own", "common", ""}[i]}, true))
	}
}

// The purge of a derived dimension would preempt that sync again and again.
func TestAnErasureInASourceLetsAnyProtectedSyncFinish(t *testing.T) {
	simulate(t, func(t *testing.T, r *timed) {
		_, err := r.engine.Apply(t.Context(), schema.Definition{
			Name: "d", Key: []string{"id"}, Columns: r.derivedColumns("int"),
			Derivation: &schema.Derivation{Query: "SELECT", Sources: []string{"b"}},
		}, engine.ApplyOptions{})
		must(t, err)
		r.with(func() { r.staging = map[string]time.Duration{"a": time.Minute} })
		r.write("a", manyRows(3)...)
		synced := make(chan error)
		go func() { synced <- r.sync("a") }()
		time.Sleep(time.Second)
		must(t, r.eraseAndForget(t.Context(), "a", "1"))
		time.Sleep(time.Second)
		for _, name := range []string{"m", "b"} {
			start := time.Now()
			must(t, r.eraseAndForget(t.Context(), name, "1"))
			if waited := time.Since(start); (waited > 30*time.Second) != (name == "b") {
				t.Error("the erasure in", name, "took", waited)
			}
		}
		must(t, <-synced)
	})
}
