//go:build cgo

package derive

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/modeltest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
)

// endless is quick until shop 9 opens.
const endless = `SELECT id, (
	SELECT count(*) FROM range(CASE WHEN id = 9 THEN 1e15::BIGINT ELSE 1 END) AS r(i) WHERE i % 7 = id) AS n FROM shops`

func clockAt(clock *modeltest.Clock, now schema.Time) func(*rig) {
	clock.Set(now)
	return func(r *rig) { r.now = clock.Now }
}

func (r *rig) awaitRunning(name string) {
	r.t.Helper()
	r.await(name+" is running", func() bool { return r.statusOf(name).Running > 0 })
}

func TestARefreshMendsThePastAndResumesAfterARestart(t *testing.T) {
	r := newRig(t)
	r.shops()
	r.apply(derived("states", byState))
	r.refreshed("states", None)
	r.write("shops", 20, "1 NY")
	if s := r.statusOf("states"); s.Lag <= 0 || time.Since(s.Reflected) < s.Lag {
		t.Errorf("%+v", s)
	}
	if got := r.refreshed("states", Incremental); got.Keys != 2 || got.Versions == 0 {
		t.Errorf("%+v", got)
	}
	const mended = "CA 1 30..; NY 1 10..20; NY 1 30..; NY 2 20..30; TX 1 20..40; TX 2 10..20"
	r.expect("states", mended)

	r.restart()
	r.write("shops", 20, "1 NY")
	r.refreshed("states", None)
	if s := r.expectState("states", OK); s.Lag != 0 || !s.Incremental || s.Versions != 6 {
		t.Errorf("%+v", s)
	}
	r.write("shops", 20, "1 TX")
	r.refreshed("states", Full)
	r.expect("states", statesAtFirst)
	results, err := r.Refresh(t.Context(), "", true)
	if err != nil || len(results) != 1 || results[0].Action != Full || results[0].Keys != 0 {
		t.Error(results, err)
	}
}

func TestAnIdleSchedulerWritesNothingAndStartsNoChild(t *testing.T) {
	var polls, memory atomic.Int64
	r := newRig(t, func(r *rig) {
		r.options.Query.OnMemory = func(bytes int64) { memory.Add(bytes) }
		r.options.DestinationLag = func(context.Context, string) (time.Duration, error) {
			polls.Add(1)
			return time.Millisecond, nil
		}
	})
	r.shops()
	r.apply(lagging("states", schema.LagDownstream, byState), lagging("copy", "1ms", "FROM states"))
	r.restart()
	memory.Store(0)
	before, err := r.follower.State(t.Context(), "copy")
	must(t, err)
	r.run()
	r.write("shops", 30, "1 CA") // which changes no version
	seen := polls.Load()
	r.await("it has polled", func() bool { return polls.Load() > seen+20 })
	after, err := r.follower.State(t.Context(), "copy")
	must(t, err)
	if s := r.statusOf("states"); memory.Load() > 0 || after.Result != before.Result || len(s.Refreshes) > 0 {
		t.Fatalf("%d bytes, %+v, %+v", memory.Load(), after, s)
	}
	r.write("shops", 50, "3")
	r.awaitHistory("copy", "CA 1 30..; NY 1 10..50; TX 1 30..40; TX 2 10..30")
	r.await("the child is seen", func() bool { return memory.Load() > 0 })
}

func TestTargetLags(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.options.DestinationLag = func(_ context.Context, name string) (time.Duration, error) {
			if name == "shipped" {
				return 20 * time.Millisecond, nil
			}
			return -1, nil
		}
	})
	r.apply(plain("shops", "id int", "state string"))
	for _, d := range [][3]string{
		{"read", "downstream", "shops"}, {"quick", "10ms", "read"}, {"unread", "downstream", "shops"},
		{"shipped", "downstream", "shops"}, {"hourly", "1h", "shops"}, {"manual", "manual", "shops"},
		{"reader", "10ms", "manual"},
	} {
		r.apply(lagging(d[0], d[1], "FROM "+d[2]))
	}
	r.run()
	r.write("shops", 10, "1 TX")
	r.awaitHistory("quick", "1 TX 10..")
	r.awaitHistory("shipped", "1 TX 10..")
	r.apply(lagging("manual", "manual", "FROM shops"))
	for name, want := range map[string]State{"unread": OnRequest, "hourly": OK, "manual": OnRequest, "reader": Waiting} {
		r.expect(name, "")
		if s := r.expectState(name, want); s.Lag == 0 {
			t.Errorf("%+v", s)
		}
	}
	if s := r.statusOf("read"); s.EffectiveLag != 10*time.Millisecond {
		t.Errorf("%+v", s)
	}

	// The reader gets to the manual one's moment, although that is behind again at once.
	r.refreshed("manual", Incremental)
	r.write("shops", 20, "1 CA")
	r.awaitHistory("reader", "1 TX 10..")
	r.refreshed("reader", Incremental)
	r.expect("manual", "1 CA 20..; 1 TX 10..20")
}

func TestSuspensionHoldsAcrossARestart(t *testing.T) {
	r := newRig(t)
	r.shops()
	r.apply(lagging("states", "10ms", byState), lagging("copy", "10ms", "FROM states"),
		lagging("other", "10ms", "FROM shops"))
	must(t, r.Suspend(t.Context(), "states", true))
	r.refreshed("copy", None)
	r.restart()
	r.run()
	r.write("shops", 50, "3")
	r.awaitHistory("other", "1 CA 30..; 1 TX 10..30; 2 TX 10..40; 3 NY 10..50")
	for name, want := range map[string]State{"states": Suspended, "copy": Waiting} {
		r.expectState(name, want)
		if err := r.tryRefresh(name).Err; !errors.Is(err, ErrSuspended) {
			t.Error(name, err)
		}
		r.expect(name, statesAtFirst)
	}
	must(t, r.Suspend(t.Context(), "", false))
	r.awaitHistory("copy", "CA 1 30..; NY 1 10..50; TX 1 30..40; TX 2 10..30")
}

func TestAFailureKeepsTheResultAndIsTriedAgainAfterAChange(t *testing.T) {
	r := newRig(t)
	r.apply(plain("shops", "id int", "state string"))
	r.write("shops", 10, "1 Texas")
	r.apply(lagging("states", "10ms", "SELECT state AS id, id AS shop FROM shops"), lagging("copy", "10ms", "FROM states"))
	r.run()
	r.write("shops", 20, "2 Texas")
	r.await("it fails", func() bool { return r.statusOf("states").State == Failing })
	failed := r.statusOf("states")
	if !strings.Contains(failed.Error, "Texas") || !strings.Contains(failed.Error, schema.Time(20).String()) {
		t.Error(failed.Error)
	}
	r.expect("states", "Texas 1 10..")
	r.expectState("copy", Waiting)
	r.await("the pause after the failure is over", func() bool {
		return time.Since(failed.Refreshes[0].Start) > 2*(soonestRetry+retryPace*failed.Refreshes[0].Duration)
	})
	if s := r.statusOf("states"); s.Failures != failed.Failures {
		t.Errorf("it was tried again with nothing changed: %+v", s)
	}
	expectRefusal(t, r.tryRefresh("copy").Err, refusal.QueryFailed, "its source states is not up to date")

	r.write("shops", 20, "2 Ohio")
	r.awaitHistory("copy", "Ohio 2 20..; Texas 1 10..")
	if s := r.statusOf("states"); s.Error != "" || strings.Contains(r.logged.String(), "Texas") {
		t.Errorf("%+v\n%s", s, &r.logged)
	}
}

func TestTheLimitOnVersionsCanBeRaised(t *testing.T) {
	r := newRig(t)
	r.shops()
	d := derived("states", byState)
	d.Derivation.MaxVersions = 3
	applied, err := r.Apply(t.Context(), d, ApplyOptions{})
	must(t, err)
	if !strings.Contains(applied.Failure, "history: false") || applied.Status.State != Unavailable {
		t.Fatalf("%+v", applied)
	}
	r.expect("states", "derived_unavailable")
	d.Derivation.CurrentOnly = true
	r.apply(d)
	r.expect("states", "CA 1 ..; NY 1 ..")
	d.Derivation.CurrentOnly, d.Derivation.MaxVersions = false, 4
	r.apply(d)
	r.expect("states", statesAtFirst)
}

// A reader of both a source and a copy of it finds no difference between them, whenever it is read.
func TestSlowAPipelineIsRefreshedAtOneMoment(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r := newRig(t)
	r.apply(plain("shops", "id int", "n int"),
		lagging("first", "1ms", "FROM shops"), lagging("second", "50ms", "FROM first"),
		lagging("gaps", "20ms", `SELECT id FROM shops AS a FULL JOIN first AS b USING (id) FULL JOIN second AS c USING (id)
			WHERE a.n IS DISTINCT FROM b.n OR a.n IS DISTINCT FROM c.n`))
	r.run()
	for i := 0; r.statusOf("gaps").Refreshed < 5 && i < 2000; i++ {
		r.write("shops", schema.Time(i), fmt.Sprint(i/2, " ", i))
		<-time.After(5 * time.Millisecond)
	}
	r.tryRefresh("gaps")
	if s := r.statusOf("gaps"); s.VersionsChanged > 0 || s.Failures > 0 || r.history("second") != r.history("shops") {
		t.Fatalf("%+v", s)
	}
}

func TestSlowAnEndlessRefreshHoldsUpNoOtherAndCanBeEnded(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r := newRig(t)
	r.apply(plain("stores", "id int", "state string"), lagging("shops", "10ms", "FROM stores"),
		lagging("slow", "10ms", endless), lagging("after", "10ms", "SELECT id FROM slow JOIN shops USING (id)"))
	r.run()
	r.write("stores", 10, "9 TX")
	r.awaitHistory("shops", "9 TX 10..")
	r.awaitRunning("slow")
	r.write("stores", 10, "1 NY")
	r.awaitHistory("shops", "1 NY 10..; 9 TX 10..")
	r.expectState("slow", Lagging)

	must(t, r.Suspend(t.Context(), "slow", true))
	if s := r.statusOf("slow"); s.Running > 0 || s.Failures > 0 {
		t.Fatalf("%+v", s)
	}
	must(t, r.Suspend(t.Context(), "slow", false))
	r.awaitRunning("slow")
	r.apply(lagging("slow", "10ms", "SELECT id, 1 AS n FROM shops"))
	r.awaitHistory("after", "1 10..; 9 10..")
}

func TestADroppedDimensionLosesItsViewAndItsRecord(t *testing.T) {
	r := newRig(t)
	r.shops()
	r.apply(derived("states", byState))
	must(t, r.engine.Drop(t.Context(), "states"))
	if s := r.apply(lagging("states", "10ms", "FROM shops WHERE id = 3")).Status; s.Refreshed != 1 {
		t.Errorf("%+v", s)
	}
	r.expect("states", "3 NY 10..")
	r.run()
	r.await("one node is left", func() (one bool) {
		r.locked(func() { one = len(r.nodes) == 1 })
		return one
	})
}

func TestAScheduledChangeFallsDueInEveryLayer(t *testing.T) {
	var clock modeltest.Clock
	r := newRig(t, clockAt(&clock, 1000))
	r.apply(plain("shops", "id int", "state string"))
	r.write("shops", 10, "1 TX")
	r.write("shops", 5000, "1 CA")
	r.apply(lagging("copy", "1ms", "FROM shops"), with(lagging("today", "1ms", "FROM copy"), currentOnly))
	r.expect("copy", "1 CA 5000..; 1 TX 10..5000")
	current := func() string {
		page, err := r.engine.Scan(t.Context(), "copy", engine.Current, engine.Current, engine.Paging{})
		must(t, err)
		return line(page.Versions[0].Values)
	}
	r.expect("today", "1 TX ..")
	before := current()
	r.run()
	clock.Set(10_000)
	r.awaitHistory("today", "1 CA ..")
	if got := before + ", " + current(); got != "1 TX, 1 CA" {
		t.Error(got)
	}
}

func TestAScheduledChangeOfAType1ColumnIsInTheFuture(t *testing.T) {
	var clock modeltest.Clock
	r := newRig(t, clockAt(&clock, 1000))
	r.apply(with(plain("shops", "id int", "state string"), func(d *schema.Definition) { d.Columns[1].SCD = 1 }))
	r.write("shops", 10, "1 TX")
	r.apply(lagging("copy", "1ms", "FROM shops"))
	r.run()
	r.write("shops", 5000, "1 CA")
	clock.Set(4000)
	r.awaitHistory("copy", "1 CA 5000..; 1 TX 10..5000")
	clock.Set(10_000)
	r.awaitHistory("copy", "1 CA 10..")
}

func TestRetentionKeepsTheVersionThatCoversTheHorizon(t *testing.T) {
	var clock modeltest.Clock
	r := newRig(t, clockAt(&clock, 100))
	r.apply(plain("shops", "id int", "state string"))
	r.write("shops", 10, "1 TX")
	r.write("shops", 20, "1 CA", "2 NY")
	r.write("shops", 30, "1 NY", "2 CA")
	r.apply(derived("states", byState), derived("copy", "FROM states"))
	r.expect("copy", "CA 1 20..; NY 1 20..; TX 1 10..20")
	before, err := r.versions("copy")
	must(t, err)

	r.apply(with(plain("shops", "id int", "state string"), retaining("50us")))
	r.refreshed("copy", Full)
	r.expect("copy", "CA 1 20..; NY 1 20..")
	after, err := r.versions("copy")
	must(t, err)
	s, err := r.engine.Dimension(t.Context(), "copy")
	must(t, err)
	if s.Retain != "50us" || after[0].ID != before[0].ID {
		t.Error(s.Retain, after, before)
	}
	r.write("shops", 90, "2 NY")
	r.refreshed("copy", Incremental)
	r.expect("copy", "CA 1 20..90; NY 1 20..90; NY 2 90..")
}

func TestVersionsExpireWithoutARefresh(t *testing.T) {
	var clock modeltest.Clock
	r := newRig(t, clockAt(&clock, 100))
	r.apply(plain("shops", "id int", "state string"))
	r.write("shops", 10, "1 TX", "2 TX", "3 TX")
	r.write("shops", 20, "1 CA", "2")
	r.apply(lagging("manual", "manual", "FROM shops"), lagging("waiting", "10ms", "FROM manual"),
		lagging("suspended", "10ms", "FROM shops"))
	must(t, r.Suspend(t.Context(), "suspended", true))
	before, err := r.versions("manual")
	must(t, err)
	r.write("shops", 30, "3 NY")
	r.write("shops", 90, "4 NY")

	r.apply(with(plain("shops", "id int", "state string"), retaining("50us")))
	r.run()
	for _, name := range []string{"manual", "waiting", "suspended"} {
		r.awaitHistory(name, "1 CA 20..; 3 TX 10..")
	}
	after, err := r.versions("manual")
	must(t, err)
	if s := r.statusOf("manual"); after[0].ID != before[1].ID || s.Versions != 2 {
		t.Error(after, before, s)
	}
	r.refreshed("manual", Full)
	r.awaitHistory("waiting", "1 CA 20..; 3 NY 30..; 4 NY 90..")
}

func TestLoweringMaxVersionsBelowTheResultFailsTheRefresh(t *testing.T) {
	r := newRig(t)
	r.shops()
	d := lagging("states", "manual", byState)
	r.apply(d)
	d.Derivation.MaxVersions = 3
	applied, err := r.Apply(t.Context(), d, ApplyOptions{})
	if err != nil || !strings.Contains(applied.Failure, "max_versions") || applied.Status.State != Failing {
		t.Fatalf("%+v, %v", applied, err)
	}
	r.expect("states", statesAtFirst)
	d.Derivation.MaxVersions = 4
	r.apply(d)
	r.expectState("states", OnRequest)
}

func TestNoTieAndNoNoiseOpensAVersion(t *testing.T) {
	r := newRig(t)
	r.apply(plain("items", "id int", "weight float", "name string"))
	r.write("items", 10, "1 0.1 a", "2 0.2 a", "3 0.3 a", "4 1e16 a", "5 -1e16 a")
	r.apply(derived("total", "SELECT 1 AS id, sum(weight) AS w, count(name) AS n FROM items HAVING n > 0"),
		derived("first", `SELECT 1 AS id, id AS item FROM items
			QUALIFY row_number() OVER (PARTITION BY id < 9 ORDER BY id > 9) = 1`))
	total, first := r.history("total"), r.history("first")
	for i, row := range []string{"1 0.1 b", "4 1e16 b", "2 0.2 b", "1 0.1 c"} {
		r.write("items", schema.Time(30-i), row)
		r.refreshed("total", Incremental)
		r.refreshed("first", Incremental)
	}
	r.expect("total", total)
	r.expect("first", first)
}

// damage stores a row that the query does not give.
func (r *rig) damage(name string, values ...schema.Value) {
	state, err := r.follower.State(r.t.Context(), name)
	must(r.t, err)
	refresh, err := r.engine.BeginRefresh(state, engine.RefreshOptions{
		Columns: state.Schema.Columns, Reflected: state.Reflected, Horizon: schema.MinTime, WaitingFrom: schema.Forever,
	})
	must(r.t, err)
	defer refresh.Close()
	must(r.t, refresh.Add(values, 1, 10, 20))
	_, err = refresh.Commit(r.t.Context())
	must(r.t, err)
}

func (r *rig) verifyAndRepair() {
	r.damage("states", schema.StringValue("XX"), schema.IntValue(7))
	r.write("shops", 50, "3")
	for _, step := range []struct {
		repair bool
		want   string
	}{{false, "4 1 [XX] false"}, {true, "4 1 [XX] true"}, {false, "4 0 [] false"}} {
		verdicts, err := r.Verify(r.t.Context(), "", step.repair)
		must(r.t, err)
		v := verdicts[0]
		must(r.t, v.Err)
		var keys []string
		for _, key := range v.Keys {
			keys = append(keys, line(key))
		}
		if got := fmt.Sprint(v.Versions, v.Differing, keys, v.Repaired); got != step.want || v.Schema.Name != "states" {
			r.t.Fatal(got, "is not", step.want)
		}
	}
	r.write("shops", 60, "1")
	r.refreshed("states", Incremental)
	r.expect("states", "CA 1 30..60; NY 1 10..50; TX 1 30..40; TX 2 10..30")
}

func TestVerifyFindsAndMendsADifference(t *testing.T) {
	r := newRig(t)
	r.shops()
	r.apply(derived("states", byState))
	r.verifyAndRepair()
}

func TestRequestsThatComeTogetherEachSeeTheirWrite(t *testing.T) {
	r := newRig(t)
	r.apply(plain("shops", "id int", "n int"), lagging("copy", "1ms", "FROM shops"), derived("last", "FROM copy"))
	r.run()
	var wg sync.WaitGroup
	for id := range 4 {
		wg.Go(func() {
			for n := 1; n < 4; n++ {
				row := fmt.Sprint(id, " ", n)
				err := r.tryWrite("shops", schema.Time(n), row)
				results, failed := r.Refresh(t.Context(), "last", false)
				found := strings.Contains(r.history("last"), fmt.Sprint(row, " ", n))
				if err != nil || failed != nil || results[0].Err != nil || !found {
					t.Error(row, err, failed, results)
				}
			}
		})
	}
	wg.Wait()
}

func TestOneOfTwoServersRefreshesAndTheOtherTakesOver(t *testing.T) {
	teststore.OnlyMongoDB(t)
	leader := newRig(t)
	leader.shops()
	leader.apply(derived("states", byState))
	other := newRig(t, func(r *rig) { r.place = leader.place })
	other.verifyAndRepair()
	other.apply(lagging("unique", "20ms", "SELECT state AS id FROM shops WHERE id > 1"))
	other.write("shops", 20, "4 TX")
	expectRefusal(t, other.tryRefresh("unique").Err, refusal.QueryFailed, "TX")
	other.eraseShop("1")
	other.expect("unique", "derived_unavailable")
	must(t, other.Suspend(t.Context(), "states", true))
	other.write("shops", 15, "4 OH")
	if err := other.tryRefresh("states").Err; !errors.Is(err, ErrSuspended) {
		t.Error(err)
	}
	for r, want := range map[*rig]int{leader: 2, other: 0} {
		if own, err := r.OwnStatus(t.Context()); err != nil || len(own) != want {
			t.Fatal(own, err)
		}
	}

	leader.close()
	other.write("shops", 20, "4 OH")
	other.awaitHistory("unique", "NY 10..50; OH 15..; TX 10..40")
	if s := other.expectState("states", Suspended); s.Server == "" {
		t.Errorf("%+v", s)
	}
}
