package badgerstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/ristretto/v2/z"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/spill"
)

// Load makes a new store in dir, as of the commit with the number ts. The records are in order of space and name, and
// go straight to Badger's tables, with no journal and no compaction. After an error or a crash, the folder is useless.
func Load(dir string, options Options, ts uint64, records iter.Seq2[store.Write, error]) error {
	l := limitsOf(options)
	l.tableBytes = maxTableBytes // they are not built by a compaction
	l.tableGrowth = 1            // or each table would be built in memory at the size of the last level's
	s, err := open(dir, options, l)
	if err != nil {
		return err
	}
	s.lockFlush()
	err = s.loadRecords(ts, records)
	s.unlockFlush()
	return errors.Join(err, s.Close())
}

func (s *Store) loadRecords(ts uint64, records iter.Seq2[store.Write, error]) error {
	if s.visible > 1 {
		return errors.New("the folder holds a store already")
	}
	// The further parts of a value sort after all records, so such values are written last.
	large := spill.Sorter{Dir: s.dir, Limit: s.limits.memtableBytes / 4}
	defer large.Close()
	end := checkpoint{ts: ts}
	if err := s.loadTables(records, &end, &large); err != nil {
		return err
	}
	w := s.newWriter(ts)
	for pair, err := range large.All() {
		if err != nil {
			return err
		}
		w.put([]byte(pair.Key), pair.Value, 0)
	}
	w.put(formatKey, strconv.Itoa(store.Format), 0)
	w.put(identityKey, s.identity, 0)
	w.put(checkpointKey, end.encode(), 0)
	if err := cmp.Or(w.commit(), atomicfile.SyncDir(s.dir)); err != nil {
		return err
	}
	s.mu.Lock()
	s.saved, s.visible, s.digest = end, end.ts, end.digest
	s.mu.Unlock()
	return s.mark.update(func(f *markFields) { f.Acknowledged = ts })
}

func (s *Store) loadTables(records iter.Seq2[store.Write, error], end *checkpoint, large *spill.Sorter) error {
	tables, buffer := s.db.NewStreamWriter(), z.NewBuffer(2*fillBytes, "load")
	defer func() { _ = buffer.Release() }()
	if err := tables.Prepare(); err != nil {
		return err
	}
	defer tables.Cancel()
	send := func() error {
		defer buffer.Reset()
		if err := s.hasRoom(s.limits.badgerMemtableBytes, 0); err != nil {
			return err
		}
		return tables.Write(buffer)
	}
	kv, previous := &pb.KV{Version: end.ts}, []byte(nil)
	for w, err := range records {
		if err != nil {
			return err
		}
		kv.Key, previous = appendRecordKey(previous[:0], w.Space, w.Name), kv.Key
		if w.Value == "" || bytes.Compare(previous, kv.Key) >= 0 {
			return fmt.Errorf("%w: a record is empty, or out of order", store.ErrDamaged)
		}
		end.digest.Replace(w.Space, w.Name, "", w.Value)
		if s.furtherParts(len(w.Value)) > 0 {
			err = large.Add(spill.Pair{Key: string(kv.Key), Value: w.Value})
		} else {
			kv.Value = appendValue(kv.Value[:0], kv.Key, w.Value, 0)
			badger.KVToBuffer(kv, buffer)
		}
		if err == nil && buffer.LenNoPadding() >= fillBytes {
			err = send()
		}
		if err != nil {
			return err
		}
	}
	if err := send(); err != nil {
		return err
	}
	return tables.Flush()
}
