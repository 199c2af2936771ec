package server

import (
	"context"
	"log/slog"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/replicate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a server on loopback, and returns a gRPC connection and the HTTP address.
func start(t *testing.T, targets ...replicate.Target) (*grpc.ClientConn, string) {
	store, err := badgerstore.Open(t.TempDir(), badgerstore.Options{})
	must(t, err)
	e, err := engine.Open(t.Context(), store, engine.Options{})
	must(t, err)
	r, err := replicate.New(t.Context(), e, slog.New(slog.DiscardHandler), targets...)
	must(t, err)
	s, err := New(e, r, Options{})
	must(t, err)
	var listeners [2]net.Listener
	for i := range listeners {
		listeners[i], err = new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
	}
	served := make(chan error)
	go func() { served <- s.Serve(listeners[0], listeners[1]) }()
	conn, err := grpc.NewClient(listeners[0].Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() {
		must(t, conn.Close())
		s.Stop(context.Background())
		must(t, <-served)
		e.Close()
		must(t, store.Close())
	})
	return conn, "http://" + listeners[1].Addr().String()
}
