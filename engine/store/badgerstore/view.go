package badgerstore

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/dgraph-io/badger/v4"

	"github.com/scd/scd/engine/internal/parallel"
	"github.com/scd/scd/engine/store"
)

// A view reads the memtables that were current when it began, and then Badger.
type view struct {
	reader
	store           *Store
	active, frozen  *memtable
	flushed         *memtable
	digest          store.Digest
	seenBlockErrors uint64 // the value of blockErrors when the view began
	// verifying is set during All.
	verifying bool
}

// newView is called with mu held, after users.Add.
func (s *Store) newView() *view {
	s.views[s.visible]++
	s.pacer.views.Add(1)
	return &view{
		reader: s.newReader(s.visible), store: s, active: s.active, frozen: s.frozen, digest: s.digest,
		flushed: s.flushed, seenBlockErrors: s.seenBlockErrors.Load(),
	}
}

func (v *view) Close() {
	v.close()
	s := v.store
	s.mu.Lock()
	s.views[v.ts]--
	if s.views[v.ts] == 0 {
		delete(s.views, v.ts)
	}
	s.mu.Unlock()
	s.users.Done()
}

func (v *view) Get(ctx context.Context, space store.Space, names ...string) ([]string, error) {
	if err := cmp.Or(ctx.Err(), v.store.damaged()); err != nil {
		return nil, err
	}
	values, wanted := make([]string, len(names)), make([]int, len(names))
	for i := range wanted {
		wanted[i] = i
	}
	if len(wanted) < 2*memoryGrain {
		wanted = v.fromMemory(space, names, values, wanted)
	} else {
		wanted = v.fromMemoryInShares(space, names, values, wanted)
	}
	if len(wanted) == 0 {
		return values, nil
	}
	err := parallel.Split(len(wanted), badgerGrain, func(start, end int) error {
		return v.fromBadger(space, names, values, wanted[start:end])
	})
	return values, v.validate(space, err)
}

// validate says whether what the view has just read from Badger can be trusted. A purge may have taken
// away what it looked for, or Badger may have passed over a block.
func (v *view) validate(space store.Space, err error) error {
	switch s := v.store; {
	case !v.verifying && s.damaged() != nil:
		return s.damaged()
	case !v.verifying && v.seenBlockErrors != blockErrors.Load(),
		v.ts < max((*s.purged.Load())[space], s.invalidBelow.Load()):
		return store.ErrConflict
	case err != nil:
		return s.recordDamage(err)
	}
	return v.err
}

// These say how many reads of Badger, or of memory, are worth a goroutine.
const (
	badgerGrain = 32
	memoryGrain = 256
)

// The from methods set the values of the names at the wanted indexes, and return the indexes that they lack.

func (v *view) fromMemory(space store.Space, names, values []string, wanted []int) []int {
	wanted = v.frozen.fill(space, v.ts, names, values, v.active.fill(space, v.ts, names, values, wanted))
	if cached(space.Table) {
		return v.fromCache(space, names, values, wanted)
	}
	return wanted
}

func (v *view) fromMemoryInShares(space store.Space, names, values []string, wanted []int) []int {
	lacking := make([][]int, len(wanted))
	if err := parallel.Split(len(wanted), memoryGrain, func(start, end int) error {
		lacking[start] = v.fromMemory(space, names, values, wanted[start:end])
		return nil
	}); err != nil {
		panic(err) // Split fails only after a panic
	}
	return slices.Concat(lacking...)
}

func (v *view) fromCache(space store.Space, names, values []string, wanted []int) []int {
	return slices.DeleteFunc(v.flushed.fill(space, v.ts, names, values, wanted), func(i int) (found bool) {
		var buffer [64]byte
		values[i], found = v.store.cache.get(appendRecordKey(buffer[:0], space, names[i]), v.ts)
		return found
	})
}

func (v *view) fromBadger(space store.Space, names, values []string, wanted []int) error {
	r := v.store.newReader(v.ts)
	defer r.close()
	for _, i := range wanted {
		key := recordKey(space, names[i])
		value, written, err := r.get(key)
		if err != nil {
			return err
		}
		values[i] = value
		if value != "" && cached(space.Table) && v.seenBlockErrors == blockErrors.Load() {
			v.store.cache.offer(key, value, written, v.ts)
		}
	}
	return nil
}

func (v *view) Scan(ctx context.Context, space store.Space, prefix, from string) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		var buffer [4][]string
		names := v.frozen.runs(v.active.runs(buffer[:0], space, prefix, from), space, prefix, from)
		next, more := v.nextUnflushed(space, names)
		for name, item := range v.flushedNames(space, prefix, from) {
			if v.validate(space, nil) != nil {
				break
			}
			shadowed := false
			for ; more && next.Name <= name; next, more = v.nextUnflushed(space, names) {
				shadowed = next.Name == name
				if next.Value != "" && !yield(next, nil) {
					return
				}
			}
			if shadowed {
				continue
			}
			value, err := v.flushedValue(space, name, item)
			err = cmp.Or(v.validate(space, err), ctx.Err())
			if !yield(store.Record{Name: name, Value: value}, err) || err != nil {
				return
			}
		}
		if err := v.validate(space, nil); err != nil {
			yield(store.Record{}, err)
			return
		}
		for ; more; next, more = v.nextUnflushed(space, names) {
			if next.Value != "" && !yield(next, nil) {
				return
			}
		}
	}
}

// flushedValue takes what flushedNames has yielded.
func (v *view) flushedValue(space store.Space, name string, item *badger.Item) (string, error) {
	if item != nil {
		return v.value(item)
	}
	names, values := []string{name}, []string{""}
	if err := v.fromBadger(space, names, values, v.fromCache(space, names, values, []int{0})); err != nil {
		return "", err
	} else if values[0] == "" {
		return "", damaged(recordKey(space, name), "is missing")
	}
	return values[0], nil
}

// nextUnflushed returns the next record that the view sees in a memtable, deleted records included.
func (v *view) nextUnflushed(space store.Space, names nameRuns) (store.Record, bool) {
	for name, ok := names.next(); ok; name, ok = names.next() {
		for _, m := range [...]*memtable{v.active, v.frozen} {
			if value, found := m.get(space, v.ts, name); found {
				return store.Record{Name: name, Value: value}, true
			}
		}
	}
	return store.Record{}, false
}
