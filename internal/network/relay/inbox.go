package relay

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nflog"
	"github.com/postern/postern/internal/network/packet"
	"github.com/postern/postern/internal/network/sock"
)

// flowInbox is a socket on which SYNs or connections arrive. They start flows, so the loop reads it.
type flowInbox struct {
	fd   int
	take func(fd int) error
}

func (r *Relay) watchInLoop(file *os.File, take func(fd int) error) error {
	fd, err := sock.Detach(file)
	if err == nil {
		r.flowInboxes = append(r.flowInboxes, flowInbox{fd, take})
		_, err = r.loop.watch(fd, unix.EPOLLIN, flowInbox{fd, take})
	}
	return err
}

func (in flowInbox) notify(uint32) { in.takeSome() }

// takeSome handles a few items, so that a flood cannot starve the open flows. It reports whether more may be queued.
func (in flowInbox) takeSome() bool {
	for range 16 {
		if err := in.take(in.fd); errors.Is(err, unix.EAGAIN) {
			return false
		} else if err != nil { // Descriptors or memory are short, and the item is still queued.
			time.Sleep(time.Millisecond)
			break
		}
	}
	return true
}

// logged reads packets from an NFLOG group. They are valid during the call.
func logged(handle func(packet.Packet)) func(int) error {
	return func(fd int) error {
		return sock.Read(fd, func(datagram []byte) {
			for data := range nflog.Packets(datagram) {
				if p, ok := packet.Parse(data); ok {
					handle(p)
				}
			}
		})
	}
}
