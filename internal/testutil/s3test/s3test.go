// Package s3test runs an S3 server in memory, on the loopback address.
package s3test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/scd/scd/internal/objectstore"
)

// Secret is the secret access key in the config that Start returns. The server does not check signatures.
const Secret = "s3test-secret-key"

// Handler is a server with the empty buckets lake and other.
func Handler(t testing.TB) http.Handler {
	t.Helper()
	backend := s3mem.New()
	for _, bucket := range []string{"lake", "other"} {
		if err := backend.CreateBucket(bucket); err != nil {
			t.Fatal(err)
		}
	}
	return gofakes3.New(backend).Server()
}

// Start runs a server until the test ends. It returns an empty folder there, and how to reach it.
func Start(t testing.TB) (location string, config objectstore.S3Config) {
	t.Helper()
	return Serve(t, Handler(t))
}

// Serve is Start for a Handler that the test has wrapped, to watch its requests or to make them fail.
func Serve(t testing.TB, handler http.Handler) (location string, config objectstore.S3Config) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	secret := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, []byte(Secret+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return "s3://lake/warehouse", objectstore.S3Config{
		Endpoint: server.URL, AccessKeyID: "s3test", SecretAccessKeyFile: secret,
	}
}
