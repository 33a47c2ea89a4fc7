// Package owner finds the executable behind a TCP socket in a sandbox.
package owner

import (
	"bytes"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// maxAncestors ends a walk up the process tree that reused ids have made circular.
const maxAncestors = 1024

// Finder answers for one sandbox. It is safe for concurrent use.
type Finder struct {
	// root is the sandbox's root folder and procfs its /proc, as the host reaches them.
	root, procfs string
	// image is nil unless the root is writable.
	image *Image

	mu       sync.Mutex // Pairs each query on diag with its reply.
	diag     *os.File
	sequence uint32

	boundMu sync.RWMutex
	bound   map[string]location // by the binary as it is granted
}

// New returns a finder for the sandbox whose PID 1 has that id on the host. It
// takes over diag, which comes from [OpenDiag]. image may be nil.
func New(diag *os.File, pid1 int, image *Image) *Finder {
	f := &Finder{root: rootOf(pid1), procfs: rootOf(pid1) + "/proc", image: image, diag: diag, bound: map[string]location{}}
	if image != nil {
		f.procfs = image.procPath()
	}
	return f
}

func rootOf(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/root" }

// Close releases the socket and the folders. Every owner is unknown from then on.
func (f *Finder) Close() {
	_ = f.diag.Close()
	f.boundMu.Lock()
	defer f.boundMu.Unlock()
	for _, at := range f.bound {
		at.close()
	}
}

// Find returns the executable that holds the socket from src to dst, or "".
//
// runs reports whether every process that holds the socket runs binary, a path or
// a pattern in the sandbox, or descends from one that does. It is false for an unknown
// owner, and uses the processes as they were during Find.
func (f *Finder) Find(src, dst netip.AddrPort) (exe string, runs func(binary string) bool) {
	var ancestries [][]executable
	if inode, _ := f.socketInode(src, dst); inode != 0 {
		for _, pid := range f.holders(inode) {
			if exe == "" {
				exe, _ = os.Readlink(f.proc(pid, "exe"))
			}
			ancestries = append(ancestries, f.ancestry(pid))
		}
	}
	return exe, func(binary string) bool { return f.allRun(binary, ancestries) }
}

// proc names a file in the sandbox's own procfs, which lists no one else.
func (f *Finder) proc(pid, file string) string { return f.procfs + "/" + pid + "/" + file }

// holders returns the processes that have the socket open.
func (f *Finder) holders(inode uint32) (pids []string) {
	want := "socket:[" + strconv.FormatUint(uint64(inode), 10) + "]"
	for _, pid := range list(f.procfs) {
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
func (f *Finder) ancestry(pid string) (executables []executable) {
	for range maxAncestors {
		var stat unix.Stat_t
		if unix.Stat(f.proc(pid, "exe"), &stat) == nil {
			path, _ := os.Readlink(f.proc(pid, "exe"))
			executables = append(executables, executable{fileID{stat.Dev, stat.Ino}, path, stat.Ctim})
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
	return executables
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
