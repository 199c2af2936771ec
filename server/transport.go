package server

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
)

// This is the only file that works below gRPC's public API. Three limits need that, and no public hook gives them:
//
//   - A request's bytes are counted as they arrive, up to a size that depends on the method. Interceptors, codecs
//     and stats handlers see a message only once all of it is in memory, and a tap handle sees only headers.
//   - A client that stops reading leaves at most 128 KiB queued. SendMsg queues a whole message, and returns.
//   - A stalled call ends with our status. Cancelling a tap handle's context ends a blocked SendMsg as CANCELLED,
//     on which clients do not resume a watch.
//
// transport_test.go and limits_test.go fail if an upgrade of gRPC changes any method that is used here.

// A transport is gRPC's own stream, which has these methods without promising them.
type transport interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
	SendCompress() string
	WriteStatus(*status.Status) error
}

func (c *call) transport() transport { return grpc.ServerTransportStreamFromContext(c.ctx).(transport) }

// maxSmallBytes bounds the messages of the methods that need no right. A query's rights depend on its message.
const maxSmallBytes = 4 << 10

func (c *call) readMessage(arrival *admission.Arrival, dimensionOf func(head []byte) string) (data []byte, err error) {
	if limits := &c.server.admission.Limits; !c.streams {
		defer time.AfterFunc(limits.Stall, func() { c.abort(limits.StallError()) }).Stop()
	} else if c.bulk {
		defer time.AfterFunc(limits.Idle, func() {
			c.abort(refusal.New(apierror.Deadline, "the stream has had no request for the limit of %s", limits.Idle))
		}).Stop()
	}
	t, header, limit := c.transport(), [5]byte{}, admission.MaxMessageBytes
	if c.right == access.None && !c.query {
		limit = maxSmallBytes
	}
	if err := t.ReadMessageHeader(header[:]); errors.Is(err, io.EOF) && c.clientStreams {
		return nil, io.EOF
	} else if err != nil {
		return nil, brokeOff(c.ctx)
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	var source io.Reader = &messageReader{t, size}
	if header[0] != 0 && size <= int64(limit) {
		source, err = gzip.NewReader(source)
		if err != nil || t.RecvCompress() != "gzip" {
			return nil, brokeOff(c.ctx)
		}
		size = -1
	}
	data, err = arrival.Read(source, size, limit, dimensionOf)
	switch {
	case errors.Is(err, admission.ErrTooLarge): // with the code that gRPC gives it
		message := admission.TooLarge("message", limit)
		return nil, apierror.StatusWithCode(codes.ResourceExhausted, refusal.LimitExceeded, message)
	case err != nil && !errors.Is(err, admission.ErrBusy):
		return nil, brokeOff(c.ctx)
	}
	return data, err
}

func brokeOff(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return refusal.New(refusal.InvalidRequest, "the request is missing, or broke off")
}

type messageReader struct {
	transport
	left int64
}

func (r *messageReader) Read(b []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	pieces, err := r.transport.Read(int(min(int64(len(b)), r.left, 1<<20)))
	if err != nil {
		return 0, io.ErrUnexpectedEOF
	}
	defer pieces.Free()
	r.left -= int64(pieces.Len())
	return pieces.CopyTo(b), nil
}

// pieceBytes is the most that is handed to gRPC at once. gRPC takes a piece only while less than 64 KiB of the stream
// is queued, and drops what is queued only when the client reads it or closes the stream. So a call whose client
// has stopped reading can be ended on its own, and leaves at most 128 KiB behind.
const pieceBytes = 64 << 10

// sendInPieces sends one message, and returns once all but its last piece have left. A revoked right does not cut
// a message off, so the right is checked first.
func (c *call) sendInPieces(encoded []byte, stalled *time.Timer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkRight(); err != nil {
		return err
	}
	header := make([]byte, 5)
	if c.transport().SendCompress() == "gzip" {
		header[0], encoded = 1, compress(encoded)
	}
	binary.BigEndian.PutUint32(header[1:], uint32(len(encoded)))
	write := writerOf(c.transport())
	for piece := range slices.Chunk(encoded, pieceBytes) {
		// A piece is a copy, because a slice that stayed queued would keep the whole message.
		buffer := mem.Copy(piece, mem.DefaultBufferPool())
		err := write(header, mem.BufferSlice{buffer})
		buffer.Free()
		if err != nil {
			return cmp.Or(c.ctx.Err(), status.Error(codes.Unavailable, "the connection is lost"))
		}
		header = nil
		stalled.Reset(c.server.admission.Stall)
	}
	return nil
}

// writerOf returns the stream's Write, which appends bytes to the answer. No interface can have that method, because
// the type of its options is internal to gRPC. A server's stream ignores them.
func writerOf(t transport) func(header []byte, data mem.BufferSlice) error {
	write := reflect.ValueOf(t).MethodByName("Write")
	options := reflect.Zero(write.Type().In(2))
	return func(header []byte, data mem.BufferSlice) error {
		results := write.Call([]reflect.Value{reflect.ValueOf(header), reflect.ValueOf(data), options})
		err, _ := results[0].Interface().(error)
		return err
	}
}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, _ = w.Write(data) // a bytes.Buffer never fails
	_ = w.Close()
	return compressed.Bytes()
}
