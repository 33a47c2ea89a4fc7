package owner

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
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
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	nowhere := netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	dump := request(1, nowhere, nowhere)
	binary.NativeEndian.PutUint16(dump[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	binary.NativeEndian.PutUint32(dump[unix.NLMSG_HDRLEN+4:], 0) // The mask of states.
	if _, err := unix.Write(fd, dump); err != nil {
		return err
	}
	// The reply is NLMSG_DONE or NLMSG_ERROR, and both start with a negated errno.
	reply := make([]byte, 1024)
	if _, _, err := unix.Recvfrom(fd, reply, unix.MSG_DONTWAIT); err != nil {
		return err
	}
	if status := int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])); status < 0 {
		return unix.Errno(-status)
	}
	return nil
}
