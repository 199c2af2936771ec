//go:build cgo && unix

package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/mongotest"
	"github.com/scd/scd/internal/testutil/teststore"
)

// A fleet is servers that share a database, a data folder and both destinations.
type fleet struct {
	*sites
	database *mongotest.Database
	servers  []*process
}

func newFleet(t *testing.T, size int, lag string) *fleet {
	teststore.OnlyMongoDB(t)
	database, err := mongotest.NewDatabase(t.Context())
	must(t, err)
	f := &fleet{sites: newSites(t), database: database}
	for f.lag = lag; len(f.servers) < size; {
		f.servers = append(f.servers, f.serve("--store", database.Through(len(f.servers))))
	}
	return f
}

// holder returns the number of the server that replicates to Snowflake, as one of them tells it.
func (f *fleet) holder(asked *process) int {
	var answer struct{ Statuses []struct{ Server string } }
	must(f.t,
		json.Unmarshal([]byte(run(f.t, "status", "--destination", "snowflake", "--json", "--server", asked.grpc)), &answer))
	return slices.IndexFunc(f.servers, func(p *process) bool {
		return strings.HasSuffix(answer.Statuses[0].Server, ":"+strconv.Itoa(p.cmd.Process.Pid))
	})
}

func TestMongoDBAnyServerTakesAnyReplicationRequest(t *testing.T) {
	f := newFleet(t, 2, "1h")
	f.servers[0].define("id", "batch")
	at := f.holder(f.servers[1])
	holder, other := f.servers[at], f.servers[1-at]
	expect := other.expect
	write := func(p *process, n int) {
		_, err := p.Upsert(t.Context(), batch(0, n))
		must(t, err)
	}
	write(other, 0)
	f.syncAndCompare(other)
	expect("erase d 0-1", "1 key")
	f.syncAndCompare(other)
	_, err := f.standIn.DB.ExecContext(t.Context(), "UPDATE D SET BATCH = 'by hand' WHERE ID = '0-2'")
	must(t, err)
	expect("verify", "rows differ for 1 key.*0-2")
	expect("verify --repair", "repaired")
	expect("suspend --destination snowflake", `snowflake +d +suspended`)

	// A stopped process does not know that it has lost the lease.
	write(holder, 1)
	must(t, holder.cmd.Process.Signal(syscall.SIGSTOP))
	expect("sync", "d to snowflake: replication is suspended")
	expect("resume", "snowflake")
	f.syncAndCompare(other)
	must(t, holder.cmd.Process.Signal(syscall.SIGCONT))
	write(holder, 2)
	f.syncAndCompare(holder)
	if f.holder(holder) == at {
		t.Fatal("the stopped server has kept the lease")
	}

	// One that ends gracefully syncs once more, and hands over.
	write(holder, 3)
	must(t, other.end(syscall.SIGTERM))
	f.compare(holder.history())
	if f.holder(holder) != at {
		t.Fatal("nobody has the lease")
	}
}

func TestMongoDBTakesABadgerBackupAndGivesItBack(t *testing.T) {
	teststore.OnlyMongoDB(t)
	s, url, files := newSites(t), teststore.New(t).URL, t.TempDir()
	s.lag = "manual"
	p := s.serve()
	p.define("id", "batch")
	contents := func() string {
		return run(t, "export", "d", "--history", "--server", p.grpc) +
			run(t, "export", "d", "--changes", "--server", p.grpc) +
			run(t, "batches", "d", "--json", "--server", p.grpc)
	}
	var first *scdv1.UpsertResponse
	for leg, place := range [][]string{{"--store", url}, {"--data", filepath.Join(files, "back")}} {
		for n := range 30 {
			answer, err := p.Upsert(t.Context(), batch(leg, n))
			must(t, err)
			if first == nil {
				first = answer
			}
		}
		s.syncAndCompare(p)
		file, want := filepath.Join(files, strconv.Itoa(leg)), contents()
		run(t, "backup", file, "--server", p.grpc)
		must(t, p.end(syscall.SIGTERM))
		run(t, append([]string{"restore", file}, place...)...)
		refused(t, "holds a store", append([]string{"restore", file}, place...)...)
		run(t, append([]string{"check"}, place...)...)

		p = s.serve(place...)
		repeat, err := p.Upsert(t.Context(), batch(0, 0))
		must(t, err)
		if repeat.GetBatch() != first.GetBatch() || contents() != want {
			t.Fatal("something differs in", place)
		}
		// The destinations go on from their checkpoints.
		_, err = p.Upsert(t.Context(), batch(2+leg, 0))
		must(t, err)
		if out := run(t, "sync", "--server", p.grpc); strings.Count(out, "incremental") != 2 {
			t.Fatal(out)
		}
		s.compare(p.history())
	}
	if _, err := os.Stat(filepath.Join(files, "back", "badger")); err != nil {
		t.Fatal(err)
	}
}

func TestMongoDBCompletesTheSnapshotOfAKilledServer(t *testing.T) {
	const rows = 20_000
	f := newFleet(t, 2, "manual")
	f.servers[0].define("id", "text")
	killDuringASnapshot(f.servers[1], rows)
	// Nobody writes, so it falls to the janitor.
	for deadline := time.Now().Add(2 * time.Minute); len(f.servers[0].history()) != rows; <-time.After(time.Second) {
		if time.Now().After(deadline) {
			t.Fatal("the snapshot stays half applied")
		}
	}
}
