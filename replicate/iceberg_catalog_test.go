//go:build cgo

package replicate_test

import (
	"context"
	"crypto/rand"
	encoding "encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	iceio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	destination "github.com/scd/scd/replicate/iceberg"
)

// hints is the catalog of an engine that finds tables by path.
type hints struct{ config *destination.Config }

func (h hints) file(id table.Identifier, name string) string {
	return filepath.Join(h.config.Warehouse, id[0], id[1], "metadata", name)
}

func (h hints) LoadTable(ctx context.Context, id table.Identifier) (*table.Table, error) {
	version, err := os.ReadFile(h.file(id, "version-hint.text"))
	if err != nil {
		return nil, err
	}
	file := h.file(id, "v"+string(version)+".metadata.json")
	return table.NewFromLocation(ctx, id, file, iceio.LoadFSFunc(nil, file), h)
}

func (h hints) CommitTable(
	ctx context.Context, id table.Identifier, _ []table.Requirement, updates []table.Update,
) (table.Metadata, string, error) {
	base, err := h.LoadTable(ctx, id)
	if err != nil {
		return nil, "", err
	}
	next, err := table.UpdateTableMetadata(base.Metadata(), updates, base.MetadataLocation())
	if err != nil {
		return nil, "", err
	}
	var version int
	_, errName := fmt.Sscanf(filepath.Base(base.MetadataLocation()), "v%d.", &version)
	file := h.file(id, fmt.Sprintf("v%d.metadata.json", version+1))
	text, err := encoding.Marshal(next)
	return next, file, errors.Join(errName, err, os.WriteFile(file, text, 0o600),
		os.WriteFile(h.file(id, "version-hint.text"), fmt.Append(nil, version+1), 0o600))
}

// A restServer stands in for a REST catalog of one namespace, whose tables are in a folder.
// test/interop has the tests with a real catalog.
type restServer struct {
	*httptest.Server

	mu           sync.Mutex
	hasNamespace bool
	tables       map[string]loadedTable
	// around, if set, takes each request in place of next.
	around func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

type loadedTable struct {
	Location string         `json:"metadata-location"`
	Metadata table.Metadata `json:"metadata"`
}

func startRESTServer(t *testing.T) *restServer {
	s, mux := &restServer{tables: map[string]loadedTable{}}, http.NewServeMux()
	const namespace, one = "/v1/namespaces/scd", "/v1/namespaces/scd/tables/{name}"
	for pattern, handle := range map[string]func(*http.Request) (int, any){
		"GET /v1/config": func(*http.Request) (int, any) { return http.StatusOK, struct{}{} },
		"GET " + namespace: func(*http.Request) (int, any) {
			if !s.hasNamespace {
				return http.StatusNotFound, errors.New("no such namespace")
			}
			return http.StatusOK, struct{}{}
		},
		"POST /v1/namespaces": func(*http.Request) (int, any) {
			if s.hasNamespace {
				return http.StatusConflict, errors.New("the namespace exists")
			}
			s.hasNamespace = true
			return http.StatusOK, struct{}{}
		},
		"POST " + namespace + "/tables": s.create,
		"POST " + one:                   s.commit,
		"GET " + one:                    s.load,
		"DELETE " + one:                 s.drop,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			status, answer := handle(r)
			if err, failed := answer.(error); failed {
				answer = map[string]any{"error": map[string]any{"message": err.Error(), "type": "Error", "code": status}}
			}
			w.WriteHeader(status)
			_ = encoding.NewEncoder(w).Encode(answer)
		})
	}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		around := s.around
		s.mu.Unlock()
		if around == nil {
			mux.ServeHTTP(w, r)
		} else {
			around(w, r, mux)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *restServer) intercept(around func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.around = around
}

func (s *restServer) load(r *http.Request) (int, any) {
	if loaded, exists := s.tables[r.PathValue("name")]; exists {
		return http.StatusOK, loaded
	}
	return http.StatusNotFound, errors.New("no such table")
}

func (s *restServer) create(r *http.Request) (int, any) {
	var request struct {
		Name, Location string
		Schema         *iceberg.Schema
		Properties     iceberg.Properties
	}
	if err := encoding.NewDecoder(r.Body).Decode(&request); err != nil {
		return http.StatusBadRequest, err
	}
	if _, exists := s.tables[request.Name]; exists {
		return http.StatusConflict, errors.New("the table exists")
	} else if !s.hasNamespace {
		return http.StatusNotFound, errors.New("no such namespace")
	}
	m, err := table.NewMetadata(request.Schema, nil, table.UnsortedSortOrder, request.Location, request.Properties)
	return s.store(request.Name, m, err)
}

func (s *restServer) commit(r *http.Request) (int, any) {
	var request struct {
		Requirements table.Requirements
		Updates      table.Updates
	}
	if err := encoding.NewDecoder(r.Body).Decode(&request); err != nil {
		return http.StatusBadRequest, err
	}
	base, exists := s.tables[r.PathValue("name")]
	if !exists {
		return s.load(r)
	}
	for _, requirement := range request.Requirements {
		if err := requirement.Validate(base.Metadata); err != nil {
			return http.StatusConflict, err
		}
	}
	m, err := table.UpdateTableMetadata(base.Metadata, request.Updates, base.Location)
	return s.store(r.PathValue("name"), m, err)
}

func (s *restServer) store(name string, m table.Metadata, err error) (int, any) {
	if err != nil {
		return http.StatusBadRequest, err
	}
	file := filepath.Join(m.Location(), "metadata", rand.Text()+".metadata.json")
	text, err := encoding.Marshal(m)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, text, 0o600)); err != nil {
		return http.StatusInternalServerError, err
	}
	s.tables[name] = loadedTable{file, m}
	return http.StatusOK, s.tables[name]
}

func (s *restServer) drop(r *http.Request) (int, any) {
	if loaded, exists := s.tables[r.PathValue("name")]; exists {
		files, _ := filepath.Glob(filepath.Join(filepath.Dir(loaded.Location), "*.metadata.json"))
		for _, file := range files {
			_ = os.Remove(file)
		}
	}
	delete(s.tables, r.PathValue("name"))
	return http.StatusNoContent, struct{}{}
}
