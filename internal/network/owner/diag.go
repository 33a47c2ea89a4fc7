package owner

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
)

// socketID is struct inet_diag_sockid of linux/inet_diag.h. Ports and addresses are big-endian.
type socketID struct {
	SrcPort, DstPort [2]byte
	Src, Dst         [16]byte
	Interface        uint32
	Cookie           [2]uint32
}

// diagRequest is struct inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              socketID
}

// diagReply is struct inet_diag_msg.
type diagReply struct {
	Family, State, Timer, Retransmits            uint8
	ID                                           socketID
	Expires, ReceiveQueue, SendQueue, UID, Inode uint32
}

// OpenDiag returns a socket for questions about the sockets in the calling
// thread's network namespace.
func OpenDiag() (*os.File, error) {
	fd, err := nlmsg.Open(unix.NETLINK_SOCK_DIAG, unix.SOCK_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return os.NewFile(uintptr(fd), "sock_diag"), nil
}

// Closed reports whether the TCP socket from src to dst has been closed by all
// that held it, and is only kept by the kernel. It is false for an unknown socket.
func (f *Finder) Closed(src, dst netip.AddrPort) bool {
	inode, found := f.socketInode(src, dst)
	return found && inode == 0
}

// socketInode returns the inode of the TCP socket from src to dst, which is zero
// for a closed one. A query for IPv4 also finds an IPv6 socket with mapped addresses.
func (f *Finder) socketInode(src, dst netip.AddrPort) (inode uint32, found bool) {
	const anyState = ^uint32(0)
	query := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState}
	if dst.Addr().Is4() {
		query.Family = unix.AF_INET
	}
	query.ID.Cookie = [2]uint32{^uint32(0), ^uint32(0)} // INET_DIAG_NOCOOKIE
	binary.BigEndian.PutUint16(query.ID.SrcPort[:], src.Port())
	binary.BigEndian.PutUint16(query.ID.DstPort[:], dst.Port())
	copy(query.ID.Src[:], src.Addr().AsSlice())
	copy(query.ID.Dst[:], dst.Addr().AsSlice())

	f.mu.Lock()
	defer f.mu.Unlock()
	f.sequence++
	replies, _ := nlmsg.Exchange(f.diag, query.message(netlink.Request, f.sequence)) // After an error there is no match.
	for _, m := range replies {
		var reply diagReply
		_, err := binary.Decode(m.Data, binary.NativeEndian, &reply)
		// If there is no such connection the kernel may return a listener, which has no peer port.
		if err == nil && m.Header.Sequence == f.sequence && reply.ID.DstPort == query.ID.DstPort {
			return reply.Inode, true
		}
	}
	return 0, false
}

func (r diagRequest) message(flags netlink.HeaderFlags, sequence uint32) netlink.Message {
	data, _ := binary.Append(nil, binary.NativeEndian, r) // It fails only for a type without a fixed size.
	return netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: flags, Sequence: sequence}, Data: data}
}
