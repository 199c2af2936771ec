package server

import (
	"context"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/apijson"
)

// A localConn carries the gateway's calls to the services. They pass the same interceptor
// as calls from the network, and are not encoded on the way.
type localConn struct {
	interceptUnary  grpc.UnaryServerInterceptor
	interceptStream grpc.StreamServerInterceptor
	methods         map[string]localMethod
}

type localMethod struct {
	service any
	handler grpc.MethodHandler
	stream  grpc.StreamHandler
}

// RegisterService implements grpc.ServiceRegistrar.
func (c *localConn) RegisterService(desc *grpc.ServiceDesc, service any) {
	for _, m := range desc.Methods {
		c.methods["/"+desc.ServiceName+"/"+m.MethodName] = localMethod{service: service, handler: m.Handler}
	}
	for _, m := range desc.Streams {
		c.methods["/"+desc.ServiceName+"/"+m.StreamName] = localMethod{service: service, stream: m.Handler}
	}
}

// Invoke implements grpc.ClientConnInterface.
func (c *localConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	if err := addQuery(ctx, request); err != nil {
		return err
	}
	m := c.methods[method]
	answer, err := m.handler(m.service, ctx, func(into any) error {
		share(into, request)
		return nil
	}, c.interceptUnary)
	if err == nil {
		share(reply, answer)
	}
	return err
}

func addQuery(ctx context.Context, request any) error {
	query, _ := ctx.Value(queryKey{}).(url.Values)
	if err := apijson.ParseQuery(query, request.(proto.Message)); err != nil {
		return statusOf(engine.InvalidRequest, err.Error())
	}
	return nil
}

// share gives one message the fields of another, without copying what they point to.
func share(to, from any) {
	target := to.(proto.Message).ProtoReflect()
	for fd, value := range from.(proto.Message).ProtoReflect().Range {
		target.Set(fd, value)
	}
}
