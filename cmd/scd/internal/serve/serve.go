// Package serve joins the store, the engine, the deriver, the replicator, the sources and the API into a running
// server. It also checks and restores a store that no server has open.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/derive"
	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/query"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/server"
)

// How long a stop waits for requests in flight, and then for the last sync.
const (
	drainTimeout    = 5 * time.Second
	lastSyncTimeout = 20 * time.Second
)

// A Service is the parts of a running server.
type Service struct {
	log        *slog.Logger
	engine     *engine.Engine
	replicator *replicate.Replicator
	deriver    *derive.Deriver
	sources    *source.Runner
	backup     *continuous.Shipper // nil if there is no continuous backup
	api        *server.Server
	GRPC, HTTP net.Listener
	// Postgres is nil unless that protocol is on.
	Postgres net.Listener
}

// Run runs until ctx ends. prepare, if not nil, runs before the first request is answered.
func Run(ctx context.Context, c *config.Config, logs io.Writer, prepare func(*Service) error) (err error) {
	if c.Data == "" {
		return errors.New("the data folder is not set")
	}
	options, err := c.StoreOptions(logs)
	scrub, badScrub := config.Duration("scrub", cmp.Or(c.Scrub, "0s"))
	if err != nil || (badScrub != nil && c.Scrub != "0") {
		return cmp.Or(err, badScrub)
	}
	options.Scrub = scrub
	s := Service{log: options.Log}
	leaveThreadsForReaders()
	scratch, release, err := claimScratch(c)
	if err != nil {
		return err
	}
	defer release()
	targets, err := c.Targets(scratch)
	if err != nil {
		return err
	}
	queries, views, err := c.QueryOptions(scratch, options)
	if err != nil {
		return err
	}
	feeds, err := c.Feeds(s.log)
	if err != nil {
		return err
	}
	s.GRPC, err = listen(ctx, c, "grpc", c.GRPC, s.log)
	if err != nil {
		return err
	}
	defer s.GRPC.Close()
	s.HTTP, err = listen(ctx, c, "http", c.HTTP, s.log)
	if err != nil {
		return err
	}
	defer s.HTTP.Close()
	if err := s.listenPostgres(ctx, c); err != nil {
		return err
	}
	addresses := []any{"grpc", s.GRPC.Addr().String(), "http", s.HTTP.Addr().String()}
	if s.Postgres != nil {
		defer s.Postgres.Close()
		addresses = append(addresses, "postgres", s.Postgres.Addr().String())
	}

	if err := s.prepareBackup(ctx, c, &options); err != nil {
		return err
	}
	store, err := openStore(ctx, c, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	// The lock of the store or the slot shows that whatever is in scratch was left by a crash.
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return err
	}
	s.engine, err = openEngine(ctx, c, store, engine.Options{Scratch: scratch, Log: s.log})
	if err != nil {
		return err
	}
	if s.backup != nil {
		if err := s.backup.Start(ctx, store.(continuous.Source), s.engine); err != nil {
			s.engine.Close()
			return err
		}
		defer s.stopBackup(ctx) // once the engine makes no more commits
	}
	defer s.engine.Close()
	s.replicator, err = replicate.New(ctx, s.engine, s.log, targets...)
	if err != nil {
		return err
	}
	s.replicator.LearnErasures(ctx)
	defer s.startDeriver(ctx, derive.Options{Query: views, DestinationLag: s.replicator.TargetLag})()
	s.sources = source.NewRunner(s.engine, feeds)
	api := server.Options{
		Log: s.log, Sources: s.sources, Backup: s.backup, TLS: c.TLS, AccessFile: c.Access,
		Hosts:  strings.Fields(strings.ReplaceAll(c.AllowHosts, ",", " ")),
		Secret: options.Secret, MemoryBytes: c.MemoryBytes, Pprof: c.Pprof, Query: queries, Postgres: s.Postgres,
		MakeRoom: roomMaker(store),
	}
	if traces, err := newTracerProvider(ctx, c, s.log); err != nil {
		return err
	} else if traces != nil {
		api.Traces = traces
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
			defer cancel()
			_ = traces.Shutdown(ctx)
		}()
	}
	s.api, err = server.New(s.engine, s.replicator, s.deriver, api)
	if err != nil {
		return err
	}
	if prepare != nil {
		if err := prepare(&s); err != nil {
			return err
		}
	}
	s.log.InfoContext(ctx, "serving", append(addresses, "data", c.Data)...)
	return s.run(ctx)
}

// leaveThreadsForReaders lets Go run more threads than there are cores. While all its threads are busy with batches, Go
// looks at the network only every 10 ms. With a thread to spare, the kernel runs a small request as soon as it arrives.
// Under a container's CPU limit, further threads would only use up its quota sooner.
func leaveThreadsForReaders() {
	if cores := runtime.NumCPU(); os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) == cores {
		runtime.GOMAXPROCS(cores + 2)
	}
}

// startDeriver returns once the derived dimensions have followed the erasures that they missed. Refreshes go on after
// ctx has ended, since the requests in flight may wait for them.
func (s *Service) startDeriver(ctx context.Context, options derive.Options) (stop func()) {
	options.Log = s.log
	s.deriver = derive.New(s.engine, options)
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { s.deriver.Run(running) })
	// A store that is full or damaged must still be served, if only to be backed up.
	if err := s.deriver.FollowErasures(ctx); err != nil && ctx.Err() == nil {
		s.log.WarnContext(ctx, "derived dimensions have yet to follow an erasure; will try again", "error", err)
	}
	return func() {
		cancel()
		wg.Wait()
		s.deriver.Close()
	}
}

func (s *Service) listenPostgres(ctx context.Context, c *config.Config) (err error) {
	switch unavailable := query.Available(); {
	case c.Postgres != "" && unavailable != nil:
		return fmt.Errorf("--postgres: %w", unavailable)
	case c.Postgres != "":
		s.Postgres, err = listen(ctx, c, "postgres", c.Postgres, s.log)
	case c.PostgresIfFree != "" && unavailable == nil:
		s.Postgres, _ = listen(ctx, c, "postgres", c.PostgresIfFree, s.log)
	}
	return err
}

// listen decides before it binds, so that not even a moment is open to the network by mistake.
func listen(ctx context.Context, c *config.Config, flag, address string, log *slog.Logger) (net.Listener, error) {
	if address == "" { // which would mean every interface
		return nil, fmt.Errorf("the %s address is empty", flag)
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--%s: %w", flag, err)
	case resolved.IP.IsLoopback():
	case c.Access == "" && c.TLS.ClientCAFile == "" && !c.AllowUnauthenticated:
		return nil,
			fmt.Errorf("--%s %s is beyond loopback, and anyone who reaches it could read, change or drop everything: "+
				"set --access or --tls-client-ca, or if that is meant --allow-unauthenticated", flag, address)
	case c.TLS.CertFile == "":
		log.WarnContext(ctx, "listening beyond loopback without TLS: tokens and rows travel in the clear", flag, address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	if err != nil {
		return nil, fmt.Errorf("%w (choose another address with --%s)", err, flag)
	}
	return listener, nil
}

func (s *Service) run(ctx context.Context) (err error) {
	running, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { s.replicator.Run(running) })
	wg.Go(func() { s.sources.Run(running) })
	wg.Go(func() {
		defer stop()
		err = s.api.Serve(s.GRPC, s.HTTP)
	})
	<-running.Done()

	ctx = context.WithoutCancel(ctx)
	s.log.InfoContext(ctx, "stopping")
	draining, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	s.api.Stop(draining)
	wg.Wait()

	syncing, cancel := context.WithTimeout(ctx, lastSyncTimeout)
	defer cancel()
	if err := s.replicator.Finish(syncing); err != nil {
		s.log.WarnContext(ctx, "the last sync failed; the next start catches up", "error", err)
	}
	return err
}
