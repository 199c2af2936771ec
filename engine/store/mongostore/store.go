// Package mongostore is the store that several servers share: a database in a MongoDB replica set or sharded cluster.
//
//	records    the dimensions' records, sharded by ranges of _id
//	catalog    the store's own records, among them every version check; its identity; and the tallies
//	servers    a heartbeat for each process
//	queues     who has, and who waits for, each lock and lease
//	questions  what is being asked of the leases' holders
//
// All but the first stay on one shard, the home. Every commit is a transaction that starts there, so
// that shard's time is past every acknowledged commit, whichever router took it. A view reads all
// shards at that time. No scd server's clock is used.
package mongostore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/fastcache"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/scd/scd/engine/internal/group"
	"github.com/scd/scd/engine/store"
)

// Options are a Store's surroundings. The zero value works.
type Options struct {
	Log *slog.Logger
	// MustExist refuses a database that holds no store yet.
	MustExist bool
	// CacheBytes is the size of the cache of heads, which lies outside Go's heap. With 0 there is none.
	CacheBytes int

	monitor       *event.CommandMonitor
	commitTimeout time.Duration
}

// A Store implements store.Shared.
type Store struct {
	log                                          *slog.Logger
	db                                           *mongo.Database
	records, catalog, servers, queues, questions *mongo.Collection
	// clock is the catalog, read for the time of the primary's latest write. A view waits until a majority has that.
	// The majority's own time would save the wait, but just after an election it may be behind an acknowledged commit.
	clock  *mongo.Collection
	header header
	cache  cache

	snapshots group.Queue[*snapshotRequest]
	// sessions has the MongoDB sessions that no commit is using.
	// They are all made at the start, so that the heartbeat can list them.
	sessions chan *mongo.Session
	presence presence
	// commitTimeout is the constant of that name, except in tests.
	commitTimeout time.Duration

	closing sync.RWMutex
	closed  bool
	users   sync.WaitGroup
	count   atomic.Uint64 // of the records, lately
	checked atomic.Int64
	// headerErr is the result of the last check of the header.
	headerErr atomic.Pointer[error]
}

// maxCommits bounds the dimensions that one process writes at once.
const maxCommits = 128

// Open returns the store in the database that a mongodb:// or mongodb+srv:// URL names, and creates it if need be.
func Open(ctx context.Context, url string, o Options) (*Store, error) {
	s, err := connect(ctx, url, o)
	if err != nil {
		return nil, err
	}
	found, err := s.readHeader(ctx)
	if err == nil && found == nil && o.MustExist {
		err = errors.New("it holds no store")
	} else if err == nil && found == nil {
		found, err = s.create(ctx, header{Identity: rand.Text()})
	}
	if err == nil {
		s.header = header{Identity: found.Identity}
		err = s.header.checkAgainst(found)
	}
	if err == nil && found.Format < store.Format {
		err = s.raiseFormat(ctx)
	}
	if err == nil && o.CacheBytes > 0 {
		s.cache.values, s.cache.byName = fastcache.New(o.CacheBytes), map[string]cached{}
	}
	if err == nil {
		err = s.presence.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("database %s: %w", s.db.Name(), err), s.Close())
	}
	return s, nil
}

// connect overrules what the URL says of concerns and of reading from secondaries. No error of it has the URL's
// password.
func connect(ctx context.Context, url string, o Options) (*Store, error) {
	parsed, err := connstring.ParseAndValidate(url)
	if err != nil {
		return nil, fmt.Errorf("the store is not a URL such as mongodb://HOST:27017/DATABASE: %w", withoutInput(err))
	}
	settings := options.Client().SetAppName("scd").ApplyURI(url).SetMonitor(o.monitor).
		SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()).SetWriteConcern(writeconcern.Majority())
	settings.Timeout = nil
	client, err := mongo.Connect(settings)
	if err != nil {
		return nil, fmt.Errorf("the store's URL: %w", err)
	}
	db, clock := client.Database(cmp.Or(parsed.Database, "scd")), readconcern.Local()
	if parsed.ReadConcernLevel == "linearizable" {
		clock = readconcern.Linearizable()
	}
	s := &Store{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), db: db, sessions: make(chan *mongo.Session, maxCommits),
		records: db.Collection("records"), catalog: db.Collection("catalog"), servers: db.Collection("servers"),
		queues: db.Collection("queues"), questions: db.Collection("questions"),
		clock: db.Collection("catalog", options.Collection().SetReadConcern(clock)),
	}
	s.commitTimeout, s.presence.store = cmp.Or(o.commitTimeout, commitTimeout), s
	s.snapshots.Limit, s.snapshots.Run = 1, s.answerSnapshotRequests
	for err = client.Ping(ctx, nil); err == nil && len(s.sessions) < maxCommits; {
		var session *mongo.Session
		session, err = s.startSession()
		if err == nil {
			s.presence.txnSessions = append(s.presence.txnSessions, session.ID())
			s.sessions <- session
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("MongoDB at %s: %w", strings.Join(parsed.Hosts, ","), err), s.Close())
	}
	return s, nil
}

// withoutInput cuts off where the parser starts to quote, since a mistyped password is read as a host or an option.
func withoutInput(err error) error {
	cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "error parsing uri: "), `"`)
	if strings.HasPrefix(cause, "scheme") {
		cause = "it does not start with mongodb:// or mongodb+srv://"
	}
	return errors.New(strings.TrimRight(cause, ": "))
}

// Identity implements store.Store.
func (s *Store) Identity() string { return s.header.Identity }

// Purge implements store.Store, and has nothing to do. MongoDB keeps a deleted record in its oplog until that
// rolls over, and in its files until their space is used again.
func (*Store) Purge(context.Context, []store.Span) error { return nil }

// TryPurge implements store.Store, and has nothing to do either.
func (*Store) TryPurge(context.Context, []store.Span) (bool, error) { return true, nil }

// Health implements store.Store.
func (s *Store) Health() store.Health {
	h := store.Health{Records: s.count.Load()}
	if s.presence.current().ended.Err() != nil {
		h.Reads, h.Writes = store.ErrUnavailable, store.ErrUnavailable
	} else if headerErr := s.headerErr.Load(); headerErr != nil {
		h.Reads, h.Writes = *headerErr, *headerErr
	}
	if at := s.checked.Load(); at != 0 {
		h.Checked = time.UnixMicro(at)
	}
	return h
}

// use must be followed by users.Done.
func (s *Store) use() error {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if s.closed {
		return store.ErrClosed
	}
	s.users.Add(1)
	return nil
}

// Close implements store.Store. It gives up the locks and leases.
func (s *Store) Close() error {
	s.closing.Lock()
	was := s.closed
	s.closed = true
	s.closing.Unlock()
	if was {
		return nil
	}
	s.users.Wait()
	if s.cache.values != nil {
		s.cache.values.Reset()
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	s.presence.stop(ctx)
	for len(s.sessions) > 0 {
		(<-s.sessions).EndSession(ctx)
	}
	return s.db.Client().Disconnect(ctx)
}

func byID(id string) bson.M { return bson.M{"_id": id} }
