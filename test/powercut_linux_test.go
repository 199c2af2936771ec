//go:build cgo

package test

import (
	"crypto/rand"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
)

var cuts = flag.Int("cuts", 6, "how often to cut the power")

// A disk is an ext4 file system on a loop device. It writes back nothing by itself for ten minutes.
type disk struct {
	t          *testing.T
	image, dir string
}

func newDisk(t *testing.T) *disk {
	d := &disk{t, filepath.Join(t.TempDir(), "image"), t.TempDir()}
	out, err := exec.CommandContext(t.Context(), "mkfs.ext4", "-q", "-J", "size=16", d.image, "4G").CombinedOutput()
	if err == nil {
		out, err = d.mount()
	}
	if err != nil {
		t.Skipf("no file system can be mounted here: %v: %s", err, out)
	}
	t.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) })
	return d
}

func (d *disk) mount() ([]byte, error) {
	const options = "loop,commit=600,noinit_itable"
	return exec.CommandContext(d.t.Context(), "mount", "-o", options, d.image, d.dir).CombinedOutput()
}

// cut has ext4 stop at once, with neither its data nor its journal written. The kernel's own tests cut power this way.
func (d *disk) cut() {
	const shutdown, noLogFlush = 0x8004587d, 2
	f, err := os.Open(d.dir)
	must(d.t, err)
	defer f.Close()
	must(d.t, unix.IoctlSetPointerInt(int(f.Fd()), shutdown, noLogFlush))
}

func (d *disk) powerOn() {
	must(d.t, unix.Unmount(d.dir, 0))
	if out, err := d.mount(); err != nil {
		d.t.Fatalf("%v: %s", err, out)
	}
}

// activities has a part of a function's name for each thing that a cut must meet.
var activities = map[string]string{
	"commit": "badgerstore.(*Store).write(", "flush": ".writeMemtable(", "compaction": ".runCompactDef(",
	"snapshot": ".commitSweep(", "erasure": ".commitErasures(", "Parquet sync": "replicate/parquet.",
	"Iceberg sync": "replicate/iceberg.", "backup": "continuous.(*Shipper).step(",
}

func TestSlowPowerCutsLoseNothing(t *testing.T) {
	slow.SkipUnlessAsked(t)
	const cutsPerDisk = 10
	random, met := mathrand.New(mathrand.NewPCG(9, 10)), map[string]int{}
	for first := 0; first < *cuts && !t.Failed(); first += cutsPerDisk {
		t.Run(fmt.Sprint(first), func(t *testing.T) {
			site := &cutSite{t: t, disk: newDisk(t), marker: rand.Text()}
			for n := range min(*cuts-first, cutsPerDisk) {
				stacks := site.workAndCut(time.Duration(random.Float64()*float64(800*time.Millisecond)), n%2 == 0)
				for activity, function := range activities {
					if strings.Contains(stacks, function) {
						met[activity]++
					}
				}
			}
			site.serveAndCheck()
			run(t, "restore", "--from", filepath.Join(site.dir, "backup"), "--dry-run")
		})
	}
	t.Log("of the cuts that can tell, so many have met each activity:", met)
	if *cuts >= 200 && len(met) < len(activities) {
		t.Error("some activity was never cut")
	}
}

// A cutSite is a server with all its files on one disk, and what it has acknowledged. Beside the ledger's dimension, it
// has one that gets snapshots, one whose keys are erased, and one that fills the memtable.
type cutSite struct {
	*disk
	t      *testing.T
	ledger ledger
	marker string
	// The time of the last cut, and the numbers of the last snapshot and the last erasure that were acknowledged by then.
	cutAt             time.Time
	snapshot, erasure int64
	// sent numbers the snapshots and erasures.
	sent atomic.Int64
}

const snapshotRows = 3000

func (s *cutSite) serveAndCheck() *process {
	t, config := s.t, filepath.Join(s.t.TempDir(), "scd.yaml")
	policy := "target_lag: 100ms, dimensions: {bulk: {target_lag: manual}}"
	must(t, os.WriteFile(config, fmt.Appendf(nil,
		"data: %[1]s/data\nmemory: 256MiB\nbackup: {to: %[1]s/backup, lag: 100ms}\n"+
			"parquet: {dir: %[1]s/parquet, %[2]s}\niceberg: {warehouse: %[1]s/lake, %[2]s}\n", s.dir, policy), 0o600))
	if s.erasure > 0 {
		for _, folder := range []string{"data", "parquet", "lake"} {
			if found := filetest.Holding(t, filepath.Join(s.dir, folder), s.erasedKey(s.erasure)); len(found) > 0 {
				t.Fatal("an erasure was acknowledged, and its key is in", found)
			}
		}
	}
	p := start(t, "serve", "--config", config)
	for _, name := range []string{"d", "snapshots", "erasures", "bulk"} {
		p.defineAs(name, "id", "batch")
	}
	s.ledger.check(p, s.cutAt)
	page, err := p.Scan(t.Context(), &scdv1.ScanRequest{Dimension: "snapshots", PageSize: 2 * snapshotRows})
	must(t, err)
	counts := map[string]int{}
	for _, row := range page.GetRows() {
		counts[row.GetValues()[1].GetString_()]++
	}
	for number, rows := range counts {
		if rows != snapshotRows || number < fmt.Sprintf("%09d", s.snapshot) {
			t.Fatalf("snapshot %d was acknowledged, and the rows are those of %v", s.snapshot, counts)
		}
	}
	if len(counts) == 0 && s.snapshot > 0 {
		t.Fatal("an acknowledged snapshot is lost")
	}
	_, err = p.Check(t.Context(), &scdv1.CheckRequest{})
	must(t, err)
	for _, name := range []string{"d", "snapshots", "erasures"} {
		answer, err := p.replication.Verify(t.Context(), &scdv1.VerifyRequest{Dimension: name})
		must(t, err)
		for _, verdict := range answer.GetVerdicts() {
			if !verdict.GetClean() {
				t.Fatal(verdict)
			}
		}
	}
	return p
}

func (s *cutSite) erasedKey(n int64) string { return fmt.Sprint(s.marker, "-", n, "-") }

// workAndCut returns the server's stacks if it is to quit first, which shows what the cut has met. Otherwise the cut
// may also come in the middle of a system call.
func (s *cutSite) workAndCut(after time.Duration, quitsFirst bool) (stacks string) {
	p, ctx := s.serveAndCheck(), s.t.Context()
	var wg sync.WaitGroup
	repeat := func(acknowledged *atomic.Int64, send func(n int64) error) {
		wg.Go(func() {
			for range 10_000 {
				n := s.sent.Add(1)
				if send(n) != nil {
					return
				}
				acknowledged.Store(n)
			}
		})
	}
	var snapshot, erasure, bulk atomic.Int64
	columns := []string{"id", "batch"}
	s.ledger.write(p, &wg, 10*time.Millisecond)
	repeat(&snapshot, func(n int64) error {
		request := &scdv1.SnapshotRequest{Dimension: "snapshots", Columns: columns}
		for i := range snapshotRows {
			request.Rows = append(request.Rows, &scdv1.Row{Values: texts(fmt.Sprint(i), fmt.Sprintf("%09d", n))})
		}
		_, err := p.Snapshot(ctx, request)
		return err
	})
	repeat(&erasure, func(n int64) error {
		upsert := &scdv1.UpsertRequest{Dimension: "erasures", Columns: columns}
		erase := &scdv1.EraseRequest{Dimension: "erasures"}
		for i := range []int{1, 100}[n%2] { // many keys take a flush and a compaction
			key := fmt.Sprint(s.erasedKey(n), i)
			upsert.Changes = append(upsert.Changes, &scdv1.Change{Values: texts(key, key)})
			erase.Keys = append(erase.Keys, &scdv1.Key{Parts: texts(key)})
		}
		_, err := p.Upsert(ctx, upsert)
		if err == nil {
			_, err = p.Erase(ctx, erase)
		}
		return err
	})
	repeat(&bulk, func(n int64) error {
		request := &scdv1.UpsertRequest{Dimension: "bulk", Columns: columns}
		for i := range 20 {
			text := strings.Repeat(rand.Text(), 200)
			request.Changes = append(request.Changes, &scdv1.Change{Values: texts(fmt.Sprint(n, "-", i), text)})
		}
		_, err := p.Upsert(ctx, request)
		return err
	})

	<-time.After(after)
	s.cutAt, s.snapshot, s.erasure = time.Now(), max(s.snapshot, snapshot.Load()), max(s.erasure, erasure.Load())
	if quitsFirst {
		_ = p.end(syscall.SIGQUIT)
	}
	s.cut()
	_ = p.end(syscall.SIGKILL)
	wg.Wait()
	s.powerOn()
	if !quitsFirst {
		return ""
	}
	return p.log.String()
}
