package badgerstore

import (
	"cmp"
	"encoding/binary"
	"sync"

	"github.com/VictoriaMetrics/fastcache"

	"github.com/scd/scd/engine/store"
)

// cached reports whether a table's records are read often enough to be cached.
func cached(table store.Table) bool {
	return table == store.Heads || table == store.Chunks || table == store.Catalog
}

// A cache holds records as they are in Badger, each after the timestamp at which
// it was written. Its memory is one block that the garbage collector does not scan.
//
// Invariant: a cached value is the newest in Badger, or its newer value is in the frozen
// memtable, which views consult first.
type cache struct {
	values *fastcache.Cache

	mu sync.RWMutex
	// floor is the timestamp of the latest flush. What older views read may be stale.
	floor uint64
}

// maxCached is below the size at which fastcache ignores an entry and keeps the old one.
const maxCached = 60 << 10

func newCache(bytes int) *cache { return &cache{values: fastcache.New(bytes)} }

// get returns the value under key, unless it was written after ts.
func (c *cache) get(key []byte, ts uint64) (string, bool) {
	b := c.values.Get(nil, key)
	if len(b) == 0 || binary.LittleEndian.Uint64(b) > ts {
		return "", false
	}
	return stringOf(b[8:]), true
}

// offer caches what a view at viewTS found in Badger. written is 0 if it is not known.
func (c *cache) offer(key []byte, value string, written, viewTS uint64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if viewTS >= c.floor {
		c.set(key, value, cmp.Or(written, c.floor))
	}
}

// raise must precede the calls of set of a flush at ts.
func (c *cache) raise(ts uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.floor = ts
}

func (c *cache) set(key []byte, value string, written uint64) {
	if value == "" || len(key)+len(value) > maxCached {
		c.values.Del(key)
		return
	}
	var buffer [1024]byte
	c.values.Set(key, append(binary.LittleEndian.AppendUint64(buffer[:0], written), value...))
}

func (c *cache) close() { c.values.Reset() }
