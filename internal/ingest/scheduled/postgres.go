package scheduled

import (
	"context"
	"regexp"
	"time"

	"github.com/scd/scd/internal/ingest/postgres"
)

var postgresDialect = &dialect{
	clock: "pg_catalog.clock_timestamp()", parameter: "$1",
	token: regexp.MustCompile(
		`(?s)(--[^\r\n]*|/\*.*?\*/)|[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$(?:\pL\w*)?\$.*?\$(?:\pL\w*)?\$|\w[\w$]*|\S`),
	naturalName: func(name string) string { return name },
}

type postgresDatabase struct{ postgres.Database }

// Postgres checks the settings of a PostgreSQL database, and returns it. It does not connect.
func Postgres(d postgres.Database) (Database, error) { return &postgresDatabase{d}, d.Check() }

func (d *postgresDatabase) Connect(ctx context.Context, _ time.Duration) (Conn, error) {
	conn, err := d.Database.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// The query then sees the tables as they were when the clock was read.
	if _, err := conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"); err != nil {
		conn.Close(ctx)
		return nil, err
	}
	return sqlConn{conn, postgresDialect}, nil
}
