package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
)

// A transaction past either limit is written in pieces. On MongoDB the first is also the limit of one commit.
const maxTransactionRows, maxTransactionBytes = 100_000, 64 << 20

// A transaction is one of the source's, or a piece of one. It may have no rows, and only move the position.
type transaction struct {
	rows  []row
	bytes int
	// committed is its time, and latest the latest time of any commit so far.
	committed, latest schema.Time
	// commit is the position of its commit, and end that after it. end is zero for a piece that more follow.
	commit, end pglogrepl.LSN
}

// A row is one change of one followed table.
type row struct {
	*followed
	// relation has the columns of the values. It is nil for a truncate.
	relation *layout
	// before is nil for an insert, and for an update that keeps the key, unless the replica identity is full.
	// Outside the replica identity it has nulls. after is nil for a delete.
	before, after []schema.Literal
	// unchanged has the indexes of the large values that the log leaves out of after.
	unchanged []int
	sequence  uint64
	// notBefore is the time of the copy that the change follows.
	notBefore schema.Time
}

// A followed is a table, and how its copy joins the log.
type followed struct {
	*table
	tableState
	// floor is the least position that a change after the copy can have. Only the decoder uses it.
	floor pglogrepl.LSN
}

// A decoder turns the messages of pgoutput into transactions.
type decoder struct {
	database *Database
	tables   map[uint32][]*followed
	layouts  map[uint32]*layout

	open *transaction
	// position is that after the last transaction.
	position pglogrepl.LSN
	latest   schema.Time
}

func (s *session) newDecoder() *decoder {
	d := &decoder{
		database: &s.database, tables: map[uint32][]*followed{}, layouts: map[uint32]*layout{},
		position: s.state.Position, latest: s.state.Latest,
	}
	for _, t := range s.survey.tables {
		d.tables[t.oid] = append(d.tables[t.oid], &followed{table: t, tableState: *s.state.Tables[t.Dimension]})
	}
	return d
}

// passOver takes a position before which the database has sent every commit. Confirming such positions keeps the slot
// moving while only other tables are written.
func (d *decoder) passOver(position pglogrepl.LSN) *transaction {
	if d.open != nil || position <= d.position {
		return nil
	}
	d.position = position
	return &transaction{latest: d.latest, end: position}
}

// decode returns a transaction, or a piece, if the record completes one.
func (d *decoder) decode(ctx context.Context, record pglogrepl.XLogData) (*transaction, error) {
	message, err := pglogrepl.Parse(record.WALData)
	if err != nil {
		return nil, fmt.Errorf("the log at %s: %w", record.WALStart, err)
	}
	if begin, isBegin := message.(*pglogrepl.BeginMessage); isBegin {
		committed := schema.Time(begin.CommitTime.UnixMicro())
		d.latest = max(d.latest, committed)
		d.open = &transaction{committed: committed, latest: d.latest, commit: begin.FinalLSN}
	} else if d.open == nil {
		return nil, errors.New("the database has sent a change outside a transaction")
	}
	t := d.open
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		err = d.describe(ctx, m)
	case *pglogrepl.InsertMessage:
		err = d.add(record.WALStart, m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		err = d.add(record.WALStart, m.RelationID, m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		err = d.add(record.WALStart, m.RelationID, m.OldTuple, nil)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			d.place(record.WALStart, oid, row{})
		}
	case *pglogrepl.CommitMessage:
		t.end, d.position, d.open = m.TransactionEndLSN, m.TransactionEndLSN, nil
		return t, nil
	}
	if err != nil || (len(t.rows) <= maxTransactionRows && t.bytes <= maxTransactionBytes) {
		return nil, err
	}
	d.open = &transaction{committed: t.committed, latest: t.latest, commit: t.commit}
	return t, nil
}

// describe takes a table's columns as they are for the changes that follow.
func (d *decoder) describe(ctx context.Context, m *pglogrepl.RelationMessage) (err error) {
	if d.tables[m.RelationID] == nil {
		return nil
	}
	// The session's connection is in use by another goroutine. Most tables need none.
	var conn *Conn
	l := &layout{}
	for _, c := range m.Columns {
		if conn == nil && !isBuiltIn(c.DataType) {
			conn, err = d.database.Connect(ctx)
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
		}
		if err := l.add(ctx, conn, c.Name, c.DataType, c.TypeModifier); err != nil {
			return err
		}
	}
	d.layouts[m.RelationID] = l
	return nil
}

func (d *decoder) add(position pglogrepl.LSN, oid uint32, before, after *pglogrepl.TupleData) error {
	if d.tables[oid] == nil {
		return nil
	}
	r := row{relation: d.layouts[oid]}
	for _, tuple := range []*pglogrepl.TupleData{before, after} {
		if r.relation == nil || (tuple != nil && len(tuple.Columns) != len(r.relation.columns)) {
			return fmt.Errorf("the change at %s does not have the columns of its table", position)
		}
	}
	r.before, _ = r.relation.read(before, nil)
	r.after, r.unchanged = r.relation.read(after, r.before)
	d.open.bytes += source.SizeOf(r.before) + source.SizeOf(r.after)
	d.place(position, oid, r)
	return nil
}

// read takes an unchanged value from the row before, if that has it.
func (l *layout) read(tuple *pglogrepl.TupleData, before []schema.Literal) (values []schema.Literal, unchanged []int) {
	if tuple == nil {
		return nil, nil
	}
	values = make([]schema.Literal, len(tuple.Columns))
	for i, c := range tuple.Columns {
		switch {
		case c.DataType == pglogrepl.TupleDataTypeText:
			values[i] = l.types[i].read(string(c.Data))
		case c.DataType != pglogrepl.TupleDataTypeToast:
		case before != nil && before[i].Kind != schema.Null:
			values[i] = before[i]
		default:
			unchanged = append(unchanged, i)
		}
	}
	return values, unchanged
}

// place gives a change its sequence, and adds it to the transaction once for each dimension.
//
// The sequence is the position of the change's own record. Locks keep the records of one key, and those of a truncate,
// in the order of their commits. But a transaction that commits after a copy may have records from before that.
func (d *decoder) place(position pglogrepl.LSN, oid uint32, r row) {
	for _, t := range d.tables[oid] {
		if d.open.commit < t.Start {
			continue
		}
		at := position
		r.followed, r.notBefore = t, schema.MinTime
		if d.open.commit >= t.Copied {
			r.notBefore, t.floor = t.CopiedAt, max(t.floor, t.Copied)
			at = max(at, t.floor)
		}
		if r.relation == nil && at == t.floor { // a truncate is written last, so it must tie with nothing
			at, t.floor = at+1, at+2
		}
		r.sequence = t.Offset + uint64(at)
		d.open.rows = append(d.open.rows, r)
	}
}
