package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/teststore"
)

// derived returns a definition of "d" that is derived from "source", with an int key "id" and an int column "a".
func derived() schema.Definition {
	d := definitionWith("d", intColumn("a", 2))
	d.Derivation = &schema.Derivation{Query: "SELECT * FROM source", Sources: []string{"source"}}
	return d
}

type term struct {
	id, a    schema.Value
	count    int64
	from, to schema.Time
}

func during(id, a int, from, to schema.Time) term {
	return term{schema.IntValue(int64(id)), schema.IntValue(int64(a)), 1, from, to}
}

func since(id, a int, from schema.Time) term { return during(id, a, from, schema.Forever) }

func (t term) less() term {
	t.count = -t.count
	return t
}

func termsOf(count, a int) (terms []term) {
	for id := range count {
		terms = append(terms, since(id, a, schema.MinTime))
	}
	return terms
}

func (r *rig) state(t testing.TB) follow.State {
	s, err := r.Follower().State(t.Context(), "d")
	check(t, err)
	return s
}

// tryRefresh refreshes "d". The options' Columns, Horizon and WaitingFrom may be left out.
func (r *rig) tryRefresh(t testing.TB, seen follow.State, o RefreshOptions, terms ...term) (Refreshed, error) {
	if o.Columns == nil {
		o.Columns, o.Retain = seen.Schema.Columns, seen.Schema.Retain
	}
	if o.Horizon == 0 {
		o.Horizon = schema.MinTime
	}
	if o.WaitingFrom == 0 {
		o.WaitingFrom = schema.Forever
	}
	refresh, err := r.BeginRefresh(seen, o)
	if err != nil {
		return Refreshed{}, err
	}
	defer refresh.Close()
	for _, term := range terms {
		check(t, refresh.Add([]schema.Value{term.id, term.a}, term.count, term.from, term.to))
	}
	return refresh.Commit(t.Context())
}

func (r *rig) refresh(t testing.TB, o RefreshOptions, terms ...term) Refreshed {
	t.Helper()
	answer, err := r.tryRefresh(t, r.state(t), o, terms...)
	check(t, err)
	return answer
}

var whole = RefreshOptions{Whole: true}

func expectRefusal(t *testing.T, err error, reason refusal.Reason, words string) {
	t.Helper()
	if refusal.ReasonOf(err) != reason || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, and not %s with %q", err, reason, words)
	}
}

func errOf[T any](_ T, err error) error          { return err }
func errOf2[T, U any](_ T, _ U, err error) error { return err }

func TestAFailedRefreshChangesNothing(t *testing.T) {
	r, limited := newRig(t), derived()
	limited.Derivation.MaxVersions = 50
	r.define(t, limited)
	first := r.state(t)
	if _, err := r.tryRefresh(t, first, RefreshOptions{}); !errors.Is(err, ErrNeedsWhole) {
		t.Error("a difference from no result gave", err)
	}
	r.refresh(t, RefreshOptions{Whole: true, Reflected: "1"}, termsOf(40, 1)...)
	seen, before := r.state(t), fmt.Sprint(r.history(t, "d"))

	// The faults are in the last key, so pages have been staged by then.
	var update []term
	for _, term := range termsOf(39, 1) {
		update = append(update, term.less(), since(int(term.id.Int()), 2, schema.MinTime))
	}
	null := term{"", "", 1, 3e6, 4e6}
	for _, c := range []struct {
		whole  bool
		terms  []term
		reason refusal.Reason
		words  string
	}{
		{true, append(termsOf(40, 2), since(39, 3, 5e6)), refusal.QueryFailed, "key [39] as of 1970-01-01T00:00:05Z"},
		{true, append(termsOf(39, 2), term{schema.IntValue(39), "", 2, 0, 1}), refusal.QueryFailed, "more than one row"},
		{false, append(update, since(39, 1, 5e6)), refusal.QueryFailed, "key [39] as of 1970-01-01T00:00:05Z"},
		{true, append(termsOf(40, 2), null), refusal.QueryFailed, "[null] as of 1970-01-01T00:00:03Z"},
		{false, []term{null, null}, refusal.QueryFailed, "[null] as of 1970-01-01T00:00:03Z"},
		{true, termsOf(51, 2), refusal.LimitExceeded, "max_versions, or set history: false"},
		{false, termsOf(51, 2)[40:], refusal.LimitExceeded, "more than 50 versions"},
	} {
		_, err := r.tryRefresh(t, seen, RefreshOptions{Whole: c.whole, Reflected: "2"}, c.terms...)
		expectRefusal(t, err, c.reason, c.words)
	}
	if _, err := r.tryRefresh(t, seen, RefreshOptions{}, since(39, 7, 0).less()); !errors.Is(err, ErrNeedsWhole) {
		t.Error("taking away a row that is not there gave", err)
	}
	expectRefusal(t, errOf(r.tryRefresh(t, first, whole)), refusal.DimensionChanged, "since this refresh began")
	expectRefusal(t, errOf(r.tryRefresh(t, seen, RefreshOptions{Columns: ofTexts.Columns})),
		refusal.IncompatibleDefinition, "key column")

	// Nor does a dry run, or a difference that cancels out.
	dry := r.refresh(t, RefreshOptions{Whole: true, DryRun: true}, append(termsOf(39, 1), termsOf(43, 1)[41:]...)...)
	if dry.Versions != 41 || fmt.Sprint(dry.Differing) != "[[39] [41] [42]]" {
		t.Errorf("%+v", dry)
	}
	undefined := follow.State{Schema: seen.Schema}
	dry, err := r.tryRefresh(t, undefined, RefreshOptions{Whole: true, DryRun: true}, termsOf(7, 1)...)
	if err != nil || dry.Versions != 7 {
		t.Errorf("%+v %v", dry, err)
	}
	r.refresh(t, RefreshOptions{Reflected: "1"}, null, null.less())
	if fmt.Sprint(r.history(t, "d")) != before || r.state(t) != seen {
		t.Errorf("%+v", r.state(t))
	}
}

func TestOnlyARefreshWritesToADerivedDimension(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.simple(t, "source")
	r.define(t, derived())
	key := []schema.Literal{number(1)}
	reads := func(asOf, knownAt schema.Time) []error {
		return []error{
			errOf2(r.Get(ctx, "d", Lookup{Key: key, AsOf: asOf}, knownAt)),
			errOf2(r.Lookup(ctx, "d", []Lookup{{Key: key, AsOf: asOf}}, knownAt)),
			errOf(r.Scan(ctx, "d", asOf, knownAt, Paging{})),
			errOf(r.Diff(ctx, "d", asOf, Current, knownAt, Paging{})),
			errOf(r.Explain(ctx, "d", Lookup{Key: key, AsOf: asOf}, knownAt)),
			r.Export(ctx, "d", ExportQuery{AsOf: asOf, KnownAt: knownAt}, func(*Page) error { return nil }),
		}
	}
	unavailable := append(reads(Current, Current), errOf(r.Count(ctx, "d", 0)), errOf2(r.events(t, WatchStart{})))
	r.readSnapshot(t, "d", func(s *follow.ReadSnapshot) {
		unavailable = append(unavailable, errOf(s.Changed("")), s.Visit(nil, nil), s.VisitRange(1, 1, nil))
	})
	for _, err := range unavailable {
		expectRefusal(t, err, refusal.DerivedUnavailable, "no result")
	}

	r.refresh(t, whole, termsOf(2, 1)...)
	check(t, errors.Join(reads(5, Current)...))
	for _, err := range reads(Current, 5) {
		expectRefusal(t, err, refusal.InvalidRequest, "known_at")
	}
	for _, err := range []error{
		errOf(r.Upsert(ctx, "d", &Batch{Columns: simpleColumns, Changes: rowsOf(1, 1)})),
		errOf(r.Write(ctx, Labels{}, partsOf(1, "source", "d"))),
		errOf(r.BeginSnapshot(ctx, "d", Sweep{}, true)),
		errOf(r.Truncate(ctx, "d", Sweep{})),
		errOf(r.Revert(ctx, "d", Revert{Tag: "t"})),
		errOf(r.Erase(ctx, "d", [][]schema.Literal{key})),
		errOf(r.CountErased(ctx, "d", [][]schema.Literal{key})),
		errOf(r.ImportSuppressions(ctx, "d", []string{"secret"}, nil)),
	} {
		expectRefusal(t, err, refusal.InvalidRequest, "send this to source")
	}
	expectRefusal(t, r.Drop(ctx, "source"), refusal.IncompatibleDefinition, "is a source of d")

	// The old result keeps its history until the refresh.
	currentOnly := derived()
	currentOnly.Derivation.CurrentOnly = true
	r.define(t, currentOnly)
	check(t, errors.Join(reads(5, Current)...))
	r.refresh(t, whole, termsOf(2, 1)...)
	check(t, errors.Join(reads(Current, Current)...))
	for _, err := range reads(5, Current) {
		expectRefusal(t, err, refusal.InvalidRequest, "history: false")
	}
	check(t, errors.Join(r.Drop(ctx, "d"), r.Drop(ctx, "source")))
}

func TestAnAlteredQueryStandsBesideTheOldResult(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.define(t, derived())
	r.refresh(t, whole, termsOf(2, 1)...)
	next := derived()
	next.Derivation.Query, next.Derivation.TargetLag, next.Retain = "SELECT id AS k, b FROM source", "manual", "7d"
	next.Key, next.Columns = []string{"k"}, []schema.Column{intColumn("k", 2), intColumn("b", 2)}
	expectRefusal(t, errOf(r.Apply(ctx, next, ApplyOptions{})), refusal.IncompatibleDefinition, "key cannot change")
	next.Columns[0].RenamedFrom, next.Columns[1].Description = "id", "the new one"
	next.Unknown = map[string][]byte{"b": []byte(schema.IntValue(-1))}
	applied, err := r.Apply(ctx, next, ApplyOptions{})
	check(t, err)
	const plan = `change the query; change target_lag from 1s to manual; rename column "id" to "k"; ` +
		`change the unknown member; change retain from off to 7d; drop column "a"; add column "b", int`
	if got := strings.Join(applied.Plan, "; "); got != plan {
		t.Error(got)
	}
	r.restart(t)
	if s := r.state(t).Schema; s.Field("a") == nil || s.Retain != "" || len(r.history(t, "d")) != 2 {
		t.Errorf("%+v", s.Definition)
	}
	r.refresh(t, RefreshOptions{Whole: true, Columns: next.Columns, Retain: "7d"}, termsOf(3, 2)...)
	s := r.state(t).Schema
	if s.Columns[1].Description != "the new one" || fmt.Sprint(s.UnknownRow) != "[null -1]" || s.Retain != "7d" {
		t.Errorf("%+v", s.Definition)
	}
	if applied, err := r.Apply(ctx, next, ApplyOptions{}); err != nil || len(applied.Plan) > 0 {
		t.Error("applying it again gave", applied, err)
	}

	for words, edit := range map[string]func(*schema.Definition){
		"gain or lose a query": func(d *schema.Definition) { d.Derivation = nil },
		"target_lag":           func(d *schema.Definition) { d.Derivation.TargetLag = "0s" },
		"hard_deletes":         func(d *schema.Definition) { d.HardDeletes = schema.DeletesIgnore },
		`column "a": scd`:      func(d *schema.Definition) { d.Columns[1].SCD = 1 },
	} {
		d := derived()
		edit(&d)
		if _, err := r.Apply(ctx, d, ApplyOptions{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Error(words, "gave", err)
		}
	}
}

func TestARefreshIsSeenWhole(t *testing.T) {
	const keys = 12
	r := newRig(t)
	spy := r.spy(t)
	r.define(t, derived())
	r.refresh(t, whole, termsOf(keys, 0)...)
	cursor, _, err := r.Follower().Reached(t.Context(), "d", "")
	check(t, err)
	var readers sync.WaitGroup
	commits := 0
	spy.before(func(store.Commit) error {
		commits++
		touched := 0
		b, err := r.Follower().Backlog(t.Context(), "d", cursor, func(uint64) { touched++ })
		if err != nil || (b.Cursor != cursor && touched != keys) {
			t.Errorf("before commit %d the backlog is %+v, %v", commits, b, err)
		}
		readers.Go(func() {
			page, err := r.Scan(t.Context(), "d", Current, Current, Paging{})
			if err != nil || len(page.Versions) != keys || page.Versions[0].Values[1] != page.Versions[keys-1].Values[1] {
				t.Error(page, err)
			}
		})
		return nil
	})
	r.refresh(t, RefreshOptions{Whole: true, Erases: true}, termsOf(keys, 1)...)
	readers.Wait()
	if commits < 10 {
		t.Error("it took only", commits, "commits")
	}
}

func TestARefreshCostsWhatItChanges(t *testing.T) {
	const length = 2000
	r := newRig(t)
	spy := r.spy(t)
	r.sizes = defaultSizes
	r.define(t, derived())
	terms := []term{since(1, length, length)}
	for i := range length {
		terms = append(terms, during(1, i, schema.Time(i), schema.Time(i+1)))
	}
	r.refresh(t, whole, terms...)
	bounded := func(what string, terms ...term) {
		spy.reads.Store(0)
		spy.bytes.Store(0)
		if r.refresh(t, RefreshOptions{}, terms...).Keys != 1 || spy.reads.Load() > 14 || spy.bytes.Load() > 3000 {
			t.Errorf("%s took %d records and %d bytes", what, spy.reads.Load(), spy.bytes.Load())
		}
	}
	for i := length; i < length+20; i++ {
		bounded("an append", since(1, i, schema.Time(i+1)).less(), since(1, i+1, schema.Time(i+1)))
	}
	bounded("a late change", during(1, 500, 500, 501).less(), during(1, -1, 500, 501))

	// The chunks go with their versions.
	r.refresh(t, whole, since(1, 0, 0))
	if size := r.storedBytes(t, "d"); size > 5000 {
		t.Error(size, "bytes are left")
	}
}

func TestRoundTripsOfARefreshDoNotGrowWithTheKeys(t *testing.T) {
	const keys = 200
	r, s := newRig(t), &distant{}
	r.wrap = func(inner store.Store) store.Store { s.Store = inner; return s }
	r.restart(t)
	r.sizes = defaultSizes
	r.define(t, derived())
	var history, late []term
	for key := range keys {
		for i := range 60 {
			history = append(history, during(key, i, schema.Time(i), schema.Time(i+1)))
		}
		late = append(late, during(key, 5, 5, 6).less())
	}
	r.refresh(t, whole, history...)
	renamed := RefreshOptions{Whole: true, Columns: []schema.Column{intColumn("id", 2), intColumn("b", 2)}}
	for i, refresh := range []func(){
		func() { r.refresh(t, RefreshOptions{}, late...) },
		func() { r.refresh(t, whole, history...) },
		func() { r.refresh(t, renamed, history...) },
		func() { check(t, r.PurgeResult(t.Context(), "d", "")) },
	} {
		s.trips.Store(0)
		refresh()
		if s.trips.Load() > keys/4 {
			t.Error("refresh", i, "took", s.trips.Load(), "round trips")
		}
	}
}

// failedPurge is a store that dies before each purge.
type failedPurge struct{ store.Store }

func (failedPurge) Purge(context.Context, []store.Span) error { return errors.ErrUnsupported }

func TestARefreshAfterAnErasureLeavesNoTrace(t *testing.T) {
	teststore.OnlyBadger(t)
	for _, how := range []string{"at once", "after a crash in the pages", "after a crash before the purge", "purged"} {
		t.Run(how, func(t *testing.T) {
			r, definition := newRig(t), derived()
			spy := r.spy(t)
			definition.Columns[0].Type.Kind, definition.Columns[1].Type.Kind = schema.String, schema.String
			r.define(t, definition)
			// One key goes, one had gone before, and one stays with other values.
			markers := []string{rand.Text(), rand.Text(), rand.Text()}
			gone, emptied, stays := schema.StringValue(markers[0]), schema.StringValue(markers[1]), schema.StringValue("s")
			result := func(text string, keys ...schema.Value) (terms []term) {
				for _, key := range keys {
					for i := range schema.Time(40) {
						terms = append(terms, term{key, schema.StringValue(fmt.Sprint(text, i)), 1, i, i + 1})
					}
				}
				return terms
			}
			r.refresh(t, whole, result(markers[2], gone, emptied, stays)...)
			r.restart(t)
			r.refresh(t, whole, result(markers[2]+"2", gone, stays)...)
			_, cursor, err := r.events(t, WatchStart{})
			check(t, err)
			for _, marker := range markers {
				if len(filetest.Holding(t, r.place.Dir, marker)) == 0 {
					t.Fatal("a marker is not found before the erasure")
				}
			}

			r.Close() // the janitor
			before, after := r.state(t), result("other", stays)
			switch how {
			case "after a crash in the pages":
				spy.before(func(store.Commit) error {
					if r.state(t).ErasureMark > 0 {
						return errors.ErrUnsupported
					}
					return nil
				})
			case "after a crash before the purge":
				r.store = failedPurge{r.store}
			case "purged":
				check(t, r.PurgeResult(t.Context(), "d", "purged"))
				before = r.state(t)
			}
			_, err = r.tryRefresh(t, before, RefreshOptions{Whole: true, Erases: how != "purged"}, after...)
			if strings.Contains(how, "crash") != errors.Is(err, errors.ErrUnsupported) {
				t.Fatal(err)
			} else if err != nil {
				spy.before(nil)
				r.restart(t)
			}
			for i, marker := range markers {
				if files := filetest.Holding(t, r.place.Dir, marker); len(files) > 0 {
					t.Error("marker", i, "is left in", files)
				}
			}
			events, _, err := r.events(t, WatchStart{Cursor: cursor})
			check(t, err)
			versions := r.history(t, "d")
			if len(versions) != 40 || versions[0].Values[1] != after[0].a || r.state(t).ErasureMark == 0 {
				t.Error(versions)
			}
			if !slices.ContainsFunc(events, func(e Event) bool { return e.Kind == KeyErased && len(e.VersionIDs) == 40 }) {
				t.Error(events)
			}
		})
	}
}

func TestOnlyAnErasureMovesTheErasureMark(t *testing.T) {
	r := newRig(t)
	r.simple(t, "d")
	r.erase(t, "d", 1)
	mark, replayed := r.state(t).ErasureMark, set(1, 1, r.now()+1e6)
	replayed.Op = opsByName["delete"] // which raises the suppression
	if r.upsert(t, "d", replayed).Suppressed != 1 || mark == 0 || r.state(t).ErasureMark != mark {
		t.Error(mark, r.state(t))
	}
	r.erase(t, "d", 1)
	if r.state(t).ErasureMark <= mark {
		t.Error("a second erasure has not moved it")
	}
}

func TestRetentionOfADerivedDimension(t *testing.T) {
	r, retaining := newRig(t), derived()
	clock := r.withClock(t, 100)
	r.Close() // the janitor
	retaining.Retain = "50s"
	r.define(t, retaining)
	r.refresh(t, whole, during(1, 1, 10e6, 20e6), since(1, 2, 20e6), during(2, 1, 10e6, 20e6), since(3, 1, 10e6))
	expectRefusal(t, errOf(r.Scan(t.Context(), "d", 49e6, Current, Paging{})), refusal.BehindHorizon, "as_of")
	describe := func() (text string) {
		for _, v := range r.history(t, "d") {
			text += fmt.Sprint(v.Values, "@", int64(v.ValidFrom/1e6), " ")
		}
		return text
	}

	// Key 1 has lost its start, key 3 has changed since the last refresh, and key 4 is new.
	moved := RefreshOptions{Whole: true, Horizon: 50e6}
	r.refresh(t, moved, since(1, 2, 45e6), since(3, 2, 30e6), since(4, 1, 40e6), during(4, 9, 0, 45e6))
	if got := describe(); got != "[1 2]@20 [3 2]@30 [4 1]@40 " {
		t.Error(got)
	}
	// A row that is restated keeps its start.
	moved.Whole = false
	r.refresh(t, moved, since(1, 2, 45e6).less(), since(1, 3, 45e6))
	for range 2 {
		clock.Add(100)
		r.refresh(t, moved, during(5, 1, r.now(), r.now()+1))
		check(t, r.expire(t.Context(), "d"))
	}
	if got := describe(); got != "[1 3]@20 [3 2]@30 [4 1]@40 [5 1]@200 [5 1]@300 " || r.state(t).StoredHorizon != 50e6 {
		t.Error(got, r.state(t))
	}
	r.readSnapshot(t, "d", func(s *follow.ReadSnapshot) {
		var left keyCount
		if err := s.VisitRange(1, s.Keys, &left); err != nil || left != 4 {
			t.Error("key 2 has outlasted the log:", left, err)
		}
	})
}

func TestADerivedKeyGoesOnceItsVersionsHaveExpired(t *testing.T) {
	r, retaining := newRig(t), derived()
	clock := r.withClock(t, 100)
	r.Close() // the janitor
	retaining.Retain = "50s"
	r.define(t, retaining)
	terms := []term{since(1, 1, 10e6), during(2, 1, 10e6, 20e6)}
	for i := range schema.Time(2000) { // so that key 3 has chunks
		terms = append(terms, during(3, int(i), i, i+1))
	}
	r.refresh(t, whole, terms...)
	check(t, r.ExpireResult(t.Context(), r.state(t), 50e6))
	for range 2 {
		clock.Add(100)
		r.refresh(t, RefreshOptions{Horizon: 50e6}, during(4, 1, r.now(), r.now()+1))
		check(t, r.expire(t.Context(), "d"))
	}
	r.readSnapshot(t, "d", func(s *follow.ReadSnapshot) {
		var left keyCount
		if err := s.VisitRange(1, s.Keys, &left); err != nil || left != 2 {
			t.Error("keys have outlasted the log:", left, err)
		}
	})
}

func TestARestoredStoreGoesOnRefreshing(t *testing.T) {
	r := newRig(t)
	spy := r.spy(t)
	r.Close() // the janitor
	r.define(t, derived())
	r.refresh(t, whole, termsOf(20, 1)...)
	check(t, r.SuspendRefresh(t.Context(), "d", true))
	var copied *rig
	spy.before(func(store.Commit) error {
		if copied == nil && r.state(t).Reflected == "2" { // the refresh is half written
			copied = r.restored(t)
		}
		return nil
	})
	r.refresh(t, RefreshOptions{Whole: true, Reflected: "2"}, termsOf(25, 2)...)
	if s := copied.state(t); s.Result != r.state(t).Result || !s.Suspended {
		t.Errorf("%+v", s)
	}
	copied.refresh(t, RefreshOptions{}, since(24, 2, 5).less())
	counts, err := copied.Count(t.Context(), "d", 0)
	if err != nil || counts.Rows != 24 || counts.Versions != 25 {
		t.Errorf("%+v %v", counts, err)
	}
	batches, _, err := copied.Batches(t.Context(), "d", BatchFilter{}, Current, Paging{})
	if err != nil || len(batches) != 3 || batches[0].Kind != change.KindRefresh || batches[1].Changes != 25 {
		t.Error(batches, err)
	}
}

func TestTheIDsOfAnErasedDerivedKeyLeaveTheLog(t *testing.T) {
	r := newRig(t)
	clock := r.withClock(t, 1)
	r.Close() // the janitor
	r.define(t, derived())
	r.refresh(t, whole, termsOf(2, 1)...)
	_, cursor, err := r.events(t, WatchStart{})
	check(t, err)
	r.refresh(t, RefreshOptions{Erases: true}, termsOf(1, 1)[0].less())
	clock.Add(int64(DefaultKeepErasedIDs/time.Second) + 1)
	check(t, errOf(r.expireErasedIDs(t.Context())))
	expectRefusal(t, errOf2(r.events(t, WatchStart{Cursor: cursor})), refusal.CursorExpired, "have left the log")
}
