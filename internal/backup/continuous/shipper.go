package continuous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
)

// Options set a Shipper up.
type Options struct {
	Target Target
	// Lag is how soon a commit is to be in the target, and Retain for how long any moment can be restored.
	Lag, Retain time.Duration
	// QueueBytes bounds the commits that wait in memory.
	QueueBytes int
	Log        *slog.Logger

	minChainBytes int64 // tests make it small
}

// A Source is a store that gives its commits to Shipper.Add.
type Source interface {
	Identity() string
	// ReadFrom is as in badgerstore.
	ReadFrom(ctx context.Context, from store.Space, name string, visit func(store.Write) bool) (commit uint64, _ error)
}

// A Shipper keeps a store's backup up to date. One goroutine runs step again and again, and has all the fields that
// nothing else guards. Two tasks work beside it: one writes a base, and one looks after the target.
type Shipper struct {
	Options
	queue  queue
	source Source
	engine *engine.Engine

	// current is the chain that a restore would take, and next one whose base is being written. Either may be nil.
	current, next *writer
	// parent is for the next chain, if the store goes on from a chain that it may not append to.
	parent      *chain
	isConnected bool
	// floor is the latest time that the target had. A server whose clock is behind must not seem to overlap with the last.
	floor    time.Time
	restore  string
	erasures erasureState
	upkeep   upkeepState
	buffer   []byte

	wakeUp       chan struct{}
	requests     chan chan error // of RecordErasures
	stopping     chan struct{}
	loop         *task[struct{}]
	shippedBytes atomic.Int64

	mu     sync.Mutex
	status Status
}

// NewShipper returns a Shipper that takes commits, and ships none before Start.
func NewShipper(o Options) *Shipper {
	o.Log, o.minChainBytes = cmp.Or(o.Log, slog.New(slog.DiscardHandler)), cmp.Or(o.minChainBytes, 256<<20)
	return &Shipper{
		Options: o, queue: queue{limit: o.QueueBytes, filled: make(chan struct{}, 1), behindSince: time.Now()},
		wakeUp: make(chan struct{}, 1), requests: make(chan chan error), stopping: make(chan struct{}),
	}
}

// Add takes the store's next commit. It never waits.
func (s *Shipper) Add(e store.Entry) { s.queue.add(e) }

// FirstLookTimeout is how long a start waits for a target that does not answer.
const FirstLookTimeout = 5 * time.Second

// Start ships in the background, until Stop. It first waits a little for the target, so that a restored store learns
// of later erasures before it serves. It fails only for a target that is another store's.
func (s *Shipper) Start(ctx context.Context, source Source, e *engine.Engine) error {
	s.source, s.engine = source, e
	first := make(chan error, 1)
	s.loop = start(context.WithoutCancel(ctx), func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.run(ctx, first)
	})
	select {
	case err := <-first:
		if errors.Is(err, errForeign) {
			_ = s.Stop(ctx)
			s.loop = nil
			return err
		}
	case <-time.After(FirstLookTimeout):
	}
	return nil
}

// Stop ships the rest, unless the target fails or ctx ends first. The store must take no more commits.
func (s *Shipper) Stop(ctx context.Context) error {
	close(s.stopping)
	defer s.loop.cancel()
	select {
	case <-s.loop.done:
		return s.loop.err
	case <-ctx.Done(): // a folder that hangs heeds no context
		return ctx.Err()
	}
}

func (s *Shipper) wake() {
	select {
	case s.wakeUp <- struct{}{}:
	default:
	}
}

func (s *Shipper) now() time.Time { return later(time.Now().UTC().Truncate(time.Microsecond), s.floor) }

// longestPause is between two attempts on a target that keeps failing.
const longestPause = 2 * time.Second

// run answers first as it would a call of RecordErasures.
func (s *Shipper) run(ctx context.Context, first chan error) error {
	defer func() { s.upkeep.task.stop() }()
	// Half of the lag is for gathering commits, and half for the upload.
	ticks := time.NewTicker(min(s.Lag/2, time.Minute))
	defer ticks.Stop()
	waiting := []chan error{first}
	for pause := time.Duration(0); ; {
		more, err := s.step(ctx, waiting)
		s.report(ctx, err)
		waiting = nil
		tick, filled, woken := ticks.C, s.queue.filled, s.wakeUp
		if err != nil {
			pause = min(max(2*pause, 50*time.Millisecond), longestPause)
			tick, filled, woken = time.After(pause), nil, nil
		} else {
			pause = 0
		}
		if more {
			s.wake()
		}
		select {
		case <-s.stopping:
			return s.finish(ctx)
		case answer := <-s.requests:
			waiting = s.gather(answer)
		case <-tick:
		case <-filled:
		case <-woken:
		}
	}
}

// step does what is due, and reports whether commits are left. It answers those who wait for their erasures.
func (s *Shipper) step(ctx context.Context, waiting []chan error) (more bool, err error) {
	if !s.isConnected {
		err = s.connect(ctx)
	} else if w := cmp.Or(s.current, s.next); w != nil && w.segments > 0 {
		err = s.Target.checkMounted(ctx, w.id)
	}
	if err == nil && (len(waiting) > 0 || s.erasures.areDue) {
		err = s.shipErasures(ctx)
	}
	for _, answer := range waiting {
		answer <- err
	}
	if err != nil {
		s.erasures.areDue = true
		return false, err
	}
	isRivalled := s.lookAfterTarget(ctx)
	if s.current != nil {
		more, err = s.current.ship(ctx, isRivalled || s.current.last.Erasures < s.erasures.last)
		if isBroken(err) {
			s.Log.WarnContext(ctx, "the backup needs a new base", "cause", err)
			s.current, err = nil, nil
		}
	}
	if err == nil && s.next == nil && s.isBaseDue() {
		err = s.beginChain(ctx)
	}
	if err == nil && s.next != nil {
		var moreOfNext bool
		moreOfNext, err = s.advanceNext(ctx)
		more = more || moreOfNext
	}
	s.release()
	return more, err
}

// maxChainAge bounds how long an erased key's bytes outlast Retain, and how many segments a restore reads.
const maxChainAge = 24 * time.Hour

// isBaseDue is never true of a store that has been idle since its base. Bases that are due by size take at most
// a third of what is shipped.
func (s *Shipper) isBaseDue() bool {
	if s.current == nil {
		return true
	}
	last := &s.current.last
	isOld := s.now().Sub(last.Base.Time) >= min(s.Retain, maxChainAge)
	return last.Bytes > 0 && (isOld || last.Bytes > max(2*last.Base.Bytes, s.minChainBytes))
}

func (s *Shipper) beginChain(ctx context.Context) error {
	ids, err := s.Target.chainIDs(ctx)
	if err != nil {
		return err
	}
	s.next = &writer{Shipper: s, id: newChainID(ids)}
	s.next.last = segment{To: s.queue.position(), ErasuresBefore: s.erasures.last, Restore: s.restore}
	if s.current != nil {
		s.next.last.Replaces = s.current.id
	} else if p := s.parent; p != nil {
		s.next.last.To, s.next.last.Since, s.next.last.Parent = p.Segment.To, s.now(), parent{p.id, p.segments.last}
		s.next.last.Until, s.parent = s.next.last.Since, nil
	}
	return nil
}

// advanceNext keeps the next chain's base going, ships to that chain, and makes it the current one once it is complete.
func (s *Shipper) advanceNext(ctx context.Context) (more bool, err error) {
	w := s.next
	if w.baseTask.hasEnded() {
		w.progress, w.baseErr, w.baseTask = w.baseTask.result, w.baseTask.err, nil
		if w.baseErr != nil {
			return false, w.baseErr // the next step goes on with it
		}
	}
	// A segment comes before any part, so a chain with parts alone is known to be damaged.
	more, err = w.ship(ctx, w.segments == 0)
	if err == nil && w.baseTask == nil && !w.progress.isDone {
		from := w.progress
		w.baseTask = start(ctx, func(ctx context.Context) (baseProgress, error) { return s.writeBase(ctx, w.id, from) })
	}
	switch {
	case isBroken(err):
		s.abandonNext(ctx)
		return false, fmt.Errorf("the target takes the commits more slowly than they come: %w", err)
	case err != nil || !w.last.isComplete():
		return more, err
	}
	// The old chain gets the commits that the base has. A failure leaves it a moment short, which a restore reports.
	for old, isShort := s.current, true; old != nil && isShort; {
		hasMore, _ := old.ship(ctx, true)
		isShort = hasMore && old.last.To.Commit < w.last.Base.Commit
	}
	s.current, s.next = w, nil
	s.Log.InfoContext(ctx, "the backup has a new base", "chain", w.id)
	return more, nil
}

// abandonNext removes the chain if it is of no use. What it cannot remove expires.
func (s *Shipper) abandonNext(ctx context.Context) {
	s.next.baseTask.stop()
	if !s.next.last.isRestorable() && s.next.pending == nil {
		_ = s.Target.remove(ctx, s.next.id)
	}
	s.next = nil
}

// release has the queue drop the commits that no chain needs.
func (s *Shipper) release() {
	needed := cmp.Or(s.current, s.next)
	if needed != nil && needed.last.isRestorable() {
		s.queue.noteRestorable(needed.last.To)
	}
	if s.next != nil && s.next.last.To.Commit < needed.last.To.Commit {
		needed = s.next
	}
	if needed != nil {
		s.queue.trim(needed.last.To)
	}
}

// finish waits for a base only if the backup cannot do without.
func (s *Shipper) finish(ctx context.Context) error {
	defer func() {
		if s.next != nil {
			s.abandonNext(ctx)
		}
	}()
	s.erasures.areDue = true
	for {
		more, err := s.step(ctx, nil)
		if err != nil {
			return err
		} else if w := cmp.Or(s.current, s.next); w.last.isRestorable() {
			return w.close(ctx)
		} else if task := s.next.baseTask; task != nil && !more {
			<-task.done
		}
	}
}
