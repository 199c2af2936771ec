//go:build cgo && linux

package test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/slow"
)

// smallDisk mounts a tmpfs in a namespace of its own, which ends with the test.
func smallDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	holder := exec.CommandContext(t.Context(), "unshare", "-rm", "sh", "-c",
		`mount -t tmpfs -o size="$1" tmpfs "$0" && echo && exec cat`, dir, size)
	_, err := holder.StdinPipe()
	must(t, err)
	out, err := holder.StdoutPipe()
	must(t, err)
	err = holder.Start()
	if err == nil {
		t.Cleanup(func() { _ = holder.Wait() })
		_, err = bufio.NewReader(out).ReadString('\n')
	}
	if err != nil {
		t.Skip("no file system can be mounted here:", err)
	}
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

// fill takes every free byte, as another program might.
func fill(t *testing.T, path string) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer f.Close()
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(zeros)
	}
}

func TestSlowAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	slow.SkipUnlessAsked(t)
	disk := smallDisk(t, "200m")
	junk, serve := filepath.Join(disk, "junk"),
		[]string{"serve", "--data", filepath.Join(disk, "data"), "--memory", "256MiB"}
	must(t, os.WriteFile(junk, make([]byte, 50<<20), 0o600))
	p, written := start(t, serve...), 0
	p.define("id", "text")
	write := func(size int64) error {
		var text strings.Builder
		for text.Len() < int(size) {
			text.WriteString(rand.Text())
		}
		_, err := p.Upsert(t.Context(),
			&scdv1.UpsertRequest{Dimension: "d", Columns: []string{"id", "text"}, Changes: []*scdv1.Change{
				{Values: texts(fmt.Sprint(written), text.String())},
			}})
		if err == nil {
			written++
		}
		return err
	}
	expectFull := func(err error) {
		t.Helper()
		if st := status.Convert(err); st.Code() != codes.Unavailable || !strings.Contains(st.Message(), "disk is too full") ||
			len(st.Details()) != 2 {
			t.Fatal(err)
		} else if n := len(p.history()); n != written {
			t.Fatal(n, "versions of", written)
		}
	}
	var err error
	for err == nil { // by its own writes
		err = write(200 << 10)
	}
	expectFull(err)
	if written < 100 {
		t.Fatal("it was full after", written)
	}

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		fill(t, junk)
		expectFull(write(1))
		if got := fmt.Sprint(p.status("/readyz"), p.status("/readyz?for=reads"), p.status("/healthz")); got != "503 200 200" {
			t.Error(got)
		}
		if err := p.end(signal); signal == syscall.SIGTERM {
			must(t, err)
		}
		p = start(t, serve...)
		expectFull(write(1))
	}
	fill(t, junk)
	backup := filepath.Join(t.TempDir(), "backup")
	run(t, "backup", backup, "--server", p.grpc)

	must(t, os.Remove(junk))
	must(t, write(200<<10))
	if p.status("/readyz") != 200 {
		t.Error("it is not ready")
	}
	run(t, "check", "--server", p.grpc)
	must(t, p.end(syscall.SIGTERM))
	if n := len(start(t, serve...).history()); n != written {
		t.Fatal(n, "versions of", written)
	}
}
