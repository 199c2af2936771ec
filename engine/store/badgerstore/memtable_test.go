package badgerstore

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A moment is a view with what it must hold.
type moment struct {
	store.View
	records map[string]string
}

func (m *moment) compare(t *testing.T, space store.Space, prefix, from string) {
	t.Helper()
	var want, got []store.Record
	for _, name := range slices.Sorted(maps.Keys(m.records)) {
		if value := m.records[name]; value != "" && strings.HasPrefix(name, prefix) && name >= from {
			want = append(want, store.Record{Name: name, Value: value})
		}
	}
	for record, err := range m.Scan(t.Context(), space, prefix, from) {
		must(t, err)
		got = append(got, record)
	}
	names := slices.Collect(maps.Keys(m.records))
	values, err := m.Get(t.Context(), space, names...)
	must(t, err)
	if !slices.Equal(got, want) || !slices.EqualFunc(names, values, func(n, v string) bool { return m.records[n] == v }) {
		t.Fatalf("under %q from %q:\n%.40q\nwant\n%.40q", prefix, from, got, want)
	}
}

// Views stay open while their entries are replaced, moved and flushed, and while their owners' lists are cached.
func TestViewsOutlastCompactionsAndFlushes(t *testing.T) {
	limits := tiny
	limits.memtableBytes = 200 << 10
	s, err := open(t.TempDir(), Options{}, limits)
	must(t, err)
	defer s.Close()
	r, records, moves, lists := rand.New(rand.NewPCG(1, 2)), map[string]string{}, 0, 0
	owner := func() string { return wire.Ordered(r.Uint64N(6)) }
	var moments []*moment
	for n := range 1500 {
		writes := map[string]store.Write{}
		for range 1 + r.IntN(40) {
			name, value := fmt.Sprint(owner(), r.IntN(12)), ""
			if r.IntN(5) > 0 {
				value = strings.Repeat("-", r.IntN(300)) + fmt.Sprint(n)
			}
			if value != records[name] {
				writes[name] = store.Write{Space: chunks, Name: name, Was: records[name], Value: value}
			}
		}
		commit(t, s, append([]store.Write{{Space: heads, Name: fmt.Sprint(n), Value: "+"}},
			slices.Collect(maps.Values(writes))...)...)
		for name, w := range writes {
			records[name] = w.Value
		}
		moves += len(s.active.arena.retired)
		if r.IntN(150) == 0 {
			must(t, s.whileFlushed(func(uint64) error { return nil }))
		}
		view, err := s.View(t.Context())
		must(t, err)
		moments = append(moments, &moment{view, maps.Clone(records)})
		for len(moments) > 1+n/100%4 {
			prefix := owner()
			moments[0].compare(t, chunks, prefix, fmt.Sprint(owner(), r.IntN(12)))
			moments[0].compare(t, chunks, prefix, fmt.Sprint(prefix, r.IntN(12)))
			if list, _ := s.cache.get(listKey(nil, chunks, prefix), s.visible); len(list) > 1 {
				lists++
			}
			moments[0].Close()
			moments = moments[1:]
		}
	}
	for _, m := range moments {
		m.compare(t, chunks, "", "")
		m.Close()
	}
	if moves < 100 || lists < 100 {
		t.Error("too few blocks were retired, or lists cached:", moves, lists)
	}
}

// The view's active memtable is frozen with no commit in between, and the view seeks while that is flushed.
func TestAViewFromBeforeAFlushCachesNoStaleList(t *testing.T) {
	s, owner := mustOpen(t, t.TempDir()), wire.Ordered(1)
	records := map[string]string{owner + "a": "1"}
	commit(t, s, store.Write{Space: chunks, Name: owner + "a", Value: "1"})
	must(t, s.flushAll())
	commit(t, s, store.Write{Space: chunks, Name: owner + "b", Value: "2"})
	records[owner+"b"] = "2"
	older, err := s.View(t.Context())
	must(t, err)
	defer older.Close()
	s.cache.raise(s.visible) // as the flush does first
	for range 3 {
		(&moment{older, records}).compare(t, chunks, owner, "")
	}
	if list, _ := s.cache.get(listKey(nil, chunks, owner), s.visible); list != "" {
		t.Fatalf("%q is cached, and the flush may already have dropped the owner's list", list)
	}
}

func TestRewritesOfAFewRecordsDoNotFillTheMemtable(t *testing.T) {
	s, was := mustOpen(t, t.TempDir()), ""
	for n := range 200 {
		value := strings.Repeat("-", 900) + fmt.Sprint(n)
		commit(t, s, store.Write{Space: heads, Name: "h", Was: was, Value: value})
		was = value
	}
	if s.active.journalBytes < 200 || s.frozen != nil || s.flushed != nil {
		t.Error("it has been flushed")
	}
}

func TestAnIdleStoreFlushes(t *testing.T) {
	limits := tiny
	limits.idleBytes = 2 << 10
	s, err := open(t.TempDir(), Options{}, limits)
	must(t, err)
	defer s.Close()
	commit(t, s, store.Write{Space: heads, Name: "h", Value: strings.Repeat("-", limits.idleBytes)})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, await(ctx, func() bool {
		files, err := listJournal(s.dir)
		return err == nil && len(files) == 0
	}))
}
