package client_test

import (
	"context"
	"testing"

	"github.com/scd/scd/client"
	"github.com/scd/scd/server"
)

func TestLookupStreamOutlivesFailures(t *testing.T) {
	first, stop := serve(server.Options{})
	t.Cleanup(stop)
	wire := &cable{to: first}
	direct, name := items(t, client.Options{})
	_, err := direct.Upsert(t.Context(), item{1, "a"})
	must(t, err)
	stream := open[item](t, connect(t, wire.options()), name).LookupStream()
	defer stream.Close()
	for _, before := range []func(){
		func() {},
		wire.cut,
		func() {
			_, err := stream.Lookup(t.Context(), client.Lookup{Key: client.Key{1, 2}})
			fails(t, err, client.ErrInvalidRequest, "key")
		},
		func() {
			wire.plug(address)
			stop() // which must not wait for the open stream
		},
	} {
		before()
		ctx, cancel := context.WithCancel(t.Context())
		found, err := stream.Lookup(ctx, client.Lookup{Key: client.Key{1}}, client.Lookup{Key: client.Key{2}})
		cancel()
		must(t, err)
		equal(t, found[0].Row, item{1, "a"})
		equal(t, found[1], nil)
	}
}
