// Package nlmsg sends and receives netlink messages on a plain descriptor.
//
// The netlink libraries only use sockets that they open themselves. Without root,
// postern's are opened inside the namespaces by a helper process, and passed back.
package nlmsg

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Open returns a netlink socket in the calling thread's network namespace. flags is 0 or SOCK_NONBLOCK.
func Open(protocol, flags int) (int, error) {
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|flags, protocol)
}

// Exchange sends requests in one datagram, and returns the replies other than
// acknowledgements, or the first error among them. The kernel does the work
// inside the system calls, so no reply is ever waited for.
func Exchange(socket *os.File, requests ...netlink.Message) (replies []netlink.Message, err error) {
	var datagram []byte
	for _, m := range requests {
		m.Header.Length = uint32(align(unix.NLMSG_HDRLEN + len(m.Data)))
		packed, err := m.MarshalBinary()
		if err != nil {
			return nil, err
		}
		datagram = append(datagram, packed...)
	}
	if _, err := socket.Write(datagram); err != nil {
		return nil, err
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { replies, err = readReplies(int(fd)) })
	return replies, cmp.Or(closed, err)
}

// readReplies reads on past an error message, so that nothing is left for the next exchange.
func readReplies(fd int) (replies []netlink.Message, failure error) {
	var buffer [8 << 10]byte
	answered := false
	for {
		n, _, err := unix.Recvfrom(fd, buffer[:], unix.MSG_DONTWAIT)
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
		for m := range Messages(bytes.Clone(buffer[:n])) {
			answered = true
			if m.Header.Type != netlink.Error && m.Header.Type != netlink.Done {
				replies = append(replies, m)
			} else if status := int32(binary.NativeEndian.Uint32(m.Data)); status < 0 && failure == nil {
				failure = unix.Errno(-status)
			}
		}
	}
}

// Messages yields the whole messages in a datagram, with their type and sequence
// number. They share its memory, so nothing is allocated.
func Messages(datagram []byte) iter.Seq[netlink.Message] {
	return func(yield func(netlink.Message) bool) {
		for rest := datagram; len(rest) >= unix.NLMSG_HDRLEN; {
			size := int(binary.NativeEndian.Uint32(rest))
			if size < unix.NLMSG_HDRLEN || size > len(rest) {
				return
			}
			header := netlink.Header{
				Type:     netlink.HeaderType(binary.NativeEndian.Uint16(rest[4:])),
				Sequence: binary.NativeEndian.Uint32(rest[8:]),
			}
			if !yield(netlink.Message{Header: header, Data: rest[unix.NLMSG_HDRLEN:size]}) {
				return
			}
			rest = rest[min(align(size), len(rest)):]
		}
	}
}

// Attribute returns the value of the first attribute of this type, or nil. It does not allocate.
func Attribute(attributes []byte, kind uint16) []byte {
	for len(attributes) >= unix.NLA_HDRLEN {
		size := int(binary.NativeEndian.Uint16(attributes))
		if size < unix.NLA_HDRLEN || size > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == kind {
			return attributes[unix.NLA_HDRLEN:size]
		}
		attributes = attributes[min(align(size), len(attributes)):]
	}
	return nil
}

// align adds the padding that follows a message or an attribute.
func align(size int) int { return (size + 3) &^ 3 }
