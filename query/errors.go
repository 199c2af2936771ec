package query

import (
	"errors"
	"fmt"
	"strings"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/query/internal/duck"
	"github.com/scd/scd/query/internal/statement"
	"github.com/scd/scd/query/sqltext"
)

// copyError keeps DuckDB's message out of an error that is logged, because the message may quote values.
func copyError(dimension string, err error) error {
	if duck.IsOutOfMemory(err) {
		return err
	}
	return fmt.Errorf("DuckDB failed while it copied %s", dimension)
}

// horizonMark starts the message of the error that NAME_as_of raises.
const horizonMark = "Invalid Input Error: " + horizonPrefix

// explain turns the error of a query's last attempt into what its caller is told.
func (e *Engine) explain(err error) error {
	message := duck.Message(err)
	switch {
	case duck.IsOutOfMemory(err):
		return refusal.New(refusal.QueryMemory, "the query and its dimensions need more than the %d MiB that the server "+
			"has for SQL: select less, or raise the server's query_memory", e.options.MemoryBytes>>20)
	case errors.Is(err, duck.ErrGone) && !errors.Is(err, errClosed):
		return queryFailed(err)
	case message == "":
		return err
	case duck.ClassOf(err) == "INTERNAL" || duck.ClassOf(err) == "FATAL": // the message may be of another caller's query
		return refusal.New(refusal.QueryFailed, "DuckDB has failed with an internal error; try the query in another form")
	case strings.HasPrefix(message, horizonMark):
		return refusal.New(refusal.BehindHorizon, "%s", strings.TrimPrefix(message, "Invalid Input Error: "))
	}
	return statement.At(PositionOf(err), statement.Invalid("%s", message))
}

// PositionOf returns the place in Request.SQL of an error of Query or Describe, in code points from 1, or else 0.
func PositionOf(err error) int { return statement.PositionOf(err) }

// builtInMacroBytes is more than the length of any macro of DuckDB's own.
const builtInMacroBytes = 4 << 10

// enclose returns the text that DuckDB is to run, which is the statement between two others. It starts with spaces.
// DuckDB gives the offset of an error inside a view or a macro as if that were in the text that it runs. Such an offset
// then falls among the spaces, and is never taken for one in the statement.
func (a *attempt) enclose(before, after string) string {
	spaces, end := strings.Repeat(" ", max(a.definitionBytes, builtInMacroBytes)), len(a.statement.SQL)
	a.enclosed = a.statement.Edited(sqltext.Edit{With: spaces + before}, sqltext.Edit{Start: end, End: end, With: after})
	return a.enclosed.SQL
}

// place gives an error of DuckDB's its position in the statement.
func (a *attempt) place(err error) error {
	if failure, ok := errors.AsType[duck.Error](err); ok && a.enclosed.SQL != "" {
		return statement.At(a.enclosed.Position(failure.Offset), err)
	}
	return err
}

func queryFailed(err error) error {
	return refusal.New(refusal.QueryFailed, "%v; the query may be run again", err)
}
