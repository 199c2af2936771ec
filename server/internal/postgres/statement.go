package postgres

import (
	"cmp"
	"math"

	"github.com/jeroenrinzema/psql-wire/codes"
	"github.com/jeroenrinzema/psql-wire/pkg/types"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/query"
	"github.com/scd/scd/query/sqltext"
)

// These bound what one session holds. The bytes are those of the Parse and Bind messages, and of the columns.
const (
	maxStatements = 1024
	maxPortals    = 64
	maxHeldBytes  = 4 << 20
	columnBytes   = 40
)

// A statement is a query or a command. If it is neither, its text was empty.
type statement struct {
	sqltext.Text
	command *command
	// params has the OID of each parameter's type.
	params []uint32
	// columns are those that the client has been promised. A simple query has none until it runs.
	columns []query.Column
	bytes   int
}

func (s *session) newStatement(text sqltext.Text) (*statement, error) {
	c, err := parseCommand(text.SQL)
	if err != nil {
		return nil, err
	}
	st := &statement{command: c}
	if c == nil {
		st.Text, err = rewrite(text)
	} else if c.shows != "" {
		st.columns = []query.Column{{Name: c.shows, Type: schema.Type{Kind: schema.String}}}
	}
	return st, cmp.Or(s.checkNotFailed(st), err)
}

func (s *session) parse(m *message) (err error) {
	size := len(m.fields.Msg)
	name, texts, declared := m.text(), sqltext.Split(m.text()), list(m, m.uint32)
	st := &statement{}
	switch {
	case m.err != nil:
		return m.err
	case name != "" && s.statements[name] != nil:
		return fail(codes.DuplicatePreparedStatement, "prepared statement %s already exists", quote.Text(name))
	case len(texts) > 1:
		return fail(codes.Syntax, "cannot insert multiple commands into a prepared statement")
	}
	delete(s.statements, name)
	if len(texts) == 1 {
		st, err = s.newStatement(texts[0])
	}
	if err == nil && st.SQL != "" {
		err = s.describeQuery(st, declared)
	}
	if err != nil {
		return err
	}
	st.bytes = size
	for _, c := range st.columns {
		st.bytes += len(c.Name) + columnBytes
	}
	if name != "" && (len(s.statements) >= maxStatements || s.heldBytes()+st.bytes > maxHeldBytes) {
		return fail(codes.ProgramLimitExceeded, "a connection holds at most %d prepared statements, of %d MiB in all",
			maxStatements, maxHeldBytes>>20)
	}
	s.statements[name] = st
	s.send(types.ServerParseComplete)
	return nil
}

func (s *session) heldBytes() (bytes int) {
	for _, st := range s.statements {
		bytes += st.bytes
	}
	for _, p := range s.portals {
		bytes += p.bytes
	}
	return bytes
}

func checkWidth(count int) error {
	if count > math.MaxInt16 {
		return fail(codes.TooManyColumns, "a query has at most %d columns and as many parameters", math.MaxInt16)
	}
	return nil
}

func (s *session) request(sql string, params []schema.Literal) query.Request {
	return query.Request{
		SQL: sql, Params: params, AsOf: s.settings.current.time(asOf), KnownAt: s.settings.current.time(knownAt),
		Authorize: s.server.Auth.Reader(s.credentials),
	}
}

func (s *session) statement(name string) (*statement, error) {
	if st := s.statements[name]; st != nil {
		return st, nil
	}
	return nil, fail(codes.InvalidSQLStatementName, "prepared statement %s does not exist", quote.Text(name))
}

func (s *session) describe(m *message) error {
	isPortal, name := m.target()
	if m.err != nil {
		return m.err
	}
	if isPortal {
		p, err := s.portal(name)
		if err == nil {
			s.sendColumns(p.statement.columns, p.formats)
		}
		return err
	}
	st, err := s.statement(name)
	if err == nil {
		s.send(types.ServerParameterDescription, int16(len(st.params)), st.params)
		s.sendColumns(st.columns, nil)
	}
	return err
}

func (s *session) closeTarget(m *message) error {
	isPortal, name := m.target()
	switch {
	case m.err != nil:
		return m.err
	case isPortal:
		s.closePortal(name)
	default:
		delete(s.statements, name)
	}
	s.send(types.ServerCloseComplete)
	return nil
}
