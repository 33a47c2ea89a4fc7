package harness

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// HungMount is a FUSE file system that stops answering.
type HungMount struct {
	Dir    string
	device *os.File
	// Recover fails every request that waits for the file system, and unmounts it.
	Recover func()
}

// HungMount mounts a FUSE file system whose server never reads a request. A process
// that waits for it can be killed, as with a lost NFS server.
func (h *Host) HungMount() HungMount {
	h.Helper()
	dir := h.Folder()
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	h.Must(err)
	h.Must(unix.Mount("hung", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)))
	device := os.NewFile(uintptr(fd), "fuse")
	m := HungMount{dir, device, sync.OnceFunc(func() {
		device.Close()
		h.Must(unix.Unmount(dir, unix.MNT_DETACH))
	})}
	h.Cleanup(m.Recover)
	return m
}

// HoldLookups serves the root folder, and takes look-ups in it without ever
// answering. A process that waits for one cannot be killed. Each is sent to held.
func (m HungMount) HoldLookups() (held <-chan struct{}) {
	const opLookup, opGetattr, opInit, opInterrupt = 1, 3, 26, 36
	lookups, order := make(chan struct{}, 100), binary.NativeEndian
	go func() {
		request := make([]byte, 1<<20)
		for {
			if _, err := m.device.Read(request); err != nil {
				return
			}
			reply := make([]byte, 16, 128) // length, error, and the request's id
			copy(reply[8:], request[8:16])
			switch order.Uint32(request[4:]) {
			case opLookup:
				lookups <- struct{}{}
				continue
			case opInterrupt:
				continue
			case opInit:
				reply = reply[:16+64]
				order.PutUint32(reply[16:], 7)
				order.PutUint32(reply[20:], 31)
			case opGetattr:
				reply = reply[:16+104]
				order.PutUint64(reply[32:], 1)
				order.PutUint32(reply[92:], unix.S_IFDIR|0o755)
			default:
				order.PutUint32(reply[4:], ^uint32(unix.ENOSYS)+1)
			}
			order.PutUint32(reply, uint32(len(reply)))
			_, _ = m.device.Write(reply) // Some requests take no reply.
		}
	}()
	return lookups
}
