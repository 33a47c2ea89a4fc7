package main

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/sys/descriptor"
)

// inherited is a descriptor that this process may have been started with.
type inherited int

// descriptorNamed recognises /dev/fd/N and its other spellings.
func descriptorNamed(name string) (service.Descriptor, bool) {
	for fd, standard := range []string{"/dev/stdin", "/dev/stdout", "/dev/stderr"} {
		if name == standard || name == "-" && fd == 0 {
			return inherited(fd), true
		}
	}
	for _, prefix := range []string{"/dev/fd/", "/proc/self/fd/"} {
		if number, ok := strings.CutPrefix(name, prefix); ok {
			fd, err := strconv.ParseUint(number, 10, 31)
			return inherited(fd), err == nil
		}
	}
	return nil, false
}

// Open duplicates the descriptor rather than opening its path, which fails for
// a socket, and for a pipe of another user's.
func (fd inherited) Open(access int) (*os.File, error) {
	// A close-on-exec descriptor cannot have been inherited: postern opened it itself.
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if err != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, errors.New("postern was not given that descriptor (sudo closes all but the first three)")
	}
	flags, _ = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if mode := flags & unix.O_ACCMODE; mode != access && mode != unix.O_RDWR {
		return nil, errors.New("the descriptor is open in the other direction")
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(duplicate), descriptor.Path(fd)), nil
}

func (fd inherited) Path() string {
	if target, err := os.Readlink(descriptor.Path(fd)); err == nil {
		return target
	}
	return descriptor.Path(fd)
}
