// Package postgres reads from PostgreSQL: the result of a query, and the changes in its log.
//
// A [Log] follows some tables by logical replication. Each time that its feed opens it, it takes these steps:
//
//  1. It checks the server's settings and the tables (check.go), and has the tables published (publish.go).
//  2. It compares its slot with the position that the store has noted (state.go, slot.go).
//  3. It copies each table that the log alone cannot bring up to date, as a snapshot at a position (copy.go).
//  4. It reads transactions (stream.go), writes them (write.go), notes the position, and only then confirms it.
//
// A change has its commit's time, and its place in the log as its sequence. So what is read again after a crash
// changes nothing, and a copy takes its right place among the changes whenever it is written.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// A LogConfig has the keys of a source that follows the log. docs/guides/postgres-log.md describes them.
type LogConfig struct {
	Tables      []Table `yaml:"tables"`
	Publication string  `yaml:"publication"`
	DeadLetter  string  `yaml:"dead_letter"`
}

// A Table feeds one dimension.
type Table struct {
	// Name is an identifier as SQL writes it.
	Name         string `yaml:"table"`
	source.Table `yaml:",inline"`
}

// namePrefix starts the names of the source's slot, and by default that of its publication.
const namePrefix = "scd_"

// maxTables is how many dimensions the engine commits at once.
const maxTables = 100

// A Log is safe for concurrent use.
type Log struct {
	name     string
	database Database
	config   LogConfig
	log      *slog.Logger

	// Only the session uses these. They outlast it, so that the next one does not seem to have recovered.
	refusedCommit pglogrepl.LSN
	copyFailure   error
	copyAgainAt   time.Time

	mu     sync.Mutex
	status status
}

var (
	objectName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,62}$`)
	notInAName = regexp.MustCompile(`^[^a-z]+|[^a-z0-9_]`)
)

// NewLog checks the settings, and does not connect. If name is empty, it is taken from the database's.
func NewLog(name string, database Database, config LogConfig, log *slog.Logger) (*Log, error) {
	connection, err := database.config()
	if err != nil {
		return nil, err
	}
	if name == "" {
		name = notInAName.ReplaceAllString(strings.ToLower(cmp.Or(connection.Database, connection.User)), "")
		name = cmp.Or(name[:min(len(name), 40)], "postgres")
	}
	if err := source.CheckName(name); err != nil {
		return nil, err
	}
	config.Publication = cmp.Or(config.Publication, namePrefix+name)
	return &Log{name: name, database: database, config: config, log: log.With("source", name)}, config.check()
}

func (c *LogConfig) check() error {
	if len(c.Tables) == 0 || len(c.Tables) > maxTables {
		return fmt.Errorf("tables must list from 1 to %d tables", maxTables)
	}
	if !objectName.MatchString(c.Publication) {
		return fmt.Errorf("publication: %s is not a lower-case letter and up to 62 more, digits or _",
			quote.Text(c.Publication))
	}
	for i, t := range c.Tables {
		err := schema.CheckName(t.Dimension)
		switch {
		case t.Name == "":
			err = errors.New("table must be set")
		case err != nil:
			err = fmt.Errorf("dimension: %w", err)
		case t.Dimension == c.DeadLetter || slices.Index(c.dimensions(), t.Dimension) < i:
			err = fmt.Errorf("dimension %s is named twice, and can equal only one table", t.Dimension)
		}
		if err != nil {
			return fmt.Errorf("tables, item %d: %w", i+1, err)
		}
	}
	if err := schema.CheckName(cmp.Or(c.DeadLetter, "none")); err != nil {
		return fmt.Errorf("dead_letter: %w", err)
	}
	return nil
}

func (c *LogConfig) dimensions() (names []string) {
	for _, t := range c.Tables {
		names = append(names, t.Dimension)
	}
	return names
}

// Name is the source's.
func (l *Log) Name() string { return l.name }

// Feed returns the feed that runs the source.
func (l *Log) Feed() *source.Feed {
	return &source.Feed{
		Kind: "postgres", Noun: "database's log", Name: l.name, Dimensions: l.config.dimensions(), Log: l.log,
		Exclusive: true, Describe: l.describe, RunNow: l.copyNow,
		Open: func(ctx context.Context, w *source.Writer) (source.Source, error) {
			s := &session{Log: l, engine: w.Engine, tag: w.Tag()}
			if err := s.open(ctx); err != nil {
				s.Close(ctx)
				answer(l.takeRequests(), err)
				return nil, err
			}
			return s, nil
		},
	}
}
