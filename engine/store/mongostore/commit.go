package mongostore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/scd/scd/engine/store"
)

// A transaction is a commit as MongoDB commands: one for the tally, one for each version check, and at most three
// for each collection, however many records there are.
type transaction struct {
	checks []*store.Write
	tally  tally
	models map[*mongo.Collection][]mongo.WriteModel
	// existing counts the documents that the models replace or delete.
	existing map[*mongo.Collection]int64
}

func (s *Store) newTransaction(c *store.Commit) *transaction {
	t := &transaction{
		checks: slices.Collect(c.Checks),
		models: map[*mongo.Collection][]mongo.WriteModel{}, existing: map[*mongo.Collection]int64{},
	}
	for _, check := range t.checks {
		t.add(s.collectionOf(check.Space), check, 1)
	}
	for i := range c.Writes {
		t.add(s.collectionOf(c.Writes[i].Space), &c.Writes[i], 0)
	}
	return t
}

// add appends the models for a write's documents, starting at the part with the number first.
func (t *transaction) add(c *mongo.Collection, w *store.Write, first int) {
	id := idOf(w.Space, w.Name)
	t.tally.replace(id, w.Was, w.Value)
	has := func(value string, number int) bool { return value != "" && number <= partsOf(value) }
	for n := first; has(w.Was, n) || has(w.Value, n); n++ {
		filter := bson.D{{Key: "_id", Value: id}}
		if n > 0 {
			filter[0].Value = partID(id, n)
		}
		switch {
		case !has(w.Was, n):
			t.models[c] = append(t.models[c], &mongo.InsertOneModel{Document: documentOf(id, w.Value, n)})
			continue
		case has(w.Value, n):
			t.models[c] = append(t.models[c], &mongo.ReplaceOneModel{Filter: filter, Replacement: documentOf(id, w.Value, n)})
		default:
			t.models[c] = append(t.models[c], &mongo.DeleteOneModel{Filter: filter})
		}
		t.existing[c]++
	}
}

func (t *transaction) run(ctx context.Context, s *Store) error {
	// The shard of the first command coordinates the transaction.
	if _, err := s.catalog.UpdateOne(ctx, byID(tallyID(t.checks[0])), bson.M{"$inc": t.tally.wrapped()},
		options.UpdateOne().SetUpsert(true)); err != nil {
		return conflictIfDuplicate(err)
	}
	for _, check := range t.checks {
		if err := writeCheck(ctx, s.collectionOf(check.Space), check); err != nil {
			return conflictIfDuplicate(err)
		}
	}
	for c, models := range t.models {
		done, err := c.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
		if mongo.IsDuplicateKeyError(err) || (err == nil && done.MatchedCount+done.DeletedCount != t.existing[c]) {
			// MongoDB's own words would quote a key.
			return backoff.Permanent(fmt.Errorf("%w: a record has come or gone without a commit", store.ErrDamaged))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func conflictIfDuplicate(err error) error {
	if mongo.IsDuplicateKeyError(err) {
		return backoff.Permanent(store.ErrConflict)
	}
	return err
}

// writeCheck always writes, because only a write keeps other transactions from a document.
func writeCheck(ctx context.Context, c *mongo.Collection, check *store.Write) (err error) {
	id := idOf(check.Space, check.Name)
	if check.Was == "" {
		_, err = c.InsertOne(ctx, documentOf(id, check.Value, 0))
		if err != nil || check.Value != "" {
			return err
		}
	}
	if was := documentOf(id, check.Was, 0); check.Value == "" {
		err = c.FindOneAndDelete(ctx, was).Err()
	} else {
		err = c.FindOneAndReplace(ctx, was, documentOf(id, check.Value, 0)).Err()
	}
	if errors.Is(err, mongo.ErrNoDocuments) {
		return backoff.Permanent(store.ErrConflict)
	}
	return err
}

// largeCommit is the number of writes from which a slow transaction is blamed on its size.
const largeCommit = 20_000

// isOutage reports whether MongoDB has been out of reach. own is this process's session, and nil in a restore.
func isOutage(own *session, failure error) bool {
	return (own != nil && own.ended.Err() != nil) || mongo.IsNetworkError(failure) || mongo.IsTimeout(failure) ||
		hasCode(failure, transientCodes...)
}

// commitTimeout bounds a commit with all of its attempts. MongoDB itself gives a transaction a minute.
const commitTimeout = 2 * time.Minute

// Commit implements store.Store. It runs the transaction again only when MongoDB has said that it was aborted.
// After a commit whose answer was lost, the version check would report a conflict.
//
// The driver's WithTransaction is not used, because it commits and aborts with no deadline.
func (s *Store) Commit(ctx context.Context, c store.Commit) error {
	if err := s.use(); err != nil {
		return err
	}
	defer s.users.Done()
	var session *mongo.Session
	select {
	case session = <-s.sessions:
		defer s.putBack(session)
	case <-ctx.Done():
		return ctx.Err()
	}
	t, start, own := s.newTransaction(&c), time.Now(), s.presence.current()
	// A transaction that was cut off in mid-command could keep its locks for a minute, so the caller cannot end it.
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.commitTimeout)
	defer cancel()
	tooLarge := func(err error) bool { return hasCode(err, codeTooLargeForCache, codeTransactionTooLarge) }
	late := func() bool { return time.Since(start) > retryTimeout }
	retryable := func(err error) bool { return hasLabel(err, labelAborted) && !tooLarge(err) && !late() }
	err := retryIf(limited, retryable, func() error {
		if err := ctx.Err(); err != nil {
			return backoff.Permanent(err)
		}
		return t.attempt(limited, s, session)
	})
	if err == nil {
		s.cache.follow(&c)
	} else if ours, ok := errors.AsType[*backoff.PermanentError](err); ok {
		return ours.Err
	}
	tooSlow := hasLabel(err, labelAborted) && late() && len(c.Writes) >= largeCommit && !isOutage(own, err)
	if tooSlow || tooLarge(err) {
		return fmt.Errorf("%w: MongoDB cannot write %d records in one transaction: send smaller batches",
			store.ErrLimit, len(c.Writes))
	} else if isTransient(err) {
		return unavailable(ctx, err)
	}
	return err
}

// attempt runs the transaction once. It asks for the commit until the outcome is known, or ctx ends.
func (t *transaction) attempt(ctx context.Context, s *Store, session *mongo.Session) error {
	if err := session.StartTransaction(); err != nil {
		return err
	}
	if err := t.run(mongo.NewSessionContext(ctx, session), s); err != nil {
		aborting, cancel := context.WithTimeout(context.WithoutCancel(ctx), holdFor)
		defer cancel()
		_ = session.AbortTransaction(aborting) // or else MongoDB does, once it is a minute old
		return err
	}
	unknown := func(err error) bool { return hasLabel(err, labelUnknownOutcome) || mongo.IsTimeout(err) }
	return retryIf(ctx, unknown, func() error { return session.CommitTransaction(ctx) })
}

// putBack returns a session after a commit. The driver starts no other transaction in a session whose
// commit has timed out, so such a session is replaced.
func (s *Store) putBack(session *mongo.Session) {
	if session.TransactionRunning() {
		if fresh, err := s.startSession(); err == nil {
			s.presence.replaceTxnSession(session.ID(), fresh.ID())
			session = fresh // the old one is dropped, not ended: that would send an abort after the commit
		}
	}
	s.sessions <- session
}

func (s *Store) startSession() (*mongo.Session, error) {
	return s.db.Client().StartSession(options.Session().SetCausalConsistency(false))
}
