package badgerstore

import (
	"cmp"
	"math/bits"
	"os"
	"path/filepath"
)

// limits are the sizes of the store's parts.
type limits struct {
	memtableBytes       int
	idleBytes           int // of a memtable that is flushed when the store is idle; with 0 none is
	transactionBytes    int
	partBytes           int
	cacheBytes          int
	blockCacheBytes     int
	badgerMemtableBytes int
	levelZeroTables     int   // from which that level is compacted
	tableBytes          int   // of the tables in the base level
	tableGrowth         int   // the factor by which each level's tables are larger; 0 is Badger's default
	reclaimBytes        int   // the least that is worth reclaiming
	smallStoreBytes     int   // what Badger rewrites in about a second
	reserveBytes        int64 // further free space that writes need, which lets a test make any disk full
}

const (
	maxBadgerMemtableBytes = 32 << 20
	maxTableBytes          = 8 << 20
)

func limitsOf(options Options) limits {
	heap := max(cmp.Or(options.HeapBytes, 256<<20), 64<<20)
	l := limits{
		// Two memtables are held, and two more by a view that outlasts them. A restart reads the journal of two.
		memtableBytes:    min(heap*3/8, 256<<20),
		idleBytes:        min(heap*3/8, 256<<20) / 4,
		transactionBytes: 3 << 20,
		// Badger moves values of 1 MiB to its value log, from which they cannot be purged.
		partBytes:           512 << 10,
		cacheBytes:          cmp.Or(options.CacheBytes, 256<<20),
		blockCacheBytes:     heap / 10,
		badgerMemtableBytes: maxBadgerMemtableBytes,
		levelZeroTables:     12,
		tableBytes:          maxTableBytes,
		reclaimBytes:        4 << 20,
		smallStoreBytes:     64 << 20,
	}
	// While Badger flushes its memtable, it takes up to seven times that size. It limits a transaction to 15% of it.
	if heap < 8*l.badgerMemtableBytes {
		l.badgerMemtableBytes, l.transactionBytes, l.levelZeroTables = 16<<20, 2<<20, 24
	}
	// A compaction builds 5 to 13 tables at once, each in a buffer of 7 to 30 times its size, by how well it compresses.
	// So each halving of the heap quarters the tables, from the heap of the default budget down.
	halvings := bits.Len(uint((512<<20 - 1) / heap))
	l.tableBytes = max(l.tableBytes>>(2*halvings), 512<<10)
	return l
}

// fitLogs is for logs that Badger has left in a crash. It cannot replay one into a smaller memtable than wrote it. A
// log starts at twice the size of its memtable.
func (l *limits) fitLogs(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".mem" {
			continue
		}
		if info, err := entry.Info(); err != nil || info.Size() != 2*int64(l.badgerMemtableBytes) {
			l.badgerMemtableBytes = maxBadgerMemtableBytes
		}
	}
}
