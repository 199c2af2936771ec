// Package server serves an engine over gRPC, over HTTP/JSON through grpc-gateway, and its SQL over the PostgreSQL
// protocol.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/encoding/gzip" // clients may compress
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/scd/scd/derive"
	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/internal/codec"
	"github.com/scd/scd/query"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
	"github.com/scd/scd/server/internal/gateway"
	"github.com/scd/scd/server/internal/postgres"
)

// Options are what a Server needs beside those it serves. The zero value works, and lets everyone in.
type Options struct {
	Log *slog.Logger
	// Sources is nil if there are none.
	Sources Sources
	// Backup is nil if there is no continuous backup.
	Backup *continuous.Shipper

	TLS TLS
	// AccessFile lists the callers and their rights. It is read again when it changes. While it is missing, nobody is let
	// in.
	AccessFile string
	// Hosts are the names with a dot that HTTP answers to when there is no authentication.
	Hosts []string
	// Secret, if not nil, encrypts backups.
	Secret []byte
	// MemoryBytes is the process's budget, of which requests get a share. The default is 2 GiB.
	MemoryBytes int64
	// MakeRoom, if not nil, frees what it can of so much memory before a heavy write.
	MakeRoom func(ctx context.Context, bytes int64)
	Traces   trace.TracerProvider
	Pprof    bool
	Query    query.Options
	// Postgres, if not nil, is where Serve answers the PostgreSQL protocol.
	Postgres net.Listener

	limits admission.Limits
}

// A Server answers on every protocol with the same code.
type Server struct {
	log       *slog.Logger
	engine    *engine.Engine
	queries   *query.Engine
	sources   Sources
	methods   map[string]*method
	auth      auth.Authenticator
	admission *admission.Controller
	metrics   callMetrics
	tracer    trace.Tracer

	health *health.Server
	tls    *tls.Config
	grpc   *grpc.Server
	http   *http.Server
	// postgres is nil unless that protocol is on.
	postgres *postgres.Server
	// serving ends when Stop is called.
	serving    context.Context //nolint:containedctx // it is the server's life
	endServing context.CancelFunc
}

// New returns a Server for an engine, its replicator and its deriver.
func New(e *engine.Engine, r *replicate.Replicator, d *derive.Deriver, o Options) (s *Server, err error) {
	o.MemoryBytes = cmp.Or(o.MemoryBytes, 2<<30)
	s = &Server{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), engine: e, methods: map[string]*method{},
		admission: admission.New(cmp.Or(o.limits, admission.DefaultLimits), o.MemoryBytes),
		health:    health.NewServer(), metrics: newCallMetrics(), queries: query.New(e, o.Query),
	}
	s.admission.Writes.MakeRoom = o.MakeRoom
	s.tls, err = o.TLS.config(s.log)
	if err == nil && o.AccessFile != "" {
		s.auth, err = auth.Load(o.AccessFile, s.log)
	}
	if err != nil {
		return nil, err
	}
	if o.AccessFile != "" || o.TLS.ClientCAFile != "" { // then a web page cannot call without credentials
		o.Hosts = []string{"*"}
	}
	if o.Sources == nil {
		o.Sources = noSources{}
	}
	s.sources = o.Sources
	if o.Traces != nil {
		s.tracer = o.Traces.Tracer("scd")
	}
	s.serving, s.endServing = context.WithCancel(context.Background())
	s.grpc = grpc.NewServer(s.grpcOptions(o.MemoryBytes)...)
	services := registrar{s.grpc, s}
	derived := derivedDimensions{engine: e, deriver: d}
	scdv1.RegisterDimensionServiceServer(services, &dimensionService{
		engine: e, replicator: r, queries: s.queries, derived: derived, backup: o.Backup, auth: s.auth, serving: s.serving,
	})
	scdv1.RegisterQueryServiceServer(services, &queryService{queries: s.queries, auth: s.auth})
	scdv1.RegisterReplicationServiceServer(services,
		&replicationService{engine: e, replicator: r, derived: derived, sources: o.Sources, backup: o.Backup})
	scdv1.RegisterStoreServiceServer(services, &storeService{engine: e, secret: o.Secret})
	if o.Postgres != nil {
		s.postgres = s.newPostgres(o.Postgres)
	}
	s.publishHealth()
	grpc_health_v1.RegisterHealthServer(services, s.health)
	reflection.Register(services)

	handler, err := gateway.New(gateway.Config{
		Call: func(method string, stream *gateway.Stream) error { return s.serve(s.methods[method], stream) },
		Refuse: func(ctx context.Context, err error) error {
			s.metrics.total.WithLabelValues("http", string(apierror.ReasonOf(err))).Inc()
			return s.statusOf(ctx, "http", err)
		},
		Readiness: s.readiness, Auth: s.auth, Admission: s.admission, Metrics: s.metricsHandler(r, d, o.Backup),
		Hosts: o.Hosts, Pprof: o.Pprof,
	})
	s.http = &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: min(10*time.Second, s.admission.Stall),
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    admission.MaxHeaderBytes,
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: s.admission.Stall},
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	return s, err
}

func (s *Server) grpcOptions(memory int64) []grpc.ServerOption {
	options := []grpc.ServerOption{
		// This is more than one dimension can hold, so a busy dimension leaves room on a shared connection.
		grpc.MaxConcurrentStreams(24576),
		grpc.MaxHeaderListSize(admission.MaxHeaderBytes),
		grpc.ConnectionTimeout(min(10*time.Second, s.admission.Stall)),
		// Pings detect a client that has vanished. Clients may ping the server for the same purpose.
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, Timeout: 30 * time.Second, MaxConnectionIdle: 30 * time.Minute,
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.ForceServerCodecV2(codec.Codec{}),
		// A worker keeps its grown stack, where a new goroutine would grow one for each call.
		grpc.NumStreamWorkers(64),
		// Fixed windows save the pings that would estimate them. gRPC buffers a stream's window before any budget
		// counts it, so the window follows the memory. It widens by itself for a message that is being read.
		grpc.StaticStreamWindowSize(int32(min(memory/2048, 1<<20))),
		grpc.StaticConnWindowSize(16 << 20),
	}
	if s.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	return options
}

// Serve answers until Stop, when it returns nil, or until a listener fails.
func (s *Server) Serve(grpcListener, httpListener net.Listener) error {
	if s.tls != nil {
		httpListener = tls.NewListener(httpListener, s.tls)
	}
	go s.keepHealth()
	ended := make(chan error, 3)
	if s.postgres != nil {
		go func() { ended <- s.postgres.Serve() }()
	}
	// gRPC sets TCP_USER_TIMEOUT only on a *net.TCPConn, so nothing may wrap its connections.
	go func() { ended <- s.grpc.Serve(grpcListener) }()
	go func() { ended <- s.http.Serve(httpListener) }()
	if err := <-ended; !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Stop takes no more requests and waits for those in flight. When ctx ends it cancels them.
func (s *Server) Stop(ctx context.Context) {
	s.health.Shutdown()
	s.endServing()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	var wg sync.WaitGroup
	wg.Go(s.grpc.GracefulStop)
	if s.postgres != nil {
		wg.Go(func() { s.postgres.Stop(ctx) })
	}
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	wg.Wait()
	s.queries.Close()
}
