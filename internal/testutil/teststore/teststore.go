// Package teststore gives a test its store: Badger, or under test/with-mongodb, MongoDB.
package teststore

import (
	"context"
	"log/slog"
	"testing"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/engine/store/mongostore"
	"github.com/scd/scd/internal/testutil/mongotest"
)

// A Place is where a store is kept: in Dir, or if URL is set, there.
type Place struct{ Dir, URL string }

// New returns an empty one.
func New(t testing.TB) Place {
	t.Helper()
	p := Place{Dir: t.TempDir()}
	if mongotest.Running() {
		database, err := mongotest.NewDatabase(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		p.URL = database.URL()
	}
	return p
}

// Open returns the store, which the caller closes. log may be nil.
func (p Place) Open(t testing.TB, log *slog.Logger) (s store.Store) {
	t.Helper()
	var err error
	if p.URL == "" {
		s, err = badgerstore.Open(p.Dir, badgerstore.Options{Log: log})
	} else {
		options := mongostore.Options{Log: log, CacheBytes: 32 << 20}
		s, err = mongostore.Open(context.WithoutCancel(t.Context()), p.URL, options)
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// OnlyBadger skips a test of what only Badger does.
func OnlyBadger(t testing.TB) {
	if mongotest.Running() {
		t.Skip("it is about Badger's files")
	}
}

// OnlyMongoDB skips a test that needs a shared store.
func OnlyMongoDB(t testing.TB) {
	if !mongotest.Running() {
		t.Skip("needs test/with-mongodb")
	}
}
