//go:build cgo

// Package snowflaketest is a stand-in for Snowflake on loopback. It speaks the driver's
// protocol and runs the SQL on DuckDB. It parses each statement itself, and refuses any
// statement, clause, option or session parameter that it does not know.
//
// What it knows of Snowflake comes from the documentation, not from an account.
package snowflaketest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/golang-jwt/jwt/v5"

	"github.com/scd/scd/internal/ducktest"
)

// The one account, user and place that the stand-in has.
const (
	Account   = "standin"
	User      = "SCD"
	Warehouse = "LOADING"
	Database  = "ANALYTICS"
	Schema    = "DIMENSIONS"
)

// A Fault is a way for one statement to go wrong.
type Fault int

// The values of Fault.
const (
	NoFault Fault = iota
	// Refuse answers with an error and does nothing.
	Refuse
	// LoseReply runs the statement and then answers with an error.
	LoseReply
	// Skip reports success for a PUT or COPY that did nothing.
	Skip
)

// A Server is one stand-in. It runs one statement at a time.
type Server struct {
	// URL is its address.
	URL string
	// DB holds its tables, named as in Snowflake if that is all upper case.
	DB *sql.DB

	dir string

	mu         sync.Mutex
	sessions   map[string]*session // by token
	replies    map[string]reply    // by request id: a retry is answered, not run again
	statements []string
	copied     int
	fault      func(statement string) Fault
}

// Key is the user's private key.
var Key = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// KeyPEM returns Key in unencrypted PKCS#8 form.
func KeyPEM() []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(Key())
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// Start starts a stand-in that ends with the test.
func Start(t ducktest.T) *Server {
	t.Helper()
	s := &Server{DB: ducktest.Open(t), dir: t.TempDir(), sessions: map[string]*session{}, replies: map[string]reply{}}
	s.DB.SetMaxIdleConns(0) // a connection's temporary tables must end with its session
	if _, err := s.DB.ExecContext(t.Context(), prelude); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /session/v1/login-request", s.serve(s.login))
	mux.HandleFunc("POST /queries/v1/query-request", s.serve(s.query))
	mux.HandleFunc("POST /queries/v1/abort-request", s.serve(func(*http.Request) reply { return reply{Success: true} }))
	mux.HandleFunc("POST /session", s.serve(s.logout))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the stand-in has no route for %s %s", r.Method, r.URL.Path)
		w.WriteHeader(http.StatusNotFound)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.Close()
		s.EndSessions()
	})
	s.URL = server.URL
	return s
}

// Section returns the snowflake section of a config file that leads here.
func (s *Server) Section(keyFile, interval string) string {
	return fmt.Sprintf("{account: %s, user: %s, warehouse: %s, database: %s, schema: %s, url: %q, private_key_file: %q, interval: %s}",
		Account, User, Warehouse, Database, Schema, s.URL, keyFile, interval)
}

// SetFault has fault decide the fate of each statement from now on. It may be nil.
func (s *Server) SetFault(fault func(statement string) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Activity returns the statements received and the rows copied since it was last called.
func (s *Server) Activity() (statements []string, copied int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	statements, copied, s.statements, s.copied = s.statements, s.copied, nil, 0
	return statements, copied
}

// EndSessions ends the sessions that are open, as a time-out would, and returns their number.
func (s *Server) EndSessions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := len(s.sessions)
	for _, session := range s.sessions {
		session.end()
	}
	clear(s.sessions)
	return n
}

type reply struct {
	Success bool   `json:"success"`
	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
	Data    any    `json:"data"`
}

func failure(code string, err error) reply {
	return reply{Code: code, Message: err.Error(), Data: map[string]string{"sqlState": "42000"}}
}

func (s *Server) serve(handle func(*http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(handle(r))
	}
}

var sessionParameters = []string{
	"CLIENT_VALIDATE_DEFAULT_PARAMETERS", "CLIENT_TELEMETRY_ENABLED", "ABORT_DETACHED_QUERY", "AUTOCOMMIT",
	"ERROR_ON_NONDETERMINISTIC_MERGE", "TIMEZONE",
}

func (s *Server) login(r *http.Request) reply {
	var request struct {
		Data struct {
			Authenticator string         `json:"AUTHENTICATOR"`
			Token         string         `json:"TOKEN"`
			Parameters    map[string]any `json:"SESSION_PARAMETERS"`
		} `json:"data"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return failure("390400", err)
	}
	public, _ := x509.MarshalPKIXPublicKey(&Key().PublicKey)
	fingerprint, subject := sha256.Sum256(public), strings.ToUpper(Account)+"."+User
	_, err := jwt.Parse(request.Data.Token, func(*jwt.Token) (any, error) { return &Key().PublicKey, nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithSubject(subject),
		jwt.WithIssuer(subject+".SHA256:"+base64.StdEncoding.EncodeToString(fingerprint[:])))
	if err != nil || request.Data.Authenticator != "SNOWFLAKE_JWT" {
		return failure("390144", errors.New("JWT token is invalid"))
	}
	for name := range request.Data.Parameters {
		if !slices.Contains(sessionParameters, name) {
			return failure("390400", fmt.Errorf("unknown session parameter %s", name))
		}
	}
	for name, want := range map[string]string{"warehouse": Warehouse, "databaseName": Database, "schemaName": Schema} {
		if got := r.URL.Query().Get(name); !strings.EqualFold(got, want) {
			return failure("390201", fmt.Errorf("%s %s does not exist or is not authorized", name, got))
		}
	}
	conn, err := s.DB.Conn(context.WithoutCancel(r.Context()))
	if err != nil {
		return failure("390400", err)
	}
	token := rand.Text()
	s.sessions[token] = &session{server: s, conn: conn, stages: map[string]string{}, loaded: map[string]bool{}}
	return reply{Success: true, Data: map[string]any{"token": token, "masterToken": rand.Text(), "sessionId": len(s.replies) + 1}}
}

func tokenOf(r *http.Request) string {
	return strings.Trim(strings.TrimPrefix(r.Header.Get("Authorization"), "Snowflake Token="), `"`)
}

func (s *Server) logout(r *http.Request) reply {
	if session := s.sessions[tokenOf(r)]; session != nil {
		session.end()
		delete(s.sessions, tokenOf(r))
	}
	return reply{Success: true}
}

func (s *Server) query(r *http.Request) reply {
	session, id := s.sessions[tokenOf(r)], r.URL.Query().Get("requestId")
	if session == nil {
		return failure("390111", errors.New("session no longer exists"))
	}
	if answered, ok := s.replies[id]; ok {
		return answered
	}
	var request struct {
		SQL      string                             `json:"sqlText"`
		Bindings map[string]struct{ Value *string } `json:"bindings"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return failure("390400", err)
	}
	binds := make([]any, len(request.Bindings))
	for i := range binds {
		if value := request.Bindings[fmt.Sprint(i+1)].Value; value != nil {
			binds[i] = *value
		}
	}
	s.statements = append(s.statements, request.SQL)
	fault := NoFault
	if s.fault != nil {
		fault = s.fault(request.SQL)
	}
	answer := failure("000603", errors.New("injected fault"))
	if fault != Refuse {
		// Like Snowflake, it finishes a statement whose client has gone.
		if data, err := session.run(context.WithoutCancel(r.Context()), request.SQL, binds, fault == Skip); err != nil {
			answer = failure("001003", err)
		} else if fault != LoseReply {
			data["queryId"] = id
			answer = reply{Success: true, Data: data}
		}
	}
	s.replies[id] = answer
	return answer
}
