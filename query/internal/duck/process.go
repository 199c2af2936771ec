package duck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrGone reports that the child has ended. The error also wraps the cause.
	ErrGone = errors.New("the query process has ended")
	// ErrMemory is the cause if the child took more than its limit.
	ErrMemory = errors.New("it passed its memory limit")

	errStuck = errors.New("it did not answer")
)

const (
	uncountedBytes = 64 << 20
	// stuckTimeout bounds the calls that no query's deadline covers.
	stuckTimeout = 2 * time.Minute
	// memoryPoll is how often the child's memory is read while it works. In that time it can fill some 20 MiB.
	memoryPoll = 5 * time.Millisecond
)

// Options are the surroundings of a Process.
type Options struct {
	// MemoryBytes is the size at which the child is killed.
	MemoryBytes int64
	// OnMemory is told the child's size as that changes, and 0 at its end.
	OnMemory func(bytes int64)
	// Scratch is the folder in which the child gets one of its own, for up to SpillBytes.
	Scratch    string
	SpillBytes int64
}

// A Process is a child with an empty database in memory. It is safe for concurrent use.
type Process struct {
	cmd      *exec.Cmd
	client   *rpc.Client
	settings Settings

	alive context.Context //nolint:containedctx // it ends with the child, and holds the cause
	kill  context.CancelCauseFunc
	// ended is closed once the child and its files are gone.
	ended chan struct{}
	calls atomic.Int32 // under way
	wake  chan struct{}

	seal   sync.Once
	sealed atomic.Bool
	// unspilled is what seal has found.
	unspilled bool
}

// Start starts a child.
func Start(options Options) (*Process, error) {
	dir, err := os.MkdirTemp(options.Scratch, "query-")
	if err != nil {
		return nil, err
	}
	// DuckDB does not count all that it allocates, and nothing of Go's, so its own limit leaves room.
	limit := max((options.MemoryBytes-uncountedBytes)/4*3, options.MemoryBytes/4)
	settings := Settings{MemoryBytes: limit, SpillDir: dir, SpillBytes: options.SpillBytes}
	p := &Process{settings: settings, ended: make(chan struct{}), wake: make(chan struct{}, 1)}
	p.alive, p.kill = context.WithCancelCause(context.Background())
	if err := p.start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	go p.supervise(options)
	if err := p.callSoon("Open", settings, nil); err != nil {
		p.Kill(err)
		return nil, err
	}
	return p, nil
}

// start gives the child no environment, which may hold secrets. It drops the child's standard error, because a
// crash report may quote values.
func (p *Process) start() error {
	program, err := executable()
	if err != nil {
		return err
	}
	p.cmd = exec.CommandContext(p.alive, program, Command)
	p.cmd.Args[0] = os.Args[0]
	p.cmd.Env = []string{
		"TZ=UTC", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"),
		// These have both allocators give freed memory back soon, since it counts against the limit.
		"DUCKDB_JE_MALLOC_CONF=narenas:1,dirty_decay_ms:100,muzzy_decay_ms:0",
		"MALLOC_ARENA_MAX=2", "MALLOC_MMAP_THRESHOLD_=1048576", "MALLOC_TRIM_THRESHOLD_=4194304",
	}
	in, errIn := p.cmd.StdinPipe()
	out, errOut := p.cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	if err := startInBackground(p.cmd); err != nil {
		return err
	}
	p.client = rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{out, in})
	return nil
}

func (p *Process) supervise(options Options) {
	defer close(p.ended)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		p.watchMemory(options)
	}()
	p.kill(fmt.Errorf("it exited: %w", p.cmd.Wait()))
	_ = p.client.Close()
	<-watched
	_ = os.RemoveAll(p.settings.SpillDir)
	options.OnMemory(0)
}

func (p *Process) watchMemory(options Options) {
	for p.alive.Err() == nil {
		size := residentBytes(p.cmd.Process.Pid)
		options.OnMemory(size)
		if size > options.MemoryBytes {
			p.kill(ErrMemory)
		}
		pause, wake := time.Second, p.wake
		if p.calls.Load() > 0 {
			pause, wake = memoryPoll, nil
		}
		select {
		case <-p.alive.Done():
		case <-wake:
		case <-time.After(pause):
		}
	}
}

// Kill returns once the child and its files are gone.
func (p *Process) Kill(cause error) {
	p.kill(cause)
	<-p.ended
}

// Done is closed when the child is killed or exits. Err then says why.
func (p *Process) Done() <-chan struct{} { return p.alive.Done() }

// Err returns nil while the child is alive.
func (p *Process) Err() error {
	if p.alive.Err() == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrGone, context.Cause(p.alive))
}

// call waits for the reply, or for the child's end.
func (p *Process) call(method string, argument, reply any) error {
	p.calls.Add(1)
	defer p.calls.Add(-1)
	select {
	case p.wake <- struct{}{}:
	default:
	}
	err := p.client.Call("Worker."+method, argument, reply)
	if report, isDuckDB := errors.AsType[rpc.ServerError](err); isDuckDB {
		return parseError(string(report))
	} else if err == nil {
		return nil
	}
	p.Kill(errors.New("it crashed or was killed"))
	return p.Err()
}

// callSoon kills a child that does not answer.
func (p *Process) callSoon(method string, argument, reply any) error {
	defer time.AfterFunc(stuckTimeout, func() { p.kill(errStuck) }).Stop()
	return p.call(method, argument, reply)
}
