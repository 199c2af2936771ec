package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/parquet"
	"github.com/scd/scd/replicate/snowflake"
)

const (
	parquetInterval = 5 * time.Second
	// A warehouse bills at least a minute each time it wakes.
	snowflakeInterval = 5 * time.Minute
)

// targets returns the configured destinations. None of them connects yet.
func (c *config) targets(scratch string) (targets []replicate.Target, err error) {
	if c.Parquet.Dir != "" {
		d, err := parquet.New(c.Parquet.Dir)
		if err != nil {
			return nil, err
		}
		targets = append(targets, replicate.Target{Name: "parquet", Destination: d, Interval: cmp.Or(c.Parquet.Interval, parquetInterval), Local: true})
	}
	if c.Snowflake != nil {
		d, err := c.Snowflake.open(scratch)
		if err != nil {
			return nil, fmt.Errorf("config %s: snowflake: %w", c.file, err)
		}
		targets = append(targets, replicate.Target{Name: "snowflake", Destination: d, Interval: cmp.Or(c.Snowflake.Interval, snowflakeInterval)})
	}
	return targets, nil
}

func (c *snowflakeConfig) open(scratch string) (*snowflake.Destination, error) {
	if c.PrivateKeyFile == "" {
		return nil, errors.New("private_key_file must be set")
	}
	key, err := os.ReadFile(c.PrivateKeyFile)
	if err != nil {
		return nil, err
	}
	passphrase := os.Getenv("SCD_SNOWFLAKE_PASSPHRASE")
	if passphrase == "" && c.PassphraseFile != "" {
		text, err := os.ReadFile(c.PassphraseFile)
		if err != nil {
			return nil, err
		}
		passphrase = strings.TrimRight(string(text), "\r\n")
	}
	return snowflake.New(snowflake.Config{
		Account: c.Account, User: c.User, PrivateKey: key, Passphrase: passphrase, Role: c.Role,
		Warehouse: c.Warehouse, Database: c.Database, Schema: c.Schema, URL: c.URL, Scratch: scratch,
	})
}

// syncFor adapts a replicator to the server's Sync option.
func syncFor(r *replicate.Replicator) func(context.Context, string) ([]*scdv1.SyncResult, error) {
	return func(ctx context.Context, dimension string) ([]*scdv1.SyncResult, error) {
		results, err := r.Sync(ctx, dimension)
		messages := make([]*scdv1.SyncResult, len(results))
		for i, result := range results {
			messages[i] = &scdv1.SyncResult{Destination: result.Target, Dimension: result.Dimension, Keys: result.Keys, Full: result.Full}
		}
		return messages, err
	}
}
