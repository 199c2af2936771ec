package server

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/internal/codec"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
	"github.com/scd/scd/server/internal/gateway"
)

// A call is one RPC under way, over either protocol. It wraps the stream that the handler gets, so every message
// passes through it. It is the one place where callers are checked, limits are kept, panics are caught and errors
// become statuses.
//
// For an Upsert, serve authenticates the caller and admits the call. RecvMsg reads the request within the budget,
// and checks the caller's right on its dimension. dimensionService.Upsert then runs, and SendMsg sends its answer.
//
// A handler must not receive and send at the same time.
type call struct {
	grpc.ServerStream
	*method
	server *Server
	ctx    context.Context //nolint:containedctx // a stream has one
	span   trace.Span
	// http is the ServerStream of a call over HTTP, and nil over gRPC.
	http   *gateway.Stream
	ticket *admission.Ticket

	credentials auth.Credentials
	caller      *access.Caller
	watchRights sync.Once
	// mu keeps endIfRevoked and endForStop out while dimension changes, and while a large answer is half sent.
	mu        sync.Mutex
	dimension string
}

// A method is an RPC with what its calls share.
type method struct {
	rule
	name                           string
	listed, streams, clientStreams bool
	handle                         func(grpc.ServerStream) error
	metrics                        methodMetrics
}

// A registrar has every method of a service run inside a call. It takes the place of interceptors, because gRPC runs
// a unary interceptor only after it has read and decoded the whole request, which is too late for the limits.
type registrar struct {
	*grpc.Server
	server *Server
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	streams := slices.Clone(desc.Streams)
	for _, d := range desc.Methods {
		unary := func(service any, stream grpc.ServerStream) error {
			answer, err := d.Handler(service, stream.Context(), stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return stream.SendMsg(answer)
		}
		streams = append(streams, grpc.StreamDesc{StreamName: d.MethodName, Handler: unary})
	}
	for i, d := range streams {
		name := "/" + desc.ServiceName + "/" + d.StreamName
		m := &method{
			name: name, streams: d.ClientStreams || d.ServerStreams, clientStreams: d.ClientStreams,
			handle:  func(stream grpc.ServerStream) error { return d.Handler(service, stream) },
			metrics: r.server.metrics.of(name),
		}
		m.rule, m.listed = rules[name]
		r.server.methods[name] = m
		streams[i].Handler = func(_ any, stream grpc.ServerStream) error { return r.server.serve(m, stream) }
	}
	r.Server.RegisterService(&grpc.ServiceDesc{
		ServiceName: desc.ServiceName, HandlerType: desc.HandlerType, Metadata: desc.Metadata, Streams: streams,
	}, service)
}

func (s *Server) serve(m *method, stream grpc.ServerStream) error {
	c := &call{ServerStream: stream, method: m, server: s, ctx: stream.Context()}
	c.http, _ = stream.(*gateway.Stream)
	return c.run(c.serveRPC)
}

// run reports the call, and turns its error or its panic into a status.
func (c *call) run(work func() error) (err error) {
	start := time.Now()
	c.startSpan()
	defer func() {
		err = c.server.statusOf(c.ctx, c.name, err)
		c.report(err, time.Since(start))
	}()
	defer recoverInto(&err)
	return work()
}

// recoverInto turns a panic into an error. It must be deferred.
func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("panic: %s\n%s", describePanic(value), debug.Stack())
	}
}

func (c *call) serveRPC() (err error) {
	if err := c.authenticate(); err != nil {
		return err
	}
	c.ticket, err = c.server.admission.Enter(c.kind(), c.writes())
	if err != nil {
		return err
	}
	defer c.ticket.Leave()
	if c.idles { // or a graceful stop would wait for it
		defer context.AfterFunc(c.server.serving, c.endForStop)()
	}
	return c.handle(c)
}

func (c *call) endForStop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abort(refusal.New(apierror.Stopping, "the server is stopping: open the stream again"))
}

func (c *call) Context() context.Context { return c.ctx }

func (c *call) RecvMsg(request any) (err error) {
	c.ticket.Release()
	if c.http != nil {
		err = c.http.RecvMsg(request)
	} else {
		err = c.receive(request.(proto.Message))
	}
	if err != nil {
		return err
	}
	if err := c.authorize(request); err != nil {
		return err
	}
	if err := c.ticket.Reserve(c.ctx, c.dimension, admission.WeighPage(request), 0); err != nil {
		return err
	}
	return checkTimes(request)
}

// receive reads a request over gRPC. A heavy request waits for its memory before it is decoded.
func (c *call) receive(request proto.Message) error {
	descriptor := request.ProtoReflect().Descriptor()
	dimensionOf := func(data []byte) string { return cmp.Or(admission.DimensionIn(descriptor, data), c.dimension) }
	arrival := c.server.admission.Budget(c.writes()).Arrive()
	defer arrival.End()
	data, err := c.readMessage(&arrival, dimensionOf)
	if err != nil {
		return err
	}
	weight, err := admission.WeighMessage(descriptor, data)
	arrival.End()
	if err == nil && weight >= admission.LightWeight {
		err = c.ticket.Reserve(c.ctx, dimensionOf(data), weight, len(data))
	}
	if err == nil && codec.Decode(data, request) != nil {
		return refusal.New(refusal.InvalidRequest, "the request is not a valid %s", descriptor.Name())
	}
	return err
}

// errNotReading has the code of a lost connection, on which clients resume a watch.
var errNotReading = apierror.StatusWithCode(codes.Unavailable, apierror.Deadline, "the client has stopped reading")

// SendMsg first gives back the request's memory, which a slow client could otherwise keep.
func (c *call) SendMsg(answer any) error {
	c.ticket.Release()
	m := answer.(proto.Message)
	size := codec.Size(m)
	if (!c.streams || c.idles) && c.right == access.Read {
		claim, err := c.server.admission.Answers.Acquire(c.ctx, c.dimension, admission.WeighAnswer(size), 0)
		if err != nil {
			return err
		}
		if c.http != nil {
			c.http.AnswerClaim = claim
		} else {
			defer claim.Release()
		}
	}
	stalled := time.AfterFunc(c.server.admission.Stall, func() { c.abort(errNotReading) })
	defer stalled.Stop()
	if c.http != nil || size == 0 {
		return c.ServerStream.SendMsg(answer)
	}
	encoded, err := codec.EncodeAnswer(m, size)
	if err != nil {
		return err
	} else if size <= pieceBytes {
		return c.ServerStream.SendMsg(codec.Encoded{mem.SliceBuffer(encoded)})
	}
	return c.sendInPieces(encoded, stalled)
}

// abort ends a call from outside, whatever it waits for. The other calls on its connection go on.
func (c *call) abort(cause error) {
	err := c.server.statusOf(c.ctx, c.name, cause)
	if c.http != nil {
		c.http.Abort(err)
	} else {
		_ = c.transport().WriteStatus(status.Convert(err))
	}
}

// statusOf turns an error into what the client is told, and logs a cause that the client is not told.
func (s *Server) statusOf(ctx context.Context, method string, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	reason, message := apierror.ReasonOf(err), err.Error()
	// The store logs the damage that it finds itself.
	if reason == apierror.Internal || (reason == apierror.Damaged && s.engine.Health().Reads == nil) {
		s.log.ErrorContext(ctx, "request failed", "method", method, "error", err)
	}
	switch reason {
	case apierror.Internal:
		message = "internal error: the server's log has the cause"
	case apierror.Unavailable: // the cause names hosts, and the store has logged it
		message = store.ErrUnavailable.Error() + ": try again, with the same request_id if it was a write"
	default:
	}
	return apierror.Status(reason, message)
}

// describePanic leaves out a value that the code chose, which may hold a row's data.
func describePanic(value any) string {
	if err, ok := value.(runtime.Error); ok {
		return err.Error()
	}
	return fmt.Sprintf("a value of type %T", value)
}
