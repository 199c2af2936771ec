//go:build cgo && linux

package main

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/codec"
)

const dimension = "customers"

// A service is scd in a process of its own, with default settings but for its flags.
type service struct {
	scdv1.DimensionServiceClient
	dir  string
	cmd  *exec.Cmd
	conn *grpc.ClientConn
	http string
	// streams has one for each client that has made a lookup, as PostgreSQL has a connection for each.
	streams [maxClients]grpc.BidiStreamingClient[scdv1.LookupRequest, scdv1.LookupResponse]
	// peakMemory must be called once, before the process ends.
	peakMemory func() float64
	peak       float64 // over every start
}

func newService(flags ...string) *service {
	s := &service{dir: here.TempDir()}
	s.start(flags...)
	s.define(dimension)
	return s
}

// define makes a dimension with the workload's columns.
func (s *service) define(name string) {
	must(s.ApplyDimension(ctx, &scdv1.ApplyDimensionRequest{Dimension: name, Definition: definition()}))
}

func definition() *scdv1.Definition {
	d := &scdv1.Definition{Key: []string{"id"}, Columns: []*scdv1.Column{{Name: "id", Type: "int"}}}
	for _, c := range columns {
		d.Columns = append(d.Columns, &scdv1.Column{Name: c.name, Type: c.scd})
	}
	return d
}

// start returns once the server is ready.
func (s *service) start(flags ...string) {
	s.cmd = exec.CommandContext(ctx, *binary, append([]string{
		"serve", "--data", s.dir, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json",
	}, flags...)...)
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log := bufio.NewReader(must(s.cmd.StderrPipe()))
	check(s.cmd.Start())
	pid := s.cmd.Process.Pid
	s.peakMemory = watchPeak(func() float64 { return anonymousBytes(pid) })
	var entry struct{ Msg, GRPC, HTTP string }
	for entry.Msg != "serving" {
		if line := must(log.ReadBytes('\n')); json.Unmarshal(line, &entry) != nil {
			here.Fatal(string(line))
		}
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	s.http = entry.HTTP
	s.dial(entry.GRPC)
}

func (s *service) dial(address string) {
	s.conn = must(grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec.Codec{})),
		grpc.WithStaticStreamWindowSize(4<<20), grpc.WithStaticConnWindowSize(16<<20),
	))
	s.DimensionServiceClient = scdv1.NewDimensionServiceClient(s.conn)
	clear(s.streams[:])
}

func (s *service) address() string { return s.conn.Target() }

func (s *service) resume() (pause func()) {
	check(s.cmd.Process.Signal(syscall.SIGCONT))
	return func() { check(s.cmd.Process.Signal(syscall.SIGSTOP)) }
}

func (s *service) kill() { s.end(syscall.SIGKILL) }

func (s *service) end(signal syscall.Signal) {
	s.peak = max(s.peak, s.peakMemory())
	check(s.conn.Close())
	check(s.cmd.Process.Signal(signal))
	if err := s.cmd.Wait(); signal != syscall.SIGKILL {
		check(err)
	}
}

// stop ends the server gracefully, and returns the disk space that its folder takes.
func (s *service) stop() (bytes float64) {
	s.end(syscall.SIGTERM)
	return folderBytes(s.dir)
}

func folderBytes(dir string) (bytes float64) {
	check(filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		bytes += 512 * float64(must(entry.Info()).Sys().(*syscall.Stat_t).Blocks)
		return err
	}))
	return bytes
}

// watchPeak takes samples until the function that it returns is called for the highest.
func watchPeak(sample func() float64) func() float64 {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		for peak := 0.0; ; {
			peak = max(peak, sample())
			select {
			case <-stop:
				result <- peak
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() float64 {
		close(stop)
		return <-result
	}
}

// anonymousBytes returns a process's heap, stacks and caches. It has none once it has ended.
func anonymousBytes(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, found := strings.Cut(string(status), "RssAnon:")
	if !found {
		return 0
	}
	var kB float64
	must(fmt.Sscan(rest, &kB))
	return kB * 1024
}

func (s *service) load(rows []row) {
	for some := range slices.Chunk(rows, batchSize) {
		s.batch(some)
	}
}

// loadKeys loads a row for each of the workload's keys, without holding them all in memory.
func (s *service) loadKeys(w *workload) {
	for first := 0; first < w.keys; first += batchSize {
		s.batch(w.rows(first, batchSize))
	}
}

func (s *service) batch(changes []row) { s.batchTo(dimension, changes) }

func (s *service) batchTo(name string, changes []row) {
	request := &scdv1.UpsertRequest{
		Dimension: name, RequestId: rand.Text(), Columns: columnNames, Changes: make([]*scdv1.Change, len(changes)),
	}
	for i := range changes {
		request.Changes[i] = changes[i].change()
	}
	must(s.Upsert(ctx, request))
}

// batchFrom sends the changes by column, as PostgreSQL gets them.
func (s *service) batchFrom(_ int, changes []row) {
	table := tableOf(changes)
	table.Times = make([]int64, len(changes))
	for i := range changes {
		table.Times[i] = changes[i].from.UnixMicro()
	}
	must(s.Upsert(ctx,
		&scdv1.UpsertRequest{Dimension: dimension, RequestId: rand.Text(), Columns: columnNames, Table: table}))
}

// settle waits until the server has been idle for two seconds, or at most five minutes.
func (s *service) settle() {
	const step = 250 * time.Millisecond
	for quiet, steps, was := 0, 0, s.ticks(); quiet < 8 && steps < 1200; steps++ {
		time.Sleep(step)
		now := s.ticks()
		quiet++
		if now-was > 2 {
			quiet = 0
		}
		was = now
	}
	syscall.Sync()
}

// ticks returns the server's processor time so far, in hundredths of a second.
func (s *service) ticks() int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.cmd.Process.Pid)))), ") ")
	fields := strings.Fields(rest)
	return must(strconv.Atoi(fields[11])) + must(strconv.Atoi(fields[12]))
}

func (s *service) single(_ int, r *row) {
	c := r.change()
	request := &scdv1.UpsertRequest{
		Dimension: dimension, RequestId: rand.Text(), Columns: make([]string, len(c.GetValues())),
		Changes: []*scdv1.Change{c},
	}
	for i, column := range c.GetColumnIndexes() {
		request.Columns[i] = columnNames[column]
	}
	c.ColumnIndexes = nil
	must(s.Upsert(ctx, request))
}

// lookup waits for each answer before it returns, so a stream never has two requests under way.
func (s *service) lookup(client int, p probe, found *digest) {
	if s.streams[client] == nil {
		s.streams[client] = must(s.LookupStream(ctx))
	}
	stream, lookups := s.streams[client], []*scdv1.Lookup{{Key: key(p.id), AsOf: timestamppb.New(p.at)}}
	check(stream.Send(&scdv1.LookupRequest{Dimension: dimension, Lookups: lookups}))
	found.add(rowOf(must(stream.Recv()).GetResults()[0].GetRow()))
}

func (s *service) get(_ int, p probe, found *digest) {
	found.add(rowOf(must(s.Get(ctx,
		&scdv1.GetRequest{Dimension: dimension, Key: key(p.id), AsOf: timestamppb.New(p.at)})).GetRow()))
}

func (s *service) lookups(_ int, probes []probe, found *digest) {
	ids, times := make([]int64, len(probes)), make([]int64, len(probes))
	for i, p := range probes {
		ids[i], times[i] = p.id, p.at.UnixMicro()
	}
	table := &scdv1.InputTable{Count: uint32(len(ids)), Values: []*scdv1.Vector{{Type: "int", Ints: ids}}, Times: times}
	t := must(s.Lookup(ctx, &scdv1.LookupRequest{Dimension: dimension, ByColumn: true, Table: table})).GetTable()
	for i, v := 0, t.GetValues(); i < len(t.GetFound()); i++ {
		r := row{
			id: v[0].Ints[i], from: time.UnixMicro(t.ValidFrom[i]), name: v[1].Strings[i],
			email: v[2].Strings[i], street: v[3].Strings[i],
			visits: v[4].Ints[i], cents: cents(v[5].Strings[i]), score: v[6].Floats[i], seen: time.UnixMicro(v[7].Ints[i]),
			tier: v[8].Strings[i], active: v[9].Ints[i] == 1, born: time.Unix(v[10].Ints[i]*24*60*60, 0),
		}
		if to := time.UnixMicro(t.ValidTo[i]); to.UTC().Year() < 10000 {
			r.to = to
		}
		found.add(&r)
	}
}

func (s *service) dump(current, history *digest) {
	for token, more := "", true; more; more = token != "" {
		page := must(s.Scan(ctx, &scdv1.ScanRequest{Dimension: dimension, PageSize: 5000, PageToken: token}))
		for _, version := range page.GetRows() {
			current.add(rowOf(version))
		}
		token = page.GetNextPageToken()
	}
	for token, more := "", true; more; more = token != "" {
		page := must(s.History(ctx, &scdv1.HistoryRequest{Dimension: dimension, PageSize: 5000, PageToken: token}))
		for _, version := range page.GetVersions() {
			history.add(rowOf(version))
		}
		token = page.GetNextPageToken()
	}
}
