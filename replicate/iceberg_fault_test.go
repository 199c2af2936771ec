//go:build cgo

package replicate_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/internal/testutil/s3test"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/replicate"
	destination "github.com/scd/scd/replicate/iceberg"
)

// A crash carries out some requests that change something, loses the reply to the last of them, and refuses all after.
type crash struct{ left atomic.Int64 }

func (c *crash) disarm()        { c.left.Store(1 << 60) }
func (c *crash) happened() bool { return c.left.Load() <= 0 }

func (c *crash) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	switch {
	case c.happened():
	case r.Method == http.MethodGet || r.Method == http.MethodHead || c.left.Add(-1) > 0:
		next.ServeHTTP(w, r)
		return
	default:
		next.ServeHTTP(httptest.NewRecorder(), r)
	}
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(http.StatusGone) // which no client tries again, and which does not say that nothing was done
}

// atEveryStep crashes a first sync, and then one with changes and an erasure, at each step in turn. check follows the
// sync after each crash, and is given the erased key.
func (c *crash) atEveryStep(r *rig, check func(erased string)) {
	crashes := func(step int64) bool {
		c.left.Store(step)
		err := r.sync("d")
		happened := c.happened()
		c.disarm()
		if (err != nil) != happened {
			r.t.Fatal("step", step, "gave", err)
		}
		r.restart()
		return happened
	}
	r.define("d", 1, "id string", "a int")
	r.write("d", manyRows(30)...)
	for step := int64(1); crashes(step); {
		step++
	}
	for step, more := int64(1), true; more; step++ {
		erased := rand.Text()
		r.write("d", row{erased, "1"})
		must(r.t, r.sync("d"))
		r.write("d", row{"1", fmt.Sprint(step)})
		r.erase("d", erased)
		more = crashes(step)
		if step%2 == 0 { // otherwise the next sync may find nothing to ship
			r.write("d", row{"1", "0"}, row{"2", fmt.Sprint(step)})
		}
		results, err := r.replicator.Sync(r.t.Context(), replicate.Request{})
		if err != nil || results[0].Action == replicate.Full || (!more && step < 3) {
			r.t.Fatal("after step", step, results, err)
		}
		check(erased)
	}
}

func TestSlowIcebergSurvivesACrashAtEveryCallOfTheCatalog(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	l, c := newLake(t, 2, inCatalog), &crash{}
	c.disarm()
	l.server.intercept(c.serve)
	r := newRig(t, l)
	c.atEveryStep(r, func(erased string) {
		r.compare("d")
		r.wantNoTrace([]string{erased})
		if l.load("d").CurrentSnapshot().SnapshotID != l.load("d_history").CurrentSnapshot().SnapshotID {
			t.Fatal("the snapshots have different ids")
		}
	})
}

// The test's own reader reads only folders, so this one goes by Verify. test/interop reads from a real S3 server.
func TestSlowIcebergSurvivesACrashAtEveryWriteToS3(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	l, c, server := newLake(t, 3, byPath), &crash{}, s3test.Handler(t)
	c.disarm()
	l.config.Warehouse, l.config.S3 = s3test.Serve(t,
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, server) }))
	l.config.Scratch = t.TempDir()
	objects, err := objectstore.New(l.config.Warehouse, l.config.S3, t.TempDir())
	must(t, err)
	r := newRig(t, l)
	c.atEveryStep(r, func(erased string) {
		if found := r.verify(false); found != "" {
			t.Fatal(found)
		}
		copied := &lake{t: t, db: l.db}
		copied.config.Warehouse = t.TempDir()
		must(t, os.Mkdir(filepath.Join(copied.config.Warehouse, "scd"), 0o700))
		all, err := objects.List(t.Context(), l.config.Warehouse)
		must(t, err)
		for i, o := range all {
			content, err := objects.Get(t.Context(), o.Location)
			must(t, err)
			name := fmt.Sprint(i, filepath.Base(o.Location))
			must(t, os.WriteFile(filepath.Join(copied.config.Warehouse, "scd", name), content, 0o600))
		}
		if found := copied.traces(erased); len(found) > 0 || len(copied.traces(`"29"`)) == 0 {
			t.Fatal("the key is left in", found)
		}
	})
}

// The first writer has staged its files when the second syncs, once or so often that old metadata has been deleted.
func TestSlowIcebergKeepsOutASecondWriter(t *testing.T) {
	slow.SkipUnlessAsked(t)
	inBothVersions(t, func(t *testing.T, r *rig, l *lake) {
		r.fillLake()
		for _, syncs := range []int{1, 13} {
			late := &stalling{Destination: l.open()}
			first, err := replicate.New(t.Context(), r.engine, quiet,
				replicate.Target{Name: "first", Destination: late, Policy: r.policy})
			must(t, err)
			r.write("d", row{"1", fmt.Sprint(syncs)})
			late.meanwhile = func() {
				for i := range syncs {
					r.write("d", row{"1", fmt.Sprint(100 + i)})
					must(t, r.sync("d"))
				}
			}
			_, err = first.Sync(t.Context(), replicate.Request{}) // which tries twice
			must(t, err)
			statuses, err := first.Status(t.Context(), of("d"))
			if err != nil || statuses[0].Failures != 1 {
				t.Fatalf("%+v %v", statuses, err)
			}
			r.compare("d")
			r.write("d", row{"2", fmt.Sprint(syncs)})
			_, err = first.Sync(t.Context(), replicate.Request{})
			must(t, err)
			r.syncAs(replicate.None, "")
		}
	})
}

// The second process sweeps as it starts, and then fails to commit.
func TestIcebergSparesTheFilesOfACommitOnItsWay(t *testing.T) {
	t.Parallel()
	l := newLake(t, 2, byPath)
	r := newRig(t, l)
	r.fillLake()
	r.write("d", row{"1", "1"})
	late := &stalling{Destination: l.open(), meanwhile: func() {
		refuseToStage := func(context.Context, string) error { return errors.New("refused") }
		second, err := replicate.New(t.Context(), r.engine, quiet, replicate.Target{
			Name: "second", Policy: r.policy, Destination: &watched{l.open(), refuseToStage},
		})
		must(t, err)
		if _, err := second.Sync(t.Context(), replicate.Request{}); err == nil {
			t.Error("it has committed")
		}
	}}
	r.restartWith(late)
	r.syncAs(replicate.Incremental, "")
}

func TestIcebergSignsInToTheCatalog(t *testing.T) {
	t.Parallel()
	l, secret := newLake(t, 2, inCatalog), filepath.Join(t.TempDir(), "secret")
	l.server.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.Header.Get("Authorization") == "Bearer right-one":
			next.ServeHTTP(w, r)
		case r.URL.Path == "/token" && r.FormValue("client_id")+r.FormValue("client_secret")+r.FormValue("scope") ==
			"me"+"right-one"+"all":
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"access_token": "right-one", "token_type": "bearer", "expires_in": 3600}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	r := newRig(t, l)
	r.define("d", 1, "id int")
	withToken, withOAuth := l.config.Catalog, l.config.Catalog
	withToken.TokenFile = secret
	withOAuth.ClientID, withOAuth.ClientSecretFile, withOAuth.Scope = "me", secret, "all"
	withOAuth.OAuthURL = l.server.URL + "/token"
	for i, catalog := range []destination.RESTConfig{withToken, withOAuth} {
		must(t, os.WriteFile(secret, []byte("wrong-one\n"), 0o600))
		l.config.Catalog = catalog
		r.restart()
		r.write("d", row{fmt.Sprint(i)})
		err := r.sync("d")
		if err == nil || strings.Contains(err.Error(), "wrong-one") || !strings.Contains(err.Error(), "cannot sign in") {
			t.Fatal(err)
		}
		must(t, os.WriteFile(secret, []byte("right-one\n"), 0o600))
		must(t, r.sync("d"))
	}
}
