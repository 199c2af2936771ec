//go:build cgo && linux

package main

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/scd/scd/internal/apijson"
)

// calls holds the ways to call against each other: HTTP and gRPC, by row and by column, unary and on a stream.
func calls() {
	w, s := newWorkload(scaled(500_000), false), newService()
	defer s.end(syscall.SIGKILL)
	s.load(w.rows(0, w.keys))
	health, count := grpc_health_v1.NewHealthClient(s.conn), scaled(50_000)
	var found digest
	for range *rounds {
		overGRPC := ingest(s, w.changes(scaled(200_000)))
		overHTTP := inBatches(1, w.changes(scaled(200_000)), func(_ int, some []row) { s.post(some) })
		note(measured, "grpc_batch_ingest_per_s", overGRPC)
		note(measured, "http_batch_ingest_per_s", overHTTP)
		note(targets, "http_of_grpc", overHTTP/overGRPC)
		byRow := inBatches(4, w.changes(scaled(200_000)), func(_ int, some []row) { s.batch(some) })
		note(targets, "by_row_of_by_column", byRow/inBatches(4, w.changes(scaled(200_000)), s.batchFrom))

		changes, probes := w.changes(count), w.probes(count)
		empty := measure(clients, count, func(int, int) { must(health.Check(ctx, &grpc_health_v1.HealthCheckRequest{})) })
		get := measure(clients, count, func(client, i int) { s.get(client, probes[i], &found) })
		probes = w.probes(count)
		streamed := measure(clients, count, func(client, i int) { s.lookup(client, probes[i], &found) })
		upsert := measure(clients, count, func(client, i int) { s.single(client, &changes[i]) })
		empty.note("empty_call")
		get.note("get")
		upsert.note("upsert")
		note(targets, "get_of_empty_call", get.perSecond/empty.perSecond)
		note(targets, "get_of_stream", get.perSecond/streamed.perSecond)
		note(targets, "upsert_of_empty_call", upsert.perSecond/empty.perSecond)
	}
}

func jsonOf(changes []row) []byte {
	b := []byte(`{"request_id":"` + rand.Text() + `","changes":[`)
	for i := range changes {
		r := &changes[i]
		b = r.from.AppendFormat(append(b, `{"time":"`...), time.RFC3339Nano)
		b = strconv.AppendInt(append(b, `","values":{"id":`...), r.id, 10)
		for column, c := range columns {
			if r.has(column) {
				b = apijson.AppendValue(append(append(append(b, `,"`...), c.name...), `":`...), r.value(column))
			}
		}
		b = append(b, "}},"...)
	}
	return append(b[:len(b)-1], "]}"...)
}

func (s *service) upsertURL() string {
	return "http://" + s.http + "/v1/dimensions/" + dimension + ":upsert"
}

// post sends a batch as JSON.
func (s *service) post(changes []row) {
	response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, s.upsertURL(),
		bytes.NewReader(jsonOf(changes)))))
	check(err)
	defer response.Body.Close()
	if answer := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK {
		here.Fatal(string(answer))
	}
}

// deep holds a key with 100,000 versions against ordinary keys, one call at a time.
func deep() {
	w, s := newWorkload(scaled(100_000), false), newService()
	defer s.stop()
	s.load(w.rows(0, w.keys+1))
	s.load(w.changes(2 * w.keys))
	deepKey, count := int64(w.keys), scaled(5000)
	// appends returns changes that are all in order, for ordinary keys or the deep one.
	appends := func(count int, deep bool) []row {
		changes := w.changes(count)
		for i := range changes {
			changes[i].from = epoch.Add(time.Duration(w.made-int64(count-1-i)) * time.Second)
			if deep {
				changes[i].id = deepKey
			}
		}
		return changes
	}
	start := w.made
	s.load(appends(scaled(100_000), true))
	s.stop() // so that the history is read from Badger
	s.start()
	var found digest
	for range *rounds {
		var appended, read [2]float64
		for i, deep := range []bool{false, true} {
			changes, probes := appends(count, deep), w.probes(count)
			for j := 0; deep && j < count; j++ {
				probes[j] = probe{deepKey, epoch.Add(time.Duration(start+w.Int64N(int64(scaled(100_000)))) * time.Second)}
			}
			appended[i] = measure(1, count, func(_, j int) { s.single(0, &changes[j]) }).perSecond
			read[i] = measure(1, count, func(_, j int) { s.lookup(0, probes[j], &found) }).perSecond
		}
		note(targets, "deep_key_append_cost", appended[0]/appended[1])
		note(targets, "deep_key_as_of_cost", read[0]/read[1])
	}
}
