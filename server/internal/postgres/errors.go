package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jeroenrinzema/psql-wire/codes"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/internal/rpcstatus"
	"github.com/scd/scd/query"
	"github.com/scd/scd/query/sqltext"
	"github.com/scd/scd/server/internal/apierror"
)

// A failure is an error as a client is told it.
type failure struct {
	code    codes.Code
	message string
	// position is in the text that the client sent, or 0.
	position int
}

func fail(code codes.Code, format string, args ...any) error {
	return &failure{code: code, message: fmt.Sprintf(format, args...)}
}

func (f *failure) Error() string { return f.message }

// Unwrap gives the reason under which the metrics count the failure.
func (f *failure) Unwrap() error {
	if f.code == codes.QueryCanceled {
		return context.Canceled
	}
	return refusal.New(refusal.InvalidRequest, "%s", f.message)
}

var (
	errMalformed = fail(codes.ProtocolViolation, "the message is not valid in the PostgreSQL protocol")
	errStopping  = fail(codes.AdminShutdown, "the server is stopping")
)

// isFatal reports whether an error ends the session.
func isFatal(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return !ok || f.code == codes.ProtocolViolation || f.code == codes.InvalidPassword || f.code == codes.AdminShutdown
}

var codesByReason = map[refusal.Reason]codes.Code{
	refusal.InvalidRequest:     codes.InvalidParameterValue,
	refusal.InvalidQuery:       "42000", // syntax error or access rule violation
	refusal.LimitExceeded:      codes.ProgramLimitExceeded,
	refusal.DimensionNotFound:  codes.UndefinedTable,
	refusal.BehindHorizon:      "72000", // snapshot too old
	refusal.CursorExpired:      "72000",
	refusal.DimensionChanged:   codes.SerializationFailure, // which tells a client to try again
	refusal.QueryFailed:        codes.SerializationFailure,
	refusal.QueryTimeout:       codes.QueryCanceled,
	refusal.QueryMemory:        codes.OutOfMemory,
	refusal.SQLUnavailable:     codes.FeatureNotSupported,
	refusal.DerivedUnavailable: "55000", // object not in prerequisite state
	apierror.Cancelled:         codes.QueryCanceled,
	apierror.Deadline:          codes.QueryCanceled,
	apierror.Stopping:          codes.AdminShutdown,
	apierror.Damaged:           codes.DataCorrupted,
	apierror.DiskFull:          codes.DiskFull,
	apierror.StoreFailed:       "58030", // I/O error
	apierror.Unavailable:       "58000", // system error
	apierror.Overloaded:        codes.InsufficientResources,
	apierror.Unauthenticated:   codes.InvalidPassword,
	apierror.Denied:            codes.InsufficientPrivilege,
}

// codesByText refines the code of an invalid query. The first text that is in the message counts.
var codesByText = []struct {
	code    codes.Code
	message string
}{
	{codes.ReadOnlySQLTransaction, "only a query can run here"},
	{codes.Syntax, "syntax error at"},
	{codes.DivisionByZero, "Division by zero"},
	{codes.InvalidTextRepresentation, "Conversion Error: "},
	{codes.NumericValueOutOfRange, "Out of Range Error: "},
	{codes.DataException, "Invalid Input Error: "},
	{codes.UndefinedColumn, "Binder Error: Referenced column"},
	{codes.UndefinedFunction, "Function with name"},
	{codes.UndefinedFunction, "No function matches"},
}

// place gives an error of the query engine its position in the text that the client sent.
func (st *statement) place(err error) error {
	return apierror.At(st.Position(sqltext.Offset(st.SQL, query.PositionOf(err))), err)
}

// call does some work as Config.Call does, and returns nil or a failure.
func (s *session) call(ctx context.Context, method string, work func() error) error {
	var own *failure
	err := s.server.Call(ctx, method, s.credentials, func() error {
		err := work()
		own, _ = errors.AsType[*failure](err)
		return err
	})
	if err == nil {
		return nil
	} else if own != nil {
		return own
	}
	st := status.Convert(err)
	reason := apierror.ReasonIn(st)
	for _, known := range codesByText {
		if reason == refusal.InvalidQuery && strings.Contains(st.Message(), known.message) {
			return &failure{known.code, st.Message(), rpcstatus.Position(st)}
		}
	}
	return &failure{cmp.Or(codesByReason[reason], codes.Internal), st.Message(), rpcstatus.Position(st)}
}
