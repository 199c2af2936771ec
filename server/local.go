package server

import (
	"context"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/apijson"
)

// A localConn carries the gateway's calls to the services. They pass the same interceptor
// as calls from the network, and are not encoded on the way.
type localConn struct {
	interceptor grpc.UnaryServerInterceptor
	methods     map[string]localMethod
}

type localMethod struct {
	service any
	handler grpc.MethodHandler
}

// RegisterService implements grpc.ServiceRegistrar.
func (c *localConn) RegisterService(desc *grpc.ServiceDesc, service any) {
	for _, m := range desc.Methods {
		c.methods["/"+desc.ServiceName+"/"+m.MethodName] = localMethod{service, m.Handler}
	}
}

// Invoke implements grpc.ClientConnInterface.
func (c *localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	query, _ := ctx.Value(queryKey{}).(url.Values)
	if err := apijson.ParseQuery(query, request.(proto.Message)); err != nil {
		return statusOf(engine.InvalidRequest, err.Error())
	}
	m := c.methods[method]
	answer, err := m.handler(m.service, ctx, func(into any) error {
		share(into, request)
		return nil
	}, c.interceptor)
	if err == nil {
		share(reply, answer)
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

// NewStream implements grpc.ClientConnInterface. No route is a stream.
func (*localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Error(codes.Unimplemented, "streams are served over gRPC only")
}
