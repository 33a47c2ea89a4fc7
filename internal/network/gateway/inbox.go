package gateway

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nflog"
	"github.com/postern/postern/internal/network/packet"
)

// tuple names a connection as the sandbox sees it.
type tuple struct{ src, dst netip.AddrPort }

// inbox is a socket on which the sandbox's traffic arrives. It can be emptied
// on demand, which is how Drain knows that nothing is left unread.
type inbox struct {
	socket
	mu sync.Mutex // Held while an item is taken and handled.
	// take handles one item, or returns EAGAIN.
	take func(fd int) error
}

func (g *Gateway) watch(file *os.File, take func(fd int) error) {
	in := &inbox{socket: wrap(file), take: take}
	g.inboxes = append(g.inboxes, in)
	g.workers.Go(func() {
		_ = in.raw.Read(func(fd uintptr) bool { // It ends when the socket is closed.
			in.empty(g.ctx, int(fd))
			return false
		})
	})
}

func (in *inbox) empty(ctx context.Context, fd int) {
	for ctx.Err() == nil {
		in.mu.Lock()
		err := in.take(fd)
		in.mu.Unlock()
		if errors.Is(err, unix.EAGAIN) {
			return
		}
		if err != nil { // Descriptors or memory are short, and the item still waits.
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// flowInbox is an inbox whose items start flows, and which the loop therefore serves.
type flowInbox struct {
	fd   int
	take func(fd int) error
}

func (g *Gateway) watchInLoop(file *os.File, take func(fd int) error) error {
	fd, err := detach(file)
	if err == nil {
		g.flowInboxes = append(g.flowInboxes, flowInbox{fd, take})
		_, err = g.loop.watch(fd, unix.EPOLLIN, flowInbox{fd, take})
	}
	return err
}

func (in flowInbox) notify(uint32) { in.takeSome() }

// takeSome leaves the flows their turn in a flood. It reports whether more may wait.
func (in flowInbox) takeSome() bool {
	for range 16 {
		if err := in.take(in.fd); errors.Is(err, unix.EAGAIN) {
			return false
		} else if err != nil { // As in empty.
			time.Sleep(time.Millisecond)
			break
		}
	}
	return true
}

// packetBuffer holds the largest packet, with the log's wrapping.
type packetBuffer struct {
	data    [68 << 10]byte
	control [128]byte
}

// packetBuffers are borrowed only for the moment, so idle sockets hold none.
var packetBuffers = sync.Pool{New: func() any { return new(packetBuffer) }}

// logged takes packets from a log group. They are valid during the call.
func logged(handle func(packet.Packet)) func(int) error {
	return func(fd int) error {
		buffer := packetBuffers.Get().(*packetBuffer)
		defer packetBuffers.Put(buffer)
		n, err := unix.Read(fd, buffer.data[:])
		if err != nil {
			return err
		}
		for data := range nflog.Packets(buffer.data[:n]) {
			if p, ok := packet.Parse(data); ok {
				handle(p)
			}
		}
		return nil
	}
}

// datagrams takes from a transparent UDP socket. The data is valid during the call.
func datagrams(handle func(tuple, []byte)) func(int) error {
	return func(fd int) error {
		buffer := packetBuffers.Get().(*packetBuffer)
		defer packetBuffers.Put(buffer)
		n, controlSize, _, from, err := unix.Recvmsg(fd, buffer.data[:], buffer.control[:], 0)
		if err != nil {
			return err
		}
		messages, _ := unix.ParseSocketControlMessage(buffer.control[:controlSize])
		for i := range messages {
			if to, err := unix.ParseOrigDstAddr(&messages[i]); err == nil {
				handle(tuple{addrPort(from), addrPort(to)}, buffer.data[:n])
				break
			}
		}
		return nil
	}
}

// connections takes from a listener. The handler owns the connection.
func connections(handle func(tuple, int)) func(int) error {
	return func(listener int) error {
		fd, from, err := unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			return err
		}
		to, err := unix.Getsockname(fd)
		if err != nil {
			_ = unix.Close(fd)
			return err
		}
		handle(tuple{addrPort(from), addrPort(to)}, fd)
		return nil
	}
}
