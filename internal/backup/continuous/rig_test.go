package continuous

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/backup"
	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/internal/testutil/s3test"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("want %q, got %v", words, err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// A hooked is a target that calls a function before each write, which can fail it or hold it up.
type hooked struct {
	objectstore.Store
	before atomic.Pointer[func(ctx context.Context, location string) error]
}

func (h *hooked) set(before func(ctx context.Context, location string) error) {
	h.before.Store(&before)
}

func (h *hooked) call(ctx context.Context, location string) error {
	if before := h.before.Load(); before != nil && *before != nil {
		return (*before)(ctx, location)
	}
	return nil
}

func (h *hooked) Put(ctx context.Context, location string, content []byte) error {
	if err := h.call(ctx, location); err != nil {
		return err
	}
	return h.Store.Put(ctx, location, content)
}

var errReplyLost = errors.New("the reply was lost")

func (h *hooked) PutNew(ctx context.Context, location string, content []byte) error {
	err := h.call(ctx, location)
	if err != nil && !errors.Is(err, errReplyLost) {
		return err
	}
	return errors.Join(h.Store.PutNew(ctx, location, content), err)
}

func down(context.Context, string) error { return errors.New("the target is down") }

func holdBase(ctx context.Context, location string) error {
	if strings.Contains(location, "/base/") {
		<-ctx.Done()
	}
	return ctx.Err()
}

func inFolder(t *testing.T) Target {
	dir := t.TempDir()
	objects, err := objectstore.NewPrivate(dir, objectstore.S3Config{}, "")
	must(t, err)
	return Target{Location: dir, Objects: objects}
}

func inS3(t *testing.T) Target {
	location, config := s3test.Start(t)
	objects, err := objectstore.NewPrivate(location, config, "")
	must(t, err)
	return Target{Location: location, Objects: objects, Secret: []byte(strings.Repeat("s", 32))}
}

// A place is where a record is.
type place struct {
	store.Space
	name string
}

// A moment is the test's records after one commit.
type moment struct {
	at      time.Time
	records map[place]string
}

// A rig is a server: a store, its engine and its shipper. The test writes records of its own, beside the engine's.
type rig struct {
	t       *testing.T
	dir     string
	options Options
	hooks   *hooked
	store   *badgerstore.Store
	engine  *engine.Engine
	shipper *Shipper

	mu      sync.Mutex
	random  *rand.Rand
	moments []moment
}

func newRig(t *testing.T, target Target) *rig {
	r := &rig{t: t, dir: t.TempDir(), random: rand.New(rand.NewPCG(1, 2)), hooks: &hooked{Store: target.Objects}}
	target.Objects, r.moments = r.hooks, []moment{{records: map[place]string{}}}
	r.options = Options{Target: target, Lag: 10 * time.Millisecond, Retain: time.Hour, QueueBytes: 64 << 10}
	t.Cleanup(func() { _ = r.stop() })
	return r
}

var small = badgerstore.Options{CacheBytes: 1, HeapBytes: 1}

// open leaves the shipper to be started.
func (r *rig) open() *rig {
	r.shipper = NewShipper(r.options)
	o := small
	o.OnCommit = r.shipper.Add
	var err error
	r.store, err = badgerstore.Open(r.dir, o)
	must(r.t, err)
	r.engine, err = engine.Open(r.t.Context(), r.store, engine.Options{})
	must(r.t, err)
	return r
}

func (r *rig) start() *rig {
	if r.store == nil {
		r.open()
	}
	must(r.t, r.shipper.Start(r.t.Context(), r.store, r.engine))
	return r
}

func (r *rig) stop() (err error) {
	if r.store == nil {
		return nil
	}
	r.engine.Close()
	if r.shipper.loop != nil {
		err = r.shipper.Stop(context.Background())
	}
	must(r.t, r.store.Close())
	r.store = nil
	return err
}

// copy returns a server on a copy of the folder, as a crash would leave that.
func (r *rig) copy() *rig {
	c := r.sibling(r.moments)
	must(r.t, os.CopyFS(c.dir, os.DirFS(r.dir)))
	return c
}

func (r *rig) sibling(moments []moment) *rig {
	target := r.options.Target
	target.Objects = r.hooks.Store
	c := newRig(r.t, target)
	c.moments, c.options.Retain = slices.Clone(moments), r.options.Retain
	c.random = rand.New(rand.NewPCG(r.random.Uint64(), 0))
	return c
}

// restored returns a server on a restore of the latest moment.
func (r *rig) restored() *rig {
	c, o := r.sibling(r.moments), small
	image, err := r.image(Choice{})
	must(r.t, err)
	defer image.Close()
	o.Identity = image.Identity
	must(r.t, badgerstore.Load(c.dir, o, image.End.Commit, image.Records(r.t.Context())))
	o.OnCommit, o.KeepsJournal = func(store.Entry) {}, true
	s, err := badgerstore.Open(c.dir, o)
	must(r.t, err)
	must(r.t, errors.Join(backup.Conclude(r.t.Context(), s, image.End.Digest.Count), s.Close()))
	return c
}

func (r *rig) latest() moment { return r.moments[len(r.moments)-1] }

// write makes so many commits, each of which creates, extends, replaces and deletes some records.
func (r *rig) write(commits int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for range commits {
		r.commit(time.Now())
	}
}

func (r *rig) commit(recordedAt time.Time) {
	now := moment{recordedAt.Truncate(time.Microsecond), maps.Clone(r.latest().records)}
	var writes []store.Write
	for _, n := range r.random.Perm(300)[:12] {
		p := place{store.Space{Dimension: uint64(7 + n%2), Table: store.Heads + store.Table(n%3)}, fmt.Sprint("name-", n)}
		w := store.Write{Space: p.Space, Name: p.name, Was: now.records[p]}
		text := fmt.Sprint("value-", r.random.Uint64(), r.random.Uint64(), r.random.Uint64())
		w.Value = []string{"", text, w.Was + text, text + w.Was}[r.random.IntN(4)]
		writes, now.records[p] = append(writes, w), w.Value
	}
	maps.DeleteFunc(now.records, func(_ place, value string) bool { return value == "" })
	must(r.t, r.store.Commit(r.t.Context(),
		store.Commit{VersionCheck: writes[0], Writes: writes[1:], RecordedAt: now.at.UnixMicro()}))
	r.moments = append(r.moments, now)
}

// erase suppresses a key of a dimension of the engine's.
func (r *rig) erase() {
	id := schema.Column{Name: "id", Type: schema.Type{Kind: schema.Int}, SCD: 2}
	definition := schema.Definition{Name: "d", Key: []string{"id"}, Columns: []schema.Column{id}}
	_, err := r.engine.Apply(r.t.Context(), definition, engine.ApplyOptions{})
	must(r.t, err)
	_, err = r.engine.Erase(r.t.Context(), "d", [][]schema.Literal{{{Kind: schema.Int, Int: 1}}})
	must(r.t, err)
	if r.shipper.loop != nil {
		must(r.t, r.shipper.RecordErasures(r.t.Context()))
	}
}

// ship writes commits, and waits for the backup after every few.
func (r *rig) ship(commits int) {
	for ; commits > 0; commits -= 5 {
		r.write(min(commits, 5))
		r.awaitShipped()
	}
}

func (r *rig) awaitShipped() {
	r.t.Helper()
	await(r.t, "all is shipped", func() bool { return r.shipper.Status().Lag == 0 })
}

func (r *rig) awaitState(state State) {
	r.t.Helper()
	await(r.t, "it is "+string(state), func() bool { return r.shipper.Status().State == state })
}

func (r *rig) image(choice Choice) (*Image, error) {
	b, err := Open(r.t.Context(), r.options.Target)
	if err != nil {
		return nil, err
	}
	return b.Read(r.t.Context(), choice, ReadOptions{Scratch: r.t.TempDir(), SortBytes: 16 << 10})
}

// read returns the test's records in a restore.
func (r *rig) read(choice Choice) (map[place]string, error) {
	image, err := r.image(choice)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	records := map[place]string{}
	for w, err := range image.Records(r.t.Context()) {
		if err != nil {
			return nil, err
		} else if w.Dimension == 7 || w.Dimension == 8 {
			records[place{w.Space, w.Name}] = w.Value
		}
	}
	return records, nil
}

// expect requires a restore to give the last commit by the chosen time.
func (r *rig) expect(choice Choice) {
	r.t.Helper()
	want := r.latest()
	for _, m := range r.moments {
		if !choice.At.IsZero() && !m.at.After(choice.At) {
			want = m
		}
	}
	got, err := r.read(choice)
	must(r.t, err)
	if !maps.Equal(got, want.records) {
		r.t.Fatalf("%+v gives %d records, and not the %d of %s", choice, len(got), len(want.records), want.at)
	}
}

// expectNear is expect for a time at which a commit may have been recorded, and not yet have been durable.
func (r *rig) expectNear(at time.Time) {
	r.t.Helper()
	got, err := r.read(Choice{At: at})
	must(r.t, err)
	end := sort.Search(len(r.moments), func(i int) bool { return r.moments[i].at.After(at) })
	if !maps.Equal(got, r.moments[end-1].records) && !maps.Equal(got, r.moments[end-2].records) {
		r.t.Fatal("the records are not those of", at)
	}
}

func (r *rig) spans() []Span {
	b, err := Open(r.t.Context(), r.options.Target)
	must(r.t, err)
	return b.Spans()
}

func (r *rig) objects() (locations []string) {
	listing, err := r.hooks.List(r.t.Context(), r.options.Target.Location)
	must(r.t, err)
	for _, o := range listing {
		locations = append(locations, o.Location)
	}
	return locations
}
