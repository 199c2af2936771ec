package snowflake

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

// A session is one sign-in. It ends with its work and is never used again, because the
// driver would pool one that has expired or still has a transaction open. Its temporary
// stage and table end with it.
type session struct {
	conn *sql.Conn
}

func (d *Destination) withSession(ctx context.Context, work func(session) error) error {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return fmt.Errorf("sign in: %w", err)
	}
	defer conn.Close()
	return work(session{conn})
}

// failed names a statement by its first words.
func failed(statement string, err error) error {
	words := strings.SplitN(statement, " ", 4)
	return fmt.Errorf("%s: %w", strings.Join(words[:min(3, len(words))], " "), err)
}

func (s session) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := s.conn.ExecContext(ctx, statement); err != nil {
			return failed(statement, err)
		}
	}
	return nil
}

// changesOneRow runs a statement and reports whether it affected exactly one row.
func (s session) changesOneRow(ctx context.Context, statement string, binds ...any) (bool, error) {
	result, err := s.conn.ExecContext(ctx, statement, binds...)
	if err != nil {
		return false, failed(statement, err)
	}
	n, err := result.RowsAffected()
	return n == 1, err
}

// query returns each row as text, by column name in lower case. Null is "".
func (s session) query(ctx context.Context, statement string, binds ...any) (all []map[string]string, err error) {
	rows, err := s.conn.QueryContext(ctx, statement, binds...)
	if err != nil {
		return nil, failed(statement, err)
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	for rows.Next() {
		cells := make([]any, len(names))
		for i := range cells {
			cells[i] = &sql.NullString{}
		}
		if err := rows.Scan(cells...); err != nil {
			return nil, failed(statement, err)
		}
		row := map[string]string{}
		for i, name := range names {
			row[strings.ToLower(name)] = cells[i].(*sql.NullString).String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// transaction must hold no DDL, which would commit it.
func (s session) transaction(ctx context.Context, work func() error) error {
	err := s.exec(ctx, "BEGIN")
	if err == nil {
		err = work()
	}
	if err == nil {
		return s.exec(ctx, "COMMIT")
	}
	// This frees the locks at once. If it fails, ending the session rolls back.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = s.exec(ctx, "ROLLBACK")
	return err
}
