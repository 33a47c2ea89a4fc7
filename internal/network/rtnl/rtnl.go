// Package rtnl opens the routing sockets that vishvananda/netlink works on.
//
// Version 1.3.1 of that library closes a socket of its own twice if bind fails, the second time in a
// finalizer. By then the number can be any other descriptor of the process, such as another run's.
// The library has no way to take a socket, so this package sets its unexported fields.
package rtnl

import (
	"fmt"
	"os"
	"reflect"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/nlmsg"
	"github.com/postern/postern/internal/sys/descriptor"
)

// Open returns a handle on the calling thread's network namespace. Use it in place
// of netlink.NewHandle, and of the library's functions that need no handle.
func Open() (*netlink.Handle, error) {
	fd, err := nlmsg.Open(unix.NETLINK_ROUTE, unix.SOCK_NONBLOCK) // Its first message binds it.
	if err != nil {
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	file := os.NewFile(uintptr(fd), "routing")
	if err := descriptor.CheckPolled(file); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("open a routing socket: %w", err)
	}
	if handle, ok := handleOn(fd, file); ok {
		return handle, nil
	}
	// A program that embeds postern can require a later version of the library, with other fields.
	_ = file.Close()
	return netlink.NewHandle(unix.NETLINK_ROUTE)
}

func handleOn(fd int, file *os.File) (*netlink.Handle, bool) {
	socket, handle := new(nl.NetlinkSocket), new(netlink.Handle)
	return handle, set(socket, "fd", int32(fd)) && set(socket, "file", file) &&
		set(socket, "lsa", unix.SockaddrNetlink{Family: unix.AF_NETLINK}) &&
		set(handle, "sockets", map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}})
}

// set reports whether the struct behind pointer has a field of that name and type, and sets it.
func set[T any](pointer any, name string, value T) bool {
	field := reflect.ValueOf(pointer).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return false
	}
	*(*T)(field.Addr().UnsafePointer()) = value
	return true
}
