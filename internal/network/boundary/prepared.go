package boundary

import (
	"sync"

	"github.com/postern/postern/internal/network/hostdns"
	"github.com/postern/postern/policy"
)

// Prepare makes the part of a boundary that no policy decides: the namespaces, their link and
// the sockets. Nothing reads those, and nothing may run in the sandbox, until [Boundary.Serve].
func Prepare() (*Boundary, error) {
	b, err := create(nil)
	if err != nil {
		return nil, err
	}
	if err := b.connect(); err != nil {
		b.Close()
		return nil, err
	}
	_, _ = b.own.current() // Serve reads them again if they have changed, or if this failed.
	return b, nil
}

// CanPrepare reports whether a prepared boundary can serve network. It has no listener on the sandbox's loopback.
func CanPrepare(network *policy.Network) bool { return len(loopbackPorts(network)) == 0 }

// Serve does for a prepared boundary what is left of [Open]. It reads the host's resolver settings anew.
func (b *Boundary) Serve(config Config) {
	b.host = sync.OnceValue(hostdns.ReadConfig)
	b.start(config)
}
