package firewall

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// OpenSocket opens the socket that [Apply] takes. It programs the network
// namespace of the thread that opened it, from whichever thread or process it
// is then used.
func OpenSocket() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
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
type socket struct {
	file   *os.File
	buffer []byte
}

// conn returns a connection with nothing queued. TestDial is the library's only hook
// for another socket, and it promises it for tests only. Should a later version dial
// for itself, the invalid NetNS makes that fail and not reach the caller's namespace.
func (s *socket) conn() *nftables.Conn { return &nftables.Conn{TestDial: s.exchange, NetNS: -1} }

// exchange sends a transaction or a query, and returns the replies other than
// acknowledgements. The kernel does the work inside the system calls, so no
// reply is ever waited for.
func (s *socket) exchange(request []netlink.Message) ([]netlink.Message, error) {
	if len(request) == 0 {
		// The library asks for the acknowledgements, which were checked here.
		return nil, io.EOF
	}
	var packet []byte
	for i, m := range request {
		// Errors come unasked. One acknowledgement, for the last message before
		// the transaction's end, shows that all was read; more could overflow.
		m.Header.Flags &^= netlink.Echo | netlink.Acknowledge
		if i == len(request)-2 {
			m.Header.Flags |= netlink.Acknowledge
		}
		b, err := m.MarshalBinary()
		if err != nil {
			return nil, err
		}
		packet = append(packet, b...)
	}
	if _, err := s.file.Write(packet); errors.Is(err, unix.EMSGSIZE) {
		return nil, fmt.Errorf("a transaction of %d bytes needs a larger net.core.wmem_max: %w", len(packet), unix.EMSGSIZE)
	} else if err != nil {
		return nil, err
	}
	return s.replies()
}

// replies reads on past an error, so that nothing is left for the next exchange.
func (s *socket) replies() (replies []netlink.Message, failure error) {
	answered := false
	for {
		n, _, err := unix.Recvfrom(int(s.file.Fd()), s.buffer, unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			if !answered && failure == nil {
				failure = errors.New("the kernel did not answer")
			}
			return replies, failure
		case errors.Is(err, unix.ENOBUFS):
			failure = cmp.Or(failure, err)
			continue
		case err != nil:
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(bytes.Clone(s.buffer[:n]))
		failure, answered = cmp.Or(failure, err), true
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_ERROR && m.Header.Type != unix.NLMSG_DONE {
				replies = append(replies, netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(m.Header.Type)}, Data: m.Data})
			} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 && failure == nil {
				failure = unix.Errno(-code)
			}
		}
	}
}
