package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/semaphore"
)

// A stream reads the log ahead of the writes. One goroutine receives, and another tells the database the confirmed
// position. So a slow write does not make the database take the connection for dead.
type stream struct {
	conn *pgconn.PgConn
	// transactions is closed once failure is set.
	transactions chan *transaction
	failure      error
	// room bounds the bytes of the transactions that have been read and not written.
	room *semaphore.Weighted

	confirmed atomic.Uint64
	report    chan struct{}
	stop      context.CancelFunc
	running   sync.WaitGroup
}

const (
	reportInterval = 5 * time.Second
	// silenceTimeout ends a connection on which nothing has come, although each report asks for a reply.
	silenceTimeout = 2 * time.Minute
)

// startStream takes over the connection for the log.
func (s *session) startStream(ctx context.Context) (*stream, error) {
	err := pglogrepl.StartReplication(ctx, s.replication, identifier(s.slot), s.state.Position,
		pglogrepl.StartReplicationOptions{
			Mode:       pglogrepl.LogicalReplication,
			PluginArgs: []string{"proto_version '1'", "publication_names '" + identifier(s.config.Publication) + "'"},
		})
	if err != nil {
		return nil, fmt.Errorf("read from slot %s: %w", s.slot, err)
	}
	st := &stream{
		conn: s.replication, transactions: make(chan *transaction, groupRows),
		room: semaphore.NewWeighted(maxTransactionBytes), report: make(chan struct{}, 1),
	}
	s.replication = nil
	st.confirm(s.state.Position)
	ctx, st.stop = context.WithCancel(ctx)
	d := s.newDecoder()
	st.running.Go(func() {
		defer close(st.transactions)
		st.failure = st.receive(ctx, d)
	})
	st.running.Go(func() { st.keepReporting(ctx) })
	return st, nil
}

// confirm lets the database forget the log before a position, which is never zero.
func (st *stream) confirm(position pglogrepl.LSN) {
	st.confirmed.Store(uint64(position))
	st.reportSoon()
}

func (st *stream) reportSoon() {
	select {
	case st.report <- struct{}{}:
	default:
	}
}

// keepReporting closes the socket when ctx ends, which ends a receive that waits.
func (st *stream) keepReporting(ctx context.Context) {
	defer st.conn.Conn().Close()
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for isLast := false; !isLast; {
		wantsReply := false
		select {
		case <-ctx.Done():
			isLast = true
		case <-ticker.C:
			wantsReply = true
		case <-st.report:
		}
		_ = st.conn.Conn().SetWriteDeadline(time.Now().Add(reportInterval))
		update := pglogrepl.StandbyStatusUpdate{
			WALWritePosition: pglogrepl.LSN(st.confirmed.Load()), ReplyRequested: wantsReply,
		}
		if pglogrepl.SendStandbyStatusUpdate(ctx, st.conn, update) != nil {
			return
		}
	}
}

// receive never returns nil.
func (st *stream) receive(ctx context.Context, d *decoder) error {
	var extended time.Time
	for {
		if now := time.Now(); now.Sub(extended) > time.Second {
			_ = st.conn.Conn().SetReadDeadline(now.Add(silenceTimeout))
			extended = now
		}
		message, err := st.conn.Frontend().Receive()
		if err != nil {
			return fmt.Errorf("the connection for the log has broken: %w", err)
		}
		var complete *transaction
		switch m := message.(type) {
		case *pgproto3.CopyData:
			complete, err = st.take(ctx, d, m.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the database has ended the stream, as it does when it shuts down")
		}
		if err == nil && complete != nil {
			err = st.deliver(ctx, complete)
		}
		if err != nil {
			return err
		}
	}
}

// take returns a transaction if the message completes one.
func (st *stream) take(ctx context.Context, d *decoder, data []byte) (*transaction, error) {
	switch {
	case len(data) == 0:
	case data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if keepalive.ReplyRequested {
			st.reportSoon()
		}
		return d.passOver(keepalive.ServerWALEnd), err
	case data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return nil, err
		}
		return d.decode(ctx, record)
	}
	return nil, errors.New("the database has sent an unknown message")
}

func (t *transaction) weight() int64 { return int64(min(t.bytes, maxTransactionBytes)) }

func (st *stream) deliver(ctx context.Context, t *transaction) error {
	if err := st.room.Acquire(ctx, t.weight()); err != nil {
		return err
	}
	select {
	case st.transactions <- t:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A write takes transactions until it has this much.
const groupRows, groupBytes = 5000, 8 << 20

// next waits briefly for a transaction, and returns it with those that are ready after it. They must be released.
func (st *stream) next(ctx context.Context) (group []*transaction, _ error) {
	select {
	case first, isOpen := <-st.transactions:
		if !isOpen {
			return nil, st.failure
		}
		group = append(group, first)
	case <-time.After(pollWait):
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	rows, bytes := len(group[0].rows), group[0].bytes
	for len(st.transactions) > 0 && rows < groupRows && bytes < groupBytes {
		t := <-st.transactions
		group, rows, bytes = append(group, t), rows+len(t.rows), bytes+t.bytes
	}
	return group, nil
}

func (st *stream) release(group []*transaction) {
	for _, t := range group {
		st.room.Release(t.weight())
	}
}

func (st *stream) close(ctx context.Context) {
	st.stop()
	st.running.Wait()
	disconnect(ctx, st.conn)
}
