package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/internal/rpcstatus"
)

// A Reason is the stable name of a failure, and a target for [errors.Is]. One of the server's that
// has no constant here matches all the same: errors.Is(err, client.Reason("disk_full")).
type Reason string

// The server's reasons that a program is likely to act on. docs/reference/api.md lists them all.
const (
	ErrInvalidRequest         Reason = "invalid_request"
	ErrInvalidDefinition      Reason = "invalid_definition"
	ErrInvalidChange          Reason = "invalid_change"
	ErrLimitExceeded          Reason = "limit_exceeded"
	ErrIncompatibleDefinition Reason = "incompatible_definition"
	ErrNeedsTablesChoice      Reason = "needs_tables_choice"
	ErrNeedsAllowDrop         Reason = "needs_allow_drop"
	ErrBehindHorizon          Reason = "behind_horizon"
	ErrCursorExpired          Reason = "cursor_expired"
	ErrSnapshotNeedsForce     Reason = "snapshot_needs_force"
	ErrDimensionNotFound      Reason = "dimension_not_found"
	ErrRowNotFound            Reason = "row_not_found"
	ErrRequestIDReused        Reason = "request_id_reused"
	ErrRevisionMismatch       Reason = "revision_mismatch"
	ErrUnauthenticated        Reason = "unauthenticated"
	ErrPermissionDenied       Reason = "permission_denied"
	ErrOverloaded             Reason = "overloaded"
	ErrDimensionChanged       Reason = "dimension_changed"
	ErrInvalidQuery           Reason = "invalid_query"
	ErrQueryTimeout           Reason = "query_timeout"
	ErrQueryMemory            Reason = "query_memory"
	ErrQueryFailed            Reason = "query_failed"
	ErrSQLUnavailable         Reason = "sql_unavailable"
	ErrDerivedUnavailable     Reason = "derived_unavailable"
	ErrRefreshFailed          Reason = "refresh_failed"
	ErrSuspended              Reason = "suspended"
)

// The reasons that the client adds.
const (
	// ErrUnreachable means that there was no connection, or that it broke before the answer.
	ErrUnreachable Reason = "unreachable"
	// ErrTypeMismatch means that the row type does not suit the dimension, or cannot hold a value that was read.
	ErrTypeMismatch Reason = "type_mismatch"
	// ErrClosed means that the [Client] or the [Writer] has been closed.
	ErrClosed Reason = "closed"
)

const (
	reasonCancelled Reason = "cancelled"
	reasonDeadline  Reason = "deadline_exceeded"
	reasonInternal  Reason = "internal"
)

func (r Reason) Error() string { return string(r) }

// An Error is the failure of a call. It matches its Reason under [errors.Is], and also the context's
// error if that ended the call.
type Error struct {
	Reason Reason
	// Message is for people.
	Message string
	// InDoubt is set on a write that may have been committed, by any of its attempts. To settle it,
	// send the same content with RequestID. A write that failed without it has changed nothing.
	InDoubt bool
	// RequestID is that of a write that was sent.
	RequestID string
	// Position is where in its statement a [Query] has failed, in code points from 1. It is 0 if that is not known.
	Position int

	status *status.Status
	cause  error
}

func (e *Error) Error() string {
	if e.InDoubt {
		return fmt.Sprintf("scd: %s (it may have been written: send it again with the request id %q)",
			e.Message, e.RequestID)
	}
	return "scd: " + e.Message
}

// Is reports whether target is the error's Reason.
func (e *Error) Is(target error) bool { return target == e.Reason }

// Unwrap returns the context's error, or that of a value's own method, if one was the cause.
func (e *Error) Unwrap() error { return e.cause }

// GRPCStatus lets gRPC's status package read the error.
func (e *Error) GRPCStatus() *status.Status {
	switch {
	case e.status != nil:
		return e.status
	case e.Reason == ErrInvalidChange, e.Reason == ErrInvalidRequest, e.Reason == ErrInvalidDefinition:
		return status.New(codes.InvalidArgument, e.Message)
	}
	return status.New(codes.Unknown, e.Message)
}

// refuse returns a failure that the client has found by itself. The format may have a %w.
func refuse(reason Reason, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Reason: reason, Message: err.Error(), cause: errors.Unwrap(err)}
}

// errorOf also takes a status of gRPC's own or a proxy's, which has no reason.
func errorOf(st *status.Status) *Error {
	e := &Error{Message: st.Message(), Position: rpcstatus.Position(st), status: st}
	fallback := reasonInternal
	switch st.Code() {
	case codes.Canceled:
		fallback, e.cause = reasonCancelled, context.Canceled
	case codes.DeadlineExceeded:
		fallback, e.cause = reasonDeadline, context.DeadlineExceeded
	case codes.Unavailable:
		fallback = ErrUnreachable
	case codes.Unauthenticated:
		fallback = ErrUnauthenticated
	case codes.PermissionDenied:
		fallback = ErrPermissionDenied
	case codes.ResourceExhausted:
		fallback = ErrLimitExceeded
	default:
	}
	e.Reason = cmp.Or(Reason(rpcstatus.Reason(st)), fallback)
	if e.Reason == ErrQueryTimeout { // the server's limit has ended the call, and not the context
		e.cause = nil
	}
	if e.Reason == ErrUnreachable {
		e.Message = "no answer from the server: " + e.Message
	}
	return e
}

// changedNothing reports whether the server itself has refused a write, as opposed to failing at it.
func changedNothing(st *status.Status) bool {
	switch st.Code() {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange, codes.NotFound, codes.AlreadyExists,
		codes.Aborted, codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted:
		return rpcstatus.Reason(st) != ""
	default:
		return false
	}
}
