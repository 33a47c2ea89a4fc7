package boundary

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/network/gateway"
	"github.com/postern/postern/internal/network/owner"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/netns"
	"github.com/postern/postern/policy"
)

// namespaces are a run's network namespaces, made by this process or by the helper.
type namespaces struct {
	*netns.Pair
	// configure links the pair and opens its sockets, with a listener on each of the loopback
	// ports. Call it at most once. The caller closes what it returns, also after an error.
	configure func(loopback []uint16) (sockets, error)
	// helper is nil for root.
	helper *helper.Process
}

// sockets is every socket that a run needs in either namespace. They are all
// opened at the start, because without root postern cannot enter the namespaces later.
type sockets struct {
	nftables, diag *os.File
	gateway        gateway.Sockets
	loopback       []*os.File
}

// expected gives the namespaces that Expect has begun, until a boundary takes them.
var expected atomic.Pointer[func() (*namespaces, error)]

// Expect begins, in the background, the namespaces of the next boundary that this process
// opens. The function that it returns removes them, if no boundary has taken them.
func Expect() (cancel func()) {
	begun := sync.OnceValues(createNew)
	expected.Store(&begun)
	go begun() //nolint:errcheck // whoever takes them gets the error
	return func() {
		if expected.CompareAndSwap(&begun, nil) {
			if spaces, err := begun(); err == nil {
				spaces.close()
			}
		}
	}
}

func createNamespaces() (*namespaces, error) {
	if begun := expected.Swap(nil); begun != nil {
		return (*begun)()
	}
	return createNew()
}

func createNew() (*namespaces, error) {
	if os.Geteuid() != 0 {
		return createInHelper()
	}
	return createHere()
}

// createHere needs CAP_SYS_ADMIN and CAP_NET_ADMIN.
func createHere() (*namespaces, error) {
	pair, err := netns.NewPair()
	if err != nil {
		return nil, explain(err, makingNamespaces)
	}
	return &namespaces{Pair: pair, configure: func(loopback []uint16) (s sockets, err error) {
		if err := pair.Connect(); err != nil {
			return s, explain(err, makingLink)
		}
		if err := netns.Do(pair.Gateway, s.openInGateway); err != nil {
			return s, explain(err, loadingRules)
		}
		err = netns.Do(pair.Sandbox, func() error { return s.openInSandbox(loopback) })
		return s, err
	}}, nil
}

func (s *sockets) openInGateway() (err error) {
	if s.nftables, err = firewall.OpenSocket(); err != nil {
		return err
	}
	s.gateway, err = gateway.OpenSockets()
	return err
}

func (s *sockets) openInSandbox(loopback []uint16) (err error) {
	for _, port := range loopback {
		listeners, err := gateway.ListenLoopback(port)
		if err != nil {
			return err
		}
		s.loopback = append(s.loopback, listeners...)
	}
	s.diag, err = owner.OpenDiag()
	return err
}

// loopbackPorts returns the ports of the host's loopback that network grants.
func loopbackPorts(network *policy.Network) []uint16 {
	var ports []uint16
	for _, grant := range network.Grants() {
		if !grant.Prefix.IsValid() || !grant.Prefix.Addr().IsLoopback() {
			continue
		}
		for _, r := range grant.Ports {
			for port := int(r.From); port <= int(r.To); port++ {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (s *sockets) close() {
	s.gateway.Close()
	descriptor.CloseAll(s.loopback...)
	descriptor.CloseAll(s.diag, s.nftables)
}

func (n *namespaces) close() {
	descriptor.CloseAll(n.Sandbox, n.Gateway)
	if n.helper != nil {
		n.helper.Close()
	}
}
