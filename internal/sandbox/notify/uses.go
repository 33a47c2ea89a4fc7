package notify

import (
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// Intent is what a call wants of a path.
type Intent uint8

// The intents.
const (
	Read   Intent = iota // read, execute or look up
	Write                // change a file that exists
	Save                 // write a file, and create it if it is missing
	Create               // make something new, which fails if it exists
	Remove
	Replace // rename something to this path
)

// Use is a path that a call names, and what the sandbox has there.
type Use struct {
	Intent Intent
	// Path is absolute. The part of it that exists inside has no links, but for
	// the last name of a call that does not follow them.
	Path   string
	Exists bool
	// Special is set for a device, pipe or socket, which a read-only mount does not protect.
	Special bool
}

// FileCalls names the calls that [Call.Uses] understands.
func FileCalls() []string {
	return strings.Fields(`open openat openat2 creat execve execveat stat lstat newfstatat fstatat statx statfs
		access faccessat faccessat2 readlink readlinkat chdir mkdir mkdirat mknod mknodat symlink symlinkat link linkat
		rename renameat renameat2 unlink unlinkat rmdir truncate utimensat`)
}

type wish struct {
	operand
	intent Intent
}

func (c *Call) wishes() []wish {
	plain := func(path int, intent Intent) wish { return wish{operand{none, path, none}, intent} }
	entry := func(dir, path int, intent Intent) wish { return wish{operand{dir, path, neverFollows}, intent} }
	switch c.Name {
	case "open":
		return opening(none, 0, c.Args[1])
	case "openat":
		return opening(0, 1, c.Args[2])
	case "openat2":
		if how, _ := c.read(c.Args[2], 8); len(how) == 8 {
			return opening(0, 1, binary.NativeEndian.Uint64(how))
		}
	case "creat":
		return []wish{plain(0, Save)}
	case "truncate":
		return []wish{plain(0, Write)}
	case "utimensat":
		return []wish{{operand{0, 1, 3}, Write}}
	case "execve", "stat", "statfs", "access", "chdir":
		return []wish{plain(0, Read)}
	case "faccessat":
		return []wish{{operand{0, 1, none}, Read}}
	case "statx":
		return []wish{{operand{0, 1, 2}, Read}}
	case "newfstatat", "fstatat", "faccessat2":
		return []wish{{operand{0, 1, 3}, Read}}
	case "execveat":
		return []wish{{operand{0, 1, 4}, Read}}
	case "lstat", "readlink":
		return []wish{entry(none, 0, Read)}
	case "readlinkat":
		return []wish{entry(0, 1, Read)}
	case "mkdir", "mknod":
		return []wish{entry(none, 0, Create)}
	case "mkdirat", "mknodat":
		return []wish{entry(0, 1, Create)}
	case "symlink":
		return []wish{entry(none, 1, Create)}
	case "symlinkat":
		return []wish{entry(1, 2, Create)}
	case "link":
		return []wish{entry(none, 0, Read), entry(none, 1, Create)}
	case "linkat":
		return []wish{entry(0, 1, Read), entry(2, 3, Create)}
	case "rename":
		return []wish{entry(none, 0, Remove), entry(none, 1, Replace)}
	case "renameat", "renameat2":
		return []wish{entry(0, 1, Remove), entry(2, 3, Replace)}
	case "unlink", "rmdir":
		return []wish{entry(none, 0, Remove)}
	case "unlinkat":
		return []wish{entry(0, 1, Remove)}
	}
	return nil
}

func opening(dir, path int, flags uint64) []wish {
	w := wish{operand{dir, path, none}, Read}
	switch {
	case flags&unix.O_PATH != 0:
	case flags&unix.O_CREAT != 0 && flags&unix.O_EXCL != 0:
		w.intent = Create
	case flags&unix.O_CREAT != 0:
		w.intent = Save
	case flags&unix.O_ACCMODE != unix.O_RDONLY:
		w.intent = Write
	}
	if flags&unix.O_NOFOLLOW != 0 || w.intent == Create {
		w.flags = neverFollows
	}
	return []wish{w}
}

// Uses returns the paths of one of the [FileCalls], with the interpreters of a program.
// The error says that the process cannot be inspected.
func (c *Call) Uses() (uses []Use, _ error) {
	for _, w := range c.wishes() {
		name, err := c.text(w.path)
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
			return nil, err
		}
		// The kernel follows at most five interpreters.
		for depth := 0; name != "" && depth <= 5; depth++ {
			if name, err = c.absolute(w.dir, name); err != nil {
				break
			}
			use, file := lookUp(c.proc("root"), name, c.flags(w.operand)&unix.AT_SYMLINK_NOFOLLOW == 0)
			if use.Path != "" {
				use.Intent = w.intent
				uses = append(uses, use)
			}
			name, w.dir = "", none
			if use.Exists && strings.HasPrefix(c.Name, "execve") {
				name = interpreter(file)
			}
			_ = unix.Close(file) // It may be -1.
		}
	}
	return uses, nil
}
