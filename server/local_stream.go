package server

import (
	"cmp"
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A localStream is the gateway's end of a call with one request and a stream of answers.
type localStream struct {
	conn    *localConn
	ctx     context.Context //nolint:containedctx // a stream has one
	method  string
	request any
	// answers is closed when the handler has returned err.
	answers chan any
	err     error
	first   any
}

// NewStream implements grpc.ClientConnInterface.
func (c *localConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &localStream{conn: c, ctx: ctx, method: method, answers: make(chan any)}, nil
}

func (s *localStream) Context() context.Context { return s.ctx }
func (*localStream) CloseSend() error           { return nil }
func (*localStream) Trailer() metadata.MD       { return nil }

// SendMsg starts the handler.
func (s *localStream) SendMsg(request any) error {
	if err := addQuery(s.ctx, request); err != nil {
		return err
	}
	s.request = request
	go func() {
		defer close(s.answers)
		m, info := s.conn.methods[s.method], &grpc.StreamServerInfo{FullMethod: s.method, IsServerStream: true}
		s.err = s.conn.interceptStream(m.service, handlerEnd{s}, info, m.stream)
	}()
	return nil
}

// Header waits for the first answer, so that a refusal gets its HTTP status.
func (s *localStream) Header() (metadata.MD, error) {
	if s.first = <-s.answers; s.first == nil {
		return nil, s.err
	}
	return metadata.MD{}, nil
}

func (s *localStream) RecvMsg(into any) error {
	answer := s.first
	if s.first = nil; answer == nil {
		answer = <-s.answers
	}
	if answer == nil {
		return cmp.Or(s.err, io.EOF)
	}
	share(into, answer)
	return nil
}

// A handlerEnd implements grpc.ServerStream.
type handlerEnd struct{ stream *localStream }

func (h handlerEnd) Context() context.Context   { return h.stream.ctx }
func (handlerEnd) SetHeader(metadata.MD) error  { return nil }
func (handlerEnd) SendHeader(metadata.MD) error { return nil }
func (handlerEnd) SetTrailer(metadata.MD)       {}

func (h handlerEnd) RecvMsg(into any) error {
	share(into, h.stream.request)
	return nil
}

func (h handlerEnd) SendMsg(answer any) error {
	select {
	case h.stream.answers <- answer:
		return nil
	case <-h.stream.ctx.Done():
		return h.stream.ctx.Err()
	}
}
