// Package server is `postern serve`: HTTP and JSON on a Unix socket, as a second
// front end of the service layer.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/runner"
)

// Config is how a server was started. Its paths may be relative to the caller's folder.
type Config struct {
	// Caller is whom every call is made for. Its variables choose the store, the log
	// and the image cache, and reach no command.
	Caller account.Caller
	// Socket may be empty if systemd passes one.
	Socket   string
	Ceilings []string
	Store    string
	// MaxCalls is how many runs there can be at once. Zero picks a number.
	MaxCalls int
	// Prepare is how many sandboxes wait for a call.
	Prepare int
}

// Server answers on one socket.
type Server struct {
	// caller has no working folder, so a relative path in a request is refused.
	caller account.Caller
	svc    *service.Service
	// socket, ceilings and store are absolute, unless store is a URL or empty.
	socket, store string
	ceilings      []string

	listener *listener
	calls    *calls
	large    largeRequests
	pool     *runner.Pool
	inputs   inputs
	counts   counts
}

// Listen checks the configuration, opens the socket and begins to prepare sandboxes. [Server.Serve] must follow.
func Listen(config Config) (*Server, error) {
	s := &Server{}
	if err := s.configure(config); err != nil {
		return nil, err
	}
	limits, err := processLimits(config.MaxCalls, config.Prepare)
	if err != nil {
		return nil, err
	}
	service.ShareDescriptors(limits.descriptors)
	s.calls = newCalls(limits.calls)
	if s.listener, err = listen(s.socket, limits.connections, &s.counts); err != nil {
		return nil, err
	}
	s.socket = s.listener.Addr().String()
	if s.pool, err = s.svc.NewPool(config.Prepare); err != nil {
		s.listener.Close()
		return nil, err
	}
	return s, nil
}

// configure makes every path absolute, so that no request's cwd changes its meaning.
func (s *Server) configure(config Config) error {
	var failed error
	c := config.Caller
	abs := func(name string) string {
		if name == "" || service.IsStoreURL(name) {
			return name
		}
		path, err := c.Abs(name)
		failed = errors.Join(failed, err)
		return path
	}
	s.socket, s.store = abs(config.Socket), abs(config.Store)
	for _, name := range config.Ceilings {
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() || name == "" {
			return service.Usagef("--ceiling %q is not a regular file, and each call reads it anew", name)
		}
		s.ceilings = append(s.ceilings, abs(name))
	}
	environ := slices.Clone(c.Environ)
	for n, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); service.NamesPath(name, value) {
			environ[n] = name + "=" + abs(value)
		}
	}
	if failed != nil {
		return failed
	}
	s.caller = account.Caller{Account: c.Account, Umask: c.Umask, Environ: environ, Privileged: c.Privileged}
	s.svc = service.For(s.caller)
	admitted, err := s.svc.Validate(service.PolicyRequest{Ceilings: s.ceilings})
	if err == nil && !admitted.Valid {
		return service.Refusal{Report: admitted.Report}
	}
	return err
}

// serviceIn returns the service for a request whose relative paths start at cwd, which may be empty.
func (s *Server) serviceIn(cwd string) *service.Service {
	if cwd == "" {
		return s.svc
	}
	caller := s.caller
	caller.Dir = cwd
	return service.For(caller)
}

// Socket returns the path that the server listens at.
func (s *Server) Socket() string { return s.socket }

// MaxCalls returns how many runs there can be at once.
func (s *Server) MaxCalls() int { return cap(s.calls.slots) }

func (s *Server) web(ctx context.Context) *http.Server {
	return &http.Server{
		Handler: s.handler(), BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: withConn,
		ReadHeaderTimeout: stallLimit, IdleTimeout: idleLimit, MaxHeaderBytes: maxHeader,
	}
}

// Serve answers until drain is closed and the last call has ended. Until then, clients
// can still feed and stop their runs. Cancelling ctx stops the runs.
func (s *Server) Serve(ctx context.Context, drain <-chan struct{}) error {
	defer s.pool.Close()
	ctx, stopRuns := context.WithCancel(ctx)
	defer stopRuns()
	web := s.web(ctx)
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(s.listener) }()
	var err error
	select {
	case <-drain:
	case <-ctx.Done():
	case err = <-failed:
		err = fmt.Errorf("accept on %s: %w", s.socket, err)
		stopRuns()
	}
	s.calls.drain()
	const lastAnswers = 10 * time.Second
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastAnswers)
	defer cancel()
	if web.Shutdown(limit) != nil {
		web.Close()
	}
	return err
}
