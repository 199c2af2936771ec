package mongostore

import (
	"encoding/binary"
	"strings"
	"sync"

	"github.com/VictoriaMetrics/fastcache"

	"github.com/scd/scd/engine/store"
)

// A cache holds the heads of the dimensions that this process writes.
//
// Every commit to a dimension gives its record in the catalog a new value. So the heads are cached together with that
// value, and serve only a view that has read the same. A commit of another process, or one whose outcome is unknown,
// then needs no message to make them stale.
type cache struct {
	mu     sync.RWMutex
	values *fastcache.Cache // nil if there is no cache
	// byName has an entry for each record of the catalog that a commit has had as its only version check.
	byName map[string]cached
	epochs uint64
}

type cached struct {
	record    string
	dimension uint64
	// epoch starts the keys of the heads, so that a new one forgets them all.
	epoch uint64
}

var catalogSpace = store.Space{Table: store.Catalog}

// maxCached is below the size at which fastcache ignores an entry and keeps the old one.
const maxCached = 60 << 10

func (e *cached) key(name string) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(name)), e.epoch), name...)
}

func (c *cache) set(e *cached, name, value string) {
	if value == "" || len(name)+len(value) > maxCached {
		c.values.Del(e.key(name))
	} else {
		c.values.Set(e.key(name), []byte(value))
	}
}

// follow takes a commit that has succeeded.
func (c *cache) follow(commit *store.Commit) {
	check := &commit.VersionCheck
	if c.values == nil || check.Space != catalogSpace || len(commit.MoreChecks) > 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byName[check.Name]
	if e.record != check.Was || e.epoch == 0 {
		c.epochs++
		e = cached{epoch: c.epochs}
	}
	for i := range commit.Writes {
		w := &commit.Writes[i]
		if w.Table == store.Heads && (e.dimension == 0 || e.dimension == w.Dimension) {
			e.dimension = w.Dimension
			c.set(&e, w.Name, w.Value)
		}
	}
	e.record = check.Value
	c.byName[strings.Clone(check.Name)] = e
	if e.record == "" {
		delete(c.byName, check.Name)
	}
}

// with calls use if the cache holds a space as it is for a view that has read these records of the catalog.
func (c *cache) with(space store.Space, catalog map[string]string, use func(*cached)) {
	if c.values == nil || space.Table != store.Heads {
		return
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	for name, record := range catalog {
		if e, ok := c.byName[name]; ok && e.record == record && e.dimension == space.Dimension {
			use(&e)
			return
		}
	}
}
