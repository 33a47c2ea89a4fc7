package owner

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Sizes and offsets in linux/inet_diag.h, after the netlink header.
const (
	requestSize = unix.NLMSG_HDRLEN + 56
	replyPort   = unix.NLMSG_HDRLEN + 6
	replyInode  = unix.NLMSG_HDRLEN + 68
)

// OpenDiag returns a socket for questions about the sockets in the calling
// thread's network namespace.
func OpenDiag() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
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
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sequence++
	if _, err := f.diag.Write(request(f.sequence, src, dst)); err != nil {
		return 0, false
	}
	_ = f.diag.SetReadDeadline(time.Now().Add(time.Second))
	reply := make([]byte, 1024)
	for {
		n, err := f.diag.Read(reply)
		if err != nil {
			return 0, false
		}
		if binary.NativeEndian.Uint32(reply[8:]) != f.sequence {
			continue
		}
		// For want of a connection the kernel offers a listener, which has no peer.
		if n < replyInode+4 || binary.NativeEndian.Uint16(reply[4:]) != unix.SOCK_DIAG_BY_FAMILY ||
			binary.BigEndian.Uint16(reply[replyPort:]) != dst.Port() {
			return 0, false
		}
		return binary.NativeEndian.Uint32(reply[replyInode:]), true
	}
}

func request(sequence uint32, src, dst netip.AddrPort) []byte {
	const all = ^uint32(0)
	b := make([]byte, requestSize)
	binary.NativeEndian.PutUint32(b, requestSize)
	binary.NativeEndian.PutUint16(b[4:], unix.SOCK_DIAG_BY_FAMILY)
	binary.NativeEndian.PutUint16(b[6:], unix.NLM_F_REQUEST)
	binary.NativeEndian.PutUint32(b[8:], sequence)

	query := b[unix.NLMSG_HDRLEN:]
	query[0], query[1] = unix.AF_INET6, unix.IPPROTO_TCP
	if dst.Addr().Is4() {
		query[0] = unix.AF_INET
	}
	binary.NativeEndian.PutUint32(query[4:], all) // Any state.
	binary.BigEndian.PutUint16(query[8:], src.Port())
	binary.BigEndian.PutUint16(query[10:], dst.Port())
	copy(query[12:], src.Addr().AsSlice())
	copy(query[28:], dst.Addr().AsSlice())
	binary.NativeEndian.PutUint32(query[48:], all) // No cookie.
	binary.NativeEndian.PutUint32(query[52:], all)
	return b
}
