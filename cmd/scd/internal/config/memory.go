package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/keys"
	"github.com/scd/scd/query"
)

const (
	minMemory      = 256 << 20
	minQueryMemory = minMemory / 4
)

// applyMemoryBudget sets the garbage collector's limit, and returns the store's options.
func (c *Config) applyMemoryBudget() (badgerstore.Options, error) {
	budget, err := humanize.ParseBytes(c.Memory)
	if err != nil || budget < minMemory || budget > 1<<50 {
		return badgerstore.Options{},
			fmt.Errorf("the memory budget %q is not a size of at least 256MiB, such as 1GiB", c.Memory)
	}
	c.MemoryBytes = int64(budget)
	c.queryBytes, err = c.parseQueryMemory()
	if err != nil {
		return badgerstore.Options{}, err
	}
	// The rest is for SQL, for requests, for garbage, and for the collector to overshoot its limit.
	// If SQL may take more than a quarter, the store makes room.
	sized := min(c.MemoryBytes, (c.MemoryBytes-c.queryBytes)*4/3)
	options := badgerstore.Options{CacheBytes: int(sized / 4), HeapBytes: int(sized / 3)}
	if os.Getenv("GOMEMLIMIT") == "" {
		most := c.MemoryBytes - sized/10 - int64(options.CacheBytes)
		// Below what the store's buffers hold, the collector would run all the time and free nothing.
		c.heap = &heapLimit{most: most, least: min(most-c.queryBytes, int64(options.HeapBytes))}
		options.OnIndexBytes = c.heap.user(most)
		debug.SetMemoryLimit(most)
	}
	CollectRarely() // while there is room
	return options, nil
}

func (c *Config) parseQueryMemory() (int64, error) {
	if c.QueryMemory == "" {
		return c.MemoryBytes / 4, nil
	}
	size, err := humanize.ParseBytes(c.QueryMemory)
	if err != nil || size < minQueryMemory || size > uint64(c.MemoryBytes-3*minQueryMemory) {
		return 0, fmt.Errorf("query_memory %q is not a size of at least 64MiB that leaves 192MiB of the memory budget, %s",
			c.QueryMemory, c.Memory)
	}
	return int64(size), nil
}

// QueryOptions follows StoreOptions. It returns the options of two child processes: one for queries, and one for
// derived dimensions. What they take comes off the garbage collector's limit.
func (c *Config) QueryOptions(scratch string, store badgerstore.Options) (queries, views query.Options, err error) {
	timeout, err := Duration("query_timeout", cmp.Or(c.QueryTimeout, "1m"))
	if err == nil && timeout == 0 {
		err = errors.New("query_timeout must be above zero")
	}
	queries = query.Options{
		MemoryBytes: c.queryBytes, Timeout: timeout, Scratch: scratch, Log: store.Log,
		// DuckDB cannot encrypt its files in this build. And an erasure cannot wait for the files of other servers.
		Spill: store.Secret == nil && c.Store == "",
	}
	views = queries
	if c.heap != nil {
		queries.OnMemory, views.OnMemory = c.heap.user(c.queryBytes), c.heap.user(c.queryBytes)
	}
	return queries, views, err
}

// A heapLimit keeps the garbage collector's limit at what the child processes and the store's indexes leave.
type heapLimit struct {
	most, least int64

	mu    sync.Mutex
	taken int64
}

// user returns the function by which one more user of memory says what it takes, up to a limit.
func (h *heapLimit) user(limit int64) func(bytes int64) {
	const step = 8 << 20 // setting the limit stops the world
	var own int64
	return func(bytes int64) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if rounded := (min(bytes, limit) + step - 1) / step * step; rounded != own {
			h.taken, own = h.taken+rounded-own, rounded
			debug.SetMemoryLimit(max(h.most-h.taken, h.least))
		}
	}
}

// CollectRarely trades memory for speed, unless GOGC is set.
func CollectRarely() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}

// StoreOptions also applies the memory budget to the process.
func (c *Config) StoreOptions(logs io.Writer) (o badgerstore.Options, err error) {
	o, err = c.applyMemoryBudget()
	if err != nil {
		return o, err
	}
	o.Log, err = c.logger(logs)
	if err != nil {
		return o, err
	}
	o.Secret, err = keys.Read(c.EncryptionKeyFile)
	return o, err
}

// readingMemory is where the garbage collector starts to work harder while files are read. A file at its limits
// holds most of this, and would otherwise leave as much again in garbage.
const readingMemory = 352 << 20

// LimitReadingMemory leaves alone a limit that GOMEMLIMIT has set.
func LimitReadingMemory() {
	if debug.SetMemoryLimit(-1) == math.MaxInt64 {
		debug.SetMemoryLimit(readingMemory)
	}
}
