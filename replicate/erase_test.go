//go:build cgo

package replicate_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/replicate"
)

// eraseAndForget does what the server does.
func (r *rig) eraseAndForget(ctx context.Context, dimension, key string) error {
	if _, err := r.replicator.Erase(ctx, dimension, [][]schema.Literal{{{Kind: schema.String, Text: key}}}); err != nil {
		return err
	}
	return r.replicator.Forget(ctx, dimension)
}

// A watched is a place that calls a function before each Stage.
type watched struct {
	replicate.Destination
	before func(ctx context.Context, dimension string) error
}

type watchedSession struct {
	replicate.Session
	of *watched
}

func (w *watched) Open(ctx context.Context, store string) (replicate.Session, error) {
	s, err := w.Destination.Open(ctx, store)
	return watchedSession{s, w}, err
}

func (s watchedSession) Stage(ctx context.Context, delta *replicate.Delta) error {
	if err := s.of.before(ctx, delta.Snapshot.Schema.Name); err != nil {
		return err
	}
	return s.Session.Stage(ctx, delta)
}

func (r *rig) watch(before func(ctx context.Context, dimension string) error) {
	r.restartWith(&watched{r.place.open(), before})
}

// The erased dimension comes before, and then after, one whose sync is under way in the same round.
func erasureInARound(t *testing.T, r *rig) {
	for i, erased := range []string{"a", "z"} {
		for _, name := range []string{erased, "m"} {
			r.define(name, 1, "id int")
			r.write(name, row{fmt.Sprint(i)}, row{"9"})
		}
		staged := 0
		r.watch(func(ctx context.Context, dimension string) error {
			if dimension != "m" {
				return nil
			}
			staged++
			return r.eraseAndForget(ctx, erased, "9")
		})
		must(t, r.sync(""))
		r.compare("m")
		if staged != 1 {
			t.Fatal("the other dimension's sync started", staged, "times")
		}
		r.syncAndCompare(erased)
	}
}

func TestAnErasureEndsOnlyItsOwnUpload(t *testing.T) {
	r, a := newSnowflakeRig(t)
	marker := rand.Text()
	r.define("c", 1, "id string")
	r.write("c", row{marker}, row{"other"})
	r.write("d", row{"1"})
	started, synced := a.hanging(1, "PUT"), make(chan error)
	go func() { synced <- r.sync("") }()
	<-started
	must(t, r.eraseAndForget(t.Context(), "c", marker))
	if files := filetest.Holding(t, a.config.Scratch, marker); len(files) > 0 {
		t.Error("a trace is left in", files)
	}
	must(t, <-synced)
	r.compare("c")
	r.compare("d")
	statements, _ := a.Activity()
	if n := strings.Count(strings.Join(statements, "\n"), `TABLE "_SCD_INCOMING_D"`); n != 1 ||
		r.status("d").Failures > 0 {
		t.Fatal("the other dimension was uploaded", n, "times:", r.status("d"))
	}
}

func TestErasuresThatWaitTogetherShareASync(t *testing.T) {
	f := newFolder(t).(*folder)
	r := newRig(t, f)
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(3)...)
	r.syncAndCompare("d")
	var syncs atomic.Int32
	r.watch(func(context.Context, string) error { syncs.Add(1); return nil })
	r.erase("d", "1")
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() {
			if err := r.replicator.Forget(t.Context(), "d"); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	r.compare("d")
	if syncs.Load() != 1 {
		t.Fatal(syncs.Load(), "syncs")
	}
}

// Staging takes a minute and shows progress. An erasure arrives every second.
func TestSlowAStreamOfErasuresLetsALongSyncFinish(t *testing.T) {
	slow.SkipUnlessAsked(t)
	simulate(t, func(t *testing.T, r *timed) {
		r.with(func() { r.staging = map[string]time.Duration{"a": time.Minute} })
		r.write("a", manyRows(200)...)
		var calls sync.WaitGroup
		calls.Go(func() { _ = r.sync("a") })
		before := r.status("a").Syncs
		for i := 0; r.status("a").Syncs == before; i++ {
			if i == 150 {
				t.Error("the sync has not finished")
				break
			}
			time.Sleep(time.Second)
			calls.Go(func() {
				if err := r.eraseAndForget(t.Context(), "a", fmt.Sprint(i)); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		calls.Wait()
	})
}

func TestSlowAnErasureDoesNotWaitForARestartedSyncThatHangs(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	r, a := newSnowflakeRig(t)
	r.write("d", manyRows(3)...)
	started := a.hanging(always, "PUT")
	r.background(func(ctx context.Context) { _, _ = r.replicator.Sync(ctx, replicate.Request{}) })
	<-started
	started = a.hanging(always, "PUT")
	must(t, r.eraseAndForget(t.Context(), "d", "0"))
	<-started
	must(t, r.eraseAndForget(t.Context(), "d", "1"))
}

func TestParquetFollowsAnErasureThatWasCutShort(t *testing.T) {
	r := newRig(t, newFolder(t))
	r.define("d", 1, "id int", "a int")
	r.write("d", manyRows(3)...)
	r.syncAndCompare("d")
	must(t, r.replicator.Suspend(t.Context(), of("d"), true))
	r.erase("d", "1")
	r.restart()
	r.background(r.replicator.Run)
	r.await("d", func(s replicate.Status) bool { return s.Lag == 0 })
	r.compare("d")
}
