// Package gateway is the HTTP port: the API as JSON, the console, the probes and the metrics.
//
// grpc-gateway's generated code routes a request to the API and decodes it. The request then runs in this process,
// through the same checks and handlers as a call over gRPC.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/internal/rpcstatus"
	"github.com/scd/scd/server/console"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
)

// A Config is what the gateway needs of the server.
type Config struct {
	// Call runs one RPC, and returns its status.
	Call func(method string, stream *Stream) error
	// Refuse counts a request that never becomes a call, and turns its error into a status.
	Refuse func(ctx context.Context, err error) error
	// Readiness returns why the server would refuse a read, and why it would refuse anything.
	Readiness func() (reads, all error)
	Auth      auth.Authenticator
	Admission *admission.Controller
	Metrics   http.Handler
	// Hosts are the names with a dot that the gateway answers to. "*" stands for all.
	Hosts []string
	Pprof bool
}

type gateway struct {
	Config
	mux *http.ServeMux
}

// New returns the handler of the HTTP port.
func New(c Config) (http.Handler, error) {
	g := &gateway{c, http.NewServeMux()}
	api, err := g.newAPI()
	g.restrict("/", access.None, api)
	g.mux.Handle("GET /{$}", console.Handler()) // its files are the same everywhere, so they need no token
	g.mux.Handle("GET /console/", console.Handler())
	g.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	g.mux.HandleFunc("GET /readyz", g.serveReadiness)
	g.restrict("GET /metrics", access.Read, c.Metrics.ServeHTTP)
	g.restrict("GET /openapi.json", access.None, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, scdv1.OpenAPI)
	})
	if c.Pprof { // but for cmdline, which may hold a secret
		g.restrict("/debug/pprof/", access.Admin, pprof.Index)
		g.restrict("/debug/pprof/profile", access.Admin, pprof.Profile)
		g.restrict("/debug/pprof/symbol", access.Admin, pprof.Symbol)
		g.restrict("/debug/pprof/trace", access.Admin, pprof.Trace)
	}
	return g, err
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	w = &timedWriter{w, control, g.Admission.Stall}
	if r.ContentLength != 0 { // net/http reads even a body that no handler wants
		_ = control.SetReadDeadline(time.Now().Add(g.Admission.Stall))
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")
	switch isProbe := r.URL.Path == "/healthz" || r.URL.Path == "/readyz"; {
	case isForeign(r) && !opensConsole(r):
		g.writeRefusal(w, r, refusal.New(apierror.Denied, "a web page from another origin may not use this server"))
	case !isProbe && !isOwnHost(r.Host, g.Hosts):
		g.writeRefusal(w, r, refusal.New(apierror.Denied,
			"without authentication, the host %s must be listed by --allow-hosts", quote.Text(r.Host)))
	default:
		g.mux.ServeHTTP(w, r)
	}
}

// serveReadiness is open to all, so it gives the reason and no detail.
func (g *gateway) serveReadiness(w http.ResponseWriter, r *http.Request) {
	reads, err := g.Readiness()
	if r.URL.Query().Get("for") == "reads" {
		err = reads
	}
	if err != nil {
		reason := apierror.ReasonOf(err)
		writeError(w, http.StatusServiceUnavailable,
			errorBody{Reason: reason, Message: "the server is not ready: " + string(reason)})
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

// isForeign goes by what a browser adds and a page cannot change. Unlike http.CrossOriginProtection it covers GET too.
func isForeign(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err != nil || (origin.String() != "" && !strings.EqualFold(origin.Host, r.Host))
}

// opensConsole lets a link on another site be followed. The page has no data in it, cannot be framed, and writes only
// on a click.
func opensConsole(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// isOwnHost stops DNS rebinding, where a page points its own name at this machine to pass for the same origin.
// Such a name has a dot in it.
func isOwnHost(host string, allowed []string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.ToLower(strings.Trim(host, "[]"))
	_, notAnAddress := netip.ParseAddr(host)
	return notAnAddress == nil || !strings.Contains(host, ".") || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(allowed, func(name string) bool { return name == "*" || strings.EqualFold(name, host) })
}

// restrict adds a route for those who have a right on all dimensions. It checks before any of the body is read.
func (g *gateway) restrict(pattern string, right access.Right, next http.HandlerFunc) {
	g.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		caller, err := g.Auth.Authenticate(credentialsOf(r))
		if err == nil {
			err = auth.Permit(caller, right, "")
		}
		if err != nil {
			g.writeRefusal(w, r, err)
			return
		}
		next(w, r)
	})
}

func credentialsOf(r *http.Request) auth.Credentials {
	return auth.Credentials{Authorization: strings.Join(r.Header.Values("Authorization"), ","), TLS: r.TLS}
}

// writeRefusal is for a request that never becomes a call.
func (g *gateway) writeRefusal(w http.ResponseWriter, r *http.Request, err error) {
	// Before it answers, net/http reads what is left of a small body.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	st := status.Convert(g.Refuse(r.Context(), err))
	code := runtime.HTTPStatusFromCode(st.Code())
	if errors.Is(err, errBodyTooLarge) {
		code = http.StatusRequestEntityTooLarge
	}
	writeError(w, code, errorBodyOf(st))
}

func writeError(w http.ResponseWriter, code int, e errorBody) {
	w.Header().Set("Content-Type", "application/json")
	if wait := apierror.RetryAfter(e.Reason); wait > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(wait.Seconds()))
	} else if e.Reason == apierror.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(code)
	_, _ = w.Write(append(e.marshal(), '\n'))
}

// An errorBody is an error as JSON has it.
type errorBody struct {
	Reason   refusal.Reason `json:"reason"`
	Message  string         `json:"message"`
	Position int            `json:"position,omitzero"`
}

func errorBodyOf(st *status.Status) errorBody {
	return errorBody{apierror.ReasonIn(st), st.Message(), rpcstatus.Position(st)}
}

func (e errorBody) marshal() []byte {
	body, _ := json.Marshal(e, jsontext.AllowInvalidUTF8(true))
	return body
}

// A timedWriter gives the client a limited time to read each part of an answer.
type timedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	stall   time.Duration
}

func (w *timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *timedWriter) Write(b []byte) (written int, err error) {
	for part := range slices.Chunk(b, 1<<20) {
		_ = w.control.SetWriteDeadline(time.Now().Add(w.stall))
		n, err := w.ResponseWriter.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError ends a message of a stream. The next may be long in coming.
func (w *timedWriter) FlushError() error {
	return cmp.Or(w.control.Flush(), w.control.SetWriteDeadline(time.Time{}))
}
