package boundary

import (
	"os"
	"slices"
	"sync"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/network/gateway"
	"github.com/postern/postern/internal/network/owner"
	"github.com/postern/postern/netns"
	"github.com/postern/postern/policy"
)

// namespaces are a run's network namespaces, made by this process or by the helper.
type namespaces struct {
	*netns.Pair
	// user owns the pair. It is nil for root.
	user *os.File
	// configure links the pair and opens its sockets. It must be called, once. The
	// caller closes what it returns, also after an error.
	configure func() (sockets, error)
	// helper is done once that process has been reaped.
	helper sync.WaitGroup
}

// sockets is every socket that a run needs in either namespace. They are all
// opened at the start, because without root postern cannot enter the namespaces later.
type sockets struct {
	nftables, diag *os.File
	gateway        gateway.Sockets
	loopback       []*os.File
}

// early returns the descriptors that the helper sends first, so that the container can start.
func (n *namespaces) early() namedFiles { return namedFiles{"user": &n.user, "sandbox": &n.Sandbox} }

// late returns the descriptors that the helper sends after configure, apart from the loopback listeners.
func (n *namespaces) late(s *sockets) namedFiles {
	files := s.gateway.ByName()
	files["gateway"], files["nftables"], files["diag"] = &n.Gateway, &s.nftables, &s.diag
	return files
}

// createHere needs CAP_SYS_ADMIN and CAP_NET_ADMIN.
func createHere(loopback []uint16) (*namespaces, error) {
	pair, err := netns.NewPair()
	if err != nil {
		return nil, explain(err, makingNamespaces)
	}
	return &namespaces{Pair: pair, configure: func() (s sockets, err error) {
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
	closeAll(s.loopback...)
	closeAll(s.diag, s.nftables)
}

func (n *namespaces) close() {
	closeAll(n.Sandbox, n.Gateway, n.user)
	n.helper.Wait()
}

// closeAll skips nil files.
func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
