package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/scd/scd/internal/secret"
)

// A Database says how to reach one. Its fields are keys of the config file.
type Database struct {
	// URL may leave out what PostgreSQL's usual variables and files have, such as PGPASSWORD.
	URL string `yaml:"postgres"`
	// PasswordFile is read at each sign-in, so it can be replaced without a restart.
	PasswordFile string `yaml:"password_file"`
}

// sessionSettings override those of the role and the database, on which no value's text may depend.
var sessionSettings = map[string]string{
	"client_encoding": "UTF8", "DateStyle": "ISO", "IntervalStyle": "postgres", "TimeZone": "UTC",
	"extra_float_digits": "3", "bytea_output": "hex", "lc_monetary": "C",
}

const (
	connectTimeout = 10 * time.Second
	closeTimeout   = time.Second
)

func (d *Database) config() (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(d.URL)
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("postgres: %w", unread)
	} else if err != nil { // the library's message may quote a password
		return nil, errors.New("postgres: it is not a URL such as postgres://USER@HOST:5432/DATABASE?sslmode=verify-full")
	}
	password, err := secret.Read("password_file", d.PasswordFile)
	if err != nil {
		return nil, err
	}
	config.Password = cmp.Or(password, config.Password)
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	// Keep-alives notice a server that has vanished during a long query.
	config.DialFunc = (&net.Dialer{Timeout: config.ConnectTimeout, KeepAlive: 15 * time.Second}).DialContext
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "scd"
	}
	return config, nil
}

// Check refuses settings that can never work. It does not connect.
func (d *Database) Check() error {
	_, err := d.config()
	return err
}

// A Conn is an ordinary connection, for one goroutine.
type Conn struct {
	*pgx.Conn
	types map[typeKey]*columnType
}

// Connect signs in.
func (d *Database) Connect(ctx context.Context) (*Conn, error) {
	config, err := d.config()
	if err != nil {
		return nil, err
	}
	maps.Copy(config.RuntimeParams, sessionSettings)
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, types: map[typeKey]*columnType{}}, nil
}

// Close also ends a query that is running.
func (c *Conn) Close(ctx context.Context) { disconnect(ctx, c.PgConn()) }

func disconnect(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx)
}

// connectForLog opens a connection of the replication protocol.
func (d *Database) connectForLog(ctx context.Context) (*pgconn.PgConn, error) {
	config, err := d.config()
	if err != nil {
		return nil, err
	}
	maps.Copy(config.RuntimeParams, sessionSettings)
	// Creating a slot waits for other transactions, and its snapshot is in use for as long as a copy takes.
	maps.Copy(config.RuntimeParams, map[string]string{
		"replication": "database", "statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0",
	})
	return pgconn.ConnectConfig(ctx, &config.Config)
}

// hasCode reports whether PostgreSQL has answered with an error of some SQLSTATE.
func hasCode(err error, code string) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	return ok && answer.Code == code
}

const (
	invalidParameter      = "22023"
	lockNotAvailable      = "55P03"
	insufficientPrivilege = "42501"
	tooManyConnections    = "53300"
	limitExceeded         = "53400"
	objectInUse           = "55006"
)
