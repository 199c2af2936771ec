package postgres

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/jeroenrinzema/psql-wire/codes"
	psqlerr "github.com/jeroenrinzema/psql-wire/errors"
	"github.com/jeroenrinzema/psql-wire/pkg/buffer"
	"github.com/jeroenrinzema/psql-wire/pkg/types"

	"github.com/scd/scd/query/sqltext"
	"github.com/scd/scd/server/internal/auth"
)

// readAhead is enough messages to get past the rest of a request, and so to see that the client has gone.
const readAhead = 4

// A session is one connection. Other goroutines use only its key, cancelStatement and the reading side of its stream.
type session struct {
	*stream
	server      *Server
	credentials auth.Credentials
	key         cancelKey
	// ctx ends when the client has gone.
	ctx             context.Context //nolint:containedctx // it is the session's life
	cancel          context.CancelCauseFunc
	cancelStatement atomic.Pointer[context.CancelCauseFunc]

	statements map[string]*statement
	portals    map[string]*portal
	transaction
	// defaults are the settings that the client connected with, and reported are those that it has been told.
	defaults, reported values
	// skipping is set from an error in the extended protocol to the next Sync.
	skipping bool
	// idle is set from ReadyForQuery to the next message.
	idle bool
}

func newSession(server *Server, conn net.Conn) *session {
	s := &session{
		stream: newStream(conn, server.Stall), server: server, transaction: transaction{status: types.ServerIdle},
		statements: map[string]*statement{}, portals: map[string]*portal{}, reported: values{},
	}
	s.ctx, s.cancel = context.WithCancelCause(server.alive)
	return s
}

func (s *session) close() {
	s.cancel(nil)
	s.closePortals()
}

// run returns the error that ends the session.
func (s *session) run() error {
	messages := make(chan *message, readAhead)
	s.in.MaxMessageSize = maxMessageBytes
	go func() { s.cancel(s.receive(messages)) }()
	s.ready()
	for s.writeErr == nil {
		var stopping <-chan struct{}
		if s.idle {
			stopping = s.server.stopping.Done()
		}
		select {
		case <-stopping:
			return errStopping
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case m := <-messages:
			if err := s.handle(m); err != nil {
				return err
			}
		}
	}
	return s.writeErr
}

// receive reads messages until the connection ends. A client may be idle for any time, but not within a message.
func (s *session) receive(messages chan<- *message) error {
	for {
		_ = s.conn.SetReadDeadline(time.Time{})
		kind, err := s.in.ReadType()
		if err != nil {
			return err
		}
		_ = s.conn.SetReadDeadline(time.Now().Add(s.server.Stall))
		m, err := s.read(kind)
		if size, tooLong := buffer.UnwrapMessageSizeExceeded(err); tooLong && size.Size > 0 {
			m = &message{kind: kind, err: fail(codes.ProgramLimitExceeded,
				"the message is longer than the limit of %d MiB", maxMessageBytes>>20)}
			_, err = io.CopyN(io.Discard, s.in.Buffer, int64(size.Size))
		}
		if err != nil {
			return err
		}
		select {
		case messages <- m:
		case <-s.ctx.Done():
			return nil
		}
	}
}

// handle answers a message. It returns only an error that ends the session.
func (s *session) handle(m *message) error {
	s.idle = false
	switch {
	case m.kind == types.ClientTerminate:
		return io.EOF
	case m.kind == types.ClientSync:
		s.ready()
		return nil
	case s.skipping:
		return nil
	}
	if err := s.dispatch(m); err != nil {
		if isFatal(err) {
			return err
		}
		s.sendError(err, psqlerr.LevelError)
		s.abort()
		s.skipping = true
	}
	if m.kind == types.ClientSimpleQuery {
		s.ready()
	}
	return nil
}

func (s *session) dispatch(m *message) error {
	switch m.kind {
	case types.ClientSimpleQuery:
		return s.simpleQuery(m)
	case types.ClientParse:
		return s.parse(m)
	case types.ClientBind:
		return s.bind(m)
	case types.ClientDescribe:
		return s.describe(m)
	case types.ClientExecute:
		return s.execute(m)
	case types.ClientClose:
		return s.closeTarget(m)
	case types.ClientFlush:
		s.flush()
		return nil
	default:
		return errMalformed
	}
}

// ready ends a request. Outside BEGIN, that also ends its implicit transaction.
func (s *session) ready() {
	if s.status == types.ServerIdle {
		s.commit()
		s.closePortals()
	}
	s.reportSettings()
	s.send(types.ServerReady, s.status)
	s.flush()
	s.skipping, s.idle = false, true
}

// simpleQuery runs statements until one fails.
func (s *session) simpleQuery(m *message) error {
	texts := sqltext.Split(m.text())
	if m.err != nil {
		return m.err
	}
	if len(texts) == 0 {
		s.send(types.ServerEmptyQuery)
	}
	defer s.closePortal("")
	for _, text := range texts {
		st, err := s.newStatement(text)
		if err != nil {
			return err
		}
		s.closePortal("")
		s.portals[""] = &portal{statement: st, request: s.request(st.SQL, nil), describesItself: true}
		if err := s.runPortal(s.portals[""], 0); err != nil {
			return err
		}
	}
	return nil
}

// cancellable lets a CancelRequest and the statement_timeout end some work, until done is called.
func (s *session) cancellable(cancel context.CancelCauseFunc) (done func()) {
	s.cancelStatement.Store(&cancel)
	timeout, _ := parseTimeout(s.settings.current[statementTimeout])
	if timeout == 0 {
		return func() { s.cancelStatement.Store(nil) }
	}
	timer := time.AfterFunc(timeout, func() {
		cancel(fail(codes.QueryCanceled, "canceling statement due to statement timeout"))
	})
	return func() {
		timer.Stop()
		s.cancelStatement.Store(nil)
	}
}
