//go:build cgo && linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// overload sends far more at once than a small memory budget holds, over each protocol. The store's memtables and
// cache are full by then, and it keeps a backup. The clients try again until a dozen requests have passed.
func overload() {
	const budget = 512 << 20
	changes := newWorkload(0, false).rows(0, scaled(60_000))
	request := &scdv1.UpsertRequest{Columns: columnNames}
	for i := range changes {
		request.Changes = append(request.Changes, changes[i].change())
	}
	encoded, body := must(request.MarshalVT()), jsonOf(changes)
	for name, send := range map[string]func(*service) (accepted bool){
		"grpc": func(s *service) bool {
			request := &scdv1.UpsertRequest{Dimension: dimension}
			request.ProtoReflect().SetUnknown(encoded)
			_, err := s.Upsert(ctx, request)
			if status.Code(err) != codes.ResourceExhausted {
				check(err)
			}
			return err == nil
		},
		"http": func(s *service) bool {
			response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost,
				s.upsertURL(), bytes.NewReader(body))))
			check(err)
			defer response.Body.Close()
			if answer := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK &&
				response.StatusCode != http.StatusTooManyRequests {
				here.Fatal(string(answer))
			}
			return response.StatusCode == http.StatusOK
		},
	} {
		s := newService("--memory", fmt.Sprint(budget), "--backup-to", here.TempDir())
		w := newWorkload(scaled(1_000_000), false)
		ingestFrom(s, 4, w.rows(0, w.keys))
		var accepted atomic.Int64
		took := seconds(func() {
			measure(100, 100, func(int, int) {
				for try := 0; try < 600 && accepted.Load() < 12; try++ {
					if send(s) {
						accepted.Add(1)
					} else {
						time.Sleep(time.Second)
					}
				}
			})
		})
		s.end(syscall.SIGKILL)
		note(measured, "overload_"+name+"_accepted_per_s", float64(accepted.Load())/took)
		note(targets, "overload_"+name+"_peak_of_budget", s.peak/budget)
	}
}
