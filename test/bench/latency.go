//go:build cgo && linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// latency times single calls that are due at fixed times, so a stall counts against every call that it holds up.
// They come from a process of their own, which the load's garbage and goroutines cannot delay.
func latency() {
	for range *rounds {
		theirs := latencies("postgres", newPostgres(), 0)
		ours := latencies("scd", newService(), theirs.ingest.perSecond)
		if ours.ingest.perSecond < 0.95*theirs.ingest.perSecond && *scale >= 1 {
			here.Fatal("scd has not kept up with PostgreSQL's rate")
		}
		note(ratios, "read_p50", theirs.reads.p50/ours.reads.p50)
		note(ratios, "read_p99", theirs.reads.p99/ours.reads.p99)
		note(ratios, "write_p50", theirs.writes.p50/ours.writes.p50)
		note(ratios, "write_p99", theirs.writes.p99/ours.writes.p99)
		note(ratios, "read_p50_under_ingest", theirs.readsUnderIngest.p50/ours.readsUnderIngest.p50)
		note(ratios, "read_p99_under_ingest", theirs.readsUnderIngest.p99/ours.readsUnderIngest.p99)
	}
}

type latencyOutcome struct {
	reads, writes, readsUnderIngest timing
	ingest                          rate
}

// latencies ingests at a given rate, or if that is zero at the side's best.
func latencies(side string, s server, pace float64) (o latencyOutcome) {
	w, count := newWorkload(scaled(500_000), false), scaled(500_000)
	s.load(w.rows(0, w.keys))
	s.settle()
	calls := func(writes bool, meanwhile func()) timing {
		return schedule{Address: s.address(), Writes: writes, Keys: w.keys, Made: w.made}.runDuring(meanwhile)
	}
	o.ingest.clients = bestOf(batchClients, count, func(clients, items int) float64 {
		return ingestFrom(s, clients, w.changes(items))
	})
	changes := w.changes(count)
	o.readsUnderIngest = calls(false, func() { o.ingest.perSecond = ingestPaced(s, o.ingest.clients, pace, changes) })
	s.settle()
	quiet := func() { time.Sleep(time.Duration(scaled(3000)) * time.Second / callsPerSecond) }
	o.reads, o.writes = calls(false, quiet), calls(true, quiet)
	o.reads.noteLatency(side + "_read")
	o.writes.noteLatency(side + "_write")
	o.readsUnderIngest.noteLatency(side + "_read_under_ingest")
	o.ingest.note(side + "_ingest_beside_reads")
	s.kill()
	here.clean()
	syscall.Sync()
	return o
}

// ingestPaced is ingestFrom with each batch due at its time. A rate of zero sets no pace.
func ingestPaced(s server, clients int, perSecond float64, changes []row) float64 {
	if perSecond == 0 {
		return ingestFrom(s, clients, changes)
	}
	start := time.Now()
	return batchSize * measure(clients, len(changes)/batchSize, func(client, i int) {
		time.Sleep(time.Until(start.Add(time.Duration(float64(i*batchSize) / perSecond * float64(time.Second)))))
		s.batchFrom(client, changes[i*batchSize:][:batchSize])
	}).perSecond
}

const (
	callsPerSecond = 1000
	// scheduleClients are enough that a call never waits for a free one, unless the server stalls.
	scheduleClients = 8
	warmUpCalls     = 20 * scheduleClients
	// scheduleVariable holds a schedule, and makes this program its caller.
	scheduleVariable = "SCD_BENCH_SCHEDULE"
)

// A schedule is single calls to one server, for a workload that has made so many changes.
type schedule struct {
	Address string
	Writes  bool
	Keys    int
	Made    int64
}

// runDuring has a child process make the calls for as long as work takes.
func (s schedule) runDuring(work func()) (t timing) {
	cmd := exec.CommandContext(ctx, must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), scheduleVariable+"="+string(must(json.Marshal(s)))), os.Stderr
	input, output := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	must(output.ReadString('\n'))
	work()
	check(input.Close())
	must(fmt.Fscan(output, &t.p50, &t.p99))
	check(cmd.Wait())
	return t
}

// runSchedule is the child. It prints a line once it has connected, and the latencies once its input has ended.
func runSchedule(encoded string) {
	var s schedule
	check(json.Unmarshal([]byte(encoded), &s))
	runtime.GOMAXPROCS(2 * scheduleClients) // so that no answer waits for a sleeping thread
	to, w := dial(s.Address), &workload{Rand: rand.New(rand.NewPCG(3, 4)), keys: s.Keys, made: s.Made}
	var making sync.Mutex
	var found digest
	prepare := func(client int) func() {
		making.Lock()
		defer making.Unlock()
		if s.Writes {
			change := &w.changes(1)[0]
			return func() { to.single(client, change) }
		}
		p := w.probes(1)[0]
		return func() { to.lookup(client, p, &found) }
	}
	for i := range warmUpCalls { // PostgreSQL plans a statement on each connection's first call
		prepare(i % scheduleClients)()
	}
	fmt.Println("ready")

	var ended atomic.Bool
	var wg sync.WaitGroup
	took, start := make([][]time.Duration, scheduleClients), time.Now()
	for client := range scheduleClients {
		wg.Go(func() {
			for i := client; i == client || !ended.Load(); i += scheduleClients {
				call, due := prepare(client), start.Add(time.Duration(i)*time.Second/callsPerSecond)
				for left := time.Until(due); left > 0; left = time.Until(due) { // Go's timers round to milliseconds
					_ = syscall.Nanosleep(new(syscall.NsecToTimespec(int64(left))), nil)
				}
				call()
				took[client] = append(took[client], time.Since(due))
			}
		})
	}
	must(io.Copy(io.Discard, os.Stdin))
	ended.Store(true)
	wg.Wait()
	all := slices.Concat(took...)
	if !s.Writes && found.count.Load() != uint64(len(all)+warmUpCalls) {
		here.Fatal("only ", found.count.Load(), " lookups have found a row")
	}
	t := timingOf(all, time.Since(start))
	fmt.Println(t.p50, t.p99)
}

func dial(address string) caller {
	if strings.HasPrefix(address, "postgres") {
		return dialPostgres(address, scheduleClients)
	}
	s := &service{}
	s.dial(address)
	return s
}
