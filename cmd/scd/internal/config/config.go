// Package config holds the server's settings, and reads them from flags, variables and the config file.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/scd/scd/internal/ingest/kafka"
	"github.com/scd/scd/server"
)

// DefaultAddress is where the server listens for gRPC, and where the commands look for it.
const DefaultAddress = "127.0.0.1:7070"

// Config is what the server runs with. A flag beats a variable, which beats the file.
type Config struct {
	Data      string `yaml:"data"`
	Store     string `yaml:"store"`
	GRPC      string `yaml:"grpc"`
	HTTP      string `yaml:"http"`
	Postgres  string `yaml:"postgres"`
	Memory    string `yaml:"memory"`
	LogLevel  string `yaml:"log_level"`
	LogFormat string `yaml:"log_format"`

	QueryMemory  string `yaml:"query_memory"`
	QueryTimeout string `yaml:"query_timeout"`

	EncryptionKeyFile string `yaml:"encryption_key_file"`
	Scrub             string `yaml:"scrub"`
	KeepErasedIDs     string `yaml:"keep_erased_ids"`
	KeepRequestIDs    string `yaml:"keep_request_ids"`

	Backup backupConfig `yaml:"backup"`

	TLS                  server.TLS `yaml:"tls"`
	Access               string     `yaml:"access"`
	AllowUnauthenticated bool       `yaml:"allow_unauthenticated"`
	AllowHosts           string     `yaml:"allow_hosts"`
	OTLP                 string     `yaml:"otlp_endpoint"`
	Pprof                bool       `yaml:"pprof"`

	Parquet   parquetConfig    `yaml:"parquet"`
	Iceberg   icebergConfig    `yaml:"iceberg"`
	Snowflake *snowflakeConfig `yaml:"snowflake"`
	Kafka     *kafka.Config    `yaml:"kafka"`
	Sources   []sourceConfig   `yaml:"sources"`

	// PostgresIfFree is the address for that protocol if Postgres is not set, and if nothing else listens there.
	PostgresIfFree string `yaml:"-"`

	File        string `yaml:"-"` // the config file, if any
	MemoryBytes int64  `yaml:"-"` // Memory, once StoreOptions has parsed it

	// These too are set by StoreOptions. heap is nil if GOMEMLIMIT rules.
	queryBytes int64
	heap       *heapLimit
}

// BindStore is for every command that opens a store.
func (c *Config) BindStore(flags *pflag.FlagSet, data string) {
	c.LogLevel, c.LogFormat = "warn", "text"
	flags.StringVar(&c.Data, "data", data, "the `folder` that holds the store")
	flags.StringVar(&c.Store, "store", "",
		"a mongodb:// `URL` of a store that servers share; --data is then only scratch space")
	flags.StringVar(&c.EncryptionKeyFile, "encryption-key-file", "",
		"a `file` with the key that encrypts the store and its backups")
	flags.StringVar(&c.Memory, "memory", "2GiB", "the `size` that caches and the heap stay within")
	flags.StringVar(&c.File, "config", "", "a YAML `file` with the server's settings")
}

// Bind is for the commands that run the server.
func (c *Config) Bind(flags *pflag.FlagSet, data string) {
	c.BindStore(flags, data)
	flags.StringVar(&c.GRPC, "grpc", DefaultAddress, "the `address` to serve gRPC on")
	flags.StringVar(&c.HTTP, "http", "127.0.0.1:7080", "the `address` to serve HTTP on")
	flags.StringVar(&c.Postgres, "postgres", "", "an `address` to serve SQL on, in the PostgreSQL protocol")
	flags.StringVar(&c.Parquet.Dir, "parquet", "", "replicate to Parquet files in this `folder`")
	flags.StringVar(&c.Iceberg.Warehouse, "iceberg", "", "replicate to Iceberg tables in this `folder`, or s3:// URL")
	flags.StringVar(&c.LogLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&c.LogFormat, "log-format", "text", "text or json")
	flags.StringVar(&c.TLS.CertFile, "tls-cert", "", "a `file` with the certificate for every port")
	flags.StringVar(&c.TLS.KeyFile, "tls-key", "", "a `file` with its key")
	flags.StringVar(&c.TLS.ClientCAFile, "tls-client-ca", "",
		"a `file` with the authority of which clients must have a certificate")
	flags.StringVar(&c.Access, "access", "", "a `file` with the callers and their rights: see scd token")
	flags.BoolVar(&c.AllowUnauthenticated, "allow-unauthenticated", false,
		"listen beyond loopback although anyone who connects may do anything")
	flags.StringVar(&c.AllowHosts, "allow-hosts", "",
		"the host `names` that HTTP answers to without authentication, besides addresses and names without a dot")
	flags.StringVar(&c.Scrub, "scrub", "24h", "how `often` to check the whole store in the background, or 0")
	flags.StringVar(&c.KeepErasedIDs, "keep-erased-ids", "7d",
		"how `long` the log keeps an erased key's version ids for watchers")
	flags.StringVar(&c.KeepRequestIDs, "keep-request-ids", "",
		"how `long` a repeated request_id gets its first answer; the default is for as long as the log")
	flags.StringVar(&c.Backup.To, "backup-to", "", "keep a continuous backup in this `folder`, or s3:// URL")
	flags.StringVar(&c.Backup.Lag, "backup-lag", defaultBackupLag, "how `soon` a commit is to be in the backup")
	flags.StringVar(&c.Backup.Retain, "backup-retain", defaultBackupRetain, "for how `long` any moment can be restored")
	flags.BoolVar(&c.Backup.RestoreIfEmpty, "restore-if-empty", false,
		"if the folder has no store, restore the backup's latest moment first")
	flags.StringVar(&c.QueryMemory, "query-memory", "",
		"the `size` of the part of --memory that SQL may take; the default is a quarter")
	flags.StringVar(&c.QueryTimeout, "query-timeout", "1m", "how `long` a query in SQL may run")
	flags.StringVar(&c.OTLP, "otlp-endpoint", "", "the `URL` of an OpenTelemetry collector to send traces to")
	flags.BoolVar(&c.Pprof, "pprof", false, "serve Go's profiles under /debug/pprof/")
}

// Load reads the file, if there is one, under the flags that were given.
func (c *Config) Load(flags *pflag.FlagSet) error {
	if c.File == "" {
		return nil
	}
	given := map[*pflag.Flag]string{}
	flags.Visit(func(f *pflag.Flag) { given[f] = f.Value.String() })
	if err := c.read(); err != nil {
		return fmt.Errorf("config %s: %w", c.File, err)
	}
	for f, value := range given {
		if err := f.Value.Set(value); err != nil {
			return err
		}
	}
	return nil
}

var unknownKey = regexp.MustCompile(`field (.*) not found in type \S+`)

func (c *Config) read() error {
	text, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	data := c.Data
	c.Data = ""
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(c)
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		return errors.New(unknownKey.ReplaceAllString(strings.Join(mismatch.Errors, "; "), "unknown key $1") +
			" (docs/reference/configuration.md lists the keys)")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !errors.Is(decoder.Decode(new(any)), io.EOF) {
		return errors.New("the file holds more than one document")
	}

	paths := []*string{
		&c.Data, &c.Parquet.Dir, &c.EncryptionKeyFile, &c.Access, &c.TLS.CertFile, &c.TLS.KeyFile, &c.TLS.ClientCAFile,
	}
	paths = append(append(paths, c.Iceberg.Paths()...), c.Backup.paths()...)
	if c.Snowflake != nil {
		paths = append(paths, c.Snowflake.Paths()...)
	}
	if c.Kafka != nil {
		paths = append(paths, c.Kafka.Paths()...)
	}
	for i := range c.Sources {
		paths = append(paths, c.Sources[i].paths()...)
	}
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(c.File), *path)
		}
	}
	if c.Data == "" {
		c.Data = data
	}
	return nil
}

func (c *Config) logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(c.LogLevel)) != nil {
		return nil, fmt.Errorf("the log level %q is not one of debug, info, warn, error", c.LogLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); c.LogFormat {
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("the log format %q is not text or json", c.LogFormat)
}

func variableOf(f *pflag.Flag) string {
	return "SCD_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

// ReadEnvironment sets each flag that was not given from its SCD_ variable.
func ReadEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := variableOf(f)
		if value := os.Getenv(name); value != "" && !f.Changed && err == nil {
			err = flags.Set(f.Name, value)
			if err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
	})
	return err
}

// StoreDir is the folder of the local store.
func (c *Config) StoreDir() string { return filepath.Join(c.Data, "badger") }
