package badgerstore

import (
	"context"
	"iter"

	"github.com/scd/scd/engine/store"
)

// A view reads the generations that were current when it began, and then Badger.
type view struct {
	reader
	store          *Store
	active, frozen *generation
}

// newView is called with mu held, after enter.
func (s *Store) newView() *view {
	s.views[s.visible]++
	return &view{s.newReader(s.visible), s, s.active, s.frozen}
}

func (v *view) Close() {
	v.close()
	s := v.store
	s.mu.Lock()
	if s.views[v.ts]--; s.views[v.ts] == 0 {
		delete(s.views, v.ts)
	}
	s.mu.Unlock()
	s.users.Done()
}

func (v *view) Get(ctx context.Context, space store.Space, names ...string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	values := make([]string, len(names))
	for i, name := range names {
		var err error
		if values[i], err = v.record(space, name); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (v *view) record(space store.Space, name string) (string, error) {
	if !deferred(space.Table) {
		value, _, err := v.get(recordKey(space, name))
		return value, err
	}
	if e := v.pending(space, name); e != nil {
		return e.value, nil
	}
	var buffer [64]byte
	if value, ok := v.store.cache.get(appendRecordKey(buffer[:0], space, name), v.ts); ok {
		return value, nil
	}
	key := recordKey(space, name)
	value, written, err := v.get(key)
	if err == nil && value != "" {
		v.store.cache.offer(key, value, written, v.ts)
	}
	return value, err
}

func (v *view) pending(space store.Space, name string) *entry {
	if e := v.active.get(space, name, v.ts); e != nil {
		return e
	}
	return v.frozen.get(space, name, v.ts)
}

func (v *view) Scan(ctx context.Context, space store.Space, prefix, from string) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		pending := pendingScan{v, space, v.active.names(space, prefix, from), v.frozen.names(space, prefix, from)}
		next, more := pending.next()
		for item := range v.items(recordKey(space, prefix), recordKey(space, from)) {
			name, shadowed := string(item.Key()[spaceLength:]), false
			for ; more && next.Name <= name; next, more = pending.next() {
				if shadowed = next.Name == name; next.Value != "" && !yield(next, nil) {
					return
				}
			}
			if shadowed {
				continue
			}
			value, err := v.value(item)
			if err == nil {
				err = ctx.Err()
			}
			if !yield(store.Record{Name: name, Value: value}, err) || err != nil {
				return
			}
		}
		for ; more; next, more = pending.next() {
			if next.Value != "" && !yield(next, nil) {
				return
			}
		}
	}
}

// A pendingScan merges the names of a view's two generations.
type pendingScan struct {
	view  *view
	space store.Space
	a, b  []string
}

// next returns the next record that the view sees in a generation, deleted ones included.
func (p *pendingScan) next() (store.Record, bool) {
	for len(p.a)+len(p.b) > 0 {
		if len(p.a) == 0 || (len(p.b) > 0 && p.b[0] < p.a[0]) {
			p.a, p.b = p.b, p.a
		}
		name := p.a[0]
		if p.a = p.a[1:]; len(p.b) > 0 && p.b[0] == name {
			p.b = p.b[1:]
		}
		if e := p.view.pending(p.space, name); e != nil {
			return store.Record{Name: name, Value: e.value}, true
		}
	}
	return store.Record{}, false
}
