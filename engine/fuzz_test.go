package engine

import (
	"context"
	"encoding/base64"
	"errors"
	"hash/crc32"
	"iter"
	"slices"
	"testing"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

var (
	allTime = HistoryQuery{From: schema.MinTime, To: schema.Forever}
	errDone = errors.New("done")
)

// variedRig has chunks, several lives, a snapshot, a revert and an erasure.
func variedRig(f *testing.F) *rig {
	r := newRig(f)
	r.define(f,
		schema.Definition{Name: "d", Key: []string{"id"}, Columns: []schema.Column{intColumn("id", 2), intColumn("a", 6)}})
	for i := range 60 {
		c := set(i%2, i, schema.Time(i*7%60))
		if i%9 == 8 {
			c.Op = timeline.Delete
		}
		r.upsert(f, "d", c)
	}
	_, err := r.snapshot(f.Context(), "d", Sweep{Labels: Labels{RequestID: "r"}, Time: new(schema.Time(30))}, true,
		simpleColumns, []change.Change{{Values: set(0, 5, 0).Values}})
	check(f, err)
	_, err = r.Revert(f.Context(), "d", Revert{Batch: r.upsert(f, "d", set(0, 1, 70), set(2, 1, 70)).Batch})
	check(f, err)
	_, err = r.Erase(f.Context(), "d", [][]schema.Literal{{number(2)}})
	check(f, err)
	return r
}

func (e *Engine) watchUntilCaughtUp(ctx context.Context, start WatchStart, see func(*Event)) error {
	return e.Watch(ctx, "d", start, func(event *Event) error {
		see(event)
		if event.Kind == CaughtUp {
			return errDone
		}
		return nil
	})
}

// A cursor or a token is either followed or refused. Its checksum is made to fit, as a client could.
func FuzzCursors(f *testing.F) {
	r := variedRig(f)
	_ = r.watchUntilCaughtUp(f.Context(), WatchStart{Beginning: true}, func(e *Event) {
		if len(e.Cursor)%3 == 0 || e.Kind == CaughtUp {
			f.Add(e.Cursor)
		}
	})
	f.Add("\x08\x80\x00\x00\x00\x00\x00\x00\x01\x04")
	key := []schema.Literal{number(0)}
	pagings := []func(context.Context, Paging) (string, error){
		func(ctx context.Context, p Paging) (string, error) {
			page, err := r.History(ctx, "d", allTime, Current, p)
			return orEmpty(page).NextToken, err
		},
		func(ctx context.Context, p Paging) (string, error) {
			page, err := r.Scan(ctx, "d", 20, Current, p)
			return orEmpty(page).NextToken, err
		},
		func(ctx context.Context, p Paging) (string, error) {
			page, err := r.Changes(ctx, "d", key, Current, p)
			return orEmpty(page).NextToken, err
		},
		func(ctx context.Context, p Paging) (string, error) {
			page, err := r.Diff(ctx, "d", 0, 29, Current, p)
			return orEmpty(page).NextToken, err
		},
		func(ctx context.Context, p Paging) (string, error) {
			_, token, err := r.Batches(ctx, "d", BatchFilter{}, Current, p)
			return token, err
		},
	}
	f.Fuzz(func(t *testing.T, text string) {
		expect := func(err error) {
			t.Helper()
			if err != nil && !errors.Is(err, errDone) && refusal.ReasonOf(err) == "" {
				t.Error(err)
			}
		}
		expect(r.watchUntilCaughtUp(t.Context(), WatchStart{Cursor: text}, func(*Event) {}))
		_, err := r.Follower().Backlog(t.Context(), "d", text, func(uint64) {})
		expect(err)
		for _, page := range pagings {
			first, err := page(t.Context(), Paging{Size: 1})
			check(t, err)
			for _, token := range []string{text, forge(first, text)} {
				_, err := page(t.Context(), Paging{Size: 1, Token: token})
				expect(err)
			}
		}
	})
}

func orEmpty[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}

// forge returns a token with another bookmark. A CRC can be run backwards, so it needs only the real one.
func forge(token, bookmark string) string {
	b, _ := base64.RawURLEncoding.DecodeString(token)
	r := wire.NewReader(string(b))
	known, state := r.Text(), ^uint32(r.Uint())
	for _, c := range slices.Backward([]byte(known)) {
		i := slices.IndexFunc(crc32.IEEETable[:], func(entry uint32) bool { return entry>>24 == state>>24 })
		state = (state^crc32.IEEETable[i])<<8 | uint32(byte(i)^c)
	}
	sum := crc32.Update(^state, crc32.IEEETable, []byte(bookmark))
	return base64.RawURLEncoding.EncodeToString(wire.AppendUint(wire.AppendString(nil, bookmark), uint64(sum)))
}

// A garbling store writes over a part of each record in one table, and drops every commit.
type garbling struct {
	store.Store
	table store.Table
	at    int
	with  string
}

type garbledView struct {
	store.View
	*garbling
}

func (g *garbling) Commit(context.Context, store.Commit) error { return errDone }

func (g *garbling) View(ctx context.Context) (store.View, error) {
	view, err := g.Store.View(ctx)
	return garbledView{view, g}, err
}

func (v garbledView) Close() { v.View.Close() }

func (g *garbling) garble(space store.Space, value string) string {
	if space.Table != g.table || value == "" {
		return value
	}
	at := g.at % len(value)
	return value[:at] + g.with + value[min(len(value), at+max(1, len(g.with))):]
}

func (v garbledView) Get(ctx context.Context, space store.Space, names ...string) ([]string, error) {
	values, err := v.View.Get(ctx, space, names...)
	for i := range values {
		values[i] = v.garble(space, values[i])
	}
	return values, err
}

func (v garbledView) Scan(ctx context.Context, space store.Space, prefix, from string) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for record, err := range v.View.Scan(ctx, space, prefix, from) {
			record.Value = v.garble(space, record.Value)
			if !yield(record, err) {
				return
			}
		}
	}
}

// The store's checksums keep such records away. If one got through, it must not cause a panic or a loop.
func FuzzRecords(f *testing.F) {
	r := variedRig(f)
	tables := []store.Table{
		store.Heads, store.Chunks, store.Keys, store.Log, store.Sweeps, store.Requests, store.Erased, store.Definitions,
	}
	for table := range tables {
		for at := range uint16(12) {
			f.Add(uint8(table), at*at, "\xff\xff\xff\x7f")
		}
	}
	f.Fuzz(func(t *testing.T, table uint8, at uint16, with string) {
		ctx, key := t.Context(), []schema.Literal{number(0)}
		s := &garbling{r.inner, tables[int(table)%len(tables)], int(at), with}
		e := newEngine(s, r.Engine.options)
		e.sizes = r.sizes
		_, _ = e.History(ctx, "d", allTime, Current, Paging{})
		_, _ = e.History(ctx, "d", allTime, e.now(), Paging{})
		_, _ = e.History(ctx, "d", allTime, Current, Paging{}, AsReceived(true))
		_, _ = e.Scan(ctx, "d", 20, Current, Paging{})
		_, _ = e.Changes(ctx, "d", key, Current, Paging{})
		_, _ = e.Explain(ctx, "d", Lookup{Key: key, AsOf: 31}, Current)
		_, _, _ = e.Batches(ctx, "d", BatchFilter{}, Current, Paging{})
		_, _, _ = e.Batches(ctx, "d", BatchFilter{RequestID: "r"}, Current, Paging{})
		_, _ = e.Upsert(ctx, "d", &Batch{Columns: simpleColumns, Changes: []change.Change{set(0, 1, 5), set(2, 1, 5)}})
		_ = e.watchUntilCaughtUp(ctx, WatchStart{Beginning: true}, func(*Event) {})
	})
}
