package boundary

import (
	"github.com/postern/postern/firewall"
	"github.com/postern/postern/policy"
)

// Prepare makes the part of a boundary that no policy decides: the namespaces, their link, the sockets and
// the common rules. Nothing reads those sockets, and nothing may run in the sandbox, until [Boundary.Serve].
func Prepare() (*Boundary, error) {
	b, err := Create()
	if err != nil {
		return nil, err
	}
	if err = b.connect(nil); err == nil {
		b.apply, err = firewall.Prepare(b.sockets.nftables)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	_, _ = b.own.current() // Serve reads them again if they have changed, or if this failed.
	return b, nil
}

// CanPrepare reports whether a prepared boundary can serve network. It has no listener on the sandbox's loopback.
func CanPrepare(network *policy.Network) bool { return len(loopbackPorts(network)) == 0 }
