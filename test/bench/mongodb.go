//go:build cgo && linux

package main

import (
	"bufio"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/scd/scd/internal/testutil/mongotest"
)

// mongodb runs a tenth of the workload on each store, and then measures one dimension's ceiling.
// The cluster's seven processes share the machine with the servers and the client.
func mongodb() {
	if !mongotest.Running() {
		stop, ok := startCluster()
		if !ok && *only == "" {
			log.Print("left out, because test/with-mongodb has failed")
			return
		} else if !ok {
			here.Fatal("test/with-mongodb has failed")
		}
		defer stop()
	}
	const share = 0.1
	badger := run(newService(), false, share)
	shared := run(onMongoDB(), false, share)
	checkAgreement(shared.answers, badger.answers)
	badger.note("badger")
	shared.note("mongodb")
	note(targets, "mongodb_batch_ingest_of_badger", shared.batchIngest.perSecond/badger.batchIngest.perSecond)
	note(targets, "mongodb_single_ingest_of_badger", shared.singleIngest.perSecond/badger.singleIngest.perSecond)
	note(targets, "mongodb_as_of_of_badger", shared.asOf.perSecond/badger.asOf.perSecond)
	note(targets, "mongodb_batch_as_of_of_badger", shared.batchAsOf.perSecond/badger.batchAsOf.perSecond)
	note(targets, "mongodb_disk_of_badger", shared.bytes/badger.bytes)
	ceiling()
}

// startCluster keeps test/with-mongodb running for as long as its input is open.
func startCluster() (stop func(), ok bool) {
	cmd := exec.CommandContext(ctx, "test/with-mongodb", "sh", "-c", "printenv "+mongotest.RoutersVariable+"; exec cat")
	input, output := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	cmd.Stderr = os.Stderr
	check(cmd.Start())
	routers, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		_ = cmd.Wait()
		return nil, false
	}
	check(os.Setenv(mongotest.RoutersVariable, strings.TrimSpace(routers)))
	return func() {
		check(input.Close())
		check(cmd.Wait())
	}, true
}

// A sharedService keeps its store in MongoDB.
type sharedService struct {
	*service
	database *mongotest.Database
}

func onMongoDB() sharedService {
	database := must(mongotest.NewDatabase(ctx))
	return sharedService{newService("--store", database.URL()), database}
}

func (s sharedService) stop() (bytes float64) {
	s.end(syscall.SIGTERM)
	return must(s.database.Size(ctx))
}

// ceiling writes to one dimension as hard as it can, through three servers.
func ceiling() {
	first, w := onMongoDB(), newWorkload(scaled(50_000), false)
	servers := []*service{
		first.service, newService("--store", first.database.URL()), newService("--store", first.database.URL()),
	}
	first.load(w.rows(0, w.keys))
	through := func(client int) *service { return servers[client%len(servers)] }
	note(measured, "mongodb_ceiling_batches_per_s",
		inBatches(2*len(servers), w.changes(scaled(100_000)), func(client int, some []row) { through(client).batch(some) }))
	singles := w.changes(scaled(20_000))
	measure(clients*len(servers), len(singles), func(client, i int) {
		through(client).single(client, &singles[i])
	}).note("mongodb_ceiling_singles")

	var found digest
	lone, probes := w.changes(len(singles)/50), w.probes(len(singles)/50)
	measure(1, len(lone), func(client, i int) { first.single(client, &lone[i]) }).noteLatency("mongodb_lone_change")
	measure(1, len(probes), func(client, i int) {
		first.lookup(client, probes[i], &found)
	}).noteLatency("mongodb_lone_lookup")
	for _, s := range servers {
		s.end(syscall.SIGTERM)
	}
}
