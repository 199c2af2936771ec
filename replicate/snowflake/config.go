package snowflake

import (
	"cmp"
	"time"

	"github.com/scd/scd/internal/snowflakeconn"
)

// A Config says where the tables go, who writes them and what they look like. It is the
// snowflake section of the config file, which docs/guides/snowflake.md describes.
type Config struct {
	Connection       `yaml:",inline"`
	StatementTimeout time.Duration `yaml:"statement_timeout"`

	Naming         string            `yaml:"naming"`
	MetaColumns    map[string]string `yaml:"meta_columns"`
	ValidToCurrent string            `yaml:"valid_to_current"`
	Transient      bool              `yaml:"transient"`
	RetentionDays  *uint8            `yaml:"retention_days"`
	AfterSync      []string          `yaml:"after_sync"`

	Dimensions map[string]Dimension `yaml:"-"`
	// Scratch is the folder for files on their way up. The default is the system's.
	Scratch string `yaml:"-"`
}

// A Connection says where to sign in, and how.
type Connection = snowflakeconn.Connection

// A Dimension holds the settings of one.
type Dimension struct {
	Table        string   `yaml:"table"`
	HistoryTable string   `yaml:"history_table"`
	AfterSync    []string `yaml:"after_sync"`
}

const defaultStatementTimeout = 15 * time.Minute

func (c *Config) timeout() time.Duration { return cmp.Or(c.StatementTimeout, defaultStatementTimeout) }
