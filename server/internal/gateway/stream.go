package gateway

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
)

// A Stream is the handler's end of a call over HTTP. Its one request has already been counted against the budget.
type Stream struct {
	grpc.ServerStream
	Credentials auth.Credentials
	Header      http.Header
	// Abort ends the call with a status.
	Abort context.CancelCauseFunc
	// AnswerClaim is released once the answer has been written, which is after the call has ended.
	AnswerClaim *admission.Claim

	query     url.Values
	condition string // the revision that the headers ask for
	bodyClaim *admission.Claim
}

// streamKey finds a request's Stream in the context that grpc-gateway passes on.
type streamKey struct{}

// A localConn is the grpc.ClientConnInterface that grpc-gateway calls. It passes messages on without encoding them.
type localConn func(method string, stream *Stream) error

func (c localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	s := ctx.Value(streamKey{}).(*Stream)
	err := c.run(ctx, method, request, func(_ context.Context, answer any) error {
		share(reply, answer)
		return nil
	})
	s.bodyClaim.Release() // because the answer may be slow to leave
	s.bodyClaim = nil
	return err
}

func (c localConn) NewStream(
	ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return &clientEnd{conn: c, ctx: ctx, method: method, answers: make(chan any)}, nil
}

// run completes the request from the query and the headers, and returns when the call has ended.
func (c localConn) run(ctx context.Context, method string, request any, send func(context.Context, any) error) error {
	s := ctx.Value(streamKey{}).(*Stream)
	err := apijson.ParseQuery(s.query, request.(proto.Message))
	if err == nil && s.condition != "" {
		err = setCondition(request, s.condition)
	}
	if err != nil {
		return apierror.Status(refusal.InvalidRequest, err.Error())
	}
	setArrow(request, s.Header)
	ctx, s.Abort = context.WithCancelCause(ctx)
	defer s.Abort(nil)
	s.ServerStream = &handlerEnd{ctx, request, send}
	err = c(method, s)
	if _, aborted := status.FromError(context.Cause(ctx)); err != nil && ctx.Err() != nil && aborted {
		return context.Cause(ctx)
	}
	return err
}

// share gives one message the fields of another, without copying what they point to.
func share(to, from any) {
	target := to.(proto.Message).ProtoReflect()
	for fd, value := range from.(proto.Message).ProtoReflect().Range {
		target.Set(fd, value)
	}
}

// A handlerEnd implements grpc.ServerStream.
type handlerEnd struct {
	ctx     context.Context //nolint:containedctx // a stream has one
	request any
	send    func(context.Context, any) error
}

func (h *handlerEnd) Context() context.Context   { return h.ctx }
func (h *handlerEnd) SendMsg(answer any) error   { return h.send(h.ctx, answer) }
func (*handlerEnd) SetHeader(metadata.MD) error  { return nil }
func (*handlerEnd) SendHeader(metadata.MD) error { return nil }
func (*handlerEnd) SetTrailer(metadata.MD)       {}

// RecvMsg hands the request over, so that the handler can free the parts that it is done with.
func (h *handlerEnd) RecvMsg(into any) error {
	share(into, h.request)
	proto.Reset(h.request.(proto.Message))
	return nil
}

// A clientEnd implements grpc.ClientStream for a call with one request and many answers.
type clientEnd struct {
	conn   localConn
	ctx    context.Context //nolint:containedctx // a stream has one
	method string
	// answers is closed when the handler has returned err.
	answers chan any
	err     error
	first   any
}

func (s *clientEnd) Context() context.Context { return s.ctx }
func (*clientEnd) CloseSend() error           { return nil }
func (*clientEnd) Trailer() metadata.MD       { return nil }

// SendMsg starts the handler.
func (s *clientEnd) SendMsg(request any) error {
	go func() {
		defer close(s.answers)
		s.err = s.conn.run(s.ctx, s.method, request, func(ctx context.Context, answer any) error {
			select {
			case s.answers <- answer:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	return nil
}

// Header waits for the first answer, so that a refusal gets its HTTP status.
func (s *clientEnd) Header() (metadata.MD, error) {
	s.first = <-s.answers
	if s.first == nil {
		return nil, s.err
	}
	return metadata.MD{}, nil
}

func (s *clientEnd) RecvMsg(into any) error {
	answer := s.first
	s.first = nil
	if answer == nil {
		answer = <-s.answers
	}
	if answer == nil {
		return cmp.Or(s.err, io.EOF)
	}
	share(into, answer)
	return nil
}
