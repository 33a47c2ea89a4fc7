// Package httpproxy serves the connections whose requests have to be read: those
// to a host with a rule or a credential. It ends the client's TLS, asks for a
// verdict on each request, and sends the allowed ones to the verified server.
package httpproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

// Config is what a proxy needs. Its functions are called concurrently.
type Config struct {
	// Certificate returns one that the sandbox trusts, for a name or an address.
	Certificate func(host string) (*tls.Certificate, error)
	// Roots returns the authorities that servers are verified against.
	Roots       func() (*x509.CertPool, error)
	Credentials *credential.Set
	// Installation says that the policy is an installation's, so that a refusal proposes no flag.
	Installation bool
}

// Flow is the relay's side of one connection. Its methods are called concurrently.
type Flow interface {
	// Host is the normalised name or the address that the connection is for. The client's
	// certificate is made for it, the server's is verified against it, and every request must name it.
	Host() string
	// Dial returns a TCP connection to the destination. The first is the one that the relay has already made.
	Dial(ctx context.Context) (net.Conn, error)
	// Decide gives the verdict of the rules in force, and records nothing.
	Decide(verdict.Request) verdict.Decision
	// Allowed records a request that is sent on, and what --learn would have denied of it.
	Allowed(verdict.Request)
	// Denied records a refused request, or with the zero Request a refused connection.
	Denied(verdict.Request, verdict.Decision) ledger.Denial
	// Warn reports a fault on the host's side, such as a server that could not be verified.
	Warn(policy.Problem)
}

// Proxy serves one run.
type Proxy struct {
	config Config
	// These count what the run holds of each bound.
	busyConns, admitted, forwarded, pushes *semaphore.Weighted
}

// New returns a proxy. It starts nothing.
func New(config Config) *Proxy {
	return &Proxy{
		config:    config,
		busyConns: semaphore.NewWeighted(maxBusyConns),
		admitted:  semaphore.NewWeighted(maxForwarded + maxWaiting),
		forwarded: semaphore.NewWeighted(maxForwarded),
		pushes:    semaphore.NewWeighted(maxPushes),
	}
}
