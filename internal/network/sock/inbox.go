package sock

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Tuple names a connection as the sandbox sees it.
type Tuple struct{ Src, Dst netip.AddrPort }

// Inboxes are sockets on which the sandbox's traffic arrives, each read by its own goroutine.
type Inboxes struct {
	all     []*inbox
	readers sync.WaitGroup
}

type inbox struct {
	Socket
	mu   sync.Mutex // Held while an item is taken and handled.
	take func(fd int) error
}

// Watch calls take whenever file is readable. take handles one item, or returns EAGAIN.
func (b *Inboxes) Watch(ctx context.Context, file *os.File, take func(fd int) error) {
	in := &inbox{Socket: Wrap(file), take: take}
	b.all = append(b.all, in)
	b.readers.Go(func() {
		_ = in.Raw.Read(func(fd uintptr) bool { // It ends when the socket is closed.
			in.empty(ctx, int(fd))
			return false
		})
	})
}

// Empty returns once everything that has arrived is handled, or ctx has ended.
func (b *Inboxes) Empty(ctx context.Context) {
	for _, in := range b.all {
		_ = in.Control(func(fd int) error {
			in.empty(ctx, fd)
			return nil
		})
	}
}

// Close closes the sockets and waits for their handlers, so that none runs afterwards.
func (b *Inboxes) Close() {
	for _, in := range b.all {
		_ = in.Close()
	}
	b.readers.Wait()
}

func (in *inbox) empty(ctx context.Context, fd int) {
	for ctx.Err() == nil {
		in.mu.Lock()
		err := in.take(fd)
		in.mu.Unlock()
		if errors.Is(err, unix.EAGAIN) {
			return
		}
		if err != nil { // Descriptors or memory are short, and the item is still queued.
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// packetBuffer holds the largest packet, with NFLOG's headers.
type packetBuffer struct {
	data    [68 << 10]byte
	control [128]byte
}

// packetBuffers are borrowed for one read, so idle sockets hold none.
var packetBuffers = sync.Pool{New: func() any { return new(packetBuffer) }}

// Read reads one datagram from fd, and passes it to handle. The data is valid during the call.
func Read(fd int, handle func(data []byte)) error {
	buffer := packetBuffers.Get().(*packetBuffer)
	defer packetBuffers.Put(buffer)
	n, err := unix.Read(fd, buffer.data[:])
	if err == nil {
		handle(buffer.data[:n])
	}
	return err
}

// Datagrams reads from a transparent UDP socket. The data is valid during the call.
func Datagrams(handle func(Tuple, []byte)) func(int) error {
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
				handle(Tuple{AddrPort(from), AddrPort(to)}, buffer.data[:n])
				break
			}
		}
		return nil
	}
}

// Connections accepts from a listener. The handler owns the connection.
func Connections(handle func(Tuple, int)) func(int) error {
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
		handle(Tuple{AddrPort(from), AddrPort(to)}, fd)
		return nil
	}
}
