// Package rpcstatus reads the status of a failed call, for the Go client, the command line and the server's other
// protocols.
package rpcstatus

import (
	"io"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Reason returns the server's stable name for the failure, or "" if the status comes from gRPC or a proxy.
func Reason(st *status.Status) string { return errorInfo(st).GetReason() }

// PositionKey is the key of Position in the metadata of an ErrorInfo.
const PositionKey = "position"

// Position returns the place of a query's error in its statement, in code points from 1, or else 0.
func Position(st *status.Status) int {
	position, _ := strconv.Atoi(errorInfo(st).GetMetadata()[PositionKey])
	return position
}

func errorInfo(st *status.Status) *errdetails.ErrorInfo {
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == "scd" {
			return info
		}
	}
	return nil
}

// RetryDelay returns the least time that the server asks the caller to wait, and whether it asks for a retry.
func RetryDelay(st *status.Status) (time.Duration, bool) {
	for _, detail := range st.Details() {
		if hint, ok := detail.(*errdetails.RetryInfo); ok {
			return max(hint.GetRetryDelay().AsDuration(), 0), true
		}
	}
	return 0, false
}

// Truncated reports whether a stream ended in the middle of a message, as happens when the server ends a stream that
// is not being read. gRPC then hides the server's own status.
func Truncated(st *status.Status) bool {
	return st.Code() == codes.Internal && st.Message() == io.ErrUnexpectedEOF.Error()
}
