//go:build integration

package authority

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/internal/authority/pgtest"
	"github.com/postern/postern/internal/sys/account"
)

func TestMain(m *testing.M) {
	emptyStore = func(t *testing.T) *Store { return onNewHost(t, pgtest.Fresh(t).URL) }
	defer pgtest.CloseShared()
	m.Run()
}

// onNewHost returns the store as a host of its own has it.
func onNewHost(t *testing.T, address string) *Store {
	runtime := t.TempDir()
	return AtURL(address, Host{Cache: t.TempDir(), Runtime: func() (string, error) { return runtime, nil }})
}

// twoHosts returns a store with manifest installed, and a second host whose link can fail.
func twoHosts(t *testing.T, manifest, lease string) (near, far fixture, cable *link) {
	db := pgtest.Fresh(t)
	must(db.SQL("ALTER DATABASE " + db.Name + " SET postern.lease = '" + lease + "'"))
	near = fixtureOn(t, onNewHost(t, db.URL))
	near.install(manifest, Change{})
	server := net.JoinHostPort(db.Server.Host, db.Server.Port)
	cable = newLink(t, server)
	return near, fixture{t, onNewHost(t, strings.Replace(db.URL, server, cable.address, 1)), near.dir}, cable
}

// link passes connections on to the server.
type link struct {
	address string
	opened  atomic.Int32
	// down refuses new connections, and breaks the others when they next send.
	down atomic.Bool
	// atCommit, if set, is called in place of passing on the next COMMIT, after which the client is cut off.
	atCommit atomic.Pointer[func(send func())]
}

func newLink(t *testing.T, server string) *link {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	l := &link{address: listener.Addr().String()}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			l.opened.Add(1)
			go l.carry(client, server)
		}
	}()
	return l
}

func (l *link) carry(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		client.Close()
	}()
	buffer := make([]byte, 64<<10)
	for n, err := client.Read(buffer); err == nil && !l.down.Load(); n, err = client.Read(buffer) {
		send := func() { _, _ = server.Write(buffer[:n]) }
		if bytes.Contains(buffer[:n], []byte("COMMIT\x00")) {
			if instead := l.atCommit.Swap(nil); instead != nil {
				client.Close()
				(*instead)(send)
				return
			}
		}
		send()
	}
}

// running starts a call that reloads as a run does, until stop or the test's end.
func (f fixture) running(name string) (c *Session, stop func()) {
	c = must(f.Start(f.Context(), Request{Installation: id, Run: name, Invoker: account.Account{UID: os.Geteuid()}}))
	ended := make(chan struct{})
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-ended:
				return
			case <-c.Changed:
				_, report := c.Reload()
				c.Reloaded(report)
			}
		}
	})
	stop = sync.OnceFunc(func() { close(ended); reloading.Wait(); c.Close() })
	f.Cleanup(stop)
	return c, stop
}

// reaches reports whether a live run may now connect to name.
func reaches(c *Session, name string) bool {
	admitted, report := c.Reload()
	return report.Valid && allows(admitted, name, "203.0.113.1")
}

func (f fixture) frozen() bool { return len(must(f.Installation(id)).FrozenBy) > 0 }
