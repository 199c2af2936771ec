package continuous

import "context"

// A task is work in the background. Its result and err are set once done is closed.
type task[T any] struct {
	cancel context.CancelFunc
	done   chan struct{}
	result T
	err    error
}

func start[T any](ctx context.Context, work func(context.Context) (T, error)) *task[T] {
	t := &task[T]{done: make(chan struct{})}
	ctx, t.cancel = context.WithCancel(ctx)
	go func() {
		defer close(t.done)
		defer t.cancel()
		t.result, t.err = work(ctx)
	}()
	return t
}

// hasEnded is false for a nil task.
func (t *task[T]) hasEnded() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// stop cancels a task, which may be nil, and waits for it.
func (t *task[T]) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
