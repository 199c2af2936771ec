//go:build cgo && linux

package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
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
	badger, shared := run(newService(), onMongoDB(), false, share)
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

// resume pauses nothing, since a server that stalls is taken for dead.
func (sharedService) resume() (pause func()) { return func() {} }

func (s sharedService) stop() (bytes float64) {
	s.end(syscall.SIGTERM)
	return must(s.database.Size(ctx))
}

// ceiling writes as hard as it can: to one dimension through one server and through three, and to three dimensions
// through a server each.
func ceiling() {
	first, w := onMongoDB(), newWorkload(scaled(20_000), false)
	servers := []*service{
		first.service, newService("--store", first.database.URL()), newService("--store", first.database.URL()),
	}
	names := []string{dimension, "second", "third"}
	for i, name := range names {
		servers[i].define(name)
		inBatches(2, w.rows(0, w.keys), func(_ int, some []row) { servers[i].batchTo(name, some) })
	}
	for _, layout := range []struct {
		name                string
		servers, dimensions int
	}{{"1_server", 1, 1}, {"3_servers", 3, 1}, {"3_dimensions", 3, 3}} {
		name := "mongodb_" + layout.name
		write := func(client int, changes []row) {
			servers[client%layout.servers].batchTo(names[client%layout.dimensions], changes)
		}
		changes := w.changes(scaled(60_000))
		note(measured, name+"_batches_busy_cores", busyCores(func() {
			note(measured, name+"_batches_per_s", inBatches(6, changes, write))
		}))
		// A client for each server leaves the cores some room, so this shows who waits for whom.
		changes = w.changes(scaled(10_000) / 20)
		note(measured, name+"_lone_changes_busy_cores", busyCores(func() {
			measure(layout.servers, len(changes), func(client, i int) {
				write(client, changes[i:i+1])
			}).note(name + "_lone_changes")
		}))
	}
	var found digest
	probes := w.probes(scaled(20_000) / 50)
	measure(1, len(probes), func(client, i int) {
		first.lookup(client, probes[i], &found)
	}).noteLatency("mongodb_lone_lookup")
	for _, s := range servers {
		s.end(syscall.SIGTERM)
	}
}

// busyCores returns how many of the machine's cores were in use during work, on average.
func busyCores(work func()) float64 {
	idle := func() (seconds float64) {
		must(fmt.Sscan(string(must(os.ReadFile("/proc/uptime"))), new(float64), &seconds))
		return seconds
	}
	before := idle()
	took := seconds(work)
	return float64(runtime.NumCPU()) - (idle()-before)/took
}
