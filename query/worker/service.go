//go:build cgo

package worker

import (
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"sync"
	"sync/atomic"
	"time"

	duckdb "github.com/duckdb/duckdb-go-bindings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/query/internal/duck"
	"github.com/scd/scd/query/sqltext"
)

// RunIfChild must come first in the main function, or TestMain, of a program that answers queries.
// In a child process it never returns.
func RunIfChild() {
	duck.Linked.Store(true)
	if len(os.Args) == 2 && os.Args[1] == duck.Command {
		serve()
	}
}

func serve() {
	server := rpc.NewServer()
	if err := server.RegisterName("Worker", &service{}); err != nil {
		panic(err)
	}
	server.ServeConn(struct {
		io.Reader
		io.WriteCloser
	}{parent{}, os.Stdout})
	os.Exit(1)
}

// parent reads the standard input. Its end means that the parent has died, so no statement is worth finishing.
type parent struct{}

func (parent) Read(p []byte) (int, error) {
	n, err := os.Stdin.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, nil
}

// A service has the methods that package duck calls. It uses DuckDB's C API, because the database/sql driver holds
// a whole result in memory, outside DuckDB's limit.
type service struct {
	db     duckdb.Database
	conns  sync.Map // duck.ConnID to *conn
	lastID atomic.Uint64
}

// none is the reply of a method that has no result.
type none = *struct{}

// Open closes every way out of the database, and then locks the settings.
func (s *service) Open(settings duck.Settings, _ none) error {
	var config duckdb.Config
	var message string
	duckdb.CreateConfig(&config)
	defer duckdb.DestroyConfig(&config)
	duckdb.SetConfig(config, "autoinstall_known_extensions", "false")
	duckdb.SetConfig(config, "autoload_known_extensions", "false")
	if duckdb.OpenExt("", &s.db, config, &message) == duckdb.StateError {
		return errors.New(message)
	}
	var c conn
	duckdb.Connect(s.db, &c.handle)
	defer c.close()
	return c.exec(fmt.Sprintf(`
		SET memory_limit = '%dB';
		SET temp_directory = %s;
		SET max_temp_directory_size = '%dB';
		SET allocator_flush_threshold = '8MiB';
		SET allocator_bulk_deallocation_flush_threshold = '16MiB';
		SET GLOBAL TimeZone = 'UTC';
		SET GLOBAL Calendar = 'gregorian';
		SET GLOBAL catalog_error_max_schemas = 0;
		SET GLOBAL errors_as_json = true; -- only that form gives the place of an error as a number
		SET disabled_optimizers = 'window_self_join'; -- it drops the ORDER BY of a window function's arguments
		SET allow_persistent_secrets = false;
		SET enable_external_access = false;
		SET allowed_configs = ['max_temp_directory_size'];
		SET lock_configuration = true`,
		settings.MemoryBytes, sqltext.String(settings.SpillDir), settings.SpillBytes))
}

func (s *service) Connect(_ int, id *duck.ConnID) error {
	c := &conn{}
	if duckdb.Connect(s.db, &c.handle) == duckdb.StateError {
		return errors.New("FATAL Error: cannot connect")
	}
	*id = duck.ConnID(s.lastID.Add(1))
	s.conns.Store(*id, c)
	return nil
}

// Close interrupts again and again, because a statement that is only starting forgets an interrupt.
func (s *service) Close(id duck.ConnID, _ none) error {
	if found, ok := s.conns.LoadAndDelete(id); ok {
		c := found.(*conn)
		for !c.busy.TryLock() {
			duckdb.Interrupt(c.handle)
			time.Sleep(5 * time.Millisecond)
		}
		defer c.busy.Unlock()
		c.close()
	}
	return nil
}

func (s *service) with(id duck.ConnID, work func(*conn) error) error {
	if found, ok := s.conns.Load(id); ok {
		c := found.(*conn)
		c.busy.Lock()
		defer c.busy.Unlock()
		if !c.closed {
			return work(c)
		}
	}
	return errors.New("INTERRUPT Error: the connection is closed")
}

func (s *service) Exec(statement duck.Statement, _ none) error {
	return s.with(statement.Conn, func(c *conn) error { return c.exec(statement.SQL) })
}

func (s *service) Prepare(statement duck.Statement, params *[]schema.Kind) error {
	return s.with(statement.Conn, func(c *conn) (err error) {
		*params, err = c.paramKinds(statement.SQL)
		return err
	})
}

func (s *service) Query(statement duck.Statement, rows *duck.Rows) error {
	return s.with(statement.Conn, func(c *conn) error {
		if err := c.query(statement); err != nil {
			return err
		}
		return c.fetch(rows)
	})
}

func (s *service) Fetch(id duck.ConnID, rows *duck.Rows) error {
	return s.with(id, func(c *conn) error { return c.fetch(rows) })
}

func (s *service) Append(insert duck.Insert, _ none) error {
	return s.with(insert.Conn, func(c *conn) error { return c.append(insert) })
}
