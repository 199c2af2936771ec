package config

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/iceberg"
	"github.com/scd/scd/replicate/parquet"
	"github.com/scd/scd/replicate/snowflake"
)

type parquetConfig struct {
	Dir            string `yaml:"dir"`
	ValidToCurrent string `yaml:"valid_to_current"`
	policy         `yaml:",inline"`
	Dimensions     map[string]policy `yaml:"dimensions"`
}

type icebergConfig struct {
	iceberg.Config `yaml:",inline"`
	policy         `yaml:",inline"`
	Dimensions     map[string]policy `yaml:"dimensions"`
}

type snowflakeConfig struct {
	snowflake.Config `yaml:",inline"`
	policy           `yaml:",inline"`
	Dimensions       map[string]struct {
		snowflake.Dimension `yaml:",inline"`
		policy              `yaml:",inline"`
	} `yaml:"dimensions"`
}

// A policy is a replicate.Policy as the config file has it.
type policy struct {
	TargetLag string `yaml:"target_lag"`
	Refresh   string `yaml:"refresh"`
}

const (
	parquetLag = 5 * time.Second
	// Each sync adds a snapshot and files, which readers and object stores pay for.
	icebergLag = time.Minute
	// A warehouse bills at least a minute each time it wakes.
	snowflakeLag = 5 * time.Minute
)

// over returns base with what p sets.
func (p policy) over(base replicate.Policy) (replicate.Policy, error) {
	if p.TargetLag == "manual" {
		base.TargetLag = replicate.Manual
	} else if p.TargetLag != "" {
		lag, err := schema.ParseDuration("target_lag", p.TargetLag)
		if err != nil || lag == 0 || lag > math.MaxInt64/1000 {
			return base, fmt.Errorf("target_lag: %q is not manual, or a duration above zero such as 30s, 5m or 1d", p.TargetLag)
		}
		base.TargetLag = time.Duration(lag) * time.Microsecond
	}
	switch mode := replicate.Action(p.Refresh); mode {
	case "":
	case "adaptive":
		base.Mode = ""
	case replicate.Incremental, replicate.Full:
		base.Mode = mode
	default:
		return base, fmt.Errorf("refresh: %q is not one of adaptive, incremental, full", p.Refresh)
	}
	return base, nil
}

func newTarget(
	name string, lag time.Duration, general policy, dimensions map[string]policy,
) (t replicate.Target, err error) {
	t = replicate.Target{Name: name, Dimensions: map[string]replicate.Policy{}}
	t.Policy, err = general.over(replicate.Policy{TargetLag: lag})
	if err != nil {
		return t, err
	}
	for dimension, p := range dimensions {
		t.Dimensions[dimension], err = p.over(t.Policy)
		err = cmp.Or(schema.CheckName(dimension), err)
		if err != nil {
			return t, fmt.Errorf("dimensions: %s: %w", dimension, err)
		}
	}
	return t, nil
}

// Targets returns the configured destinations. None of them connects yet.
func (c *Config) Targets(scratch string) (targets []replicate.Target, err error) {
	if c.Parquet.Dir != "" {
		t, err := newTarget("parquet", parquetLag, c.Parquet.policy, c.Parquet.Dimensions)
		openEnd, badEnd := replicate.ParseOpenEnd(c.Parquet.ValidToCurrent)
		if err := cmp.Or(err, badEnd); err != nil {
			return nil, fmt.Errorf("config %s: parquet: %w", c.File, err)
		}
		folder, err := parquet.New(c.Parquet.Dir)
		if err != nil {
			return nil, err
		}
		folder.OpenEnd = openEnd
		t.Destination, t.Local = folder, true
		targets = append(targets, t)
	} else if c.Parquet.policy != (policy{}) || c.Parquet.Dimensions != nil || c.Parquet.ValidToCurrent != "" {
		return nil, fmt.Errorf("config %s: parquet: dir must be set", c.File)
	}
	if !reflect.ValueOf(c.Iceberg).IsZero() {
		t, err := c.icebergTarget(scratch)
		if err != nil && c.File == "" {
			return nil, fmt.Errorf("--iceberg: %w", err)
		} else if err != nil {
			return nil, fmt.Errorf("config %s: iceberg: %w", c.File, err)
		}
		targets = append(targets, t)
	}
	if c.Snowflake != nil {
		settings, policies := c.Snowflake.split(scratch)
		t, err := newTarget("snowflake", snowflakeLag, c.Snowflake.policy, policies)
		if err == nil {
			t.Destination, err = snowflake.New(settings)
		}
		if err != nil {
			return nil, fmt.Errorf("config %s: snowflake: %w", c.File, err)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func (c *Config) icebergTarget(scratch string) (replicate.Target, error) {
	t, err := newTarget("iceberg", icebergLag, c.Iceberg.policy, c.Iceberg.Dimensions)
	if err := cmp.Or(err, c.checkWarehouse(scratch)); err != nil {
		return t, err
	}
	settings := c.Iceberg.Config
	settings.Scratch = scratch
	tables, err := iceberg.New(settings)
	if err != nil {
		return t, err
	}
	t.Destination, t.Local = tables, tables.IsLocal()
	return t, nil
}

// checkWarehouse refuses a folder in which the Iceberg tables and the server's other files could meet. Each of them
// names folders after dimensions, or removes files that it does not know.
func (c *Config) checkWarehouse(scratch string) error {
	if c.Iceberg.Warehouse == "" || !objectstore.IsFolder(c.Iceberg.Warehouse) {
		return nil
	}
	warehouse := c.Iceberg.Warehouse
	if path, err := objectstore.Path(warehouse); err == nil {
		warehouse = path
	}
	tables := filepath.Join(warehouse, cmp.Or(c.Iceberg.Namespace, iceberg.DefaultNamespace))
	switch {
	case contains(c.StoreDir(), tables) || contains(scratch, tables) || contains(tables, c.Data):
		return fmt.Errorf("the tables in %s would mix with the store's files in %s: choose another folder", tables, c.Data)
	case contains(tables, c.Parquet.Dir) || contains(c.Parquet.Dir, warehouse) && contains(warehouse, c.Parquet.Dir):
		return fmt.Errorf("the tables in %s would mix with the Parquet folder %s: choose another folder",
			tables, c.Parquet.Dir)
	}
	return nil
}

// contains reports whether inner is the folder outer, or is in it. Neither need exist.
func contains(outer, inner string) bool {
	name, err := filepath.Rel(resolve(outer), resolve(inner))
	return outer != "" && inner != "" && err == nil && filepath.IsLocal(name)
}

// resolve makes a path absolute, and follows the symbolic links in the part of it that exists.
func resolve(path string) string {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	} else if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// split separates the destination's settings from the replicator's.
func (c *snowflakeConfig) split(scratch string) (snowflake.Config, map[string]policy) {
	settings, policies := c.Config, map[string]policy{}
	settings.Scratch, settings.Dimensions = scratch, map[string]snowflake.Dimension{}
	for name, d := range c.Dimensions {
		settings.Dimensions[name], policies[name] = d.Dimension, d.policy
	}
	return settings, policies
}

// ReadSnowflake returns the snowflake section of a config file.
func ReadSnowflake(file string) (snowflake.Config, error) {
	c := Config{File: file}
	if err := c.read(); err != nil {
		return snowflake.Config{}, fmt.Errorf("config %s: %w", file, err)
	} else if c.Snowflake == nil {
		return snowflake.Config{},
			fmt.Errorf("config %s has no snowflake section: add one, as docs/guides/snowflake.md shows", file)
	}
	section, _ := c.Snowflake.split("")
	return section, nil
}
