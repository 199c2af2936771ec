package config

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/scd/scd/internal/ingest/kafka"
	"github.com/scd/scd/internal/ingest/postgres"
	"github.com/scd/scd/internal/ingest/scheduled"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/snowflakeconn"
)

// A sourceConfig is an item of sources. It has the keys of one database, and those of either a log or a query.
type sourceConfig struct {
	Name      string                    `yaml:"name"`
	Postgres  postgres.Database         `yaml:",inline"`
	Snowflake *snowflakeconn.Connection `yaml:"snowflake"`
	Log       postgres.LogConfig        `yaml:",inline"`
	Query     scheduled.Config          `yaml:",inline"`
}

func (c *sourceConfig) paths() []*string {
	if c.Snowflake != nil {
		return c.Snowflake.Paths()
	}
	return []*string{&c.Postgres.PasswordFile}
}

// A Source is an item of sources that has been checked. It has not connected.
type Source struct {
	*source.Feed
	// Check connects, and returns what would keep the source from working. It needs no store.
	Check func(context.Context) ([]postgres.Problem, error)
	// DropSlot is nil for a query.
	DropSlot func(ctx context.Context, slot string) (dropped []string, _ error)
}

func (c *sourceConfig) build(log *slog.Logger) (Source, error) {
	if c.Name != "" {
		if err := source.CheckName(c.Name); err != nil {
			return Source{}, err
		}
	}
	logKeys, queryKeys := keysSet(reflect.ValueOf(c.Log)), keysSet(reflect.ValueOf(c.Query))
	switch {
	case (c.Postgres.URL == "") == (c.Snowflake == nil):
		return Source{}, errors.New("set either postgres or snowflake")
	case c.Snowflake != nil && c.Postgres.PasswordFile != "":
		return Source{}, errors.New("password_file is for postgres: Snowflake's secrets go under snowflake")
	case len(logKeys) == 0 && len(queryKeys) == 0:
		return Source{}, errors.New("set either tables, to follow the log, or query")
	case len(logKeys) == 0:
		return c.buildQuery(log)
	case len(queryKeys) > 0:
		return Source{}, fmt.Errorf("it mixes keys for following the log (%s) with keys for a query (%s)",
			strings.Join(logKeys, ", "), strings.Join(queryKeys, ", "))
	case c.Snowflake != nil:
		return Source{}, fmt.Errorf("%s is for PostgreSQL's log: read Snowflake with a query", logKeys[0])
	}
	l, err := postgres.NewLog(c.Name, c.Postgres, c.Log, log)
	if err != nil {
		return Source{}, err
	}
	return Source{Feed: l.Feed(), Check: l.Check, DropSlot: l.DropSlot}, nil
}

func (c *sourceConfig) buildQuery(log *slog.Logger) (Source, error) {
	database, err := c.database()
	if err != nil {
		return Source{}, err
	}
	q, err := scheduled.New(c.Name, c.Query, database, log)
	if err != nil {
		return Source{}, err
	}
	check := func(ctx context.Context) ([]postgres.Problem, error) { return nil, q.Check(ctx) }
	return Source{Feed: q.Feed(), Check: check}, nil
}

func (c *sourceConfig) database() (scheduled.Database, error) {
	if c.Snowflake == nil {
		return scheduled.Postgres(c.Postgres)
	}
	database, err := scheduled.Snowflake(*c.Snowflake)
	if err != nil {
		return nil, fmt.Errorf("snowflake: %w", err)
	}
	return database, nil
}

// keysSet returns the keys of a section that have a value.
func keysSet(section reflect.Value) (keys []string) {
	for field, value := range section.Fields() {
		if key := field.Tag.Get("yaml"); key == ",inline" {
			keys = append(keys, keysSet(value)...)
		} else if !value.IsZero() {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *Config) buildSources(log *slog.Logger) (all []Source, _ error) {
	for i := range c.Sources {
		s, err := c.Sources[i].build(log)
		if err == nil {
			err = checkApart(s, all)
		}
		if err != nil {
			return nil, fmt.Errorf("config %s: sources, item %d: %w", c.File, i+1, err)
		}
		all = append(all, s)
	}
	return all, nil
}

func checkApart(s Source, earlier []Source) error {
	for _, other := range earlier {
		for _, dimension := range s.Dimensions {
			if slices.Contains(other.Dimensions, dimension) {
				return fmt.Errorf("source %s feeds %s too, and each would delete the other's rows", other.Name, dimension)
			}
		}
		if other.Name == s.Name {
			return fmt.Errorf("an earlier source is named %s too: set name", s.Name)
		}
	}
	return nil
}

// Feeds returns those of the topics and the sources. None of them connects yet.
func (c *Config) Feeds(log *slog.Logger) (source.Feeds, error) {
	feeds, err := kafka.New(c.Kafka, log)
	if err != nil {
		return nil, fmt.Errorf("config %s: kafka: %w", c.File, err)
	}
	sources, err := c.buildSources(log)
	for _, s := range sources {
		feeds = append(feeds, s.Feed)
	}
	return feeds, err
}

// ReadSources returns the source of a config file that has a name, or for "" all of them.
func ReadSources(file, name string) ([]Source, error) {
	c := Config{File: file}
	if err := c.read(); err != nil {
		return nil, fmt.Errorf("config %s: %w", file, err)
	} else if len(c.Sources) == 0 {
		return nil, fmt.Errorf("config %s has no sources: add one, as docs/guides/postgres-log.md shows", file)
	}
	all, err := c.buildSources(slog.New(slog.DiscardHandler))
	if err != nil || name == "" {
		return all, err
	}
	var names []string
	for _, s := range all {
		if s.Name == name {
			return []Source{s}, nil
		}
		names = append(names, s.Name)
	}
	return nil, fmt.Errorf("config %s has no source %q, only %s", file, name, strings.Join(names, ", "))
}
