package owner

import (
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/nlmsg"
	"github.com/postern/postern/policy"
)

// Check returns a [policy.Problem] if network has a grant with a binary and the
// kernel cannot say who owns a TCP socket. Such a grant would deny everything.
func Check(network *policy.Network) error {
	if !slices.ContainsFunc(network.Grants(), func(grant policy.Entry) bool { return grant.Binary != "" }) {
		return nil
	}
	if err := listNoSockets(); err != nil {
		return policy.Problem{
			Code:    code.HostUnsupported,
			Message: fmt.Sprintf("a grant has a binary, but the kernel cannot look up a connection's owner (%v)", err),
			Hint:    "load the modules (sudo modprobe -a inet_diag tcp_diag), or use a kernel with CONFIG_INET_DIAG",
		}
	}
	return nil
}

// listNoSockets asks for a dump of the TCP sockets in no state. A query for one
// socket would not do: it gives ENOENT for a missing module and a missing socket alike.
func listNoSockets() error {
	diag, err := OpenDiag()
	if err != nil {
		return err
	}
	defer diag.Close()
	query := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP}
	_, err = nlmsg.Exchange(diag, query.message(netlink.Request|netlink.Dump, 1))
	return err
}
