//go:build cgo

package derive

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
)

// marked defines shops, of which 1 has a marker as its state.
func (r *rig) marked() (marker string) {
	marker = "M" + rand.Text()
	r.apply(plain("shops", "id int", "state string"))
	r.write("shops", 10, "1 "+marker, "2 A")
	return marker
}

func (r *rig) expectNoTrace(marker string) {
	r.t.Helper()
	all, err := r.Status(r.t.Context(), "")
	must(r.t, err)
	files := filetest.Holding(r.t, r.place.Dir, marker)
	if len(files) > 0 || strings.Contains(fmt.Sprint(all, &r.logged), marker) {
		r.t.Fatalf("a trace is left: %v\n%+v\n%s", files, all, &r.logged)
	}
}

func TestAnErasureReachesEveryLayerWhateverItsLag(t *testing.T) {
	r := newRig(t)
	marker := r.marked()
	r.apply(plain("notes", "id int", "note string"), lagging("noted", "manual", "FROM notes"),
		lagging("states", "manual", byState),
		derived("last", "SELECT 1 AS id, max(id) AS state FROM states HAVING count(*) > 0"),
		derived("both", "SELECT id, state, note FROM last JOIN noted USING (id)"), derived("apart", "FROM noted"))
	r.write("notes", 10, "1 old")
	r.refreshed("both", Incremental)
	r.write("shops", 10, "1 B") // so that the marker is only in superseded results
	r.refreshed("both", Incremental)
	must(t, r.Suspend(t.Context(), "", true))
	r.write("notes", 10, "1 new")

	if got := r.eraseShop("1"); !slices.Equal(got, []string{"states", "last", "both"}) {
		t.Error(got)
	}
	r.expect("both", "1 A new 10..")
	r.expect("apart", "1 old 10..")
	r.expectNoTrace(marker)
	if s := r.expectState("last", Suspended); s.Refreshes[0].Action != Incremental {
		t.Errorf("%+v", s)
	}

	// No derived key is suppressed.
	must(t, r.Suspend(t.Context(), "", false))
	r.write("shops", 5, "3 B")
	r.refreshed("states", Incremental)
	r.expect("states", "A 1 10..; B 1 5..")
}

func TestWhatCannotFollowAnErasureIsUnavailableUntilItIsRebuilt(t *testing.T) {
	r := newRig(t)
	marker := r.marked()
	r.apply(lagging("states", "manual", "SELECT state AS id FROM shops"), lagging("copy", "10ms", "FROM states"))
	r.write("shops", 20, "3 "+marker)
	expectRefusal(t, r.tryRefresh("states").Err, refusal.QueryFailed, marker)
	r.write("shops", 15, "4 A")

	r.eraseShop("1")
	r.eraseShop("3")
	r.expectNoTrace(marker)
	r.restart()
	for _, name := range []string{"states", "copy"} {
		r.expect(name, "derived_unavailable")
		r.expectState(name, Unavailable)
	}
	r.run()
	r.write("shops", 15, "4 B")
	r.awaitHistory("copy", "A 10..; B 15..")
}

func TestAnErasureReachesTheResultOfAFormerQuery(t *testing.T) {
	r := newRig(t)
	marker := r.marked()
	r.apply(derived("states", byState), derived("failed", "FROM states"), derived("altered", "FROM states"))
	r.apply(derived("altered", "SELECT 'x' AS id"))
	applied, err := r.Apply(t.Context(), derived("failed", "SELECT 'x' AS id FROM range(2)"), ApplyOptions{})
	if err != nil || applied.Failure == "" || !strings.Contains(r.history("failed"), marker) {
		t.Fatal(applied, err)
	}
	got := r.eraseShop("1")
	if !slices.Equal(slices.Sorted(slices.Values(got)), []string{"altered", "failed", "states"}) {
		t.Error(got)
	}
	r.expect("failed", "derived_unavailable")
	r.expectNoTrace(marker)
}

func TestAnErasureReachesPastALayerThatWasAlteredOrDropped(t *testing.T) {
	r := newRig(t)
	marker := r.marked()
	r.apply(derived("altered", byState), lagging("behind", "manual", "FROM altered"),
		derived("dropped", byState), derived("failed", "FROM dropped"))
	applied, err := r.Apply(t.Context(), derived("failed", "SELECT 'x' AS id FROM range(2)"), ApplyOptions{})
	if err != nil || applied.Failure == "" {
		t.Fatal(applied, err)
	}
	must(t, r.engine.Drop(t.Context(), "dropped"))
	r.apply(derived("altered", "SELECT 'x' AS id"))

	// The copies of each must be told, also once the store has nothing left.
	for _, key := range []string{"1", "2"} {
		if got := r.eraseShop(key); !slices.Equal(got, []string{"altered", "behind", "failed"}) {
			t.Error(got)
		}
		r.expect("behind", "x ..")
		r.expect("failed", "derived_unavailable")
		r.expectNoTrace(marker)
	}
}

func TestAnErasurePurgesADimensionThatWasJustDropped(t *testing.T) {
	teststore.OnlyBadger(t)
	r := newRig(t)
	marker := r.marked()
	r.apply(derived("states", byState))
	r.engine.Close() // the janitor
	must(t, r.engine.Drop(t.Context(), "states"))
	r.eraseShop("1")
	r.expectNoTrace(marker)
	r.locked(func() {
		if len(r.nodes) > 0 {
			t.Error("its view is still open")
		}
	})
}

func TestAnErasureThatWasMissedIsFollowed(t *testing.T) {
	r := newRig(t)
	marker := r.marked()
	r.apply(lagging("states", "manual", byState), lagging("copy", "manual", "FROM states"))
	must(t, r.eraseInStore("1"))
	r.restart()
	must(t, r.FollowErasures(t.Context()))
	r.expect("copy", "A 1 10..")
	r.expectNoTrace(marker)

	must(t, r.eraseInStore("2"))
	r.run()
	r.awaitHistory("copy", "")
}

func TestARefusedErasureRefreshesNothing(t *testing.T) {
	r := newRig(t)
	r.shops()
	r.apply(lagging("states", "manual", byState))
	r.write("shops", 50, "3")
	_, err := r.Erase(t.Context(), "shops", func() error { return r.eraseInStore("not a number") })
	if refusal.ReasonOf(err) == "" {
		t.Error(err)
	}
	r.expect("states", statesAtFirst)
}

func TestSlowAnErasureDoesNotWaitForAnEndlessQuery(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r := newRig(t)
	r.locked(func() { r.erasureTimeout = time.Millisecond })
	r.shops()
	r.apply(derived("slow", endless))
	r.write("shops", 10, "9 TX")

	ctx, leave := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer leave()
	wg.Go(func() { _, _ = r.Apply(ctx, derived("unbuilt", endless), ApplyOptions{}) })
	wg.Go(func() {
		_, err := r.Apply(ctx, derived("tried", endless), dryRun)
		expectRefusal(t, err, refusal.DimensionChanged, "erased")
	})
	r.await("both run", func() bool {
		all, err := r.Status(ctx, "unbuilt")
		return err == nil && all[0].Running > 0 && len(r.readingsOf("shops", true)) > 0
	})
	r.eraseShop("1")
	r.expect("slow", "derived_unavailable")
	r.expect("unbuilt", "derived_unavailable")
}

func TestErasuresWhileAPipelineRuns(t *testing.T) {
	teststore.OnlyBadger(t)
	r := newRig(t)
	r.apply(plain("shops", "id int", "state string"),
		lagging("states", "1ms", byState), lagging("copy", "1ms", "FROM states"))
	r.run()
	var wg sync.WaitGroup
	for id := range 6 {
		marker := "M" + rand.Text()
		r.write("shops", schema.Time(id), fmt.Sprint(id, " ", marker), fmt.Sprint(100+id, " A"))
		wg.Go(func() {
			_, err := r.Erase(t.Context(), "shops", func() error { return r.eraseInStore(fmt.Sprint(id)) })
			if got := r.history("copy"); err != nil || strings.Contains(got, marker) || !strings.HasPrefix(got, "A") {
				t.Error(err, got)
			}
			if files := filetest.Holding(t, r.place.Dir, marker); len(files) > 0 {
				t.Error("a trace is left in", files)
			}
		})
	}
	wg.Wait()
	r.awaitHistory("copy", "A 1 0..1; A 2 1..2; A 3 2..3; A 4 3..4; A 5 4..5; A 6 5..")
}
