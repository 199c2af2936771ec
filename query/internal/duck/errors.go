package duck

import (
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// An Error is DuckDB's own.
type Error struct {
	// message starts with the class, as in "Binder Error: ".
	message string
	// Offset is where the error is in the SQL that DuckDB had parsed, or -1. That may be the text of a view or a macro.
	Offset int
}

func (e Error) Error() string { return e.message }

// parseError takes what the child reports. That is JSON, or a class and then JSON, or else a plain message.
func parseError(report string) Error {
	var fields struct {
		Class    string `json:"exception_type"`
		Message  string `json:"exception_message"`
		Position string
	}
	class, body := "", report
	if !strings.HasPrefix(report, "{") {
		class, body, _ = strings.Cut(report, " Error: ")
	}
	// A query's own error('{...}') comes as it was written, and must not pass for one of another class.
	if json.Unmarshal([]byte(body), &fields) != nil || (class != "" && class != fields.Class) {
		return Error{report, -1}
	}
	offset, err := strconv.Atoi(fields.Position)
	if err != nil {
		offset = -1
	}
	return Error{fields.Class + " Error: " + fields.Message, offset}
}

// outOfMemory also matches a commit or a checkpoint that has failed for that reason.
var outOfMemory = regexp.MustCompile(
	`^Out of Memory Error|^(IO|TransactionContext) Error: .*(failed to (offload|allocate|pin)|could not allocate)`)

// ClassOf returns the class of DuckDB's error, such as "Binder", or "" for any other error.
func ClassOf(err error) string {
	failure, _ := errors.AsType[Error](err)
	class, _, _ := strings.Cut(failure.message, " Error: ")
	return class
}

// IsOutOfMemory reports whether DuckDB, or the limit on the child, has found too little memory.
func IsOutOfMemory(err error) bool {
	failure, _ := errors.AsType[Error](err)
	return errors.Is(err, ErrMemory) || outOfMemory.MatchString(failure.message)
}

// Message returns DuckDB's error for people, or "" for any other error.
func Message(err error) string {
	const maxBytes = 2000
	failure, _ := errors.AsType[Error](err)
	// DuckDB may end a message with the line of the statement, which is not as the caller wrote it.
	message, _, _ := strings.Cut(failure.message, "\n\nLINE ")
	return strings.ToValidUTF8(message[:min(len(message), maxBytes)], "")
}
