package snowflake

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/scd/scd/internal/snowflakeconn"
	"github.com/scd/scd/replicate"
)

// A conn is one sign-in. Its temporary stage and tables end with it.
type conn struct {
	signedIn *snowflakeconn.Conn
	timeout  time.Duration
	// hasStage is set once the temporary stage exists.
	hasStage bool
	// locking is set while a statement or the transaction locks the table of checkpoints.
	inTransaction, locking bool
}

func (d *Destination) connect(ctx context.Context) (*conn, error) {
	options := snowflakeconn.Options{
		Timeout: d.config.timeout(), TimeoutKey: "statement_timeout", Scratch: d.config.Scratch,
	}
	signedIn, err := d.config.Connect(ctx, options)
	if err != nil {
		return nil, err
	}
	return &conn{signedIn: signedIn, timeout: options.Timeout}, nil
}

func (c *conn) close() { c.signedIn.Close() }

// within runs one statement within the timeout, and names it by its first words if it fails.
func (c *conn) within(ctx context.Context, statement string, run func(context.Context) error) error {
	replicate.Progress(ctx, c.locking)
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if err := run(ctx); err != nil {
		words := strings.Fields(statement)
		words = words[:min(3, len(words))]
		if len(words) > 0 && (words[0] == "PUT" || words[0] == "SELECT") {
			words = words[:1]
		}
		return c.signedIn.Failed(strings.Join(words, " "), cmp.Or(ctx.Err(), err))
	}
	return nil
}

// change runs a statement, and returns how many rows it affected and its query id.
func (c *conn) change(ctx context.Context, statement string, binds ...any) (rows uint64, queryID string, err error) {
	err = c.within(ctx, statement, func(ctx context.Context) error {
		id := make(chan string, 1)
		result, err := c.signedIn.ExecContext(snowflakeconn.WithQueryID(ctx, id), statement, binds...)
		if err != nil {
			return err
		}
		if len(id) > 0 {
			queryID = <-id
		}
		n, _ := result.RowsAffected() // DDL has none
		rows = uint64(max(0, n))
		return nil
	})
	return rows, queryID, err
}

func (c *conn) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, _, err := c.change(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// query returns each row as text, by column name in lower case. Null is "".
func (c *conn) query(ctx context.Context, statement string, binds ...any) (all []map[string]string, err error) {
	err = c.within(ctx, statement, func(ctx context.Context) error {
		rows, err := c.signedIn.QueryContext(ctx, statement, binds...)
		if err != nil {
			return err
		}
		defer rows.Close()
		names, err := rows.Columns()
		if err != nil {
			return err
		}
		for rows.Next() {
			cells := make([]any, len(names))
			for i := range cells {
				cells[i] = &sql.NullString{}
			}
			if err := rows.Scan(cells...); err != nil {
				return err
			}
			row := map[string]string{}
			for i, name := range names {
				row[strings.ToLower(name)] = cells[i].(*sql.NullString).String
			}
			all = append(all, row)
		}
		return rows.Err()
	})
	return all, err
}

// queryRow is query for a statement that has one row.
func (c *conn) queryRow(ctx context.Context, statement string) (map[string]string, error) {
	rows, err := c.query(ctx, statement)
	if err != nil {
		return nil, err
	} else if len(rows) != 1 {
		return nil, fmt.Errorf("a query gave %d rows instead of one", len(rows))
	}
	return rows[0], nil
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64)
	return n
}

// transaction must hold no DDL, which would commit it.
func (c *conn) transaction(ctx context.Context, work func() error) error {
	c.inTransaction = true
	defer func() { c.inTransaction, c.locking = false, false }()
	err := c.exec(ctx, "BEGIN")
	if err == nil {
		err = work()
	}
	if err == nil {
		err = c.exec(ctx, "COMMIT")
	}
	if err == nil {
		return nil
	}
	// This frees the locks at once. If it fails, ending the session rolls back.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = c.exec(ctx, "ROLLBACK")
	return err
}
