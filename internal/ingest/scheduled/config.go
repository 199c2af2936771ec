package scheduled

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// A Config is a query, where its rows go and when it runs. Its fields are keys of the config file, which
// docs/guides/scheduled-queries.md describes.
type Config struct {
	Query        string `yaml:"query"`
	source.Table `yaml:",inline"`
	// Key names columns of the query. It is needed to create the dimension.
	Key []string `yaml:"key"`

	Every   string `yaml:"every"`
	Cron    string `yaml:"cron"`
	Timeout string `yaml:"timeout"`

	TimeColumn string `yaml:"time_column"`
	Overlap    string `yaml:"overlap"`
	FullEvery  string `yaml:"full_every"`
}

const (
	defaultTimeout   = "1h"
	defaultOverlap   = "1h"
	defaultFullEvery = "24h"
	never            = "never"
)

// settings are a Config that has been checked.
type settings struct {
	Config
	// next returns the time of the run that follows one at a time.
	next             func(time.Time) time.Time
	timeout, overlap time.Duration
	// fullEvery is negative for never.
	fullEvery time.Duration
}

func (c *Config) check() (*settings, error) {
	switch {
	case strings.TrimSpace(c.Query) == "":
		return nil, errors.New("query must be set")
	case c.Dimension == "":
		return nil, errors.New("dimension must be set")
	case (c.Every == "") == (c.Cron == ""):
		return nil, errors.New("set either every or cron")
	case c.TimeColumn == "" && (c.Overlap != "" || c.FullEvery != ""):
		return nil, errors.New("overlap and full_every need time_column: without it, every run fetches every row")
	}
	s := &settings{Config: *c, fullEvery: -1}
	var faults [4]error
	s.next, faults[0] = c.schedule()
	s.timeout, faults[1] = duration("timeout", cmp.Or(c.Timeout, defaultTimeout), time.Millisecond)
	s.overlap, faults[2] = duration("overlap", cmp.Or(c.Overlap, defaultOverlap), 0)
	if c.FullEvery != never {
		s.fullEvery, faults[3] = duration("full_every", cmp.Or(c.FullEvery, defaultFullEvery), 0)
	}
	return s, cmp.Or(schema.CheckName(c.Dimension), cmp.Or(faults[:]...))
}

func duration(key, text string, least time.Duration) (time.Duration, error) {
	const century = 100 * 365 * 24 * time.Hour
	micros, err := schema.ParseDuration(key, text)
	d := time.Duration(min(int64(micros), century.Microseconds())) * time.Microsecond
	if err == nil && d < least {
		err = fmt.Errorf("%s must be at least %s", key, least)
	}
	return d, err
}

func (c *Config) schedule() (next func(time.Time) time.Time, _ error) {
	if c.Every != "" {
		every, err := duration("every", c.Every, time.Second)
		return func(t time.Time) time.Time { return t.Add(every) }, err
	}
	// As in a crontab, a day that is given both ways may match either.
	const fields = cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom
	line, err := cron.MustNewParser(fields).WithMaxSearchYears(9).Parse(c.Cron)
	if err != nil {
		return nil, fmt.Errorf("cron: %s is not a line such as \"30 6 * * MON-FRI\": %w", quote.Text(c.Cron), err)
	}
	// A line that names no zone takes that of the time.
	next = func(t time.Time) time.Time { return line.Next(t.UTC()) }
	if next(time.Now()).IsZero() {
		return nil, fmt.Errorf("cron: %s names no day that exists", quote.Text(c.Cron))
	}
	return next, nil
}
