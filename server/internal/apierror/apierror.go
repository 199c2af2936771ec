// Package apierror gives each error the reason, the gRPC code and the time to wait that a client is told.
package apierror

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/rpcstatus"
)

// The reasons that the server adds to the engine's.
const (
	Cancelled         refusal.Reason = "cancelled"
	Deadline          refusal.Reason = "deadline_exceeded"
	Stopping          refusal.Reason = "stopping"
	Damaged           refusal.Reason = "store_damaged"
	DiskFull          refusal.Reason = "disk_full"
	StoreFailed       refusal.Reason = "store_failed"
	Unavailable       refusal.Reason = "store_unavailable"
	Overloaded        refusal.Reason = "overloaded"
	Unauthenticated   refusal.Reason = "unauthenticated"
	Denied            refusal.Reason = "permission_denied"
	Suspended         refusal.Reason = "suspended"
	NeedsTablesChoice refusal.Reason = "needs_tables_choice"
	SyncFailed        refusal.Reason = "sync_failed"
	BackupFailed      refusal.Reason = "backup_failed"
	RefreshFailed     refusal.Reason = "refresh_failed"
	SourceFailed      refusal.Reason = "source_failed"
	RouteNotFound     refusal.Reason = "route_not_found"
	Internal          refusal.Reason = "internal"
)

var reasonsByCode = map[codes.Code][]refusal.Reason{
	codes.InvalidArgument: {
		refusal.InvalidRequest, refusal.InvalidDefinition, refusal.InvalidChange, refusal.LimitExceeded,
		refusal.InvalidQuery, refusal.QueryMemory,
	},
	codes.FailedPrecondition: {
		refusal.IncompatibleDefinition, refusal.NeedsAllowDrop, refusal.SnapshotNeedsForce, Suspended, NeedsTablesChoice,
		refusal.DerivedUnavailable, RefreshFailed, SourceFailed,
	},
	codes.NotFound:          {refusal.DimensionNotFound, refusal.RowNotFound, refusal.BatchNotFound},
	codes.OutOfRange:        {refusal.BehindHorizon, refusal.CursorExpired},
	codes.Aborted:           {refusal.DimensionChanged, refusal.RevisionMismatch, refusal.QueryFailed},
	codes.Unimplemented:     {refusal.SQLUnavailable},
	codes.AlreadyExists:     {refusal.RequestIDReused},
	codes.Canceled:          {Cancelled},
	codes.DeadlineExceeded:  {Deadline, refusal.QueryTimeout},
	codes.Unavailable:       {Stopping, SyncFailed, BackupFailed, DiskFull, StoreFailed, Unavailable},
	codes.ResourceExhausted: {Overloaded},
	codes.Unauthenticated:   {Unauthenticated},
	codes.PermissionDenied:  {Denied},
	codes.DataLoss:          {Damaged},
	codes.Internal:          {Internal},
}

// ReasonOf names an error of the engine, the store or a context.
func ReasonOf(err error) refusal.Reason {
	switch reason := refusal.ReasonOf(err); {
	case reason != "":
		return reason
	case errors.Is(err, store.ErrDamaged):
		return Damaged
	case errors.Is(err, store.ErrFailed):
		return StoreFailed
	case errors.Is(err, store.ErrUnavailable):
		return Unavailable
	case errors.Is(err, store.ErrLimit):
		return refusal.LimitExceeded
	case errors.Is(err, store.ErrFull), errors.Is(err, syscall.ENOSPC):
		return DiskFull
	case errors.Is(err, context.Canceled):
		return Cancelled
	case errors.Is(err, context.DeadlineExceeded):
		return Deadline
	case errors.Is(err, store.ErrClosed):
		return Stopping
	}
	return Internal
}

// RetryAfter returns how long a client should wait before it tries again, or 0 if waiting does not help.
func RetryAfter(reason refusal.Reason) time.Duration {
	switch reason {
	case Overloaded, Stopping, Unavailable:
		return time.Second
	case DiskFull:
		return 5 * time.Second
	default:
		return 0
	}
}

// Status returns a gRPC status with the reason's usual code.
func Status(reason refusal.Reason, message string) error {
	return StatusWithCode(codeOf(reason), reason, message)
}

func codeOf(reason refusal.Reason) codes.Code {
	for code, reasons := range reasonsByCode {
		if slices.Contains(reasons, reason) {
			return code
		}
	}
	return codes.Unknown
}

// At returns the status of a query's refusal at a position in its statement. If that is 0, it returns err.
func At(position int, err error) error {
	reason := refusal.ReasonOf(err)
	if position == 0 || reason == "" {
		return err
	}
	return newStatus(codeOf(reason), reason, err.Error(), map[string]string{rpcstatus.PositionKey: strconv.Itoa(position)})
}

// StatusWithCode returns a gRPC status whose details hold the reason and any time to wait.
func StatusWithCode(code codes.Code, reason refusal.Reason, message string) error {
	return newStatus(code, reason, message, nil)
}

func newStatus(code codes.Code, reason refusal.Reason, message string, metadata map[string]string) error {
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Reason: string(reason), Domain: "scd", Metadata: metadata}}
	if wait := RetryAfter(reason); wait > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	}
	st := status.New(code, message)
	if detailed, err := st.WithDetails(details...); err == nil {
		st = detailed
	}
	return st.Err()
}

// ReasonIn returns the reason in a status. A status made by gRPC or grpc-gateway has none, so its code decides.
func ReasonIn(st *status.Status) refusal.Reason {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return refusal.Reason(info.GetReason())
		}
	}
	switch st.Code() {
	case codes.Canceled:
		return Cancelled
	case codes.DeadlineExceeded:
		return Deadline
	default:
		return refusal.InvalidRequest
	}
}
