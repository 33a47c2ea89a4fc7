// Package owner finds the executable behind a TCP socket in a sandbox.
package owner

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// maxAncestors ends a walk up the process tree that reused ids have made circular.
const maxAncestors = 1024

// fileID identifies a file, under whichever name it is reached.
type fileID struct{ device, inode uint64 }

// Finder answers for one sandbox. It is safe for concurrent use.
type Finder struct {
	// root is the sandbox's root folder, as the host reaches it.
	root string

	mu       sync.Mutex // Pairs each query on diag with its reply.
	diag     *os.File
	sequence uint32
}

// New returns a finder for the sandbox whose PID 1 has that id on the host. It
// takes over diag, which comes from [OpenDiag].
func New(diag *os.File, pid1 int) *Finder {
	return &Finder{root: "/proc/" + strconv.Itoa(pid1) + "/root", diag: diag}
}

// Close releases the socket. Every owner is unknown from then on.
func (f *Finder) Close() { _ = f.diag.Close() }

// Find returns the executable that holds the socket from src to dst, or "".
//
// runs reports whether every process that holds the socket runs binary, a path
// in the sandbox, or descends from one that does. It is false for an unknown
// owner, and uses the processes as they were during Find.
func (f *Finder) Find(src, dst netip.AddrPort) (exe string, runs func(binary string) bool) {
	var ancestries [][]fileID
	if inode, _ := f.socketInode(src, dst); inode != 0 {
		for _, pid := range f.holders(inode) {
			if exe == "" {
				exe, _ = os.Readlink(f.proc(pid, "exe"))
			}
			ancestries = append(ancestries, f.ancestry(pid))
		}
	}
	return exe, func(binary string) bool {
		id, ok := f.resolve(binary)
		lacks := func(ancestry []fileID) bool { return !slices.Contains(ancestry, id) }
		return ok && len(ancestries) > 0 && !slices.ContainsFunc(ancestries, lacks)
	}
}

// proc names a file in the sandbox's own procfs, which lists no one else.
func (f *Finder) proc(pid, file string) string { return f.root + "/proc/" + pid + "/" + file }

// holders returns the processes that have the socket open.
func (f *Finder) holders(inode uint32) (pids []string) {
	want := "socket:[" + strconv.FormatUint(uint64(inode), 10) + "]"
	for _, pid := range list(f.root + "/proc") {
		if pid[0] < '0' || pid[0] > '9' || pid == "1" {
			continue
		}
		folder := f.proc(pid, "fd/")
		if slices.ContainsFunc(list(folder), func(fd string) bool {
			target, _ := os.Readlink(folder + fd)
			return target == want
		}) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ancestry returns the executables of a process and its ancestors below PID 1.
func (f *Finder) ancestry(pid string) (ids []fileID) {
	for range maxAncestors {
		var stat unix.Stat_t
		if unix.Stat(f.proc(pid, "exe"), &stat) == nil {
			ids = append(ids, fileID{stat.Dev, stat.Ino})
		}
		// The process chooses its name, which ends at the last parenthesis.
		line, _ := os.ReadFile(f.proc(pid, "stat"))
		fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:])
		if len(fields) < 2 {
			break
		}
		pid = string(fields[1])
		if pid == "0" || pid == "1" {
			break
		}
	}
	return ids
}

// resolve follows path as the sandbox would, so that no link leads out of it.
func (f *Finder) resolve(path string) (fileID, bool) {
	root, err := unix.Open(f.root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fileID{}, false
	}
	defer func() { _ = unix.Close(root) }()
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(root, path, how)
	// A rename anywhere on the host can make openat2 fail with EAGAIN at a "..".
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 32; tries++ {
		fd, err = unix.Openat2(root, path, how)
	}
	if err != nil {
		return fileID{}, false
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	return fileID{stat.Dev, stat.Ino}, err == nil
}

// list returns the names in a folder: none if its process has just ended.
func list(path string) []string {
	folder, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = folder.Close() }()
	names, _ := folder.Readdirnames(0)
	return names
}
