package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/internal/objectstore"
)

const (
	defaultBackupLag    = "1s"
	defaultBackupRetain = "7d"
)

type backupConfig struct {
	To             string               `yaml:"to"`
	Lag            string               `yaml:"lag"`
	Retain         string               `yaml:"retain"`
	RestoreIfEmpty bool                 `yaml:"restore_if_empty"`
	S3             objectstore.S3Config `yaml:"s3"`
}

func (c *backupConfig) paths() []*string {
	if objectstore.IsPath(c.To) {
		return append(c.S3.Paths(), &c.To)
	}
	return c.S3.Paths()
}

// Duration parses a setting such as 30s or 7d.
func Duration(name, text string) (time.Duration, error) {
	micros, err := schema.ParseDuration(name, text)
	return time.Duration(min(micros, math.MaxInt64/1000)) * time.Microsecond, err
}

// BackupTarget returns the continuous backup at a location. It connects to nothing yet.
func (c *Config) BackupTarget(location string, secret []byte) (t continuous.Target, err error) {
	s3 := c.Backup.S3
	if s3.AccessKeyID+s3.AccessKeyIDFile+s3.SecretAccessKeyFile+s3.SessionTokenFile == "" {
		s3.CredentialChain = true // so that a restore on a new machine needs no config file
	}
	if objectstore.IsPath(location) && location != "" {
		location, err = filepath.Abs(location)
	}
	if err == nil {
		t.Objects, err = objectstore.NewPrivate(location, s3, "")
	}
	t.Location, t.Secret = location, secret
	return t, err
}

// BackupOptions follows StoreOptions. It returns nil if there is no continuous backup.
func (c *Config) BackupOptions(store badgerstore.Options) (*continuous.Options, error) {
	b := c.Backup
	b.Lag, b.Retain = cmp.Or(b.Lag, defaultBackupLag), cmp.Or(b.Retain, defaultBackupRetain)
	switch {
	case b.To == "" && b != backupConfig{Lag: defaultBackupLag, Retain: defaultBackupRetain}:
		return nil, errors.New("the backup has settings and no target: set --backup-to, or backup.to")
	case b.To == "":
		return nil, nil //nolint:nilnil // there is none
	case c.Store != "":
		return nil, errors.New("a continuous backup is of a local store: with --store, use MongoDB's own backups")
	}
	o := &continuous.Options{QueueBytes: int(min(c.MemoryBytes/32, 1<<30)), Log: store.Log}
	var badLag, badRetain, badTarget error
	o.Lag, badLag = Duration("lag", b.Lag)
	o.Retain, badRetain = Duration("retain", b.Retain)
	o.Target, badTarget = c.BackupTarget(b.To, store.Secret)
	err := cmp.Or(badLag, badRetain, badTarget, c.checkBackupFolder(o.Target.Location))
	if err == nil && (o.Lag < 10*time.Millisecond || o.Retain < time.Second) {
		err = errors.New("lag must be at least 10ms, and retain at least 1s")
	}
	if err != nil {
		return nil, fmt.Errorf("backup: %w", err)
	}
	return o, nil
}

// checkBackupFolder refuses a folder that would be lost with the store, or whose files a destination could remove.
func (c *Config) checkBackupFolder(location string) error {
	folder, err := objectstore.Path(location)
	if err != nil {
		return nil //nolint:nilerr // it is no folder
	}
	for _, other := range []string{c.Data, c.Parquet.Dir, c.Iceberg.Warehouse} {
		if objectstore.IsPath(other) && contains(other, folder) {
			return fmt.Errorf("the folder %s is within %s, which holds the store or a destination: choose another",
				folder, other)
		}
	}
	return nil
}
