package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/group"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// A writeQueue lines up this process's writers of one dimension. Upserts that wait together share one commit, and so
// do erasures.
//
// The locks only save writers from conflicts and wasted work. The commit's version check keeps them correct.
type writeQueue struct {
	// writes holds a token while someone writes. Any writer but an upsert first takes bulk. An interleaved batch keeps
	// bulk throughout, and takes writes for each turn.
	writes, bulk chan struct{}

	upserts  group.Queue[*upsert]
	erasures group.Queue[*eraseRequest]
	expiring sync.Mutex // held during a pass of retention
}

// groupChanges bounds the changes that share a commit.
const groupChanges = 10_000

func (e *Engine) queueOf(d *catalog.Dimension) *writeQueue {
	found, ok := e.queues.Load(d.ID)
	if !ok {
		q, name := &writeQueue{writes: make(chan struct{}, 1), bulk: make(chan struct{}, 1)}, d.Schema.Name
		q.upserts.Limit = groupChanges
		q.upserts.Lock = func(ctx context.Context) (func(), error) { return e.lockWrites(ctx, q, name) }
		q.upserts.Run = func(upserts []*upsert) { e.commitUpserts(name, upserts) }
		q.erasures.Limit = maxErasedKeys
		q.erasures.Lock = func(ctx context.Context) (func(), error) { return e.lock(ctx, q, name) }
		q.erasures.Run = func(requests []*eraseRequest) { e.commitErasures(name, requests) }
		found, _ = e.queues.LoadOrStore(d.ID, q)
	}
	return found.(*writeQueue)
}

func (e *Engine) queueNamed(ctx context.Context, name string) (q *writeQueue, err error) {
	err = e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		q = e.queueOf(d)
		return nil
	})
	return q, err
}

// withLock runs a step as the dimension's only writer.
func (e *Engine) withLock(ctx context.Context, name string, step func(*catalog.Dimension) error) error {
	q, err := e.queueNamed(ctx, name)
	if err != nil {
		return err
	}
	done, err := e.lock(ctx, q, name)
	if err != nil {
		return err
	}
	defer done()
	return e.whileLocked(ctx, name, step)
}

// awaitWriters returns once the writer at hand, if any, has ended, and any unfinished batch has been completed.
func (e *Engine) awaitWriters(ctx context.Context, name string) error {
	return e.withLock(ctx, name, func(*catalog.Dimension) error { return nil })
}

// lock waits until the caller is the dimension's only writer, in this process and in any other on the store.
func (e *Engine) lock(ctx context.Context, q *writeQueue, name string) (done func(), err error) {
	bulkDone, err := e.lockBulk(ctx, q, name)
	if err != nil {
		return nil, err
	}
	writesDone, err := e.lockWrites(ctx, q, name)
	if err != nil {
		bulkDone()
		return nil, err
	}
	return func() {
		writesDone()
		bulkDone()
	}, nil
}

func (e *Engine) lockBulk(ctx context.Context, q *writeQueue, name string) (done func(), err error) {
	return e.take(ctx, q.bulk, "bulk/"+name)
}

func (e *Engine) lockWrites(ctx context.Context, q *writeQueue, name string) (done func(), err error) {
	return e.take(ctx, q.writes, "write/"+name)
}

// take takes a lock in this process, and then the one that the store's other users know by a name.
func (e *Engine) take(ctx context.Context, lock chan struct{}, name string) (done func(), err error) {
	select {
	case lock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	sharedDone, err := e.lockShared(ctx, name)
	if err != nil {
		<-lock
		return nil, err
	}
	return func() {
		sharedDone()
		<-lock
	}, nil
}

// whileLocked runs step once the dimension is ready for a write. The caller holds the dimension's lock.
func (e *Engine) whileLocked(ctx context.Context, name string, step func(*catalog.Dimension) error) error {
	dueBy := e.now()
	return e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		if err := e.checkReady(d, &dueBy); err != nil {
			return err
		}
		return step(d)
	})
}

// checkReady does what must precede a write. If there was anything to do, the view is out of date, and it reports a
// conflict. What falls due after dueBy is left to the next writer.
func (e *Engine) checkReady(d *catalog.Dimension, dueBy *schema.Time) error {
	switch {
	case d.Unfinished() || !d.Migrated:
		return cmp.Or(e.makeReady(d.Ctx, d.Schema.Name), store.ErrConflict)
	case d.NextDue <= *dueBy:
		err := e.stage(d, e.logDue)
		if errors.Is(err, store.ErrFull) { // the write may be one that makes room
			*dueBy, err = schema.MinTime, nil
		}
		return cmp.Or(err, store.ErrConflict)
	case d.Schema.HasIntegerIDs():
		return e.skipLostIDs(d)
	}
	return nil
}

// makeReady completes the last batch, and migrates the dimension. The caller holds its lock.
func (e *Engine) makeReady(ctx context.Context, name string) error {
	if err := e.finish(ctx, name); err != nil {
		return err
	}
	return e.migrate(ctx, name)
}

// lockShared takes a lock among the processes that share the store, if it is shared.
func (e *Engine) lockShared(ctx context.Context, name string) (done func(), err error) {
	if e.shared == nil {
		return func() {}, nil
	}
	return e.shared.Lock(ctx, name)
}
