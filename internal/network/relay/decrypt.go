package relay

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/sock"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/policy"
)

const (
	// maxDecrypted bounds the connections that the HTTP proxy serves at once.
	maxDecrypted = 512
	// greetingTime is how long a client has to begin TLS or HTTP on a port with rules, once the server
	// has sent something. Servers of cleartext HTTP/2 send first too, but their clients do not wait for it.
	greetingTime = 2 * time.Second
)

// holdsServer reports whether the server's bytes must not be read yet: on a port with
// rules, they would be another protocol's greeting. The end of a silent server is passed on.
func (f *flow) holdsServer() bool {
	if f.firstBytes == nil || f.verdict.Decrypt != verdict.Always {
		return false
	}
	ended := f.server.seen&(unix.EPOLLRDHUP|unix.EPOLLERR) != 0
	if unread, _ := unix.IoctlGetInt(f.server.fd, unix.SIOCINQ); unread == 0 {
		return !ended
	}
	if f.deadline.IsZero() {
		f.expireIn(greetingTime)
	}
	return true
}

// handOver takes the flow's connections out of the loop, and has the HTTP proxy serve
// them. first is all that the client has sent. The flow stays in the relay until that ends.
func (f *flow) handOver(first []byte) {
	r := f.relay
	if r.config.HTTP == nil || !r.decrypted.Acquire(maxDecrypted) {
		r.recordDenial(f.attempt, verdict.Deny(policy.Limit, f.verdict.Host))
		f.refuse()
		return
	}
	f.site = f.verdict.Site
	f.record()
	s := &session{relay: r, attempt: f.attempt, meter: f.meter, target: r.proxyTarget(f.Dst)}
	// If a byte has passed either way, or the server has closed, the proxy needs a new connection.
	unused := f.client.passed == 0 && f.server.seen&^unix.EPOLLOUT == 0
	f.mute(false)
	f.become(decrypting)
	client, err := f.client.detach()
	if err != nil {
		r.decrypted.Release()
		r.refuseExcess(f.attempt)
		r.warnOfDescriptors()
		f.abort()
		return
	}
	if unused {
		s.dialled, _ = f.server.detach() // Without it, the session dials.
	}
	f.server.close(false)

	var ctx context.Context
	ctx, s.cancel = context.WithCancel(r.ctx)
	s.client = client
	s.served = r.config.HTTP().Session(client, first, s)
	f.session = s
	r.workers.Go(func() {
		s.served.Serve(ctx)
		s.end(false)
		r.decrypted.Release()
		r.loop.do(func() { f.finish(false) })
	})
}

// detach moves the connection from the loop to the runtime's poller.
func (e *end) detach() (*net.TCPConn, error) {
	fd := e.fd
	e.flow.relay.loop.unwatch(e.key, fd)
	e.fd = -1
	e.close(false)
	return adoptConn(fd)
}

// adoptConn takes over a TCP socket, even when it fails.
func adoptConn(fd int) (*net.TCPConn, error) {
	file := sock.Adopt(fd)
	defer file.Close()
	conn, err := net.FileConn(file.File)
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil, cmp.Or(err, errors.ErrUnsupported)
	}
	return tcp, nil
}

// reviewAfterUpdate also resets a connection that is being carried and now has to be
// decrypted. That is no denial: the client's next connection may well be allowed.
func (f *flow) reviewAfterUpdate() {
	if !f.review() || f.state != relaying {
		return
	}
	carried := f.firstBytes == nil || f.client.passed > 0 && f.verdict.Decrypt == verdict.Always
	switch {
	case carried && f.verdict.Decrypt != verdict.Never:
		f.abort()
	case f.firstBytes != nil:
		f.transfer(false) // The server's greeting may no longer have to be held.
	}
}
