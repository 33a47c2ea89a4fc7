package firewall

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
)

// OpenSocket opens the socket that [Apply] takes. It programs the network
// namespace of the thread that opened it, from whichever thread or process it
// is then used.
func OpenSocket() (*os.File, error) {
	fd, err := nlmsg.Open(unix.NETLINK_NETFILTER, 0)
	if err != nil {
		return nil, fmt.Errorf("open an nftables socket: %w", err)
	}
	file := os.NewFile(uintptr(fd), "nftables")
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, maxTransaction),
		// Otherwise each error quotes the whole message that caused it.
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1))
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("configure an nftables socket: %w", err)
	}
	return file, nil
}

// socket carries the library's messages. The library can only dial sockets of
// its own, which a caller without root cannot do in the gateway namespace.
type socket struct{ file *os.File }

// conn returns a connection with nothing queued. TestDial is the library's only hook
// for another socket, and it promises it for tests only. Should a later version dial
// for itself, the invalid NetNS makes that fail and not reach the caller's namespace.
func (s *socket) conn() *nftables.Conn { return &nftables.Conn{TestDial: s.exchange, NetNS: -1} }

// exchange sends a transaction or a query, and returns the replies other than acknowledgements.
func (s *socket) exchange(request []netlink.Message) ([]netlink.Message, error) {
	if len(request) == 0 {
		// The library asks for the acknowledgements, which were checked here.
		return nil, io.EOF
	}
	request, size := slices.Clone(request), 0
	for i := range request {
		// The kernel reports errors without being asked. One acknowledgement, for the last message
		// before the transaction's end, shows that all was read; more could overflow the socket.
		header := &request[i].Header
		header.Flags &^= netlink.Echo | netlink.Acknowledge
		if i == len(request)-2 {
			header.Flags |= netlink.Acknowledge
		}
		size += int(header.Length)
	}
	replies, err := nlmsg.Exchange(s.file, request...)
	if errors.Is(err, unix.EMSGSIZE) {
		return nil, fmt.Errorf("a transaction of %d bytes needs a larger net.core.wmem_max: %w", size, unix.EMSGSIZE)
	}
	for i, m := range replies {
		replies[i].Header = netlink.Header{Type: m.Header.Type} // Without a sequence number, the library checks none.
	}
	return replies, err
}
