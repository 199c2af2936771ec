//go:build cgo && linux

package main

import (
	"fmt"
	"os"
	"strings"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// erasures erases the keys of a dimension of ten, beside one of the usual size and beside one of ten times that.
// The neighbour takes changes all over its keys before each erasure.
func erasures() {
	usual, tenfold := erasuresBeside("100k_keys", scaled(100_000)), erasuresBeside("1m_keys", scaled(1_000_000))
	note(targets, "erasure_time_growth", tenfold[0]/usual[0])
	note(targets, "erasure_bytes_growth", tenfold[1]/usual[1])
}

// erasuresBeside returns the median seconds and bytes written.
func erasuresBeside(name string, keys int) [2]float64 {
	const small = "small"
	w, s := newWorkload(keys, false), newService()
	defer s.kill()
	s.define(small)
	s.batchTo(small, w.rows(0, 10))
	s.loadKeys(w)
	s.stop() // so that the keys are in Badger's tables, and not only in the journal
	s.start()
	var took, written []float64
	for id := range int64(9) {
		s.batch(w.changes(batchSize))
		before, request := s.bytesWritten(), &scdv1.EraseRequest{Dimension: small, Keys: []*scdv1.Key{{Parts: key(id)}}}
		took = append(took, seconds(func() { must(s.Erase(ctx, request)) }))
		written = append(written, s.bytesWritten()-before)
	}
	// The worst case: the neighbour's last flush has yet to be compacted.
	ingestFrom(s, 2, w.changes(keys))
	s.settle()
	request := &scdv1.EraseRequest{Dimension: small, Keys: []*scdv1.Key{{Parts: key(9)}}}
	note(measured, "erasure_after_a_load_of_"+name+"_s", seconds(func() { must(s.Erase(ctx, request)) }))
	note(measured, "erasure_beside_"+name+"_s", median(took))
	note(measured, "erasure_beside_"+name+"_mb", median(written)/1e6)
	return [2]float64{median(took), median(written)}
}

// bytesWritten counts what the server has given the disk to write so far.
func (s *service) bytesWritten() (bytes float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", s.cmd.Process.Pid)))), "\nwrite_bytes:")
	must(fmt.Sscan(rest, &bytes))
	return bytes
}
