package notify

import (
	"bytes"
	"encoding/binary"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/sys/symlink"
)

// lookUp follows name below root one step at a time, to find where it stops. It
// also returns an O_PATH descriptor of a regular file, or else -1. The Use is
// empty for a path that leads into /proc or nowhere.
func lookUp(root, name string, followLast bool) (Use, int) {
	at, err := openPath(root)
	if err != nil {
		return Use{}, -1
	}
	defer func() { _ = unix.Close(at) }()
	reached, kind, links := "/", uint32(unix.S_IFDIR), 0
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." || part == ".." && reached == "/" {
			continue
		}
		next := path.Join(reached, part)
		if next == "/proc" || kind != unix.S_IFDIR || links > symlink.Max {
			return Use{}, -1
		}
		fd, err := unix.Openat(at, part, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return Use{Path: path.Join(next, rest)}, -1
		}
		var stat unix.Stat_t
		_ = unix.Fstat(fd, &stat) // After an error the file is of no known kind.
		kind = stat.Mode & unix.S_IFMT
		if kind == unix.S_IFLNK && (rest != "" || followLast) {
			target, _ := descriptor.ReadLink(fd, "") // A link that is open can be read.
			_ = unix.Close(fd)
			rest, kind, links = strings.TrimSuffix(target+"/"+rest, "/"), unix.S_IFDIR, links+1
			if !path.IsAbs(target) {
				continue
			}
			next = "/"
			fd, _ = openPath(root) // It fails only if the process has ended.
		}
		_ = unix.Close(at)
		at, reached = fd, next
	}
	use := Use{Path: reached, Exists: true, Special: kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK}
	if kind != unix.S_IFREG {
		return use, -1
	}
	file := at
	at = -1
	return use, file
}

// interpreter returns the program that the kernel loads to run a script or a 64-bit ELF file.
func interpreter(fd int) string {
	file, err := os.OpenFile(descriptor.Path(fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	read := func(offset uint64, size int) []byte {
		data := make([]byte, size)
		_, _ = file.ReadAt(data, int64(offset)) // What is missing stays zero.
		return data
	}
	untilEnd := func(text []byte, ends string) string { return string(text[:max(bytes.IndexAny(text, ends), 0)]) }

	head, order := read(0, 256), binary.NativeEndian
	if line, ok := bytes.CutPrefix(head, []byte("#!")); ok {
		return untilEnd(bytes.TrimLeft(line, " \t"), " \t\n\x00")
	} else if !bytes.HasPrefix(head, []byte("\x7fELF\x02")) {
		return ""
	}
	// The offsets are those of e_phoff and e_phnum in Elf64_Ehdr, and of p_offset in Elf64_Phdr.
	const headerSize, ptInterp = 56, 3
	headers := read(order.Uint64(head[32:]), min(int(order.Uint16(head[56:])), 64)*headerSize)
	for ; len(headers) > 0; headers = headers[headerSize:] {
		if order.Uint32(headers) == ptInterp {
			return untilEnd(read(order.Uint64(headers[8:]), unix.PathMax), "\x00")
		}
	}
	return ""
}
