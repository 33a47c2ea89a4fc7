package firewall

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheLibraryCannotDialForItself(t *testing.T) {
	conn := new(socket).conn()
	conn.TestDial = nil
	if _, err := conn.ListTables(); !errors.Is(err, unix.EBADF) {
		t.Errorf("want a bad namespace descriptor, got %v", err)
	}
}
