package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
)

// The reasons that the server adds to the engine's.
const (
	reasonCancelled     engine.Reason = "cancelled"
	reasonDeadline      engine.Reason = "deadline_exceeded"
	reasonStopping      engine.Reason = "stopping"
	reasonDamaged       engine.Reason = "store_damaged"
	reasonSyncFailed    engine.Reason = "sync_failed"
	reasonRouteNotFound engine.Reason = "route_not_found"
	reasonInternal      engine.Reason = "internal"
)

var codeOf = map[engine.Reason]codes.Code{
	engine.InvalidRequest:         codes.InvalidArgument,
	engine.InvalidDefinition:      codes.InvalidArgument,
	engine.InvalidChange:          codes.InvalidArgument,
	engine.LimitExceeded:          codes.InvalidArgument,
	engine.DimensionNotFound:      codes.NotFound,
	engine.RowNotFound:            codes.NotFound,
	engine.BatchNotFound:          codes.NotFound,
	engine.IncompatibleDefinition: codes.FailedPrecondition,
	engine.NeedsAllowDrop:         codes.FailedPrecondition,
	engine.BehindHorizon:          codes.OutOfRange,
	engine.CursorExpired:          codes.OutOfRange,
	engine.SnapshotNeedsForce:     codes.FailedPrecondition,
	engine.DimensionChanged:       codes.Aborted,
	engine.RequestIDReused:        codes.AlreadyExists,
	reasonCancelled:               codes.Canceled,
	reasonDeadline:                codes.DeadlineExceeded,
	reasonStopping:                codes.Unavailable,
	reasonSyncFailed:              codes.Unavailable,
	reasonDamaged:                 codes.DataLoss,
	reasonInternal:                codes.Internal,
}

func refuse(reason engine.Reason, format string, args ...any) error {
	return &engine.Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (s *Server) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer s.conclude(ctx, info.FullMethod, &err)
	return handler(ctx, request)
}

func (s *Server) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer s.conclude(stream.Context(), info.FullMethod, &err)
	return handler(service, stream)
}

// conclude is deferred by every call. It is the one place where errors become statuses.
func (s *Server) conclude(ctx context.Context, method string, failure *error) {
	if value := recover(); value != nil {
		*failure = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
	}
	err := *failure
	if _, isStatus := status.FromError(err); isStatus {
		return
	}
	reason, message := engine.ReasonOf(err), err.Error()
	switch {
	case reason != "":
	case errors.Is(err, context.Canceled):
		reason = reasonCancelled
	case errors.Is(err, context.DeadlineExceeded):
		reason = reasonDeadline
	case errors.Is(err, store.ErrClosed):
		reason = reasonStopping
	default:
		s.log.ErrorContext(ctx, "request failed", "method", method, "error", err)
		if reason = reasonDamaged; !errors.Is(err, store.ErrDamaged) {
			reason, message = reasonInternal, "internal error: the server's log has the cause"
		}
	}
	*failure = statusOf(reason, message)
}

func statusOf(reason engine.Reason, message string) error {
	st := status.New(codeOf[reason], message)
	if detailed, err := st.WithDetails(&errdetails.ErrorInfo{Reason: string(reason), Domain: "scd"}); err == nil {
		st = detailed
	}
	return st.Err()
}

// writeStatus is the gateway's error handler.
func writeStatus(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
	st := status.Convert(err)
	writeError(w, runtime.HTTPStatusFromCode(st.Code()), reasonIn(st), st.Message())
}

// reasonIn takes a status without a reason for the gateway's own, about the request's form.
func reasonIn(st *status.Status) engine.Reason {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return engine.Reason(info.GetReason())
		}
	}
	return engine.InvalidRequest
}

func writeError(w http.ResponseWriter, code int, reason engine.Reason, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_, _ = w.Write(append(errorJSON(reason, message), '\n'))
}

func errorJSON(reason engine.Reason, message string) []byte {
	body, _ := json.Marshal(struct {
		Reason  engine.Reason `json:"reason"`
		Message string        `json:"message"`
	}{reason, message}, jsontext.AllowInvalidUTF8(true))
	return body
}
