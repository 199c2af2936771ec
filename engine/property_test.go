package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/testutil/modeltest"
	"github.com/scd/scd/internal/testutil/mongotest"
)

// TestMain seeds the property tests. For a longer search: -rapid.seed=0 -rapid.checks=5000.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "70")
	if mongotest.Running() {
		_ = flag.Set("rapid.checks", "5")
	}
	os.Exit(m.Run())
}

func picker(t *rapid.T) modeltest.Picker {
	return func(label string, n int) int { return rapid.IntRange(0, n-1).Draw(t, label) }
}

func TestEngineAgreesWithTheNaiveModel(t *testing.T) {
	var clock modeltest.Clock
	restart, runs, done := engine.Restarter(t, clock.Now), 0, map[string]int{}
	e := restart()
	rapid.Check(t, func(t *rapid.T) {
		runs++
		d := modeltest.New(t, e, &clock, fmt.Sprint("d", runs), picker(t))
		d.Companion = fmt.Sprint("c", runs)
		for step := range rapid.SampledFrom([]int{3, 10, 40}).Draw(t, "steps") {
			d.Step()
			if (runs*40+step)%197 == 0 {
				e = restart()
				d.Engine = e
			} else if step%13 == 12 {
				d.CompareReads()
			}
		}
		d.CompareReads()
		d.CompareRebuild()
		for kind, n := range d.Done {
			done[kind] += n
		}
	})
	for _, kind := range []string{
		"revert", "known_at", "erase", "suppressed", "add", "rename", "drop", "widen", "scd", "hard_deletes",
		"type1", "expired versions",
		"holds back", "overruled", "correct", "scheduled", "version_ids", "by id", "stale", "several dimensions",
		"add with a write", "overruled correction", "periods", "received behind the horizon",
		"affected by upsert", "affected by snapshot", "affected by truncate", "affected by revert",
	} {
		if done[kind] < runs/30 {
			t.Errorf("too few of %s: %v", kind, done)
		}
	}
}

func TestEnginesThatShareAStoreAgreeWithTheNaiveModel(t *testing.T) {
	var clock modeltest.Clock
	engines, random := engine.Sharers(t, clock.Now), rand.New(rand.NewPCG(1, 2))
	for run := range 4 {
		d := modeltest.New(t, engines[0], &clock, fmt.Sprint("d", run), func(_ string, n int) int { return random.IntN(n) })
		d.Companion = fmt.Sprint("c", run)
		for range 20 {
			d.Engine = engines[random.IntN(len(engines))]
			d.Step()
		}
		d.Engine = engines[random.IntN(len(engines))]
		d.CompareReads()
	}
}

// Without ties, the history and its ids do not depend on arrival, and a replay logs no change.
func TestArrivalOrderDoesNotMatter(t *testing.T) {
	e, runs := engine.Restarter(t, nil)(), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		if histories := modeltest.ShuffledHistories(t, e, fmt.Sprint("d", runs), picker(t)); histories[0] != histories[1] {
			t.Fatalf("one order gives\n%sand another\n%s", histories[0], histories[1])
		}
	})
}

func TestRefreshesAgreeWithTheNaiveModel(t *testing.T) {
	var clock modeltest.Clock
	restart, crash := engine.Crasher(t, clock.Now, modeltest.ErrCrashed)
	runs, done := *refreshRuns, map[string]int{}
	if mongotest.Running() {
		runs = 1
	}
	for run := range runs {
		d := modeltest.NewDerived(t, restart(), &clock, fmt.Sprint("d", run), rand.New(rand.NewPCG(1, uint64(run))))
		d.Done = done
		d.Crash = func(commits int) func() {
			end := crash(commits)
			return func() {
				end()
				if commits%4 == 0 { // or else the next reader or writer completes the refresh
					d.Engine = restart()
				}
			}
		}
		for range 30 {
			d.Step()
		}
	}
	for _, kind := range []string{"erases", "whole", "crash", "completed after a crash", "purge", "columns", "horizon"} {
		if done[kind] < runs/6 {
			t.Errorf("too few of %s: %v", kind, done)
		}
	}
}

var refreshRuns = flag.Int("refresh-runs", 6, "how many derived dimensions to refresh at random")
