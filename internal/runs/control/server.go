package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/text/document"
)

// Server answers on a run's control socket.
type Server struct {
	listener *net.UnixListener
	calls    sync.WaitGroup
}

// Listen makes the control socket. Callers wait until Serve.
func Listen(entry *registry.Entry) (*Server, error) {
	listener, err := net.ListenUnix("unix", address(entry.Folder()))
	if err != nil {
		return nil, err
	}
	// The socket is removed with its folder. At Close, the /proc/self/fd path could
	// already refer to another folder.
	listener.SetUnlinkOnClose(false)
	return &Server{listener: listener}, nil
}

// address goes through a descriptor, as a socket's path must be short.
func address(dir *os.File) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: descriptor.Path(dir.Fd()) + "/control"}
}

// Serve answers requests in the background until Close.
func (s *Server) Serve(answer func(Request) Response) {
	s.calls.Go(func() {
		for {
			conn, err := s.listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, for now
				continue
			}
			s.calls.Go(func() { serve(conn, answer) })
		}
	})
}

func serve(conn *net.UnixConn, answer func(Request) Response) {
	defer conn.Close()
	if !trusted(conn) {
		return
	}
	// A client that stalls must not hold up the end of the run for long.
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	var request Request
	if json.NewDecoder(io.LimitReader(conn, 2*document.MaxSize)).Decode(&request) != nil {
		return
	}
	response := answer(request)
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_ = json.NewEncoder(conn).Encode(response) // a client that left needs no answer
}

// trusted accepts this user's processes, unless they are in a sandbox. A sandbox
// cannot see its own registry, but could be shown another one's socket.
func trusted(conn *net.UnixConn) bool {
	peer := peerOf(conn)
	if peer == nil || int(peer.Uid) != os.Geteuid() {
		return false
	}
	if peer.Pid == 0 { // it is in a PID namespace above ours
		return true
	}
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", peer.Pid))
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return err == nil && theirs == ours
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	return peer
}

// Close returns when the last answer has been sent.
func (s *Server) Close() {
	s.listener.Close()
	s.calls.Wait()
}
