package mongostore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/mongotest"
	"github.com/scd/scd/internal/testutil/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDatabase(t *testing.T) *mongotest.Database {
	if !mongotest.Running() {
		t.Skip("needs test/with-mongodb")
	}
	d, err := mongotest.NewDatabase(t.Context())
	must(t, err)
	return d
}

func open(t *testing.T, url string, o Options) *Store {
	s, err := Open(t.Context(), url, o)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

var heads = store.Space{Dimension: 1, Table: store.Heads}

// openSpread puts the heads on one shard, and all else on the other.
func openSpread(t *testing.T, d *mongotest.Database) *Store {
	s := open(t, d.Through(0), Options{})
	must(t, d.Move(t.Context(), idOf(heads, ""), idOf(heads, "")+pastHex, "b"))
	return s
}

// A counter commits under a version check of its own.
type counter struct {
	name string
	n    int
}

func (c *counter) next(writes ...store.Write) store.Commit {
	check := store.Write{Space: store.Space{Table: store.Catalog}, Name: c.name, Was: strings.Repeat("+",
		c.n), Value: strings.Repeat("+", c.n+1)}
	c.n++
	return store.Commit{VersionCheck: check, Writes: writes}
}

func get(ctx context.Context, s store.Store, name string) (string, error) {
	v, err := s.View(ctx)
	if err != nil {
		return "", err
	}
	defer v.Close()
	values, err := v.Get(ctx, heads, name)
	return strings.Join(values, ""), err
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Opener {
		d, opened := newDatabase(t), 0
		openSpread(t, d)
		return func() store.Store {
			opened++
			return open(t, d.Through(opened), Options{})
		}
	})
}

func TestAReadThroughAnotherRouterSeesEveryCommit(t *testing.T) {
	d := newDatabase(t)
	stores := []*Store{openSpread(t, d), open(t, d.Through(1), Options{}), open(t,
		d.Through(0)+"?readConcernLevel=linearizable&readPreference=secondary&w=0", Options{})}
	c, was := counter{name: "g"}, ""
	for n := range 60 {
		value := fmt.Sprint(n)
		must(t, stores[n%3].Commit(t.Context(), c.next(store.Write{Space: heads, Name: "k", Was: was, Value: value})))
		var err error
		was, err = get(t.Context(), stores[(n+1)%3], "k")
		if err != nil || was != value {
			t.Fatalf("wrote %s, read %s (%v)", value, was, err)
		}
	}
}

func TestCachedHeadsServeOnlyAViewOfTheSameCommit(t *testing.T) {
	d, c := newDatabase(t), counter{name: "g"}
	var finds atomic.Int64
	monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
		if collection, _ := e.Command.Lookup("find").StringValueOK(); collection == "records" {
			finds.Add(1)
		}
	}}
	own, other := open(t, d.Through(0), Options{CacheBytes: 1, monitor: monitor}), open(t, d.Through(1), Options{})
	view := func() store.View {
		v, err := own.View(t.Context())
		must(t, err)
		t.Cleanup(v.Close)
		_, err = v.Get(t.Context(), catalogSpace, c.name)
		must(t, err)
		return v
	}
	expect := func(v store.View, want string, wantFinds int64) {
		t.Helper()
		finds.Store(0)
		if got, err := v.Get(t.Context(), heads, "k"); err != nil || got[0] != want || finds.Load() != wantFinds {
			t.Fatal(got, err, finds.Load())
		}
	}
	write := func(s *Store, name, was, value string) {
		must(t, s.Commit(t.Context(), c.next(store.Write{Space: heads, Name: name, Was: was, Value: value})))
	}
	write(own, "k", "", "1")
	older := view()
	expect(older, "1", 0)
	write(own, "k", "1", "2")
	expect(older, "1", 1)
	expect(view(), "2", 0)
	write(other, "k", "2", "3")
	expect(view(), "3", 1)
	write(own, "another", "", "1")
	expect(view(), "3", 1)
	expect(view(), "3", 0)
	write(own, "k", "3", "")
	expect(view(), "", 1)
}

func TestARecordMayBeLargerThanADocument(t *testing.T) {
	s, c, was := openSpread(t, newDatabase(t)), counter{name: "g"}, ""
	name := strings.Repeat("\xff", 8<<10)
	for _, size := range []int{partBytes, partBytes + 1, 20 << 20, 2 * partBytes, 1, 3 * partBytes, 0} {
		value := strings.Repeat("0123456", size/7+1)[:size]
		must(t, s.Commit(t.Context(), c.next(store.Write{Space: heads, Name: name, Was: was, Value: value})))
		var err error
		was, err = get(t.Context(), s, name)
		if err != nil || was != value {
			t.Fatalf("wrote %d bytes, read %d (%v)", size, len(was), err)
		}
	}
	if left, err := s.records.CountDocuments(t.Context(), bson.M{}); left != 0 || err != nil {
		t.Fatal(left, "documents are left", err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	id := idOf(heads, "k")
	for name, c := range map[string]struct {
		harm         func(context.Context, *Store) error
		failsTheRead bool
	}{
		"edited": {func(ctx context.Context, s *Store) error {
			return s.records.FindOneAndUpdate(ctx, byID(id), bson.M{"$set": bson.M{"v": []byte("other")}}).Err()
		}, true},
		"part lost": {func(ctx context.Context, s *Store) error {
			return s.records.FindOneAndDelete(ctx, byID(partID(id, 1))).Err()
		}, true},
		"lost": {func(ctx context.Context, s *Store) error { return s.records.FindOneAndDelete(ctx, byID(id)).Err() }, false},
		"stale": {func(ctx context.Context, s *Store) error {
			return s.records.FindOneAndReplace(ctx, byID(id), documentOf(id, "older", 0)).Err()
		}, false},
		"dropped": {func(ctx context.Context, s *Store) error { return s.db.Drop(ctx) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, newDatabase(t).URL(), Options{})
			must(t, s.Commit(t.Context(),
				new(counter).next(store.Write{Space: heads, Name: "k", Value: strings.Repeat("x", 2*partBytes)})))
			if records, err := s.Check(t.Context()); records != 2 || err != nil {
				t.Fatal(records, err)
			}
			must(t, c.harm(t.Context(), s))
			if _, err := s.Check(t.Context()); !errors.Is(err, store.ErrDamaged) {
				t.Error("the check gave", err)
			}
			if _, err := get(t.Context(), s, "k"); c.failsTheRead && !errors.Is(err, store.ErrDamaged) {
				t.Error("the read gave", err)
			}
		})
	}
}

func TestWhatIsNotAWholeStoreOfOursIsRefused(t *testing.T) {
	refused := func(want string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	url := newDatabase(t).URL()
	tryOpen := func(o Options) error {
		_, err := Open(t.Context(), url, o)
		return err
	}
	fill := func(s store.Store) error {
		return s.Commit(t.Context(), new(counter).next(store.Write{Space: heads, Name: "k", Value: "v"}))
	}
	refused("holds no store", tryOpen(Options{MustExist: true}))
	refused("cut short", Restore(t.Context(), url, "first", Options{}, func(s store.Store) error {
		return errors.Join(fill(s), errors.New("cut short"))
	}))
	refused("has not finished", tryOpen(Options{}))
	must(t, Restore(t.Context(), url, "second", Options{}, fill))
	refused("replaces none", Restore(t.Context(), url, "third", Options{}, fill))

	s := open(t, url, Options{})
	if records, err := s.Check(t.Context()); s.Identity() != "second" || records != 2 || err != nil {
		t.Fatal(s.Identity(), records, err)
	}
	must(t, s.catalog.FindOneAndUpdate(t.Context(), byID(headerID), bson.M{"$inc": bson.M{"format": 1}}).Err())
	refused("use a newer scd", tryOpen(Options{}))
	_, err := s.View(t.Context())
	refused("use a newer scd", err)
	refused("use a newer scd", s.Health().Reads)
	must(t, s.catalog.Drop(t.Context()))
	refused("name another database", tryOpen(Options{}))
}

func TestAnErrorHasNoPassword(t *testing.T) {
	for _, url := range []string{
		"postgres://u:hunter2@127.0.0.1:1/d", "mongodb://u:hunter2/x@127.0.0.1:1/d", "mongodb://u:hunter2%zz@127.0.0.1:1/d",
		"mongodb://u:hunter2:a@127.0.0.1:1/d",
		"mongodb://127.0.0.1:hunter2/d", "mongodb://u:hunter2@127.0.0.1:1/d?serverSelectionTimeoutMS=1",
		"u:hunter2@127.0.0.1:1",
	} {
		if _, err := Open(t.Context(), url, Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v", url, err)
		}
	}
}
