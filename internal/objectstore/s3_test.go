package objectstore_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/internal/testutil/s3test"
)

// A fault answers a request in place of the server.
type fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

func serveWith(t *testing.T, f fault) (string, objectstore.S3Config) {
	server := s3test.Handler(t)
	return s3test.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f(w, r, server) }))
}

func faulty(t *testing.T, f fault) rig {
	root, config := serveWith(t, f)
	return newRig(t, root, config)
}

// once has f answer the first request of a method for the object v1.
func once(t *testing.T, method string, f fault) fault {
	var fired atomic.Bool
	t.Cleanup(func() {
		if !fired.Load() {
			t.Error("the fault did not fire")
		}
	})
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == method && strings.HasSuffix(r.URL.Path, "/v1") && !fired.Swap(true) {
			f(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

func answer(status int, code string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>no</Message></Error>", code)
	}
}

func loseReply(_ http.ResponseWriter, r *http.Request, server http.Handler) {
	server.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

func TestPutNewTriesAgain(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]fault{
		"lost reply": loseReply, "conflict": answer(http.StatusConflict, "ConditionalRequestConflict"),
	} {
		t.Run(name, func(t *testing.T) {
			r := faulty(t, once(t, http.MethodPut, f))
			r.must(r.PutNew(t.Context(), r.at("v1"), []byte("ours")))
			r.holds("v1", "ours")
		})
	}
	t.Run("lost refusal", func(t *testing.T) {
		lose := once(t, http.MethodPut, loseReply)
		r := faulty(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Header.Get("If-None-Match") == "" {
				server.ServeHTTP(w, r)
			} else {
				lose(w, r, server)
			}
		})
		r.put("v1")
		if err := r.PutNew(t.Context(), r.at("v1"), []byte("ours")); !errors.Is(err, fs.ErrExist) {
			t.Errorf("got %v", err)
		}
		r.holds("v1", "v1")
	})
}

func TestServerWithoutConditionalWrites(t *testing.T) {
	r := faulty(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r.Header.Del("If-None-Match")
		server.ServeHTTP(w, r)
	})
	r.put("v1")
	for range 2 {
		r.refused(r.PutNew(t.Context(), r.at("v1"), []byte("second")), "does not support conditional writes")
	}
	r.holds("v1", "v1")
	r.lists(r.root, "v1")
}

func TestRequests(t *testing.T) {
	var puts, posts atomic.Int32
	r := faulty(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		for name := range r.Header {
			if strings.Contains(name, "Checksum") || name == "X-Amz-Trailer" {
				t.Errorf("%s has the header %s, which compatibles refuse", r.Method, name)
			}
		}
		if counter := map[string]*atomic.Int32{http.MethodPut: &puts, http.MethodPost: &posts}[r.Method]; counter != nil {
			counter.Add(1)
			if r.Header.Get("Content-MD5") == "" {
				t.Errorf("%s has no Content-MD5", r.Method)
			}
		}
		server.ServeHTTP(w, r)
	})
	var locations []string
	for i := range 1001 {
		locations = append(locations, r.at(fmt.Sprint(i)))
		r.must(r.PutNew(t.Context(), locations[i], []byte{1}))
	}
	if objects, err := r.List(t.Context(), r.root); len(objects) != len(locations) {
		t.Errorf("listed %d objects: %v", len(objects), err)
	}
	r.must(r.Delete(t.Context(), locations...))
	r.lists(r.root)
	// The check for conditional writes takes two PUTs and a POST.
	if puts.Load() != 1001+2 || posts.Load() != 2+1 {
		t.Errorf("sent %d PUTs and %d POSTs", puts.Load(), posts.Load())
	}
}

func TestRefusalsAreNotMissingObjects(t *testing.T) {
	_, config := s3test.Start(t)
	for code, r := range map[string]rig{
		"NoSuchBucket": newRig(t, "s3://absent/a", config),
		"AccessDenied": faulty(t, answer(http.StatusForbidden, "AccessDenied")),
	} {
		_, getErr := r.Get(t.Context(), r.at("v1"))
		_, openErr := r.Open(t.Context(), r.at("v1"))
		_, listErr := r.List(t.Context(), r.root)
		putErr, deleteErr := r.PutNew(t.Context(), r.at("v1"), nil), r.Delete(t.Context(), r.at("v1"))
		for _, err := range []error{getErr, openErr, listErr, putErr, deleteErr} {
			r.refused(err, code)
		}
	}
}

func TestDeleteNoticesARefusedKey(t *testing.T) {
	r := faulty(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprint(w, "<DeleteResult><Error><Key>a</Key><Code>NoSuchKey</Code></Error>",
			"<Error><Key>b</Key><Code>AccessDenied</Code></Error></DeleteResult>")
	})
	r.refused(r.Delete(t.Context(), "s3://lake/a", "s3://lake/b"), "s3://lake/b: AccessDenied")
}

func TestHungRequests(t *testing.T) {
	t.Parallel()
	hang := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	hangInBody := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprint(w, "half")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	for method, f := range map[string]fault{http.MethodPut: hang, http.MethodGet: hangInBody} {
		root, config := serveWith(t, once(t, method, f))
		config.Timeout = 200 * time.Millisecond
		r := newRig(t, root, config)
		r.put("v1")
		r.holds("v1", "v1")
	}
}

func TestObjectReplacedWhileOpen(t *testing.T) {
	root, config := s3test.Start(t)
	r := newRig(t, root, config)
	r.must(r.Put(t.Context(), r.at("a"), noise(400_000)))
	object, err := r.Open(t.Context(), r.at("a"))
	r.must(err)
	r.must(r.Put(t.Context(), r.at("a"), make([]byte, 400_000)))
	_, err = object.ReadAt(make([]byte, 8), 300_000)
	r.refused(err, "was replaced")
}

func TestCredentials(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "ambient", "AWS_SECRET_ACCESS_KEY": "ambient", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_REGION": "eu-west-3", "AWS_EC2_METADATA_DISABLED": "true", "AWS_CA_BUNDLE": "",
		"AWS_CONFIG_FILE": filepath.Join(dir, "none"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(dir, "none"),
	} {
		t.Setenv(name, value)
	}
	var last atomic.Value
	root, config := serveWith(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		last.Store(r.Header.Get("Authorization") + " token=" + r.Header.Get("X-Amz-Security-Token"))
		server.ServeHTTP(w, r)
	})
	signs := func(r rig, parts ...string) {
		t.Helper()
		r.put("a")
		for _, part := range parts {
			if !strings.Contains(last.Load().(string), part) {
				t.Errorf("%s lacks %s", last.Load(), part)
			}
		}
	}
	signs(newRig(t, root, config), "Credential=s3test/", "/us-east-1/")
	chain := objectstore.S3Config{Endpoint: config.Endpoint, CredentialChain: true}
	signs(newRig(t, root, chain), "Credential=ambient/", "/eu-west-3/")

	file := filepath.Join(dir, "rotated")
	config.AccessKeyID, config.AccessKeyIDFile, config.SessionTokenFile = "", file, file
	_ = os.WriteFile(file, []byte("one\n"), 0o600)
	r := newRig(t, root, config)
	signs(r, "Credential=one/", "token=one")
	r.must(os.WriteFile(file, []byte("two\n"), 0o600))
	signs(r, "Credential=two/", "token=two")
}

func TestBadSettings(t *testing.T) {
	root, good := s3test.Start(t)
	type config = objectstore.S3Config
	for text, change := range map[string]func(*config){
		"or set credential_chain: true":         func(c *config) { *c = config{Endpoint: c.Endpoint} },
		"either keys or credential_chain":       func(c *config) { c.CredentialChain = true },
		"either access_key_id or":               func(c *config) { c.AccessKeyIDFile = c.SecretAccessKeyFile },
		"secret_access_key_file cannot be read": func(c *config) { c.SecretAccessKeyFile = s3test.Secret },
		"session_token_file is empty":           func(c *config) { c.SessionTokenFile = os.DevNull },
		"set region":                            func(c *config) { c.Endpoint = "" },
		"endpoint must be a URL":                func(c *config) { c.Endpoint = "127.0.0.1:9000" },
		"with no user":                          func(c *config) { c.Endpoint = "http://a:" + s3test.Secret + "@127.0.0.1" },
		"holds no certificate":                  func(c *config) { c.CAFile = c.SecretAccessKeyFile },
		"timeout must be":                       func(c *config) { c.Timeout = -1 },
	} {
		c := good
		change(&c)
		_, err := objectstore.New(root, c, "")
		rig{T: t}.refused(err, text)
	}
}

func TestCAFile(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(s3test.Handler(t))
	defer server.Close()
	root, config := s3test.Start(t)
	config.Endpoint = server.URL
	r := newRig(t, root, config)
	r.refused(r.Put(t.Context(), r.at("a"), nil), "certificate")

	config.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	r.must(os.WriteFile(config.CAFile, authority, 0o600))
	testCreate(newRig(t, root, config))
}
