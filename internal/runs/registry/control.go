package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sys/flock"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// ErrNoRun is returned when no live run has the id.
var ErrNoRun = errors.New("no such live run")

// Op is what a request asks of a run.
type Op string

// The operations.
const (
	Describe Op = "describe"
	Inspect  Op = "inspect"
	Stop     Op = "stop"
	Update   Op = "update"
)

// Request is the one question asked on a connection to a control socket.
type Request struct {
	Op Op `json:"op"`
	// Policy is for Update. Without it, an installation's run reloads its own.
	Policy *policy.Source `json:"policy,omitempty"`
}

// Run describes a run, live or ended. Its JSON is what `ps` and `inspect` print.
type Run struct {
	ID           string    `json:"id"`
	PID          int       `json:"pid"`
	User         string    `json:"user"`
	Started      time.Time `json:"started,omitzero"`
	Command      []string  `json:"command"`
	Installation string    `json:"installation"`
	Denials      int       `json:"denials"`
	// Status is "waiting", "running", or that of the result.
	Status string `json:"status"`

	// A live run has these, on Inspect.
	Policy  json.RawMessage `json:"policy,omitempty"`
	Network json.RawMessage `json:"network,omitempty"`
	*boundary.Snapshot
	// An ended run has this.
	Result json.RawMessage `json:"result,omitempty"`
}

// Response is the answer.
type Response struct {
	Run    Run            `json:"run"`
	Report *policy.Report `json:"report,omitempty"`
	Error  string         `json:"error,omitempty"`
}

// patience bounds each side's wait for the other, which may be suspended.
const patience = 30 * time.Second

// Server answers on a run's control socket.
type Server struct {
	listener *net.UnixListener
	calls    sync.WaitGroup
}

// Listen makes the control socket. Callers wait until Serve.
func (e *Entry) Listen() (*Server, error) {
	listener, err := net.ListenUnix("unix", controlAddress(e.lock.File))
	if err != nil {
		return nil, err
	}
	// The socket goes with the folder. By then its path could mean another one.
	listener.SetUnlinkOnClose(false)
	return &Server{listener: listener}, nil
}

// controlAddress goes through a descriptor, as a socket's path must be short.
func controlAddress(dir *os.File) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/control", dir.Fd())}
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

// trusted accepts this user's processes, unless they are in a sandbox. The
// socket is hidden from those, but only from the ones that share its registry.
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

// Ask puts a request to a live run. If it does not answer, the response still has its PID.
func (r *Registry) Ask(id string, request Request) (Response, error) {
	var response Response
	if !ValidID(id) || !r.alive(id) {
		return response, ErrNoRun
	}
	conn, err := r.dial(id)
	if err != nil {
		return response, err
	}
	defer conn.Close()
	if runner := peerOf(conn); runner != nil && runner.Pid > 0 {
		response.Run.PID = int(runner.Pid)
		if request.Op == Stop {
			_ = unix.Kill(response.Run.PID, unix.SIGCONT) // in case of Ctrl-Z
		}
	}
	wait := patience
	if request.Op == Describe {
		wait = 2 * time.Second
	}
	_ = conn.SetDeadline(time.Now().Add(wait))
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(conn).Decode(&response)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return response, ErrNoRun
	case err != nil:
		return response, fmt.Errorf("run %s does not answer, and may be suspended: %w", id, err)
	case response.Error != "":
		return response, errors.New(response.Error)
	}
	return response, nil
}

func (r *Registry) dial(id string) (*net.UnixConn, error) {
	dir, err := os.Open(filepath.Join(r.Runs(), id))
	var conn *net.UnixConn
	if err == nil {
		conn, err = net.DialUnix("unix", nil, controlAddress(dir))
		dir.Close()
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrNoRun
	}
	return conn, err
}

// AwaitEnd returns when the run has ended and cleaned up.
func (r *Registry) AwaitEnd(id string) {
	if file, err := flock.Open(filepath.Join(r.Runs(), id), 0, unix.LOCK_SH); err == nil {
		file.Release()
	}
}
