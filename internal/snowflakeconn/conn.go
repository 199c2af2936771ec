package snowflakeconn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	sf "github.com/snowflakedb/gosnowflake/v2"
)

// A Conn is one sign-in. It ends with its work and is never used again, because the
// driver would pool one that has expired or still has a transaction open.
// Its errors are not safe to show until they have been through Failed.
type Conn struct {
	*sql.Conn
	db         *sql.DB
	timeoutKey string
	secrets    []string
}

// signInTimeout is short, because signing in waits for no warehouse.
const signInTimeout = time.Minute

// Connect signs in.
func (c *Connection) Connect(ctx context.Context, options Options) (*Conn, error) {
	driver, secrets, err := c.driverConfig()
	if err == nil {
		err = c.configure(driver, options)
	}
	if err != nil {
		return nil, fmt.Errorf("sign in: %w", err)
	}
	conn := &Conn{
		db: sql.OpenDB(sf.NewConnector(sf.SnowflakeDriver{}, *driver)), timeoutKey: options.TimeoutKey, secrets: secrets,
	}
	// The driver keeps this context for the connection's life, so only a slow sign-in may end it.
	signingIn, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { cancel(ctx.Err()) })()
	defer time.AfterFunc(min(signInTimeout, options.Timeout), func() { cancel(context.DeadlineExceeded) }).Stop()
	conn.Conn, err = conn.db.Conn(signingIn)
	if err != nil {
		_ = conn.db.Close()
		return nil, conn.Failed("sign in", cmp.Or(context.Cause(signingIn), err))
	}
	return conn, nil
}

// Close signs out.
func (c *Conn) Close() {
	_ = c.Conn.Close()
	_ = c.db.Close()
}

// WithQueryID has a statement send its query id to id, which must have room for it.
func WithQueryID(ctx context.Context, id chan<- string) context.Context {
	return sf.WithQueryIDChan(ctx, id)
}

// A failure is a statement's error, in words that are safe to log and to keep.
type failure struct {
	message, queryID string
	cause            error
}

func (f *failure) Error() string   { return f.message }
func (f *failure) Unwrap() error   { return f.cause }
func (f *failure) QueryID() string { return f.queryID }

// signedAddress matches the query of an address, which for cloud storage is a credential.
var signedAddress = regexp.MustCompile(`(https?://[^\s"?]*)\?[^\s"]*`)

// Failed returns the error of a step, without secrets and without the values of rows.
func (c *Conn) Failed(what string, err error) error {
	f := &failure{message: err.Error(), cause: err}
	if e, ok := errors.AsType[*sf.SnowflakeError](err); ok {
		if strings.Contains(e.Message, fmt.Sprintf("%06d", e.Number)) { // the driver wraps its own error
			f.message = e.Message
		}
		// Errors in running a statement, unlike those in compiling it, quote the rows.
		f.queryID = e.QueryID
		if e.Number/1000 == 100 || strings.HasPrefix(e.SQLState, "22") {
			f.message = fmt.Sprintf("error %06d (%s) about the data: Snowflake's query history has the text",
				e.Number, e.SQLState)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		f.message = "no answer in time (see " + c.timeoutKey + ")"
	}
	for _, secret := range c.secrets {
		if secret != "" {
			f.message = strings.NewReplacer(secret, "(secret)", url.QueryEscape(secret), "(secret)").Replace(f.message)
		}
	}
	message := strings.Join(strings.Fields(signedAddress.ReplaceAllString(f.message, "$1")), " ")
	f.message = what + ": " + strings.ToValidUTF8(message[:min(len(message), 500)], "")
	return f
}
