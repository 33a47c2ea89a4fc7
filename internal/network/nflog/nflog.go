// Package nflog subscribes to an nftables log group and unwraps its packets.
//
// It works on a bare descriptor and does not allocate, as the socket may be
// passed to another process and every new connection goes through it.
package nflog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"

	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	typePacket = unix.NFNL_SUBSYS_ULOG << 8
	typeConfig = unix.NFNL_SUBSYS_ULOG<<8 | 1

	attrCommand   = 1
	attrMode      = 2
	attrThreshold = 5
	attrPayload   = 9

	commandBind = 1
	copyPacket  = 2

	// headerSize covers the netlink header and the netfilter one after it.
	headerSize = unix.NLMSG_HDRLEN + 4
)

// backlog holds a burst of about a thousand packets.
const backlog = 4 << 20

// Open subscribes to a group in the calling thread's network namespace. Each
// packet is delivered at once, cut to snapLength bytes.
func Open(group, snapLength uint16) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err == nil {
		if err = subscribe(fd, group, snapLength); err == nil {
			return os.NewFile(uintptr(fd), "nflog"), nil
		}
		_ = unix.Close(fd)
	}
	return nil, fmt.Errorf("subscribe to netfilter log group %d (kernel module nfnetlink_log): %w", group, err)
}

func subscribe(fd int, group, snapLength uint16) error {
	// Only the host's root may exceed rmem_max. A short queue costs retransmits.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, backlog) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, backlog)
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1); err != nil {
		return err
	}
	request := make([]byte, headerSize, 64)
	request = appendAttribute(request, attrCommand, commandBind)
	request = appendAttribute(request, attrMode, 0, 0, byte(snapLength>>8), byte(snapLength), copyPacket, 0)
	request = appendAttribute(request, attrThreshold, 0, 0, 0, 1)
	binary.NativeEndian.PutUint32(request, uint32(len(request)))
	binary.NativeEndian.PutUint16(request[4:], typeConfig)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_ACK)
	binary.BigEndian.PutUint16(request[headerSize-2:], group)
	if err := unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The kernel has answered by the time that the send returns.
	reply := make([]byte, 256)
	n, err := unix.Read(fd, reply)
	if err != nil {
		return err
	}
	if n < headerSize || binary.NativeEndian.Uint16(reply[4:]) != unix.NLMSG_ERROR {
		return errors.New("the kernel sent no acknowledgement")
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

func appendAttribute(message []byte, kind uint16, value ...byte) []byte {
	message = binary.NativeEndian.AppendUint16(message, uint16(unix.NLA_HDRLEN+len(value)))
	message = binary.NativeEndian.AppendUint16(message, kind)
	message = append(message, value...)
	return append(message, make([]byte, -len(value)&3)...)
}

// Packets yields the IP packets in one datagram from the socket. They share
// its memory.
func Packets(datagram []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := datagram; len(rest) >= headerSize; {
			size := int(binary.NativeEndian.Uint32(rest))
			if size < headerSize || size > len(rest) {
				return
			}
			if binary.NativeEndian.Uint16(rest[4:]) == typePacket {
				if packet := payload(rest[headerSize:size]); packet != nil && !yield(packet) {
					return
				}
			}
			rest = skip(rest, size)
		}
	}
}

func payload(attributes []byte) []byte {
	for len(attributes) >= unix.NLA_HDRLEN {
		size := int(binary.NativeEndian.Uint16(attributes))
		if size < unix.NLA_HDRLEN || size > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == attrPayload {
			return attributes[unix.NLA_HDRLEN:size]
		}
		attributes = skip(attributes, size)
	}
	return nil
}

// skip passes over an item and its padding.
func skip(b []byte, size int) []byte { return b[min((size+3)&^3, len(b)):] }
