package postgres

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/jeroenrinzema/psql-wire/codes"
	"github.com/jeroenrinzema/psql-wire/pkg/types"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/query"
)

// maxOpenQueries bounds the portals of a session that are part way through a large result. Each takes one of the few
// places that the query engine has for all callers.
const maxOpenQueries = 4

// A portal is a statement with its parameters, and how far the client has read its result.
type portal struct {
	statement *statement
	request   query.Request
	formats   formats
	bytes     int
	// describesItself is set for a simple query, whose columns are sent with its first page.
	describesItself bool

	// These are set once the query has started.
	next   func() (*query.Page, error, bool)
	stop   func()
	cancel context.CancelCauseFunc
	// rows are those of the page at hand that have yet to be sent. last is set if no page follows.
	rows    [][]schema.Value
	columns []query.Column
	last    bool
}

func (s *session) bind(m *message) error {
	size := len(m.fields.Msg)
	name, statementName := m.text(), m.text()
	paramFormats, encoded, resultFormats := formats(list(m, m.uint16)), list(m, m.value), formats(list(m, m.uint16))
	if m.err != nil {
		return m.err
	}
	st, err := s.statement(statementName)
	switch {
	case err != nil:
		return err
	case len(encoded) != len(st.params):
		return fail(codes.InvalidParameterValue, "the query has %d parameters, and the request gives %d",
			len(st.params), len(encoded))
	case !paramFormats.fit(len(encoded)) || !resultFormats.fit(len(st.columns)):
		return errMalformed
	case name == "":
		s.closePortal(name)
	case s.portals[name] != nil:
		return fail(codes.DuplicateCursor, "portal %s already exists", quote.Text(name))
	case len(s.portals) >= maxPortals || s.heldBytes()+size+st.bytes > maxHeldBytes:
		return fail(codes.ProgramLimitExceeded, "a connection holds at most %d portals, and %d MiB with its statements",
			maxPortals, maxHeldBytes>>20)
	}
	params := make([]schema.Literal, len(encoded))
	for i, data := range encoded {
		params[i], err = decodeParam(st.params[i], paramFormats.isBinary(i), data)
		if err != nil {
			return fail(codes.InvalidTextRepresentation, "parameter %d: %v", i+1, err)
		}
	}
	if err := s.checkNotFailed(st); err != nil {
		return err
	}
	s.portals[name] = &portal{
		statement: st, request: s.request(st.SQL, params), formats: resultFormats, bytes: size + st.bytes,
	}
	s.send(types.ServerBindComplete)
	return nil
}

func (s *session) portal(name string) (*portal, error) {
	if p := s.portals[name]; p != nil {
		return p, nil
	}
	return nil, fail(codes.InvalidCursorName, "portal %s does not exist", quote.Text(name))
}

func (s *session) closePortal(name string) {
	if p := s.portals[name]; p != nil && p.stop != nil {
		p.stop()
		p.cancel(nil)
	}
	delete(s.portals, name)
}

func (s *session) closePortals() {
	for name := range s.portals {
		s.closePortal(name)
	}
}

func (s *session) execute(m *message) error {
	name, limit := m.text(), int32(m.uint32())
	if m.err != nil {
		return m.err
	}
	p, err := s.portal(name)
	if err != nil {
		return err
	}
	if err := s.runPortal(p, int(limit)); err != nil {
		s.closePortal(name) // so that its result cannot be read on, with a gap
		return err
	}
	return nil
}

// runPortal sends the next rows, which are all that are left unless limit is positive.
func (s *session) runPortal(p *portal, limit int) error {
	switch err := s.checkNotFailed(p.statement); {
	case err != nil:
		return err
	case p.statement.command != nil:
		return s.runCommand(p)
	case p.statement.SQL == "":
		s.send(types.ServerEmptyQuery)
		return nil
	case p.next == nil:
		if err := s.startQuery(p); err != nil {
			return err
		}
	default: // the page at hand may have waited for any time
		if _, err := s.server.Auth.Authenticate(s.credentials); err != nil {
			return fail(codes.InvalidPassword, "%v", err)
		}
	}
	defer s.cancellable(p.cancel)()
	count := 0
	for s.writeErr == nil && (len(p.rows) > 0 || !p.last) {
		if len(p.rows) == 0 {
			if err := s.nextPage(p); err != nil {
				return err
			}
			continue
		}
		if limit > 0 && count == limit {
			s.send(types.ServerPortalSuspended)
			return nil
		}
		s.sendRow(p, p.rows[0])
		p.rows, count = p.rows[1:], count+1
	}
	s.send(types.ServerCommandComplete, fmt.Sprint("SELECT ", count))
	return nil
}

func (s *session) startQuery(p *portal) error {
	open := 0
	for _, other := range s.portals {
		if other.next != nil && !other.last {
			open++
		}
	}
	if open >= maxOpenQueries {
		return fail(codes.ProgramLimitExceeded, "this connection is part way through %d large results: close one",
			maxOpenQueries)
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	p.cancel = cancel
	p.next, p.stop = iter.Pull2(func(yield func(*query.Page, error) bool) {
		// The last page is passed on after the call, so that a client that reads it slowly holds nothing of the engine.
		var last *query.Page
		err := s.call(ctx, Query, func() error {
			return p.statement.place(s.server.Queries.Query(ctx, p.request, func(page *query.Page) error {
				if err := p.checkColumns(page); err != nil {
					return err
				}
				if page.Last {
					last = page
				} else if !yield(page, nil) {
					return context.Canceled
				}
				return nil
			}))
		})
		if err != nil && s.ctx.Err() != nil {
			err = context.Cause(s.ctx)
		}
		yield(last, err) // which does nothing after stop
	})
	return nil
}

func (s *session) nextPage(p *portal) error {
	page, err, _ := p.next()
	if err != nil {
		return err
	}
	if p.describesItself && p.columns == nil {
		s.sendColumns(page.Columns, nil)
	}
	p.rows, p.columns, p.last = page.Rows, page.Columns, page.Last
	return nil
}

// errChanged has PostgreSQL's code and words, on which drivers prepare the statement again.
var errChanged = fail(codes.FeatureNotSupported, "cached plan must not change result type")

// checkColumns refuses a page that cannot be sent in the types that the client was promised.
func (p *portal) checkColumns(page *query.Page) error {
	promised := p.statement.columns
	if p.describesItself {
		return checkWidth(len(page.Columns))
	}
	if len(promised) != len(page.Columns) {
		return errChanged
	}
	hasNull := slices.Contains(p.request.Params, schema.Literal{})
	for i, c := range page.Columns {
		switch want := promised[i]; {
		case c.Name != want.Name:
			return errChanged
		case fits(c.Type, want.Type, len(p.request.Params) > 0):
		// A NULL parameter has no type, so a column that comes from it may have any.
		case !hasNull || slices.ContainsFunc(page.Rows, func(row []schema.Value) bool { return row[i] != "" }):
			return errChanged
		}
	}
	return nil
}
