// Package nflog subscribes to an nftables log group and unwraps its packets.
//
// Every new connection goes through it, so reading does not allocate.
package nflog

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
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

	// headerSize is that of struct nfgenmsg, which comes before the attributes.
	headerSize = 4
)

// backlog holds a burst of about a thousand packets.
const backlog = 4 << 20

// Open subscribes to a group in the calling thread's network namespace. Each
// packet is delivered at once, cut to snapLength bytes.
func Open(group, snapLength uint16) (*os.File, error) {
	fd, err := nlmsg.Open(unix.NETLINK_NETFILTER, unix.SOCK_NONBLOCK)
	if err == nil {
		socket := os.NewFile(uintptr(fd), "nflog")
		if err = cmp.Or(configure(fd), subscribe(socket, group, snapLength)); err == nil {
			return socket, nil
		}
		_ = socket.Close()
	}
	return nil, fmt.Errorf("subscribe to netfilter log group %d (kernel module nfnetlink_log): %w", group, err)
}

func configure(fd int) error {
	// Only the host's root may exceed rmem_max. A short queue costs retransmits.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, backlog) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, backlog)
	}
	return unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1)
}

func subscribe(socket *os.File, group, snapLength uint16) error {
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: attrCommand, Data: []byte{commandBind}},
		{Type: attrMode, Data: append(binary.BigEndian.AppendUint32(nil, uint32(snapLength)), copyPacket, 0)},
		{Type: attrThreshold, Data: binary.BigEndian.AppendUint32(nil, 1)},
	})
	if err != nil {
		return err
	}
	header := binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, group)
	_, err = nlmsg.Exchange(socket, netlink.Message{
		Header: netlink.Header{Type: typeConfig, Flags: netlink.Request | netlink.Acknowledge},
		Data:   append(header, attributes...),
	})
	return err
}

// Packets yields the IP packets in one datagram from the socket. They share
// its memory.
func Packets(datagram []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for m := range nlmsg.Messages(datagram) {
			if m.Header.Type != typePacket || len(m.Data) < headerSize {
				continue
			}
			if packet := nlmsg.Attribute(m.Data[headerSize:], attrPayload); packet != nil && !yield(packet) {
				return
			}
		}
	}
}
