package postgres

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	psqlerr "github.com/jeroenrinzema/psql-wire/errors"
	"github.com/jeroenrinzema/psql-wire/pkg/buffer"
	"github.com/jeroenrinzema/psql-wire/pkg/types"
)

const (
	maxStartupBytes = 16 << 10
	maxMessageBytes = 1 << 20
	writeBytes      = 32 << 10
)

// noLog is for psql-wire, whose log may quote messages.
var noLog = slog.New(slog.DiscardHandler)

// A message is one from the client. Its methods read its fields in order, and note in err if one is missing.
type message struct {
	kind   types.ClientMessage
	fields buffer.Reader
	err    error
}

func (m *message) check(err error) {
	if err != nil && m.err == nil {
		m.err = errMalformed
	}
}

func (m *message) text() string {
	text, err := m.fields.GetString()
	m.check(err)
	return strings.Clone(text) // which would otherwise keep the reader's buffer
}

func (m *message) uint16() uint16 {
	n, err := m.fields.GetUint16()
	m.check(err)
	return n
}

func (m *message) uint32() uint32 {
	n, err := m.fields.GetUint32()
	m.check(err)
	return n
}

// value returns nil for NULL.
func (m *message) value() []byte {
	length := int32(m.uint32())
	if length < -1 { // on which GetBytes panics
		m.err = errMalformed
		return nil
	}
	value, err := m.fields.GetBytes(int(length))
	m.check(err)
	return value
}

// target reads what a Describe or a Close is about.
func (m *message) target() (isPortal bool, name string) {
	text := m.text()
	if !strings.HasPrefix(text, "P") && !strings.HasPrefix(text, "S") {
		m.check(errMalformed)
		return false, ""
	}
	return text[0] == 'P', text[1:]
}

// list reads a count, and then so many items.
func list[T any](m *message, item func() T) (items []T) {
	for n := m.uint16(); n > 0 && m.err == nil; n-- {
		items = append(items, item())
	}
	return items
}

// A stream is the messages of a connection, both ways. One goroutine may read while another writes.
type stream struct {
	conn     net.Conn
	in       *buffer.Reader
	out      *buffer.Writer
	buffered *bufio.Writer
	// writeErr is the first error in writing. Nothing is sent after it.
	writeErr error
}

func newStream(conn net.Conn, stall time.Duration) *stream {
	buffered := bufio.NewWriterSize(stallWriter{conn, stall}, writeBytes)
	return &stream{
		conn: conn, in: buffer.NewReader(noLog, conn, maxStartupBytes), out: buffer.NewWriter(noLog, buffered),
		buffered: buffered,
	}
}

// read returns the rest of a message whose kind has been read. The first message of a connection has no kind.
func (s *stream) read(kind types.ClientMessage) (*message, error) {
	_, err := s.in.ReadUntypedMsg()
	return &message{kind: kind, fields: buffer.Reader{Msg: s.in.Msg}}, err
}

// send writes a message, whose fields are as add takes them.
func (s *stream) send(kind types.ServerMessage, fields ...any) {
	s.out.Start(kind)
	s.add(fields...)
	s.end()
}

// add takes strings, bytes, and integers of a fixed size.
func (s *stream) add(fields ...any) {
	for _, field := range fields {
		if text, ok := field.(string); ok {
			s.out.AddString(text)
			s.out.AddNullTerminate()
			continue
		}
		encoded, err := binary.Append(nil, binary.BigEndian, field)
		s.writeErr = cmp.Or(s.writeErr, err)
		s.out.AddBytes(encoded)
	}
}

func (s *stream) end() { s.writeErr = cmp.Or(s.writeErr, s.out.End()) }

func (s *stream) flush() { s.writeErr = cmp.Or(s.writeErr, s.buffered.Flush()) }

// sendError sends a failure. Any other error is of the connection, so there is nobody to tell.
func (s *stream) sendError(err error, severity psqlerr.Severity) {
	if f, ok := errors.AsType[*failure](err); ok {
		text := strings.ReplaceAll(f.message, "\x00", `\0`)                       // a NUL would end the field
		fields := []any{"S" + string(severity), "C" + string(f.code), "M" + text} // each starts with its kind
		if f.position > 0 {
			fields = append(fields, "P"+strconv.Itoa(f.position))
		}
		s.send(types.ServerErrorResponse, append(fields, byte(0))...)
		s.flush()
	}
}

// A stallWriter fails when the client takes nothing for some time.
type stallWriter struct {
	conn  net.Conn
	stall time.Duration
}

func (w stallWriter) Write(data []byte) (written int, _ error) {
	for part := range slices.Chunk(data, writeBytes) {
		_ = w.conn.SetWriteDeadline(time.Now().Add(w.stall))
		n, err := w.conn.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
