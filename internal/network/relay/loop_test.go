package relay

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/internal/fixture"
	"github.com/postern/postern/internal/network/verdict"
	"github.com/postern/postern/internal/network/wire"
)

func withDescriptor(conn syscall.Conn, call func(fd int) error) (err error) {
	_ = must(conn.SyscallConn()).Control(func(fd uintptr) { err = call(int(fd)) })
	return err
}

// await waits until the only flow is as wanted.
func (r *rig) await(wanted func(f *flow) bool) {
	r.t.Helper()
	r.eventually(func() bool {
		flows := r.liveFlows()
		return len(flows) == 1 && wanted(&flows[0])
	})
}

// hurry makes the wait of each flow that has one run out.
func (r *rig) hurry() {
	r.loop.do(func() {
		for f := range r.flows {
			if !f.deadline.IsZero() {
				f.expireIn(0)
			}
		}
	})
}

// wantIdle expects the flows to end, and to give back all that they took.
func (r *rig) wantIdle() {
	r.t.Helper()
	r.eventually(func() bool { return len(r.liveFlows()) == 0 })
	r.loop.do(func() {
		equal(r.t, map[string]int{
			"dials": r.dials.byAge.Len() + len(r.dials.count), "waiting": len(r.waiting), "pipes": r.pipes.open - len(r.pipes.idle),
			"watchers": len(r.loop.watchers) - len(r.flowInboxes) - 1, // One is the wakeup eventfd.
		}, map[string]int{"dials": 0, "waiting": 0, "pipes": 0, "watchers": 0})
	})
}

// anySize is as often tiny as it is large.
func anySize(bits int) int { return 1 + rand.N(1<<rand.N(bits+1)) }

func sendUnevenly(conn *net.TCPConn, data []byte) error {
	for len(data) > 0 {
		n, err := conn.Write(data[:min(anySize(18), len(data))])
		if err != nil {
			return err
		}
		data = data[n:]
		if rand.N(16) == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	return conn.CloseWrite()
}

func receiveUnevenly(conn net.Conn) (got []byte, err error) {
	for buffer := make([]byte, 1<<18); err == nil; {
		var n int
		n, err = conn.Read(buffer[:anySize(18)])
		got = append(got, buffer[:n]...)
		if rand.N(16) == 0 {
			time.Sleep(2 * time.Millisecond)
		}
	}
	return got, err
}

func TestUnevenStreamsArriveWhole(t *testing.T) {
	r := newRig(t, anyPort)
	var streams sync.WaitGroup
	start := make(chan struct{})
	stream := func(from, to *net.TCPConn, after <-chan struct{}) <-chan struct{} {
		data, done := noise(anySize(14)+rand.N(2)<<20), make(chan struct{})
		streams.Go(func() {
			<-after
			equal(t, sendUnevenly(from, data), nil)
		})
		streams.Go(func() {
			defer close(done)
			if got, err := receiveUnevenly(to); err != io.EOF || !bytes.Equal(got, data) { //nolint:errorlint // Read does not wrap it
				t.Errorf("received %d bytes, %v; want the %d that were sent", len(got), err, len(data))
			}
		})
		return done
	}
	for i := range 3 * maxPipes {
		a, b := r.pair("web.test")
		r.loop.do(func() { // Small queues make the relay wait for its readers.
			for f := range r.flows {
				_ = unix.SetsockoptInt(f.client.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10)
				_ = unix.SetsockoptInt(f.server.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10)
			}
		})
		if i%2 == 0 {
			a, b = b, a
		}
		ended := stream(a, b, start)
		if i%3 == 0 {
			stream(b, a, start)
		} else {
			stream(b, a, ended)
		}
	}
	close(start)
	streams.Wait()
	r.wantIdle()
}

func TestUrgentDataStopsNoStream(t *testing.T) {
	r := newRig(t, anyPort)
	for _, size := range []int{10, bufferSize, 2*bufferSize + 10} { // Read, and spliced.
		client, server := r.pair("web.test")
		before := noise(size)
		for _, ends := range [][2]*net.TCPConn{{client, server}, {server, client}} {
			r.loop.do(func() { // One event must do for all three.
				must(ends[0].Write(before))
				equal(t, withDescriptor(ends[0], func(fd int) error { return unix.Send(fd, []byte("!"), unix.MSG_OOB) }), nil)
				must(io.WriteString(ends[0], "after"))
			})
			got := make([]byte, size+len("after"))
			must(io.ReadFull(ends[1], got))
			equal(t, bytes.Equal(got, append(before, "after"...)), true)
		}
	}
}

func TestServerThatSendsAndResetsAtOnce(t *testing.T) {
	r := newRig(t, anyPort)
	listener := r.listener()
	at := r.tupleTo("web.test", portOf(listener))
	r.loop.do(func() { // The loop hears of the connection and its end together.
		r.onWaiting(synOf(at))
		server := must(listener.AcceptTCP())
		must(io.WriteString(server, "421 busy"))
		_, _ = server.SetLinger(0), server.Close()
	})
	equal(t, r.nextPacket().mark, wire.MarkAccept)
	wantReset(t, r.complete(at), "421 busy")
	r.wantIdle()
}

func TestResetInTheMiddleOfBulk(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	failed := make(chan error)
	go func() {
		var err error
		for block := noise(1 << 20); err == nil; {
			_, err = server.Write(block)
		}
		failed <- err
	}()
	r.await(func(f *flow) bool { return f.server.held.size > 0 })
	_, _ = client.SetLinger(0), client.Close()
	equal(t, (<-failed).(net.Error).Timeout(), false) //nolint:errorlint // Write returns it bare
	r.wantIdle()

	client, server = r.pair("web.test") // Nothing of that stream is left in a pipe.
	go func() { _, _ = server.Write(make([]byte, 1<<20)) }()
	equal(t, bytes.Count(must(io.ReadAll(io.LimitReader(client, 1<<20))), []byte{0}), 1<<20)
}

func TestHeldNameExpires(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	must(io.WriteString(client, "GET / HTTP/1.1\r\nHost: web.test\r\n"))
	r.await(func(f *flow) bool { return !f.deadline.IsZero() })
	carry(t, server, client, "not held back")
	r.hurry()
	wantReset(t, server, "")
	wantReset(t, client, "")
	r.WantDenials("203.0.113.10 tcp name-mismatch")
	r.wantIdle()
}

func TestFinishedNameLeavesNoDeadline(t *testing.T) {
	r := newRig(t, anyPort)
	client, server := r.pair("web.test")
	head := get("web.test")
	must(io.WriteString(client, head[:20]))
	r.await(func(f *flow) bool { return !f.deadline.IsZero() })
	must(io.WriteString(client, head[20:]))
	equal(t, string(must(io.ReadAll(io.LimitReader(server, int64(len(head)))))), head)
	equal(t, r.liveFlows()[0].deadline.IsZero(), true)
}

func TestDialExpiresIfItsClientNeverComes(t *testing.T) {
	r := newRig(t, anyPort)
	listener := r.listener()
	r.arrives(synOf(r.tupleTo("web.test", portOf(listener))))
	equal(t, r.nextPacket().mark, wire.MarkAccept)
	server := r.keep(must(listener.AcceptTCP()))
	r.hurry()
	wantReset(t, server, "")
	r.wantIdle()
	equal(t, r.allowed(), nil)
}

// slowOwners returns a rig whose searches for an owner say that they have
// begun, and then wait to be told their answer.
func slowOwners(t *testing.T) (r *rig, begun <-chan struct{}, answer chan<- string) {
	started, owner := make(chan struct{}, maxSearches), make(chan string)
	r = newRig(t, `grants: [{host: web.test, ports: [1-65535], binary: /bin/git}, "edge.test:*"]`, func(c *Config) {
		c.Owner = func(_, _ netip.AddrPort) (exe string, runs func(string) bool) {
			started <- struct{}{}
			select {
			case exe = <-owner:
			case <-time.After(fixture.Timeout):
				t.Error("the search for an owner held up the test")
			}
			return exe, func(binary string) bool { return binary == exe }
		}
	})
	return r, started, owner
}

func TestSearchForAnOwnerHoldsUpNoOtherFlow(t *testing.T) {
	r, begun, answer := slowOwners(t)
	client, server := r.pair("edge.test")
	go r.arrives(synOf(r.tupleTo("web.test", portOf(r.listener()))))
	<-begun
	carry(t, server, client, "meanwhile")
	answer <- "/bin/git"
	equal(t, r.nextPacket().mark, wire.MarkAccept)
}

func TestLateOwnerDoesNotReviveAFlow(t *testing.T) {
	r, begun, answer := slowOwners(t)
	r.arrives(synOf(r.tupleTo("web.test", portOf(r.listener()))))
	<-begun
	r.loop.do(func() {
		for f := range r.flows {
			f.abort()
		}
	})
	answer <- "/bin/git"
	r.eventually(func() bool { return !r.searches.InUse() })
	r.wantIdle()
	equal(t, len(r.packets), 0)
}

func TestLateOwnerIsJudgedByTheLatestPolicy(t *testing.T) {
	r, begun, answer := slowOwners(t)
	r.arrives(synOf(r.tupleTo("web.test", portOf(r.listener()))))
	<-begun
	r.Rules.Store(verdict.NewRules(fixture.Network(t, ""))) // As an update does first.
	answer <- "/bin/git"
	equal(t, r.nextPacket().mark, wire.MarkReject)
	r.wantIdle()
}
