package rtnl

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
)

func TestTheLibraryWorksOnOurSocket(t *testing.T) {
	fd, err := nlmsg.Open(unix.NETLINK_ROUTE, unix.SOCK_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fd), "routing")
	handle, ok := handleOn(fd, file)
	if !ok {
		t.Fatal("the library's fields have changed; if it now closes a socket only once, remove this package")
	}
	if link, err := handle.LinkByIndex(1); err != nil || link.Attrs().Name != "lo" {
		t.Errorf("the first link: %v, %v", link, err)
	}
	if name, err := unix.Getsockname(fd); err != nil || name.(*unix.SockaddrNetlink).Pid == 0 {
		t.Errorf("the request did not bind our socket: %v, %v", name, err)
	}
	handle.Close()
	if err := file.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the handle left the socket open: %v", err)
	}
}

func TestOnlyAFieldOfThatNameAndTypeIsSet(t *testing.T) {
	var s struct{ n int32 }
	if set(&s, "absent", int32(1)) || set(&s, "n", int64(2)) || s.n != 0 || !set(&s, "n", int32(3)) || s.n != 3 {
		t.Errorf("got %d", s.n)
	}
}
