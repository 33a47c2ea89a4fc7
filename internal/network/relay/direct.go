package relay

import (
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/sock"
)

// These system calls never block, but the kernel delivers their packets before
// they return. That takes long enough for the Go scheduler to treat them as
// blocked and wake another thread, so they use RawSyscall.

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

func closeDirect(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func closeWrite(fd int) error {
	_, _, errno := unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0)
	return errorOf(errno)
}

func connectDirect(fd int, to netip.AddrPort) error {
	address, size := rawAddress(to)
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), uintptr(size))
	return errorOf(errno)
}

// sendDirect raises no SIGPIPE. data must not be empty.
func sendDirect(fd int, data []byte, flags int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)),
		uintptr(flags|unix.MSG_NOSIGNAL), 0, 0)
	return int(n), errorOf(errno)
}

// sendMarked sends a whole packet through a raw socket.
func sendMarked(fd int, data []byte, to netip.Addr, mark uint32) error {
	address, size := rawAddress(netip.AddrPortFrom(to, 0))
	control := struct {
		unix.Cmsghdr
		mark uint32
	}{unix.Cmsghdr{Level: unix.SOL_SOCKET, Type: unix.SO_MARK}, mark}
	control.SetLen(unix.CmsgLen(4))
	message := unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&address)), Namelen: size,
		Iov: &unix.Iovec{Base: &data[0]}, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control)),
	}
	message.Iov.SetLen(len(data))
	message.SetControllen(int(unsafe.Sizeof(control)))
	_, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), unix.MSG_DONTWAIT)
	return errorOf(errno)
}

// rawAddress returns a sockaddr of either family, in the larger of the two structs.
func rawAddress(at netip.AddrPort) (address unix.RawSockaddrInet6, size uint32) {
	address.Family = uint16(sock.Family(at.Addr()))
	*(*[2]byte)(unsafe.Pointer(&address.Port)) = [2]byte{byte(at.Port() >> 8), byte(at.Port())}
	if at.Addr().Is4() {
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&address)).Addr = at.Addr().As4()
		return address, unix.SizeofSockaddrInet4
	}
	address.Addr = at.Addr().As16()
	return address, unix.SizeofSockaddrInet6
}
