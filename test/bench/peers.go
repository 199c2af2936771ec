//go:build cgo && linux

package main

import (
	"fmt"
	"log"
	"slices"
	"syscall"
)

// A side keeps a current table and a history.
type side interface {
	load(rows []row)
	batch(changes []row)
	dump(current, history *digest)
	stop() (bytes float64)
}

// A caller makes single calls for numbered clients.
type caller interface {
	single(client int, change *row)
	lookup(client int, p probe, found *digest)
}

// A server is a side that serves many clients.
type server interface {
	side
	caller
	batchFrom(client int, changes []row)
	// settle does the upkeep that a server would do in a quiet moment.
	settle()
	lookups(client int, probes []probe, found *digest)
	// address is what dial takes.
	address() string
	// resume lets a side run that is paused between its turns, until pause.
	resume() (pause func())
	kill()
}

// An outcome is a side's rates and its size.
type outcome struct {
	batchIngest, singleIngest, asOf, batchAsOf rate
	bytes                                      float64
}

// A rate is items per second, from the number of clients that suits the side.
type rate struct {
	perSecond float64
	clients   int
}

// Each side is tried with these numbers of clients.
var (
	batchClients = []int{1, 2, 4, 8}
	callClients  = []int{2, 4, 8, 16, 32, 64, maxClients}
)

const maxClients = 128

// bestOf tries each number of clients on a fiftieth of the items. work returns the rate of so many new items. The
// trials go up and then down, so that a drift favours no number.
func bestOf(options []int, items int, work func(clients, items int) float64) int {
	sums := make([]float64, len(options))
	for turn := range 2 * len(options) {
		i := min(turn, 2*len(options)-1-turn)
		sums[i] += work(options[i], max(1, items/50/batchSize)*batchSize)
	}
	return options[slices.Index(sums, slices.Max(sums))]
}

func ingest(s side, changes []row) float64 {
	return inBatches(1, changes, func(_ int, some []row) { s.batch(some) })
}

// byClient gives each client keys of its own, so that none waits for another's rows.
func byClient(clients int, changes []row) [][]row {
	shares := make([][]row, clients)
	for i := range shares {
		shares[i] = make([]row, 0, len(changes)/clients*11/10)
	}
	for _, change := range changes {
		i := (change.id + change.id/100) % int64(clients) // the skewed keys are multiples of 100
		shares[i] = append(shares[i], change)
	}
	return shares
}

// ingestFrom returns the changes per second.
func ingestFrom(s server, clients int, changes []row) float64 {
	count, shares := len(changes), byClient(clients, changes)
	return float64(count) / float64(clients) * measure(clients, clients, func(_, client int) {
		for some := range slices.Chunk(shares[client], batchSize) {
			s.batchFrom(client, some)
		}
	}).perSecond
}

// A runner is a server on its way through the workload.
type runner struct {
	server
	*workload
	found digest
	outcome
}

// A phase makes its input, and returns the work to time. That returns the items per second.
type phase func(r *runner, clients, items int) (work func() float64)

func batchIngest(r *runner, clients, items int) func() float64 {
	changes := r.changes(items)
	return func() float64 { return ingestFrom(r, clients, changes) }
}

func singleIngest(r *runner, clients, items int) func() float64 {
	changes := r.changes(items)
	return func() float64 {
		return measure(clients, items, func(client, i int) { r.single(client, &changes[i]) }).perSecond
	}
}

func asOf(r *runner, clients, items int) func() float64 {
	probes := r.probes(items)
	return func() float64 {
		return measure(clients, items, func(client, i int) { r.lookup(client, probes[i], &r.found) }).perSecond
	}
}

func batchAsOf(r *runner, clients, items int) func() float64 {
	probes := r.probes(items)
	return func() float64 {
		return inBatches(clients, probes, func(client int, some []probe) { r.lookups(client, some, &r.found) })
	}
}

// turns is how often each side has the machine in a phase.
const turns = 8

// inTurns runs a phase on each side, with the number of clients that suits it. The machine's speed drifts from minute
// to minute, so the sides take turns. scd is paused outside its own, so that it does its upkeep on its own time.
func inTurns(runners []*runner, options []int, items int, p phase) []rate {
	timed := func(r *runner, clients, items int) float64 {
		work := p(r, clients, items)
		defer r.resume()()
		return work()
	}
	rates, took := make([]rate, len(runners)), make([]float64, len(runners))
	for i, r := range runners {
		rates[i].clients = bestOf(options, items, func(clients, items int) float64 { return timed(r, clients, items) })
	}
	items = max(1, items/turns/batchSize) * batchSize
	for turn := range turns * len(runners) {
		i := (turn + turn/len(runners)) % len(runners)
		took[i] += float64(items) / timed(runners[i], rates[i].clients, items)
	}
	for i := range rates {
		rates[i].perSecond = float64(turns*items) / took[i]
	}
	return rates
}

// run takes two sides through a share of the workload, and fails unless they agree.
func run(first, second server, skewed bool, share float64) (_, _ outcome) {
	sized := func(n float64) int { return scaled(int(n * share)) }
	a := &runner{server: first, workload: newWorkload(sized(500_000), skewed)}
	b := &runner{server: second, workload: newWorkload(a.keys, skewed)}
	both := []*runner{a, b}
	each := func(work func(*runner)) {
		for _, r := range both {
			pause := r.resume()
			work(r)
			pause()
		}
	}
	each(func(r *runner) { r.load(r.rows(0, r.keys)) })
	each((*runner).settle)
	rates := inTurns(both, batchClients, sized(1_000_000), batchIngest)
	a.batchIngest, b.batchIngest = rates[0], rates[1]
	each((*runner).settle)
	rates = inTurns(both, callClients, sized(50_000), singleIngest)
	a.singleIngest, b.singleIngest = rates[0], rates[1]
	each((*runner).settle)
	rates = inTurns(both, callClients, sized(200_000), asOf)
	a.asOf, b.asOf = rates[0], rates[1]
	rates = inTurns(both, batchClients, sized(1_000_000), batchAsOf)
	a.batchAsOf, b.batchAsOf = rates[0], rates[1]
	var answers []string
	for _, r := range both {
		r.resume()
		answers, r.bytes = append(answers, answersOf(r, r.workload, &r.found)), r.stop()
	}
	checkAgreement(answers[0], answers[1])
	here.clean()
	syscall.Sync() // so that the next round does not pay for this one's writes
	return a.outcome, b.outcome
}

// answersOf describes all that a side holds and has answered.
func answersOf(s side, w *workload, found *digest) string {
	var current, history digest
	s.dump(&current, &history)
	answers := fmt.Sprintf("current: %s; history: %s; as of: %s", &current, &history, found)
	if want := int64(w.keys) + w.made; history.count.Load() != uint64(want) {
		here.Fatal(want, " versions were written, but ", answers)
	}
	return answers
}

func checkAgreement(ours, theirs string) {
	if ours != theirs {
		log.Fatalf("the sides disagree:\n%s\n%s", ours, theirs)
	}
}

func uniform() { compare("", false) }

func skewed() { compare("skewed_", true) }

// bulk gives DuckDB all the changes at once, and then all the lookups, which is how it is best used.
func bulk() {
	w, s, d := newWorkload(scaled(500_000), false), newService(), newDuck()
	rows, changes, probes := w.rows(0, w.keys), w.changes(scaled(1_000_000)), w.probes(scaled(1_000_000))
	var ourFinds, theirFinds digest
	d.load(rows)
	theirIngest := float64(len(changes)) / seconds(func() { d.batch(changes) })
	theirAsOf := float64(len(probes)) / seconds(func() { d.lookups(probes, &theirFinds) })
	theirs := answersOf(d, w, &theirFinds)
	note(measured, "duckdb_disk_mb", d.stop()/1e6)
	s.load(rows)
	ourIngest := ingestFrom(s, 2, changes)
	s.settle()
	ourAsOf := inBatches(2, probes, func(client int, some []probe) { s.lookups(client, some, &ourFinds) })
	checkAgreement(answersOf(s, w, &ourFinds), theirs)
	s.end(syscall.SIGKILL)
	note(measured, "duckdb_bulk_ingest_per_s", theirIngest)
	note(measured, "duckdb_bulk_as_of_per_s", theirAsOf)
	note(ratios, "duckdb_bulk_ingest", ourIngest/theirIngest)
	note(ratios, "duckdb_bulk_as_of", ourAsOf/theirAsOf)
}

func compare(prefix string, skewed bool) {
	for range *rounds {
		ours, theirs := run(newService(), newPostgres(), skewed, 1)
		ours.note(prefix + "scd")
		theirs.note(prefix + "postgres")
		note(ratios, prefix+"batch_ingest", ours.batchIngest.perSecond/theirs.batchIngest.perSecond)
		note(ratios, prefix+"single_ingest", ours.singleIngest.perSecond/theirs.singleIngest.perSecond)
		note(ratios, prefix+"as_of", ours.asOf.perSecond/theirs.asOf.perSecond)
		note(ratios, prefix+"batch_as_of", ours.batchAsOf.perSecond/theirs.batchAsOf.perSecond)
		note(ratios, prefix+"disk", theirs.bytes/ours.bytes)
	}
}

func (o outcome) note(side string) {
	o.batchIngest.note(side + "_batch_ingest")
	o.singleIngest.note(side + "_single_ingest")
	o.asOf.note(side + "_as_of")
	o.batchAsOf.note(side + "_batch_as_of")
	note(measured, side+"_disk_mb", o.bytes/1e6)
}

func (r rate) note(name string) {
	note(measured, name+"_per_s", r.perSecond)
	note(measured, name+"_clients", float64(r.clients))
}

func (t timing) note(name string) {
	note(measured, name+"_per_s", t.perSecond)
	t.noteLatency(name)
}

func (t timing) noteLatency(name string) {
	note(measured, name+"_p50_ms", t.p50)
	note(measured, name+"_p99_ms", t.p99)
}
