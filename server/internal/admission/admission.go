// Package admission bounds the calls, the bytes and the memory that clients can make the server hold. It serves every
// protocol alike. docs/reference/limits.md lists its limits.
//
// A call takes these steps, and can be refused as overloaded at each:
//
//	ticket, err := controller.Enter(kind, writes)    // before the request is read
//	defer ticket.Leave()
//	arrival := controller.Budget(writes).Arrive()
//	data, err := arrival.Read(...)                   // counts the bytes as they arrive
//	arrival.End()                                    // once the request is weighed
//	err = ticket.Reserve(ctx, dimension, weight, n)  // waits for the memory to decode and run the request
//
// Reads, writes and health checks have separate pools, so that none of them can use up the room of another.
package admission

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/server/internal/apierror"
)

// These bound one request.
const (
	MaxMessageBytes = 64 << 20
	MaxHeaderBytes  = 64 << 10
	MaxItems        = 1_000_000 // of a list
)

// maxQueries bounds the queries that run or wait.
const maxQueries = 256

// Limits are those that tests make smaller.
type Limits struct {
	// These count the reads of one dimension, and again its writes. All dimensions together get twice as many.
	Calls, Streams, Exports, Snapshots int
	// Arriving bounds the reads, and again the writes, whose first request has not arrived.
	Arriving int
	// Stall is how long a client may keep a call waiting. Idle is the same between two parts of a streamed snapshot.
	Stall, Idle time.Duration
	// Queue is how long a request waits for memory.
	Queue time.Duration
}

// DefaultLimits are the documented limits.
var DefaultLimits = Limits{
	Calls: 4096, Streams: 4096, Exports: 32, Snapshots: 16, Arriving: 16384,
	Stall: time.Minute, Idle: 10 * time.Minute, Queue: 10 * time.Second,
}

// StallError is the refusal of a request that has not arrived within Stall.
func (l Limits) StallError() error {
	return refusal.New(apierror.Deadline, "the request has not arrived within the limit of %s", l.Stall)
}

// A Kind of call has a pool of its own.
type Kind int

// The values of Kind.
const (
	Unary Kind = iota
	Stream
	// Bulk is a stream that holds a view of the store, or a buffer for sorting: an export or a streamed snapshot.
	Bulk
	// Query is a statement in SQL, which may name any dimensions.
	Query
	Health
	// arriving is any call whose dimension is not known yet.
	arriving
)

// A Controller admits the calls of one server.
type Controller struct {
	Limits
	Reads, Writes, Answers *Budget

	mu       sync.Mutex
	pools    map[poolKey]*callPool
	inFlight int
}

type poolKey struct {
	kind   Kind
	writes bool
}

type callPool struct {
	pool
	what string // for a refusal
}

// New returns a Controller for a process that may use so many bytes of memory.
func New(l Limits, memory int64) *Controller {
	of := func(share int, what string) *callPool { return &callPool{newPool(2 * int64(share)), what} }
	return &Controller{
		Limits:  l,
		Reads:   newBudget(memory, memory/8, l.Queue),
		Writes:  newBudget(memory, memory/4, l.Queue),
		Answers: newBudget(memory, memory/4, l.Queue),
		pools: map[poolKey]*callPool{
			{Health, false}:   of(l.Calls/2, "health checks"),
			{arriving, false}: of(l.Arriving, "reads whose request has not arrived"),
			{Unary, false}:    of(l.Calls, "reads of one dimension"),
			{Stream, false}:   of(l.Streams, "streams that read one dimension"),
			{Bulk, false}:     of(l.Exports, "exports of one dimension"),
			{Query, false}:    of(maxQueries, "queries"),
			{arriving, true}:  of(l.Arriving, "writes whose request has not arrived"),
			{Unary, true}:     of(l.Calls, "writes to one dimension"),
			{Stream, true}:    of(l.Streams, "streams that write to one dimension"),
			{Bulk, true}:      of(l.Snapshots, "streamed snapshots of one dimension"),
		},
	}
}

// Budget returns the budget for the requests of writes, or of reads.
func (c *Controller) Budget(writes bool) *Budget {
	if writes {
		return c.Writes
	}
	return c.Reads
}

// InFlight counts the calls under way.
func (c *Controller) InFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inFlight
}

// A Ticket is what one call holds: a place in a pool, and perhaps memory. It is for one goroutine at a time.
type Ticket struct {
	controller *Controller
	key        poolKey
	pool       *callPool
	dimension  string
	claim      *Claim
}

// Enter admits a new call. Unless it fails, Leave must follow.
func (c *Controller) Enter(kind Kind, writes bool) (*Ticket, error) {
	t := &Ticket{controller: c, key: poolKey{kind, writes}}
	if kind != Health {
		kind = arriving
	}
	return t, t.move(c.pools[poolKey{kind, writes}], "")
}

// Reserve moves the call into a dimension's share, and waits for memory unless the call already holds some.
// A call that names no dimension counts under "". bytes is the size of a request that waits undecoded.
func (t *Ticket) Reserve(ctx context.Context, dimension string, weight int64, bytes int) error {
	err := t.move(t.controller.pools[t.key], shareName(dimension))
	if err == nil && t.claim == nil {
		t.claim, err = t.controller.Budget(t.key.writes).Acquire(ctx, dimension, weight, bytes)
	}
	return err
}

// move leaves the call in its old place if there is no room in the new one.
func (t *Ticket) move(to *callPool, dimension string) error {
	if t.pool == to && t.dimension == dimension {
		return nil
	}
	t.controller.mu.Lock()
	defer t.controller.mu.Unlock()
	if !to.fits(dimension, 1) {
		return to.refusal(dimension)
	}
	if t.pool == nil {
		t.controller.inFlight++
	} else {
		t.pool.add(t.dimension, -1)
	}
	to.add(dimension, 1)
	t.pool, t.dimension = to, dimension
	return nil
}

func (p *callPool) refusal(dimension string) error {
	const again = ": try again in a second"
	if p.held[dimension] < p.share() {
		return refusal.New(apierror.Overloaded, "other dimensions are busy, so there is no room for more %s"+again, p.what)
	}
	return refusal.New(apierror.Overloaded, "the server is at its limit of %d %s"+again, p.share(), p.what)
}

// Release gives back the memory of the last request.
func (t *Ticket) Release() {
	t.claim.Release()
	t.claim = nil
}

// Leave gives back all that the call holds.
func (t *Ticket) Leave() {
	t.Release()
	t.controller.mu.Lock()
	defer t.controller.mu.Unlock()
	t.pool.add(t.dimension, -1)
	t.controller.inFlight--
}

// maxShareName is longer than any dimension's name.
const maxShareName = 256

// shareName returns a dimension's name for a pool to keep. The name itself may point into a large request.
func shareName(dimension string) string {
	return strings.Clone(dimension[:min(len(dimension), maxShareName)])
}
