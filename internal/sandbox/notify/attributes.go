package notify

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/descriptor"
)

// This file stands in for the chmod and chown calls that the filter keeps from root.
// It acts with the command's own ids on a file that the command can reach, so it
// does nothing that the kernel would not let the command do.

// Chmod makes a call of the chmod family as user. It leaves out the setuid and
// setgid bits unless the file is a folder, and reports whether it did.
func (c *Call) Chmod(user account.Account) (_ Answer, dropped bool) {
	at, mode := operand{none, 0, none}, c.Args[1]
	switch c.Name {
	case "fchmod":
		at = operand{0, none, none}
	case "fchmodat":
		at, mode = operand{0, 1, none}, c.Args[2]
	case "fchmodat2":
		at, mode = operand{0, 1, 3}, c.Args[2]
	}
	err := c.withFile(user, at, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
		case unix.S_IFLNK:
			return unix.EOPNOTSUPP
		default:
			mode, dropped = mode&^(unix.S_ISUID|unix.S_ISGID), true
		}
		return unix.Chmod(descriptor.Path(fd), uint32(mode&0o7777))
	})
	return answerFor(err), dropped && err == nil
}

// Chown answers a call of the chown family and leaves the owner as it is: without
// capabilities, the command could not go on to write a file that it had given away.
func (c *Call) Chown(user account.Account) Answer {
	at := operand{none, 0, none}
	switch c.Name {
	case "fchown":
		at = operand{0, none, none}
	case "lchown":
		at.flags = neverFollows
	case "fchownat":
		at = operand{0, 1, 4}
	}
	return answerFor(c.withFile(user, at, func(fd int) error { return unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH) }))
}

// operand says which arguments name a file: a descriptor, a path and AT_ flags.
type operand struct{ dir, path, flags int }

// neverFollows, in place of the flags, is for a call that acts on a link itself.
const neverFollows = -2

func (c *Call) flags(at operand) uint64 {
	switch at.flags {
	case none:
		return 0
	case neverFollows:
		return unix.AT_SYMLINK_NOFOLLOW
	}
	return c.Args[at.flags]
}

// withFile calls use as user, with an O_PATH descriptor of the call's file.
func (c *Call) withFile(user account.Account, at operand, use func(fd int) error) error {
	link, name, err := c.locate(at)
	if err != nil {
		return err
	}
	start, err := openPath(link)
	if err != nil {
		return unix.EBADF
	}
	defer unix.Close(start)
	if !c.waiting() {
		return unix.ESRCH
	}
	return user.Do(func() error {
		if name == "" {
			return use(start)
		}
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
		if c.flags(at)&unix.AT_SYMLINK_NOFOLLOW != 0 {
			how.Flags |= unix.O_NOFOLLOW
		}
		fd, err := unix.Openat2(start, name, how)
		// A rename anywhere on the host can make openat2 fail with EAGAIN at a "..".
		for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 32; tries++ {
			fd, err = unix.Openat2(start, name, how)
		}
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return use(fd)
	})
}

// locate returns a link in /proc: either to the file itself, or to the root that name is in.
func (c *Call) locate(at operand) (link, name string, err error) {
	if at.path == none {
		return c.descriptor(at.dir), "", nil
	}
	if name, err = c.text(at.path); err != nil {
		return "", "", err
	}
	number, isOwn := descriptorAt(name)
	below, inWorkdir := strings.CutPrefix(name, "/proc/self/cwd/")
	switch {
	case isOwn:
		return c.proc("fd/" + number), "", nil
	case name == "/proc/self/cwd":
		return c.proc("cwd"), "", nil
	case inWorkdir:
		at.dir, name = none, "./"+below
	case name == "" && c.flags(at)&unix.AT_EMPTY_PATH != 0:
		return c.descriptor(at.dir), "", nil
	case name == "":
		return "", "", unix.ENOENT
	}
	name, err = c.absolute(at.dir, name)
	return c.proc("root"), name, err
}

// descriptorAt returns the number of the descriptor that a path stands for, if it stands for one.
// The C library changes the mode of an O_PATH descriptor by its path in /proc.
func descriptorAt(name string) (number string, found bool) {
	if n := slices.Index([]string{"/dev/stdin", "/dev/stdout", "/dev/stderr"}, name); n >= 0 {
		return strconv.Itoa(n), true
	}
	dir, number := path.Split(name)
	_, err := strconv.ParseUint(number, 10, 31)
	return number, err == nil && (dir == "/proc/self/fd/" || dir == "/dev/fd/")
}

func answerFor(err error) Answer {
	if errno, ok := errors.AsType[unix.Errno](err); ok || err == nil {
		return Answer(errno)
	}
	return Refuse
}
