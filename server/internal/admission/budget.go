package admission

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/server/internal/apierror"
)

// A Budget bounds the memory of the requests that are being worked on, and of those that wait for that.
// Reads, writes and large answers have one each, which the dimensions share as a pool.
type Budget struct {
	// memory is the whole server's. No request may be heavier.
	memory int64
	// queue is how long a claim may wait.
	queue time.Duration
	// MakeRoom, if not nil, is called before a heavy request is worked on, with the weight of all that are.
	MakeRoom func(ctx context.Context, weight int64)

	mu     sync.Mutex
	weight pool
	// bytes has the requests that are arriving, or have arrived and wait for their claim.
	bytes pool
	// waiting has a queue for each dimension that has claims waiting. They are served round-robin.
	waiting [][]*Claim
	// hugeHeld is set while a huge claim is granted.
	hugeHeld bool
	// overdrawn is set while one request arrives past its share of bytes. Without that, several large
	// requests could each hold a part of the share, and none could finish.
	overdrawn bool
}

// A Claim is a request's part of a budget. A light request has none, which is nil.
type Claim struct {
	budget    *Budget
	dimension string
	// weight is a dimension's whole share at most, so that even the heaviest request leaves room for other dimensions.
	weight int64
	// huge is set if the request outweighs the whole pool. Only one of those runs at a time.
	huge    bool
	granted chan struct{}
}

func newBudget(memory, size int64, queue time.Duration) *Budget {
	return &Budget{memory: memory, queue: queue, weight: newPool(size), bytes: newPool(size / 2)}
}

// ErrBusy reports that a budget has no room.
var ErrBusy = refusal.New(apierror.Overloaded,
	"the server has as much work in flight for this dimension as its memory budget allows: try again in a second")

// Acquire waits until there is room for a request's weight. Its bytes are counted while it waits.
func (b *Budget) Acquire(ctx context.Context, dimension string, weight int64, bytes int) (*Claim, error) {
	if weight < LightWeight {
		return nil, nil //nolint:nilnil // there is none
	}
	if weight > b.memory {
		return nil, refusal.New(refusal.LimitExceeded,
			"it would take about %s, and the server's memory budget (--memory) is %s: send or ask for less at once",
			humanize.IBytes(uint64(weight)), humanize.IBytes(uint64(b.memory)))
	}
	dimension = shareName(dimension)
	c := &Claim{
		budget: b, dimension: dimension, granted: make(chan struct{}),
		weight: min(weight, b.weight.share()), huge: weight > b.weight.size,
	}
	if !b.join(c) && !b.await(ctx, c, bytes) {
		c.Release()
		return nil, cmp.Or(ctx.Err(), ErrBusy)
	}
	if b.MakeRoom != nil && weight >= b.memory/heavyShare {
		b.MakeRoom(ctx, weight-c.weight+int64(b.UsedRatio()*float64(b.weight.size)))
	}
	return c, nil
}

// A request is heavy from this part of the server's memory on.
const heavyShare = 32

// await reports whether a claim is granted in time.
func (b *Budget) await(ctx context.Context, c *Claim, bytes int) bool {
	if !b.takeBytes(c.dimension, bytes) {
		return false
	}
	defer b.freeBytes(c.dimension, bytes)
	select {
	case <-c.granted:
		return true
	case <-ctx.Done():
	case <-time.After(b.queue):
	}
	return false
}

// join queues a claim, and reports whether it has been granted at once.
func (b *Budget) join(c *Claim) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := b.queueOf(c.dimension); i >= 0 {
		b.waiting[i] = append(b.waiting[i], c)
	} else {
		b.waiting = append(b.waiting, []*Claim{c})
	}
	b.grant()
	return c.isGranted()
}

func (b *Budget) queueOf(dimension string) int {
	return slices.IndexFunc(b.waiting, func(queue []*Claim) bool { return queue[0].dimension == dimension })
}

func (c *Claim) isGranted() bool {
	select {
	case <-c.granted:
		return true
	default:
		return false
	}
}

// Release gives a claim up, whether it is granted or still waits. It must be called only once.
func (c *Claim) Release() {
	if c == nil {
		return
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.isGranted() {
		b.weight.add(c.dimension, -c.weight)
		b.hugeHeld = b.hugeHeld && !c.huge
	} else {
		i := b.queueOf(c.dimension)
		b.waiting[i] = slices.DeleteFunc(b.waiting[i], func(other *Claim) bool { return other == c })
		if len(b.waiting[i]) == 0 {
			b.waiting = slices.Delete(b.waiting, i, i+1)
		}
	}
	b.grant()
}

// grant lets in every claim that there is room for. A dimension that has been served goes to the back.
func (b *Budget) grant() {
	for i := b.next(); i >= 0; i = b.next() {
		c, rest := b.waiting[i][0], b.waiting[i][1:]
		b.waiting = slices.Delete(b.waiting, i, i+1)
		if len(rest) > 0 {
			b.waiting = append(b.waiting, rest)
		}
		b.weight.add(c.dimension, c.weight)
		b.hugeHeld = b.hugeHeld || c.huge
		close(c.granted)
	}
}

// next returns the first queue whose first claim can be granted, or -1. While a dimension that holds nothing
// waits for room, the dimensions behind it that hold something get no more. Otherwise they could starve it.
func (b *Budget) next() int {
	starved := false
	for i, queue := range b.waiting {
		c := queue[0]
		holdsNothing := b.weight.held[c.dimension] == 0
		switch {
		case c.huge && b.hugeHeld:
		case !b.weight.fits(c.dimension, c.weight):
			starved = starved || holdsNothing
		case holdsNothing || !starved:
			return i
		}
	}
	return -1
}

// UsedRatio is the part of the weight that is taken.
func (b *Budget) UsedRatio() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return float64(b.weight.used) / float64(b.weight.size)
}

// takeBytes counts bytes if there is room for them, and reports whether there is.
func (b *Budget) takeBytes(dimension string, n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := n == 0 || b.bytes.fits(dimension, int64(n))
	if fits {
		b.bytes.add(dimension, int64(n))
	}
	return fits
}

func (b *Budget) freeBytes(dimension string, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes.add(dimension, -int64(n))
}

// Idle reports whether nothing is held or waited for.
func (b *Budget) Idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.weight.held)+len(b.bytes.held)+len(b.waiting) == 0 && !b.hugeHeld && !b.overdrawn
}
