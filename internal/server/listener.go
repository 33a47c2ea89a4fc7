package server

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service/jsonline"
)

// maxRefusing is how many refused connections are kept open until their client has the answer.
const maxRefusing = 16

// listener passes on the connections of the server's own user, up to a limit, and answers the others itself.
type listener struct {
	*net.UnixListener
	// network identifies the server's network namespace.
	network        uint64
	open, refusing chan struct{}
	counts         *counts
}

func listen(path string, connections int, counts *counts) (*listener, error) {
	// The listening socket would not do: systemd may have made it in another namespace.
	own, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(own)
	l := &listener{open: make(chan struct{}, connections), refusing: make(chan struct{}, maxRefusing), counts: counts}
	if l.network, err = networkOf(own); err != nil {
		return nil, err
	}
	l.UnixListener, err = openSocket(path)
	return l, err
}

func networkOf(socket int) (uint64, error) {
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return cookie, os.NewSyscallError("getsockopt SO_NETNS_COOKIE", err)
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if err = l.admit(conn); err == nil {
			return &countedConn{conn, sync.OnceFunc(func() { <-l.open })}, nil
		}
		l.refuse(conn, err)
	}
}

func (l *listener) admit(conn *net.UnixConn) error {
	raw, err := conn.SyscallConn()
	if err == nil {
		err = onDescriptor(raw, l.checkPeer)
	}
	if err != nil {
		return err
	}
	select {
	case l.open <- struct{}{}:
		return nil
	default:
		return failure(http.StatusTooManyRequests, code.Busy,
			fmt.Sprintf("the server already has %d connections", cap(l.open)), "close those that are idle, and try again")
	}
}

// checkPeer tells a sandbox by its network namespace, which is never the server's. The
// kernel puts an accepted Unix socket in the namespace of the one that connected, so
// this needs no process id, which could have been reused.
func (l *listener) checkPeer(fd int) error {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return os.NewSyscallError("getsockopt SO_PEERCRED", err)
	}
	network, err := networkOf(fd)
	switch {
	case err != nil:
		return err
	case network != l.network:
		return failure(http.StatusForbidden, code.Forbidden,
			"the client is in a sandbox, or in another network namespace than the server", "call it from outside")
	case int(peer.Uid) != os.Geteuid():
		return failure(http.StatusForbidden, code.Forbidden,
			fmt.Sprintf("the server answers only user %d, and the client is user %d", os.Geteuid(), peer.Uid), "start a server of your own")
	}
	return nil
}

// refuse answers without parsing anything. It then discards the request for a moment,
// as a client that cannot send it would not read the answer.
func (l *listener) refuse(conn *net.UnixConn, why error) {
	status, report := statusOf(why)
	l.counts.refusal(status)
	var body bytes.Buffer
	_ = jsonline.Write(&body, report) // problems always encode
	answer := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true, Header: http.Header{},
		ContentLength: int64(body.Len()), Body: io.NopCloser(&body),
	}
	describeAnswer(answer.Header, status)
	// The answer fits in the socket's buffer, and a client that left needs none.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_ = answer.Write(conn)
	_ = conn.CloseWrite()
	select {
	case l.refusing <- struct{}{}:
		go func() {
			_, _ = io.CopyN(io.Discard, conn, maxRequest+maxHeader)
			conn.Close()
			<-l.refusing
		}()
	default:
		conn.Close()
	}
}

type countedConn struct {
	*net.UnixConn
	release func()
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.UnixConn.Close()
}
