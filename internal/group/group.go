// Package group lets concurrent callers share one expensive step, such as a synced commit.
package group

import (
	"errors"
	"slices"
	"sync"
)

// ErrAbandoned is returned to callers whose group's leader panicked.
var ErrAbandoned = errors.New("the group that held this request was abandoned")

// A Queue runs items in arrival order, one group at a time. It has no goroutine: the
// first waiter leads a group made of everything that queued during the last one.
type Queue[T any] struct {
	// Run handles a group. It reports each item's outcome through the item.
	Run func([]T)
	// Limit bounds the summed weight of a group. An item heavier than that runs alone.
	Limit int

	mu      sync.Mutex
	waiting []*ticket[T] // the group that is running comes first
}

type ticket[T any] struct {
	item   T
	weight int
	wake   chan struct{}
	done   bool // on waking: another leader ran the item; otherwise this ticket leads
	err    error
}

// Do returns once item has been passed to Run and Run has returned.
func (q *Queue[T]) Do(item T, weight int) error {
	t := &ticket[T]{item: item, weight: weight, wake: make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, t)
	first := len(q.waiting) == 1
	q.mu.Unlock()
	if !first {
		<-t.wake
	}
	if !t.done {
		q.lead()
	}
	return t.err
}

func (q *Queue[T]) lead() {
	items := q.gather()
	err := ErrAbandoned
	defer func() { q.release(len(items), err) }()
	q.Run(items)
	err = nil
}

func (q *Queue[T]) gather() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := make([]T, 0, len(q.waiting))
	weight := 0
	for _, t := range q.waiting {
		if weight += t.weight; weight > q.Limit && len(items) > 0 {
			break
		}
		items = append(items, t.item)
	}
	return items
}

// release wakes the followers among the first n tickets, and the next leader.
func (q *Queue[T]) release(n int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.waiting[1:n] {
		t.done, t.err = true, err
		close(t.wake)
	}
	if q.waiting = slices.Delete(q.waiting, 0, n); len(q.waiting) > 0 {
		close(q.waiting[0].wake)
	}
}
