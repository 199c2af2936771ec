package continuous

import (
	"slices"
	"sync"
	"time"

	"github.com/scd/scd/engine/store"
)

// A queue holds the latest commits in memory until they are shipped. Past its limit it drops the oldest, and the backup
// then needs a new base. So a target that is down holds up no write, and takes no room on the disk.
type queue struct {
	limit int
	// filled is signalled while there is enough for a segment.
	filled chan struct{}

	mu      sync.Mutex
	entries []queued // each starts where the one before ends
	bytes   int
	end     store.Position
	// behindSince is when the oldest commit arrived that a restore would lack, or zero.
	behindSince time.Time
}

type queued struct {
	store.Entry
	arrived time.Time
}

func (e *queued) size() int { return len(e.Patches) + 128 }

func (q *queue) segmentBytes() int { return min(q.limit/8, 4<<20) }

func (q *queue) add(e store.Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.From != q.end {
		q.drop(len(q.entries))
	}
	q.end = e.To
	if e.From == e.To {
		return
	}
	// The oldest commit does not count, or one that is larger than the limit could never be shipped.
	for q.bytes > q.limit && q.bytes-q.entries[0].size() > q.limit {
		q.drop(1)
	}
	added := queued{e, time.Now()}
	q.entries, q.bytes = append(q.entries, added), q.bytes+added.size()
	if q.behindSince.IsZero() {
		q.behindSince = added.arrived
	}
	if q.bytes >= q.segmentBytes() {
		select {
		case q.filled <- struct{}{}:
		default:
		}
	}
}

func (q *queue) drop(count int) {
	for i := range count {
		q.bytes -= q.entries[i].size()
	}
	clear(q.entries[:count])
	q.entries = q.entries[count:]
}

// indexAfter returns that of the entry which starts at a position. ok is false if the queue cannot go on from there.
func (q *queue) indexAfter(p store.Position) (i int, ok bool) {
	if len(q.entries) == 0 || p == q.end {
		return len(q.entries), p == q.end
	}
	n := p.Commit - q.entries[0].From.Commit
	return int(n), n < uint64(len(q.entries)) && q.entries[n].From == p
}

// after returns a segment's worth of the commits after a position, and whether there are more. ok is as for indexAfter.
func (q *queue) after(p store.Position) (entries []queued, more, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	start, ok := q.indexAfter(p)
	if !ok {
		return nil, false, false
	}
	end := start
	for size := 0; end < len(q.entries) && size < 2*q.segmentBytes(); end++ {
		size += q.entries[end].size()
	}
	return slices.Clone(q.entries[start:end]), end < len(q.entries), true
}

// position returns the store's.
func (q *queue) position() store.Position {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.end
}

// trim drops the commits up to a position.
func (q *queue) trim(p store.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i, ok := q.indexAfter(p); ok {
		q.drop(i)
	}
}

// noteRestorable takes the position that a restore would now give.
func (q *queue) noteRestorable(p store.Position) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i, ok := q.indexAfter(p); ok && i < len(q.entries) {
		q.behindSince = q.entries[i].arrived
	} else if ok {
		q.behindSince = time.Time{}
	}
}

// noteUnrestorable is for when the target has lost what was shipped.
func (q *queue) noteUnrestorable() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.behindSince.IsZero() {
		q.behindSince = time.Now()
	}
}

func (q *queue) lag() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.behindSince.IsZero() {
		return 0
	}
	return time.Since(q.behindSince)
}
