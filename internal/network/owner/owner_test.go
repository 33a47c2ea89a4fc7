package owner

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns a connected socket, and a finder for which the whole machine
// is the sandbox.
func connect(t *testing.T) (finder *Finder, socket *os.File, src, dst netip.AddrPort) {
	finder = New(must(OpenDiag()), os.Getpid(), nil)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	conn := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	socket = must(conn.File())
	_ = conn.Close()
	t.Cleanup(func() {
		finder.Close()
		_, _ = listener.Close(), socket.Close()
	})
	return finder, socket, conn.LocalAddr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()
}

func TestHoldersAndAncestors(t *testing.T) {
	finder, socket, src, dst := connect(t)
	self := must(os.Executable())
	if exe, runs := finder.Find(src, dst); exe != self || !runs(self) || runs("/absent") {
		t.Errorf("got %q, want only %q", exe, self)
	}

	child := exec.Command("sleep", "60")
	child.ExtraFiles = []*os.File{socket}
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(child.Path, link); err != nil || child.Start() != nil {
		t.Fatal("cannot start sleep", err)
	}
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	if _, runs := finder.Find(src, dst); runs(link) || !runs(self) {
		t.Error("a binary must cover every holder")
	}

	_ = socket.Close()
	if exe, runs := finder.Find(src, dst); exe != must(filepath.EvalSymlinks(link)) || !runs(link) || !runs(self) {
		t.Errorf("got %q, want sleep, which its link and its parent cover", exe)
	}
}

func TestUnknownOwnerRunsNothing(t *testing.T) {
	finder, _, _, listening := connect(t)
	if exe, runs := finder.Find(listening, netip.MustParseAddrPort("127.0.0.1:1")); exe != "" || runs(must(os.Executable())) {
		t.Errorf("got %q", exe)
	}
}

func TestClosedIsToldFromHalfClosed(t *testing.T) {
	finder, socket, src, dst := connect(t)
	if err := unix.Shutdown(int(socket.Fd()), unix.SHUT_WR); err != nil || finder.Closed(src, dst) {
		t.Error("a half-closed socket counts as closed", err)
	}
	_ = socket.Close()
	if !finder.Closed(src, dst) || finder.Closed(dst, netip.MustParseAddrPort("127.0.0.1:1")) {
		t.Error("want the closed socket, and no unknown one")
	}
}
