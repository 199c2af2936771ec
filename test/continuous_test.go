//go:build cgo && unix

package test

import (
	"crypto/rand"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/s3test"
	"github.com/scd/scd/internal/testutil/slow"
)

var losses = flag.Int("losses", 0, "lose the machine so often, over the S3 server that the AWS_ variables name")

// useS3 has the test's processes find a server by the AWS_ variables, with no config file.
func useS3(t *testing.T, handler http.Handler) (location string) {
	location, config := s3test.Serve(t, handler)
	for name, value := range map[string]string{
		"ENDPOINT_URL": config.Endpoint, "ACCESS_KEY_ID": config.AccessKeyID, "SECRET_ACCESS_KEY": s3test.Secret,
		"CONFIG_FILE": os.DevNull, "SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv("AWS_"+name, value)
	}
	return location
}

func (p *process) awaitBackup(done func(*scdv1.BackupStatus) bool) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		status, err := p.replication.Status(p.t.Context(), &scdv1.StatusRequest{})
		must(p.t, err)
		if done(status.GetBackup()) {
			return
		} else if time.Now().After(deadline) {
			p.t.Fatal(status.GetBackup())
		}
	}
}

// awaitBackupOf returns once the status says that the backup has all commits from before a time.
func (p *process) awaitBackupOf(moment time.Time) {
	p.t.Helper()
	asked := moment
	p.awaitBackup(func(s *scdv1.BackupStatus) bool {
		// The lag was measured no earlier than the answer before this one came.
		has := s.GetLagSeconds() == 0 || s.GetLagSeconds() < asked.Sub(moment).Seconds()
		asked = time.Now()
		return has
	})
}

// Each server starts on an empty folder, beside the destinations of the one before. Only the long form goes by the
// clock, and otherwise the status says what must be kept.
func TestSlowALostMachineComesBackFromItsBackup(t *testing.T) {
	slow.SkipUnlessAsked(t)
	const lag, lossesPerStore = time.Second, 10
	target, random := "s3://lake/"+rand.Text(), mathrand.New(mathrand.NewPCG(7, 8))
	if *losses == 0 {
		target = useS3(t, s3test.Handler(t))
	} else if !strings.Contains(os.Getenv("AWS_ENDPOINT_URL"), "//127.0.0.1:") {
		t.Fatal("AWS_ENDPOINT_URL does not name a server on loopback")
	}
	for first := 0; first < max(*losses, 1); first += lossesPerStore {
		var l ledger
		sites, safe, count := newSites(t), time.Time{}, min(max(*losses-first, 3), lossesPerStore)
		sites.lag = "5s"
		for round := 0; ; round++ {
			p := sites.serve("--backup-to", fmt.Sprint(target, "/", first), "--restore-if-empty")
			p.define("id", "batch")
			t.Log("acknowledged batches that were lost:", l.check(p, safe))
			if round == count {
				sites.syncAndCompare(p)
				break
			}
			var wg sync.WaitGroup
			l.write(p, &wg, 20*time.Millisecond)
			<-time.After(time.Duration(random.Float64() * float64(lag)))
			safe = time.Now()
			if *losses == 0 {
				p.awaitBackupOf(safe)
				p.mustRun("sync") // so that the destinations are ahead of the backup
			} else {
				<-time.After(2 * lag)
				safe = time.Now().Add(-2 * lag)
			}
			_ = p.end(syscall.SIGKILL)
			wg.Wait()
			sites.standIn.EndSessions()
			must(t, os.RemoveAll(filepath.Join(sites.dir, "data")))
		}
	}
}

// putText writes one row of d, and returns the time at which that was recorded.
func (p *process) putText(id, text string) string {
	p.t.Helper()
	receipt, err := p.Upsert(p.t.Context(), &scdv1.UpsertRequest{
		Dimension: "d", Columns: []string{"id", "text"},
		Changes: []*scdv1.Change{{Time: timestamppb.New(time.Unix(1e9, 0)), Values: texts(id, text)}},
	})
	must(p.t, err)
	return receipt.GetRecordedAt().AsTime().Format(time.RFC3339Nano)
}

func TestSlowAnErasedKeyComesBackFromNoRestore(t *testing.T) {
	slow.SkipUnlessAsked(t)
	var isDown atomic.Bool
	s3 := s3test.Handler(t)
	target := useS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() {
			http.Error(w, "", http.StatusForbidden)
		} else {
			s3.ServeHTTP(w, r)
		}
	}))
	p := start(t, "serve", "--data", t.TempDir(), "--backup-to", target)
	p.awaitBackupOf(time.Now())
	early, late, kept := rand.Text(), rand.Text(), rand.Text()
	p.defineAs("d", "id", "text")
	p.putText(early, early)
	p.putText(late, late)
	p.derive("names", "manual", "SELECT text AS id FROM d")
	moment := p.putText(kept, kept)
	p.putText("after", "the moment")

	isDown.Store(true)
	refused(t, "the backup has not recorded that, so repeat the erasure", "erase", "d", early, "--server", p.grpc)
	refused(t, "has no current row", "get", "d", early, "--server", p.grpc)
	p.expect("status", "the backup failed")
	if metrics := p.metrics(); !strings.Contains(metrics, "\nscd_backup_failing 1\n") {
		t.Fatal(metrics)
	}
	isDown.Store(false)
	p.mustRun("erase", "d", early)
	// The other key is erased from a later dimension of the same name.
	p.mustRun("drop", "names", "--yes")
	p.mustRun("drop", "d", "--yes")
	p.defineAs("d", "id", "text")
	p.mustRun("erase", "d", late)
	_ = p.end(syscall.SIGKILL)

	data := t.TempDir()
	run(t, "restore", "--from", target, "--data", data, "--at", moment)
	if found := append(filetest.Holding(t, data, early), filetest.Holding(t, data, late)...); len(found) > 0 {
		t.Error("an erased key is in", found)
	}
	p = start(t, "serve", "--data", data)
	p.putText(early, "a replay")
	if versions := p.history(); len(versions) != 1 || versions[0].GetValues()[0].GetString_() != kept {
		t.Error(versions)
	}
	if out, _ := p.scd("sql", "FROM names"); strings.Contains(out, early) || strings.Contains(out, late) {
		t.Error(out)
	}
}

// The new machine's store was restored while the old one still ran.
func TestSlowAMovedServerLearnsOfTheLastErasures(t *testing.T) {
	slow.SkipUnlessAsked(t)
	target, moved, last := t.TempDir(), t.TempDir(), t.TempDir()
	p := start(t, "serve", "--data", t.TempDir(), "--backup-to", target)
	p.define("id", "text")
	p.putText("erased", "a")
	p.putText("kept", "b")
	p.awaitBackupOf(time.Now())
	run(t, "restore", "--from", target, "--data", moved)
	p.mustRun("erase", "d", "erased")
	must(t, p.end(syscall.SIGTERM))
	for _, data := range []string{moved, last} {
		p = start(t, "serve", "--data", data, "--backup-to", target, "--restore-if-empty")
		if versions := p.history(); len(versions) != 1 {
			t.Fatal(versions)
		}
		must(t, p.end(syscall.SIGTERM))
	}
}

func TestAContinuousBackupByTheCommandLine(t *testing.T) {
	target, data, key := t.TempDir(), t.TempDir(), keyFile(t)
	from := []string{"restore", "--from", target, "--encryption-key-file", key}
	refused(t, "holds no backup", append(from, "--list")...)
	refused(t, "is within", "serve", "--data", target, "--backup-to", filepath.Join(target, "backup"),
		"--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
	p := start(t, "serve", "--data", data, "--backup-to", target, "--backup-lag", "1h", "--encryption-key-file", key)
	p.awaitBackupOf(time.Now())
	p.define("id", "text")
	moment := p.putText("1", "first")
	p.putText("2", "second")
	must(t, p.end(syscall.SIGTERM)) // which ships them, whatever the lag

	refused(t, "add --restore-if-empty", "serve", "--data", t.TempDir(), "--backup-to", target,
		"--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
	refused(t, "holds a store", append(from, "--data", data)...)
	refused(t, "no key was given", "restore", "--from", target, "--dry-run")
	refused(t, "the earliest moment", append(from, "--dry-run", "--at", "0001-01-01")...)
	out := run(t, "restore", "--from", target, "--list") + run(t, append(from, "--dry-run")...)
	if !strings.Contains(out, "000001-") || !strings.Contains(out, "the backup is whole as of") {
		t.Error(out)
	}
	for rows, at := range map[int]string{1: moment, 2: "now"} {
		data = t.TempDir()
		run(t, append(from, "--data", data, "--at", at)...)
		if got := start(t, "serve", "--data", data, "--encryption-key-file", key).history(); len(got) != rows {
			t.Error(at, got)
		}
	}

	segments, err := filepath.Glob(filepath.Join(target, "chains", "*", "commits", "*"))
	must(t, err)
	must(t, os.Truncate(segments[1], 100))
	data = t.TempDir()
	refused(t, segments[1]+" is cut off or altered; the last moment that can still be restored is --at 2",
		append(from, "--data", data)...)
	if entries, _ := os.ReadDir(data); len(entries) > 0 {
		t.Error("a refused restore has left", entries)
	}
}
