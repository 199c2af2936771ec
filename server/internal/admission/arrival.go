package admission

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
)

// ErrTooLarge reports a request that is over the limit given to Read.
var ErrTooLarge = errors.New("too large")

// TooLarge words ErrTooLarge for a client.
func TooLarge(what string, limit int) string {
	return fmt.Sprintf("the %s is over the limit of %s: send smaller batches, or stream a snapshot over gRPC",
		what, humanize.IBytes(uint64(limit)))
}

// headBytes is how much of a request is read before any is counted.
const headBytes = 16 << 10

// An Arrival counts one request's bytes in a budget, while the request is read and weighed.
type Arrival struct {
	budget    *Budget
	dimension string
	counted   int64
	// overdrawn is set if this is the budget's one request that may arrive past its share.
	overdrawn bool
}

// Arrive starts a request's arrival. End must follow, before Acquire counts the bytes again.
func (b *Budget) Arrive() Arrival { return Arrival{budget: b} }

// End stops counting the bytes. It may be called again.
func (a *Arrival) End() {
	if a.counted == 0 && !a.overdrawn {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes.add(a.dimension, -a.counted)
	b.overdrawn = b.overdrawn && !a.overdrawn
	a.counted, a.overdrawn = 0, false
}

// Read counts a request's bytes as they arrive, so a client that is slow holds little more than it has sent.
// size is -1 if it is not known. dimensionOf is given the request's head, and says whose bytes they are.
func (a *Arrival) Read(r io.Reader, size int64, limit int, dimensionOf func(head []byte) string) ([]byte, error) {
	if size > int64(limit) {
		return nil, ErrTooLarge
	}
	end := int(size)
	if size < 0 {
		end = limit + 1
	}
	data, err := fill(r, make([]byte, 0, min(end, headBytes)))
	if err == nil && len(data) < end {
		a.dimension = shareName(dimensionOf(data))
	}
	for err == nil && len(data) < end {
		more := nextSize(len(data), end) - len(data)
		if !a.take(int64(more), max(int64(more), size-int64(len(data)))) {
			return nil, ErrBusy
		}
		data, err = fill(r, append(make([]byte, 0, len(data)+more), data...))
	}
	switch {
	case len(data) > limit:
		return nil, ErrTooLarge
	case errors.Is(err, io.EOF) && (size < 0 || len(data) == end):
		return data, nil
	}
	return data, err
}

// nextSize returns what a buffer grows to. It grows fourfold, by steps that are counted back from the end, so those
// that it outgrows add up to a third of the request.
func nextSize(size, end int) int {
	for end > max(4*size, 16*headBytes) {
		end = (end + 3) / 4
	}
	return end
}

// take reports whether more bytes may be read, of the rest that is known to come.
//
// A request is refused as soon as it is clear that it could not finish, or could not wait behind those that are queued.
// Under a flood, reading such requests would make garbage faster than the collector frees it.
func (a *Arrival) take(more, rest int64) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case a.overdrawn:
	case !b.bytes.fits(a.dimension, rest) && (b.overdrawn || b.queueOf(a.dimension) >= 0):
		return false
	case b.bytes.fits(a.dimension, more):
		b.bytes.add(a.dimension, more)
		a.counted += more
	default:
		a.overdrawn, b.overdrawn = true, true
	}
	return true
}

// fill reads into the spare capacity of data. Unlike io.ReadFull, it tells a reader's end from its breaking off.
func fill(r io.Reader, data []byte) (_ []byte, err error) {
	for err == nil && len(data) < cap(data) {
		var n int
		n, err = r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
	}
	return data, err
}
