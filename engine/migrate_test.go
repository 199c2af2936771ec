package engine

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/teststore"
	"github.com/scd/scd/internal/wire"
)

// asFormat1 commits what edit gathers as format 1 would have: without the later counters and tables.
// The stores that the release itself wrote are opened by the tests of the whole binary.
func (r *rig) asFormat1(t *testing.T, name string, edit func(*catalog.Commit)) {
	check(t, r.catalog.With(t.Context(), name, func(d *catalog.Dimension) error {
		c := d.Begin()
		edit(c)
		for _, table := range []store.Table{store.ImportedIDs, store.Erasures, store.Scheduled} {
			for record, err := range d.View.Scan(t.Context(), d.Space(table), "", "") {
				check(t, err)
				c.Write(table, record.Name, record.Value, "")
			}
		}
		c.Revision++
		c.LastFormat1Batch, c.SuppressedBy, c.ErasedBy, c.Waiting, c.NextDue = 0, 0, 0, 0, schema.Forever
		c.FedAt = 0
		record := c.Encode()
		check := store.Write{Space: catalog.Space, Name: name, Was: d.Stored, Value: record[:len(record)-7]}
		return r.store.Commit(t.Context(), store.Commit{VersionCheck: check, Writes: c.Writes})
	}))
}

// The store fails from its nth commit on, for each n in turn.
func TestAnInterruptedMigrationIsCompleted(t *testing.T) {
	teststore.OnlyBadger(t)
	r, crash := newRig(t), errors.New("crash")
	spy := r.spy(t)
	for n, interrupted := 0, true; interrupted; n++ {
		r.Close() // the janitor, which would migrate it
		name, rows := fmt.Sprint("d", n), rowsOf(8, 1)
		r.simple(t, name)
		for i := range rows {
			rows[i].VersionID = fmt.Sprint("v", i)
		}
		r.upsert(t, name, rows...)
		r.erase(t, name, 0)
		r.asFormat1(t, name, func(c *catalog.Commit) {
			key, err := parseKey(c.From, []schema.Literal{number(99)})
			check(t, err)
			shared := timeline.Change{Position: timeline.Position{Batch: 1, Index: 99}, VersionID: "v1"}
			_, err = keyrecord.Apply(c, keyrecord.Decode(c.From, key, ""), []timeline.Change{shared}, nil)
			check(t, err)
		})

		left := n
		spy.before(func(store.Commit) error {
			left--
			if left < 0 {
				return crash
			}
			return nil
		})
		interrupted = errors.Is(r.migrate(t.Context(), name), crash)
		spy.before(nil)
		r.restart(t)

		for i := range rows {
			taker := set(50+i, 1, 1)
			taker.VersionID = rows[i].VersionID
			_, err := r.Upsert(t.Context(), name, &Batch{Columns: simpleColumns, Changes: []change.Change{taker}})
			if isFree := i == 0; (err == nil) != isFree {
				t.Fatalf("after %d commits, the id %s gave %v", n, taker.VersionID, err)
			}
		}
		_, count, shared, err := r.SharedIDs(t.Context(), name, 5)
		if err != nil || count != 1 || fmt.Sprint(shared) != "[{v1 [[1] [99]]}]" {
			t.Fatal(count, shared, err)
		}
		check(t, r.catalog.With(t.Context(), name, func(d *catalog.Dimension) error {
			entry, err := d.Get(store.Erasures, wire.Ordered(2))
			if id := d.BatchID(2, 5); entry == "" || id != string(d.AppendBatchNumber(nil, 2)) {
				t.Errorf("the erasure has the entry %q and the id %s", entry, id)
			}
			return err
		}))
		if !interrupted && n < 3 {
			t.Fatal("the migration took only", n, "commits")
		}
	}
}

func TestTheMigrationSchedulesWhatIsDatedAhead(t *testing.T) {
	teststore.OnlyBadger(t)
	r, clock := clockedRig(t)
	r.options.ClockSkew = schema.MaxTime // as in format 1, which scheduled nothing
	r.restart(t)
	r.Close() // the janitor, which would migrate it
	r.define(t, schema.Definition{
		Name: "d", Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 2), intColumn("b", 2)},
	})
	r.upsert(t, "d", set(1, 1, 0), set(1, 2, 100e6), set(2, 1, 0), set(2, 2, 50e6), set(3, 1, 0))
	_, err := r.Truncate(t.Context(), "d", at(200e6))
	check(t, err)
	r.asFormat1(t, "d", func(c *catalog.Commit) {
		dropped := c.From.Schema.Definition
		dropped.Columns = dropped.Columns[:2]
		check(t, addDefinition(c, dropped))
	})
	var cursor string
	check(t, r.Follower().WithReadSnapshots(t.Context(), []string{"d"}, func(s []*follow.ReadSnapshot) error {
		cursor = s[0].Cursor
		return nil
	}))
	r.options.ClockSkew = 0
	r.restart(t)

	if backlog, err := r.Follower().Backlog(t.Context(), "d", cursor, func(uint64) {}); err != nil || !backlog.Full {
		t.Error("a copy is not told:", backlog, err)
	}
	if s, err := r.Dimension(t.Context(), "d"); err != nil || !s.WasNamed("B") {
		t.Error("the dropped name is forgotten:", err)
	}
	for _, c := range []struct {
		now           int64
		rows, waiting string
	}{{1, "[1 1][2 2][3 1]", "2"}, {100e6, "[1 2][2 2][3 1]", "1"}, {200e6, "", ""}} {
		clock.Store(c.now)
		page, err := r.Scan(t.Context(), "d", Current, Current, Paging{})
		check(t, err)
		all, err := r.Waiting(t.Context())
		check(t, err)
		var rows, waiting string
		for _, v := range page.Versions {
			rows += fmt.Sprint(v.Values)
		}
		for _, w := range all {
			waiting += fmt.Sprint(w.Changes)
		}
		if rows != c.rows || waiting != c.waiting {
			t.Errorf("at %d: %s, with %s waiting", c.now, rows, waiting)
		}
	}
}

func TestAnErasureThatFormat1LeftUnfinishedIsPurged(t *testing.T) {
	teststore.OnlyBadger(t)
	r, key, value := newRig(t), rand.Text(), rand.Text()
	r.define(t, ofTexts)
	for i := range 40 {
		r.upsert(t, "d", setTexts(key, fmt.Sprint(value, i), schema.Time(i)), setTexts("other", "a", schema.Time(i)))
	}
	r.restart(t)
	r.Close() // the janitor, which would finish it
	r.asFormat1(t, "d", func(c *catalog.Commit) {
		parsed, err := parseKey(c.From, []schema.Literal{text(key)})
		check(t, err)
		k, err := keyrecord.Get(c.From, parsed)
		check(t, err)
		check(t, keyrecord.Remove(c, k))
		c.Writes = append(c.Writes[:2], c.Writes[3:]...) // which leaves out the entry in Removed
		c.Write(store.Staged, staging.PageName(0),
			"", string(wire.AppendString(wire.AppendString(nil, parsed), wire.Ordered(k.ID))))
		c.Staged, c.Pending = 1, catalog.PurgeKeys
	})
	if len(filetest.Holding(t, r.place.Dir, key)) == 0 || len(filetest.Holding(t, r.place.Dir, value)) == 0 {
		t.Fatal("the markers are not found before the purge")
	}
	r.restart(t)
	for _, marker := range []string{key, value} {
		if files := filetest.Holding(t, r.place.Dir, marker); len(files) > 0 {
			t.Error("a trace is left in", files)
		}
	}
	if versions := r.history(t, "d"); len(versions) != 1 {
		t.Error(versions)
	}
}
