package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// A LookupStream makes lookups over one stream that stays open, which spares each the cost of a call.
// It is for one goroutine at a time, and must be closed.
type LookupStream[T any] struct {
	dimension *Dimension[T]
	stream    grpc.BidiStreamingClient[scdv1.LookupRequest, scdv1.LookupResponse] // nil while none is open
	cancel    context.CancelFunc
}

// LookupStream returns a stream that opens with its first lookup, and again after any failure.
func (d *Dimension[T]) LookupStream() *LookupStream[T] {
	return &LookupStream[T]{dimension: d, cancel: func() {}}
}

// Lookup is [Dimension.Lookup].
func (s *LookupStream[T]) Lookup(ctx context.Context, lookups ...Lookup) ([]*Version[T], error) {
	return s.dimension.lookup(ctx, s.exchange, lookups)
}

// Close ends the stream.
func (s *LookupStream[T]) Close() {
	s.cancel()
	s.stream = nil
}

func (s *LookupStream[T]) exchange(
	ctx context.Context, request *scdv1.LookupRequest, _ ...grpc.CallOption,
) (_ *scdv1.LookupResponse, err error) {
	var life context.Context
	if s.stream == nil { // it outlives this lookup
		life, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	stop := context.AfterFunc(ctx, s.cancel)
	defer func() {
		if !stop() || err != nil {
			s.Close()
		}
	}()
	if s.stream == nil {
		s.stream, err = s.dimension.client.rpc.LookupStream(life)
		if err != nil {
			return nil, err
		}
	}
	if err := s.stream.Send(request); err != nil && !errors.Is(err, io.EOF) { // Recv has the cause of an EOF
		return nil, err
	}
	return s.stream.Recv()
}
