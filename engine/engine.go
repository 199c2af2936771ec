// Package engine keeps slowly changing dimensions in a store: it commits batches of changes and answers reads. It
// knows no protobuf, SQL or file format.
//
// This package has the operations, one to a file. The mechanisms that they share are below it, and each uses only
// those listed after it:
//
//	follow                 read snapshots and cursors, for those who keep a copy
//	internal/staging       batches that take several commits
//	internal/importedid    the uniqueness of imported and integer version ids
//	internal/suppression   what keeps an erased key from coming back
//	internal/keyrecord     the records of one key
//	internal/schedule      the scheduled changes that have yet to fall due
//	internal/changelog     the log of batches
//	internal/catalog       a dimension's record, and commits with their version check
//	internal/prefetch      fewer round trips to a remote store
//	change, refusal        parsing and checking what producers send
//	timeline, schema       the model, which does no I/O
//	store                  the storage interface
//
// Every write is a step that reads a view of the store and builds one commit. The step has no other effect, so if the
// commit's version check fails, the step simply runs again.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/group"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/spill"
)

// Options are an Engine's surroundings. The zero value works.
type Options struct {
	// Scratch is the folder in which large snapshots are sorted. The default is the system's.
	Scratch string
	Log     *slog.Logger
	// Now is the clock. The default is time.Now.
	Now func() time.Time
	// KeepErasedIDs is how long the log keeps the version ids of an erased key. The default is DefaultKeepErasedIDs.
	KeepErasedIDs time.Duration
	// KeepRequestIDs is how long a request id is answered from its first receipt. The default is for as long as the log.
	KeepRequestIDs time.Duration
	// ClockSkew takes the place of schema.ClockSkew in deciding what is scheduled, for tests that cannot wait a minute.
	ClockSkew schema.Time

	sizes        sizes  // tests make them small
	betweenTurns func() // of an interleaved batch, for tests
}

// An Engine is safe for concurrent use.
type Engine struct {
	store   store.Store
	shared  store.Shared // nil unless the store is one
	options Options
	sizes   sizes

	catalog  *catalog.Catalog
	follower *follow.Follower
	queues   sync.Map // dimension id to *writeQueue
	purges   group.Queue[*purge]

	janitorWake chan struct{}
	// requestIDsExpired is when the janitor last did that.
	requestIDsExpired schema.Time
	// removingResult is held while a dropped derived dimension is removed.
	removingResult sync.Mutex
	stopJanitor    context.CancelFunc
	janitor        sync.WaitGroup
}

// sizes say how large work is divided. Tests shrink them.
type sizes struct {
	staging.Sizes
	sortBytes   int // of rows held before they are sorted on disk
	removedKeys int // that retention removes before they are worth a purge
	applyKeys   int // of a commit whose heads are read together
	shareKeys   int // of a commit that are worth a goroutine
	pageWork    int // the batches or short keys that one page looks at, however few of them it holds
	// turn is the least that an interleaved batch works before it lets upserts pass.
	turn time.Duration
}

var defaultSizes = sizes{
	Sizes:     staging.Sizes{PageBytes: 256 << 10, StageBytes: 512 << 10, KeyedPages: 16},
	sortBytes: 32 << 20, removedKeys: 10_000, applyKeys: 4096, shareKeys: 128, pageWork: 100_000,
	turn: 50 * time.Millisecond,
}

// Open returns an Engine on s, after completing any batch that a crash interrupted and migrating an older format.
// The caller closes s after the Engine.
func Open(ctx context.Context, s store.Store, options Options) (*Engine, error) {
	e := newEngine(s, options)
	schemas, err := e.Dimensions(ctx)
	if err != nil {
		return nil, err
	}
	// In a shared store, what seems interrupted may be another process's work in hand. That is left to the janitor.
	e.shared, _ = s.(store.Shared)
	if e.shared != nil {
		schemas = nil
	}
	for _, s := range schemas {
		if err := e.makeReady(ctx, s.Name); err != nil && !errors.Is(err, store.ErrFull) { // then the janitor does
			return nil, fmt.Errorf("complete the last batch of %s, or migrate it: %w", s.Name, err)
		}
	}
	ctx, e.stopJanitor = context.WithCancel(context.WithoutCancel(ctx))
	e.janitor.Go(func() { e.leaseJanitor(ctx) })
	return e, nil
}

func newEngine(s store.Store, options Options) *Engine {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Now == nil {
		options.Now = time.Now
	}
	options.KeepErasedIDs = cmp.Or(options.KeepErasedIDs, DefaultKeepErasedIDs)
	e := &Engine{store: s, options: options, janitorWake: make(chan struct{}, 1)}
	e.sizes = cmp.Or(options.sizes, defaultSizes)
	e.catalog = &catalog.Catalog{
		Store: s, Now: e.now, ClockSkew: cmp.Or(options.ClockSkew, schema.ClockSkew), OnFull: e.wakeJanitor,
	}
	e.follower = follow.New(e.catalog, e.withLock)
	e.purges.Run = e.purgeTogether
	return e
}

// Close stops the Engine's background work.
func (e *Engine) Close() {
	e.stopJanitor()
	e.janitor.Wait()
}

// Follower returns the reader of the log for those who keep copies of dimensions.
func (e *Engine) Follower() *follow.Follower { return e.follower }

// ClockSkew returns how far ahead of its batch a change may be dated without being scheduled.
func (e *Engine) ClockSkew() schema.Time { return e.catalog.ClockSkew }

// Now returns the time by the Engine's clock.
func (e *Engine) Now() schema.Time { return e.now() }

// Identity returns the identity of the Engine's store.
func (e *Engine) Identity() string { return e.store.Identity() }

// Shared returns the Engine's store if other processes may use it too, and otherwise nil.
func (e *Engine) Shared() store.Shared { return e.shared }

// Check reads the whole store, and returns how many records it has, or store.ErrDamaged.
func (e *Engine) Check(ctx context.Context) (records uint64, err error) { return e.store.Check(ctx) }

// Health returns the store's.
func (e *Engine) Health() store.Health { return e.store.Health() }

// WithView calls use once with the store at one moment, for copying it whole.
func (e *Engine) WithView(ctx context.Context, use func(store.View) error) error {
	view, err := e.store.View(ctx)
	if err != nil {
		return err
	}
	defer view.Close()
	err = use(view)
	if errors.Is(err, store.ErrConflict) {
		return refusal.New(refusal.DimensionChanged, "an erasure or a drop has overtaken the copy: start it again")
	}
	return err
}

// newSorter returns a sorter that spills to the scratch folder. The caller must close it.
func (e *Engine) newSorter() spill.Sorter {
	return spill.Sorter{Dir: e.options.Scratch, Limit: e.sizes.sortBytes}
}

func (e *Engine) now() schema.Time { return schema.Time(e.options.Now().UnixMicro()) }

// betweenBatches runs a read at a moment when no batch is half applied. Writers do not wait for it.
func (e *Engine) betweenBatches(ctx context.Context, name string, step func(*catalog.Dimension) error) error {
	return e.readUnless(ctx, name, (*catalog.Record).HalfApplied, step)
}

// withRows runs a read of keys. It sees a refresh whole or not at all, and is refused if there is no result.
func (e *Engine) withRows(ctx context.Context, name string, step func(*catalog.Dimension) error) error {
	return e.readUnless(ctx, name, (*catalog.Record).HalfWritten, func(d *catalog.Dimension) error {
		if err := d.CheckAvailable(); err != nil {
			return err
		}
		return step(d)
	})
}

// readUnless waits for the writer for as long as the dimension is busy. It holds no view meanwhile, which would hold up
// the writer's purge.
func (e *Engine) readUnless(
	ctx context.Context, name string, busy func(*catalog.Record) bool, step func(*catalog.Dimension) error,
) error {
	for {
		waits := false
		err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
			waits = busy(&d.Record)
			if waits {
				return nil
			}
			return step(d)
		})
		if err != nil || !waits {
			return err
		} else if err := e.awaitWriters(ctx, name); err != nil {
			return err
		}
	}
}
