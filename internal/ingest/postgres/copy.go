package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// selection returns the query that copies a table.
func (t *table) selection() string {
	var columns []string
	for _, name := range t.columns {
		if !t.Ignores(name) {
			columns = append(columns, identifier(name))
		}
	}
	only := "ONLY " // the rows of a table that inherits are that table's in the log
	if t.isPartitioned {
		only = ""
	}
	return "SELECT " + strings.Join(columns, ", ") + " FROM " + only + t.identifier
}

// defineDimensions creates those that do not exist, and checks that the others can equal their tables.
func (s *session) defineDimensions(ctx context.Context) error {
	for _, t := range s.survey.tables {
		if err := s.define(ctx, t); err != nil {
			return fmt.Errorf("table %s: %w", t.identifier, err)
		}
	}
	return s.defineDeadLetters(ctx)
}

func (s *session) define(ctx context.Context, t *table) error {
	// Later a column may be dropped, and must still be ignored in what is left of the log.
	if err := t.checkNames(); err != nil && s.state.Tables[t.Dimension] == nil {
		return err
	}
	described, _, err := s.conn.describe(ctx, t.selection())
	if err != nil {
		return err
	}
	d, err := t.Define(ctx, s.engine, described.columns, t.key, schema.OrderSequence)
	if err != nil {
		return err
	}
	layout, err := t.Bind(d).Layout(described.columns)
	if err != nil {
		return err
	}
	sameKey := len(layout.Key) == len(t.key)
	for _, i := range layout.Key {
		sameKey = sameKey && slices.Contains(t.key, described.columns[i].Name)
	}
	if !sameKey {
		return fmt.Errorf("its key in the log is %q, and dimension %s has the key %q", t.key, d.Name, d.Key)
	}
	for _, name := range t.generated {
		if d.Resembling(name) != nil && !t.Ignores(name) {
			return fmt.Errorf("column %s is generated, so the log lacks it: take it out of dimension %s",
				quote.Text(name), d.Name)
		}
	}
	return nil
}

// sourceOf returns what a tableState has as Source, unless changes have been missed.
func (s *session) sourceOf(t *table) string {
	return fmt.Sprint(t.oid, "/", t.entry, "/", s.survey.publication.version)
}

// dueCopies returns the tables that the log alone cannot keep in step, or all.
func (s *session) dueCopies(ctx context.Context, all bool) (due []*table, _ error) {
	for _, t := range s.survey.tables {
		id, err := s.engine.Follower().DimensionID(ctx, t.Dimension)
		if err != nil && refusal.ReasonOf(err) != refusal.DimensionNotFound {
			return nil, err
		}
		known := s.state.Tables[t.Dimension]
		if known != nil && known.DimensionID != id {
			known.Source = ""
		} else if known != nil && known.Source != s.sourceOf(t) {
			s.noteGap(ctx, "table "+t.Name+" had been replaced, or its publication altered", t.Dimension)
		}
		switch {
		case all || known == nil || known.Source == "":
			due = append(due, t)
		case known.Copied > s.state.Position:
			// Only one copy can be ahead of the position, so that a transaction which runs across it is placed after it.
		case t.shape.hidesChangesSince(&known.Shape):
			due = append(due, t)
		case !t.shape.equals(&known.Shape):
			known.Shape, s.isSaved = t.shape, false
		}
	}
	return due, nil
}

// copyTables copies the tables that are due, all as of one position. If at is nil, a temporary slot gives that.
func (s *session) copyTables(ctx context.Context, at *cut, all bool) error {
	run := &copyRun{start: time.Now()}
	due, err := s.dueCopies(ctx, all)
	if err != nil || len(due) == 0 {
		return err
	}
	if at == nil {
		s.showWork("preparing a copy, which waits for the transactions that are running to end")
		name := "scd_copy_" + strings.ToLower(rand.Text())
		temporary, err := createSlot(ctx, s.replication, name, true)
		if err != nil {
			return err
		}
		defer func() { // otherwise it goes with the connection
			_ = pglogrepl.DropReplicationSlot(ctx, s.replication, name, pglogrepl.DropReplicationSlotOptions{})
		}()
		at = &temporary
	}
	now, err := s.beginCopy(ctx, at.snapshot)
	if err != nil {
		return err
	}
	run.tag = s.tag + ":copy:" + now.UTC().Format("20060102T150405.000Z")
	for _, t := range due {
		s.showWork("copying " + t.identifier)
		start := time.Now()
		if err := s.copyTable(ctx, t, at.position, now, run); err != nil {
			return s.copyFailed(t, time.Since(start), err)
		}
	}
	s.copyAgainAt = time.Time{}
	s.showRun(run)
	_, err = s.conn.Exec(ctx, "ROLLBACK")
	return err
}

// copyFailed spares the database a copy after each backoff: the next waits ten times as long as this one took.
func (s *session) copyFailed(t *table, took time.Duration, cause error) error {
	const longestPause = 5 * time.Minute
	err := fmt.Errorf("copy %s: %w", t.identifier, cause)
	if refusal.ReasonOf(cause) == refusal.InvalidChange {
		err = fmt.Errorf("%w. Mend the row, or alter the dimension so that it fits, or set dead_letter", err)
	}
	s.copyFailure, s.copyAgainAt = source.Private(t.Dimension, err), time.Now().Add(min(10*took, longestPause))
	return s.copyFailure
}

// lockForCopy fails if the table has been truncated or rewritten since the snapshot, which would then show no rows.
func (s *session) lockForCopy(ctx context.Context, t *table) error {
	if _, err := s.conn.Exec(ctx, t.selection()+" LIMIT 0"); err != nil {
		return err
	}
	var isRewritten bool
	err := s.conn.QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid)
				AND (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid))))`, t.oid).Scan(&isRewritten)
	if isRewritten {
		return errors.New("it was truncated or rewritten as the copy began")
	}
	return err
}

// beginCopy starts a transaction that sees a snapshot. It returns a time after all commits that it sees.
func (s *session) beginCopy(ctx context.Context, snapshot string) (schema.Time, error) {
	literal, err := s.conn.PgConn().EscapeString(snapshot)
	if err == nil {
		_, err = s.conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '"+literal+
			"'; SET LOCAL row_security = off; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; "+
			"SET LOCAL idle_in_transaction_session_timeout = 0")
	}
	var now time.Time
	if err == nil {
		err = s.conn.QueryRow(ctx, "SELECT now()").Scan(&now)
	}
	return max(schema.Time(now.UnixMicro()), s.state.Latest), err
}

func (s *session) copyTable(ctx context.Context, t *table, at pglogrepl.LSN, now schema.Time, run *copyRun) error {
	id, err := s.engine.Follower().DimensionID(ctx, t.Dimension)
	if err != nil {
		return err
	}
	next := tableState{Source: s.sourceOf(t), DimensionID: id, Shape: t.shape, Start: at, Copied: at, CopiedAt: now}
	next.Offset, err = s.offsetFor(ctx, t.Dimension)
	if err == nil {
		err = s.lockForCopy(ctx, t)
	}
	if err != nil {
		return err
	}
	if known := s.state.Tables[t.Dimension]; known != nil && known.Source != "" {
		next.Start, next.Offset = known.Start, known.Offset
	}
	rows, err := s.conn.Rows(ctx, t.selection())
	if err != nil {
		return err
	}
	defer rows.Close()
	letters := &deadLetters{session: s}
	// The copy is the table, however much it deletes. It is undated, since an erased key's row may be of any age.
	load := source.Load{Force: true, Keep: letters.filter(ctx, t), Sweep: engine.Sweep{
		Labels: engine.Labels{Tag: run.tag}, Time: &now, Sequence: next.Offset + uint64(at) - 1,
		Source: engine.Source{Undated: true, IsPresent: true},
	}}
	receipt, err := t.Snapshot(ctx, s.engine, rows, load)
	if err == nil {
		err = letters.flush(ctx)
	}
	if err != nil {
		return err
	}
	run.add(receipt)
	s.log.InfoContext(ctx, "copied a table", "table", t.identifier, "dimension", t.Dimension, "rows", receipt.Accepted)
	s.state.Tables[t.Dimension] = &next
	return s.save(ctx)
}
