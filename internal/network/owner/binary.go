package owner

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/text/glob"
	"github.com/postern/postern/policy"
)

// fileID identifies a file, under whichever name it is reached.
type fileID struct{ device, inode uint64 }

// executable is the file that a process runs. The process may have chosen its path, by mounting or renaming.
type executable struct {
	id      fileID
	path    string
	changed unix.Timespec
}

// location is where a grant's binary is: at rest, which may be a pattern, below an open folder.
// The zero value matches nothing.
type location struct {
	folder *os.File
	// resolved is the folder's path in the sandbox, with no links.
	resolved, rest string
}

// Bind looks up the binaries that network names, and keeps the folders of those that
// are read-only. Otherwise the command could rename a scratch folder on the way to
// one, and put another program at its path. Binaries in writable folders are looked
// up at each connection, as the command may yet install them.
func (f *Finder) Bind(network *policy.Network) {
	if f.image != nil { // It has kept all that is needed.
		return
	}
	f.boundMu.Lock()
	defer f.boundMu.Unlock()
	for _, grant := range network.Grants() {
		if _, known := f.bound[grant.Binary]; known || grant.Binary == "" {
			continue
		}
		at := f.locate(grant.Binary)
		if at.isWritable() {
			at.close()
		} else {
			f.bound[grant.Binary] = at
		}
	}
}

// allRun reports whether binary is among the executables of each ancestry.
func (f *Finder) allRun(binary string, ancestries [][]executable) bool {
	if f.image != nil {
		lacks := func(ancestry []executable) bool { return !f.image.hasAny(binary, ancestry) }
		return len(ancestries) > 0 && !slices.ContainsFunc(ancestries, lacks)
	}
	f.boundMu.RLock()
	defer f.boundMu.RUnlock()
	at, bound := f.bound[binary]
	if !bound {
		at = f.locate(binary)
		defer at.close()
	}
	for _, ancestry := range ancestries {
		if !at.hasAny(ancestry) {
			return false
		}
	}
	return len(ancestries) > 0
}

// locate follows as much of binary as exists and has no star, as the sandbox would.
func (f *Finder) locate(binary string) location {
	root, err := os.OpenFile(f.root, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return location{}
	}
	defer root.Close()
	literal, _, isPattern := strings.Cut(binary, "*")
	if !isPattern {
		if file, resolved, err := open(root, binary, unix.RESOLVE_IN_ROOT); err == nil {
			_ = file.Close()
			literal, binary = resolved, resolved
		}
	}
	for dir := path.Dir(literal); ; dir = path.Dir(dir) {
		folder, resolved, err := open(root, dir+"/", unix.RESOLVE_IN_ROOT)
		if err == nil {
			return location{folder, resolved, strings.TrimPrefix(binary[len(dir):], "/")}
		} else if dir == "/" || !errors.Is(err, unix.ENOENT) {
			return location{}
		}
	}
}

func (l location) isWritable() bool {
	var stat unix.Statfs_t
	return l.folder != nil && unix.Fstatfs(int(l.folder.Fd()), &stat) == nil && stat.Flags&unix.ST_RDONLY == 0
}

// hasAny goes by the file. For a pattern, an executable's path only says which file to compare it with.
func (l location) hasAny(executables []executable) bool {
	for _, exe := range executables {
		name := l.rest
		if strings.Contains(l.rest, "*") {
			var below bool
			name, below = strings.CutPrefix(exe.path, strings.TrimSuffix(l.resolved, "/")+"/")
			if !below || !glob.Match(l.rest, name) {
				continue
			}
		}
		if id, found := l.identify(name); found && id == exe.id {
			return true
		}
	}
	return false
}

func (l location) identify(name string) (_ fileID, found bool) {
	if l.folder == nil {
		return fileID{}, false
	}
	file, _, err := open(l.folder, name, unix.RESOLVE_BENEATH)
	if err != nil {
		return fileID{}, false
	}
	defer file.Close()
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	return fileID{stat.Dev, stat.Ino}, err == nil
}

func (l location) close() { _ = l.folder.Close() }

// open returns a handle of name, which cannot lead out of folder, and its path with no links.
func open(folder *os.File, name string, resolve uint64) (_ *os.File, resolved string, _ error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(folder.Fd()), name, how)
	// A rename anywhere on the host can make openat2 fail with EAGAIN at a "..".
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 32; tries++ {
		fd, err = unix.Openat2(int(folder.Fd()), name, how)
	}
	if err != nil {
		return nil, "", err
	}
	if resolved, err = os.Readlink(descriptor.Path(fd)); err != nil {
		_ = unix.Close(fd)
		return nil, "", err
	}
	return os.NewFile(uintptr(fd), resolved), resolved, nil
}
