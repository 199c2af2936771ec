package mongostore

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/scd/scd/engine/store"
)

// A view reads at a snapshot. MongoDB keeps the past for some minutes whether or not a view needs it.
type view struct {
	store    *Store
	snapshot *snapshot
	session  *mongo.Session
	opened   time.Time
	// scanned has the store's own records that scans have met. The engine asks for each of them next.
	scanned map[string]string
	// catalog has the records of that table which Get has returned, by name.
	catalog map[string]string
}

// View implements store.Store.
func (s *Store) View(ctx context.Context) (store.View, error) {
	if err := s.use(); err != nil {
		return nil, err
	}
	v := &view{store: s, scanned: map[string]string{}, catalog: map[string]string{}}
	if err := v.open(ctx); err != nil {
		s.users.Done()
		return nil, err
	}
	return v, nil
}

func (v *view) open(ctx context.Context) (err error) {
	var r snapshotRequest
	told := make(chan error, 1)
	go func() { told <- v.store.snapshots.Submit(ctx, &r, 0) }() // so that a caller can leave a group that an outage holds
	select {
	case err = <-told:
	case <-ctx.Done():
		return ctx.Err()
	}
	err = cmp.Or(err, r.err)
	if err != nil {
		return err
	}
	session, err := v.store.db.Client().StartSession(options.Session().SetSnapshot(true).SetSnapshotTime(r.snapshot.at))
	if err == nil {
		v.snapshot, v.session, v.opened = r.snapshot, session, time.Now()
	}
	return err
}

func (v *view) Close() {
	v.session.EndSession(context.Background())
	v.store.users.Done()
}

// maxReopenAge is the age up to which a view that MongoDB cannot serve reports a conflict, so that its work starts
// again. Work that has taken longer would only fail in the same way.
const maxReopenAge = 10 * time.Second

// query returns what a cursor yields. If maxBytes is not zero, it may stop after so many and then reports more.
func (v *view) query(
	ctx context.Context, maxBytes int, start func(context.Context) (*mongo.Cursor, error),
) (found []document, more bool, err error) {
	// Nothing changes under a restore's check, so it may take as long as it needs.
	if old := v.session; v.store.header.Restore != "" && time.Since(v.opened) > maxReopenAge {
		if err := v.open(ctx); err != nil {
			return nil, false, err
		}
		old.EndSession(ctx)
	}
	err = retry(ctx, func(ctx context.Context) error {
		ctx = mongo.NewSessionContext(ctx, v.session)
		cursor, err := start(ctx)
		if err != nil {
			return err
		}
		defer cursor.Close(ctx)
		found, more = found[:0], false
		for size := 0; !more && cursor.Next(ctx); {
			var d document
			if cursor.Decode(&d) != nil {
				return backoff.Permanent(fmt.Errorf("%w: a document is not one of its own", store.ErrDamaged))
			}
			found, size = append(found, d), size+len(cursor.Current)
			more = maxBytes > 0 && size > maxBytes
		}
		return cursor.Err()
	})
	switch age := time.Since(v.opened); {
	case !hasCode(err, codeSnapshotTooOld, codeSnapshotUnavailable, codeStaleChunkHistory, codeMigrationConflict):
	case age < maxReopenAge:
		err = store.ErrConflict
	default:
		err = fmt.Errorf("%w: the work has read one moment for %s, which is longer than MongoDB keeps it: "+
			"raise minSnapshotHistoryWindowInSeconds",
			store.ErrLimit, age.Round(time.Second))
	}
	return found, more, err
}

// valueOf reads the other parts, if there are any, and checks the whole.
func (v *view) valueOf(ctx context.Context, c *mongo.Collection, d *document) (string, error) {
	whole := d.Value
	if d.Parts > 0 {
		for part, err := range v.documents(ctx, c, idRange{partID(d.ID, 1), partID(d.ID, d.Parts+1)}, d.Parts+1) {
			if err != nil {
				return "", err
			}
			whole = append(whole, part.Value...)
		}
	}
	value := string(whole)
	if checksum(d.ID, value) != d.Checksum {
		return "", fmt.Errorf("%w: a record fails its checksum", store.ErrDamaged)
	}
	return value, nil
}

const (
	// A query or a page has about so many bytes at most.
	queryBytes = 4 << 20
	namesInGet = 10_000
	// A pipeline may have as few as 200 stages, so a seek is a union of unions.
	unionWidth   = 100
	rangesInSeek = unionWidth * unionWidth
)

// split cuts items into runs that fit one query.
func split[T any](items []T, most int, size func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(items) > 0 {
			n := 0
			for bytes := 0; n < min(len(items), most) && bytes < queryBytes; n++ {
				bytes += size(items[n])
			}
			if !yield(items[:n]) {
				return
			}
			items = items[n:]
		}
	}
}

func (v *view) Get(ctx context.Context, space store.Space, names ...string) ([]string, error) {
	if space != catalogSpace || len(names) != 1 {
		return v.get(ctx, space, names)
	}
	values, err := v.snapshot.share(ctx, names[0], func() ([]string, error) { return v.get(ctx, space, names) })
	if err == nil {
		v.catalog[names[0]] = values[0]
	}
	return values, err
}

func (v *view) get(ctx context.Context, space store.Space, names []string) ([]string, error) {
	c, ids, found := v.store.collectionOf(space), make([]string, len(names)), map[string]string{}
	for i, name := range names {
		ids[i] = idOf(space, name)
		found[ids[i]] = v.scanned[ids[i]]
	}
	cache := &v.store.cache
	cache.with(space, v.catalog, func(e *cached) {
		for i, name := range names {
			found[ids[i]] = string(cache.values.Get(nil, e.key(name)))
		}
	})
	wanted := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return found[id] != "" })
	for some := range split(wanted, namesInGet, func(id string) int { return len(id) }) {
		documents, _, err := v.query(ctx, 0, func(ctx context.Context) (*mongo.Cursor, error) {
			return c.Find(ctx, bson.M{"_id": bson.M{"$in": some}}, options.Find().SetBatchSize(namesInGet+1))
		})
		for i := 0; i < len(documents) && err == nil; i++ {
			found[documents[i].ID], err = v.valueOf(ctx, c, &documents[i])
		}
		if err != nil {
			return nil, err
		}
	}
	values := make([]string, len(names))
	for i, id := range ids {
		values[i] = found[id]
	}
	slices.Sort(wanted)
	cache.with(space, v.catalog, func(e *cached) {
		for i, id := range ids {
			if _, fetched := slices.BinarySearch(wanted, id); fetched {
				cache.set(e, names[i], values[i])
			}
		}
	})
	return values, nil
}

// documents reads in pages that grow, since most scans want few. No cursor stays open, so a scan outlasts an election.
func (v *view) documents(ctx context.Context, c *mongo.Collection, r idRange, page int) iter.Seq2[*document, error] {
	return func(yield func(*document, error) bool) {
		for r.low < r.high {
			found, more, err := v.query(ctx, queryBytes, func(ctx context.Context) (*mongo.Cursor, error) {
				return c.Find(ctx, r.filter(),
					options.Find().SetSort(bson.M{"_id": 1}).SetLimit(int64(page)).SetBatchSize(int32(page+1)))
			})
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range found {
				if !yield(&found[i], nil) {
					return
				}
			}
			if !more && len(found) < page {
				return
			}
			r.low, page = found[len(found)-1].ID+"\x00", min(8*page, 8192)
			if more {
				page = len(found)
			}
		}
	}
}

func (v *view) writes(ctx context.Context, c *mongo.Collection, r idRange) iter.Seq2[store.Write, error] {
	return func(yield func(store.Write, error) bool) {
		for d, err := range v.documents(ctx, c, r, 16) {
			var w store.Write
			if err == nil {
				w, err = v.writeOf(ctx, c, d)
			}
			if !yield(w, err) || err != nil {
				return
			}
		}
	}
}

func (v *view) writeOf(ctx context.Context, c *mongo.Collection, d *document) (w store.Write, err error) {
	w.Space, w.Name, err = parseID(d.ID)
	if err == nil {
		w.Value, err = v.valueOf(ctx, c, d)
	}
	if err == nil && w.Space == catalogSpace {
		v.scanned[d.ID] = w.Value
	}
	return w, err
}

func (v *view) Scan(ctx context.Context, space store.Space, prefix, from string) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for w, err := range v.writes(ctx, v.store.collectionOf(space),
			rangeOf(space, store.Range{Prefix: prefix, From: from})) {
			if !yield(store.Record{Name: w.Name, Value: w.Value}, err) {
				return
			}
		}
	}
}

func union(c *mongo.Collection, pipelines []bson.A) bson.A {
	all := pipelines[0]
	for some := range slices.Chunk(pipelines[1:], len(pipelines)/unionWidth+1) {
		all = append(all, bson.M{"$unionWith": bson.M{"coll": c.Name(), "pipeline": union(c, some)}})
	}
	return all
}

// Seek implements store.Seeker, with a union of one query for each range.
func (v *view) Seek(
	ctx context.Context, space store.Space, count int, ranges []store.Range,
) (all [][]store.Record, _ error) {
	c := v.store.collectionOf(space)
	for some := range split(ranges, rangesInSeek, func(r store.Range) int { return 200 + 2*(len(r.Prefix)+len(r.From)) }) {
		pipelines := make([]bson.A, len(some))
		for i, r := range some {
			pipelines[i] = bson.A{
				bson.M{"$match": rangeOf(space, r).filter()}, bson.M{"$sort": bson.M{"_id": 1}}, bson.M{"$limit": count},
			}
		}
		pipeline := union(c, pipelines)
		documents, _, err := v.query(ctx, 0, func(ctx context.Context) (*mongo.Cursor, error) {
			return c.Aggregate(ctx, pipeline, options.Aggregate().SetBatchSize(int32(count*len(some)+1)))
		})
		// A union has no order, and ranges may overlap. A document found for another range sorts after this range's own.
		slices.SortFunc(documents, func(a, b document) int { return cmp.Compare(a.ID, b.ID) })
		documents = slices.CompactFunc(documents, func(a, b document) bool { return a.ID == b.ID })
		for _, r := range some {
			ids := rangeOf(space, r)
			i, _ := slices.BinarySearchFunc(documents, ids.low, func(d document, id string) int { return cmp.Compare(d.ID, id) })
			var records []store.Record
			for ; err == nil && i < len(documents) && documents[i].ID < ids.high && len(records) < count; i++ {
				var w store.Write
				w, err = v.writeOf(ctx, c, &documents[i])
				records = append(records, store.Record{Name: w.Name, Value: w.Value})
			}
			all = append(all, records)
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
