//go:build cgo && linux

package main

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// busy derives a large history again while producers wait for it, and times the calls that should not notice.
// The impatient producers time out and retry. The patient ones never do, and are more than the server has room for.
func busy() {
	busyWith("impatient_", 200, 100*time.Millisecond)
	busyWith("patient_", 6000, time.Hour)
}

func busyWith(prefix string, producers int, timeout time.Duration) {
	w, s := newWorkload(scaled(600_000), false), newService()
	defer s.end(syscall.SIGKILL)
	other := &scdv1.Definition{Key: []string{"id"}, Columns: []*scdv1.Column{{Name: "id", Type: "int"}}}
	must(s.ApplyDimension(ctx, &scdv1.ApplyDimensionRequest{Dimension: "other", Definition: other}))
	upsert := func(ctx context.Context, dimension string) error {
		changes := []*scdv1.Change{{Values: key(-1)}}
		_, err := s.Upsert(ctx, &scdv1.UpsertRequest{Dimension: dimension, Columns: []string{"id"}, Changes: changes})
		return err
	}
	get := func(dimension string) error {
		_, err := s.Get(ctx, &scdv1.GetRequest{Dimension: dimension, Key: key(-1)})
		return err
	}
	s.loadKeys(w)
	altered := &scdv1.ApplyDimensionRequest{Dimension: dimension, Definition: definition(), AllowDrop: true}
	altered.Definition.Columns[1].Scd = new(int32(3))
	check(upsert(ctx, dimension))
	check(upsert(ctx, "other"))

	altering, done := context.WithCancel(ctx)
	var wg sync.WaitGroup
	var alterSeconds float64
	wg.Go(func() {
		defer done()
		alterSeconds = seconds(func() { must(s.ApplyDimension(ctx, altered)) })
	})
	time.Sleep(100 * time.Millisecond) // for it to get the lock
	for range producers {
		wg.Go(func() {
			for altering.Err() == nil {
				next := time.After(min(timeout, time.Second))
				attempt, cancel := context.WithTimeout(altering, timeout)
				_ = upsert(attempt, dimension)
				cancel()
				<-next
			}
		})
	}
	health := grpc_health_v1.NewHealthClient(s.conn)
	bystanders := []*bystander{
		{name: "get_other", call: func() error { return get("other") }},
		{name: "upsert_other", call: func() error { return upsert(ctx, "other") }},
		{name: "get_same", call: func() error { return get(dimension) }},
		{name: "health", call: func() error {
			_, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
			return err
		}},
	}
	for _, b := range bystanders {
		wg.Go(func() { b.run(altering) })
	}
	wg.Wait()
	note(measured, prefix+"alter_s", alterSeconds)
	for _, b := range bystanders {
		slices.Sort(b.took)
		note(targets, prefix+b.name+"_refused_percent", 100*float64(b.refused)/float64(len(b.took)))
		note(measured, prefix+b.name+"_p50_ms", b.took[len(b.took)/2].Seconds()*1000)
		note(measured, prefix+b.name+"_max_ms", b.took[len(b.took)-1].Seconds()*1000)
	}
}

// A bystander repeats a call that has nothing to wait for.
type bystander struct {
	name    string
	call    func() error
	took    []time.Duration
	refused int
}

// run calls at least once, since a small one may have ended already.
func (b *bystander) run(ctx context.Context) {
	for len(b.took) == 0 || ctx.Err() == nil {
		start := time.Now()
		if b.call() != nil {
			b.refused++
		}
		b.took = append(b.took, time.Since(start))
		time.Sleep(50 * time.Millisecond)
	}
}
