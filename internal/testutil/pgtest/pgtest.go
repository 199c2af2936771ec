// Package pgtest starts a real PostgreSQL for a test, on loopback. It needs PostgreSQL's programs.
package pgtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// T is the part of testing.TB that a Server needs.
type T interface {
	Fatal(args ...any)
	Cleanup(func())
}

// User is the superuser. It needs no password.
const User = "postgres"

// Program returns the path of one of PostgreSQL's programs, such as pgbench. They are beside initdb, which is in the
// folder SCD_TEST_POSTGRES_BIN, on the PATH, or where Debian puts it.
func Program(t T, name string) string {
	if dir := os.Getenv("SCD_TEST_POSTGRES_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if onPath, err := exec.LookPath("initdb"); err == nil {
		found = append(found, onPath)
	}
	if len(found) == 0 {
		t.Fatal("this needs PostgreSQL: install it, or put the folder that has initdb on the PATH")
	}
	initdb, err := filepath.EvalSymlinks(found[len(found)-1])
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(initdb), name)
}

// A Server is a PostgreSQL with its own folder and port.
type Server struct {
	// Address is the host and port.
	Address string
	// Dir is the data folder.
	Dir string

	t         T
	settings  []string
	cmd       *exec.Cmd
	exited    chan struct{}
	databases atomic.Int32
}

var defaults = []string{
	"listen_addresses=127.0.0.1", "unix_socket_directories=", "wal_level=logical", "track_commit_timestamp=on",
	"max_replication_slots=64", "max_wal_senders=64", "shared_buffers=32MB",
	// A test kills processes, never the machine. Memory that is a file in Dir goes with it.
	"fsync=off", "dynamic_shared_memory_type=mmap",
}

// Start returns a running server, which is removed when the test ends. Settings, as name=value, override the defaults.
func Start(t T, settings ...string) *Server {
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Dir: dir, t: t, settings: slices.Concat(defaults, settings)}
	t.Cleanup(func() {
		s.StopImmediately()
		_ = os.RemoveAll(dir)
	})
	if os.Geteuid() == 0 {
		s.check(os.Chown(dir, nobody, nobody))
	}
	initdb := s.command("initdb", "--no-sync", "--auth=trust", "--username="+User, "--locale=C", "--encoding=UTF8")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatal("initdb: ", err, "\n", string(out))
	}
	free, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	s.check(err)
	s.Address = free.Addr().String()
	s.check(free.Close())
	s.Start()
	return s
}

func (s *Server) check(err error) {
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), Program(s.t, name), append(args, "-D", s.Dir)...)
	cmd.SysProcAttr, cmd.Dir = attributes(), s.Dir
	return cmd
}

// Start starts a server that has been stopped, on the same port, and waits until it has recovered. Settings are added
// to the earlier ones.
func (s *Server) Start(settings ...string) {
	s.settings = append(s.settings, settings...)
	_, port, _ := net.SplitHostPort(s.Address)
	args := []string{"-p", port}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.Dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	s.check(err)
	defer log.Close()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		// It exits at once while the processes of a killed server are still there.
		if !s.isRunning() {
			cmd, exited := s.command("postgres", args...), make(chan struct{})
			cmd.Stderr = log
			s.check(cmd.Start())
			s.cmd, s.exited = cmd, exited
			go func() {
				_ = cmd.Wait()
				close(exited)
			}()
		}
		err = Exec(s.URL("postgres"), "")
		if err == nil {
			return
		}
	}
	s.t.Fatal("PostgreSQL has not started: ", err, "\n", s.Log())
}

func (s *Server) isRunning() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.cmd != nil
	}
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.Dir, "log"))
	return string(text)
}

// Stop shuts down cleanly, in PostgreSQL's fast mode. That waits for a client of the log to confirm what it was sent.
func (s *Server) Stop() { s.signal(syscall.SIGINT) }

// StopImmediately shuts down without a checkpoint, so the next start is a recovery.
func (s *Server) StopImmediately() { s.signal(syscall.SIGQUIT) }

// Kill ends the server and all its processes with SIGKILL.
func (s *Server) Kill() {
	if s.isRunning() {
		killChildren(s.cmd.Process)
	}
	s.signal(syscall.SIGKILL)
}

func (s *Server) signal(signal os.Signal) {
	if s.isRunning() {
		_ = s.cmd.Process.Signal(signal)
		<-s.exited
	}
}

// URL returns that of a database, for the superuser.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", User, s.Address, database)
}

// NewDatabase creates an empty database, runs statements in it, and returns its URL. Parallel tests may call it.
func (s *Server) NewDatabase(t T, statements ...string) string {
	name := "db" + strconv.Itoa(int(s.databases.Add(1)))
	err := Exec(s.URL("postgres"), "CREATE DATABASE "+name)
	if err == nil {
		err = Exec(s.URL(name), statements...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return s.URL(name)
}

// Exec runs statements on a connection of their own. Each text is one transaction, and may have several statements.
func Exec(url string, statements ...string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}
