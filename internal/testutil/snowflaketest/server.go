//go:build cgo

// Package snowflaketest is a stand-in for Snowflake on loopback. It speaks the driver's
// protocol and runs the SQL on DuckDB. It parses each statement itself, and refuses any
// statement, clause, option or session parameter that it does not know.
//
// What it knows of Snowflake comes from the documentation, not from an account.
package snowflaketest

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"

	"github.com/scd/scd/internal/testutil/ducktest"
)

// The one account, user and place that the stand-in has.
const (
	Account   = "standin"
	User      = "SCD"
	Role      = "SCD_WRITER"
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
	// Short has a COPY leave a row out.
	Short
	// Expire ends the sign-in: this statement and all after it in the session are refused.
	Expire
	// Throttle answers 429.
	Throttle
	// Hang never answers, and does nothing.
	Hang
	// BadData answers with an error that quotes a value, as Snowflake's do.
	BadData
)

// QuotedValue is in the error of BadData.
const QuotedValue = "someone's secret"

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
	locks      map[string]*lock  // by table
	chunks     map[string][]byte // of results, by id
}

// Start starts a stand-in that ends with the test.
func Start(t ducktest.T) *Server {
	t.Helper()
	s := &Server{DB: ducktest.Open(t), dir: t.TempDir(), sessions: map[string]*session{}, replies: map[string]reply{}}
	s.locks, s.chunks = map[string]*lock{}, map[string][]byte{}
	s.DB.SetMaxIdleConns(0) // a connection's temporary tables must end with its session
	if _, err := s.DB.ExecContext(t.Context(), prelude); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /session/v1/login-request", s.serve(s.login))
	mux.HandleFunc("POST /queries/v1/query-request", s.serve(s.query))
	mux.HandleFunc("POST /queries/v1/abort-request", s.serve(func(*http.Request) reply { return reply{Success: true} }))
	mux.HandleFunc("POST /session", s.serve(s.logout))
	mux.HandleFunc("GET /chunks/{id}", s.serveChunk)
	mux.HandleFunc("POST /oauth/token", serveToken)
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
func (s *Server) Section(keyFile, lag string) string {
	return fmt.Sprintf(
		"{account: %s, user: %s, warehouse: %s, database: %s, schema: %s, url: %q, private_key_file: %q, target_lag: %s}",
		Account, User, Warehouse, Database, Schema, s.URL, keyFile, lag)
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

// EndSessions ends the sessions that are open, as a time-out would, and returns how many of those were used.
// A client that gives up while it signs in never learns of its session, and so cannot end it.
func (s *Server) EndSessions() (used int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		session.end()
		if session.used {
			used++
		}
	}
	clear(s.sessions)
	return used
}

type reply struct {
	Success bool   `json:"success"`
	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
	Data    any    `json:"data"`
}

func failure(code string, err error) reply {
	return reply{Code: code, Message: err.Error(), Data: result{"sqlState": "42000"}}
}

var throttled = reply{Code: "429"}

// decide returns a request's fault. Other requests go on while one hangs.
func (s *Server) decide(r *http.Request, statement string) Fault {
	if s.fault == nil {
		return NoFault
	}
	fault := s.fault(statement)
	if fault == Hang {
		s.mu.Unlock()
		defer s.mu.Lock()
		_, _ = io.Copy(io.Discard, r.Body) // or the server would not notice that the client has gone
		<-r.Context().Done()
		return Refuse
	}
	return fault
}

func (s *Server) serve(handle func(*http.Request) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		answer := handle(r)
		if answer.Code == throttled.Code {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_ = json.NewEncoder(w).Encode(answer)
	}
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
	if session != nil {
		session.used = true
	}
	if session == nil {
		return failure("390111", errors.New("session no longer exists"))
	}
	if session.expired {
		return failure("390114", errors.New("authentication token has expired"))
	} else if answered, ok := s.replies[id]; ok {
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
	record(request.SQL)
	answer := failure("000603", errors.New("injected fault"))
	switch fault := s.decide(r, request.SQL); fault {
	case Refuse:
	case Throttle:
		answer = throttled
	case Expire:
		session.expired, answer = true, failure("390114", errors.New("authentication token has expired"))
	case BadData:
		answer = failure("100038", fmt.Errorf("numeric value '%s' is not recognized", QuotedValue))
	default:
		if !s.awaitLock(r, session, request.SQL) {
			break
		}
		// Like Snowflake, it finishes a statement whose client has gone.
		if data, err := session.run(context.WithoutCancel(r.Context()), request.SQL, binds, fault); err != nil {
			answer = failure("001003", err)
		} else if fault != LoseReply {
			answer = reply{Success: true, Data: data}
		}
	}
	if data, ok := answer.Data.(result); ok {
		data["queryId"] = id
	}
	s.replies[id] = answer
	return answer
}

// record appends a statement, as a line of JSON, to the file that SCD_TEST_STATEMENTS names, if
// it is set. test/interop has another parser read them.
func record(statement string) {
	if path := os.Getenv("SCD_TEST_STATEMENTS"); path != "" {
		f := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		defer f.Close()
		must(0, json.NewEncoder(f).Encode(statement))
	}
}
