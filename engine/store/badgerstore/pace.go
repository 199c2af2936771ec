package badgerstore

import (
	"sync/atomic"
	"time"
)

// A pace spreads a write-back over the time that the next generation takes to fill, so that
// requests do not share the processor with all of it at once.
type pace struct {
	views   atomic.Uint64 // counts them, to tell whether the store is in use
	fill    atomic.Int64  // the size of the active generation
	waiters atomic.Int32  // for the write-back to end
}

const (
	sliceBytes = 512 << 10
	// A write-back rests up to this many times as long as it has worked,
	restFactor = 8
	// while it is this many times as far as the next generation.
	lead = 2
)

// A slice is the work between two rests.
type slice struct {
	start time.Time
	views uint64
	done  int // bytes written back before it
}

func (p *pace) begin() slice { return slice{start: time.Now(), views: p.views.Load()} }

// rest ends a slice, and returns the next.
func (p *pace) rest(s slice, done int) slice {
	until := time.Now().Add(restFactor * time.Since(s.start))
	views := p.views.Load()
	for views != s.views && p.waiters.Load() == 0 && int64(done) > lead*p.fill.Load() && time.Now().Before(until) {
		time.Sleep(5 * time.Millisecond)
	}
	return slice{time.Now(), views, done}
}
