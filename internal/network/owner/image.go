package owner

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/text/glob"
)

// Image is a sandbox's root as it was before the command started. The command can
// change all of the live one, so a binary's path is looked up here instead.
type Image struct {
	// lower is the layer below the command's changes, live the root with them.
	lower, live, proc *os.File
	// placed has what postern put on top of the image, by path.
	placed map[string]*os.File
}

// OpenImage must be called before the command starts. lower is a folder of the host,
// and placed has the paths of the mounts and links that were added to it.
func OpenImage(pid1 int, lower *os.File, placed []string) (_ *Image, err error) {
	i := &Image{placed: map[string]*os.File{}}
	defer func() {
		if err != nil {
			i.Close()
		}
	}()
	if i.lower, err = openExact(lower, "", 0); err != nil {
		return nil, err
	}
	if i.live, err = os.OpenFile(rootOf(pid1), unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return nil, err
	}
	// From a nested mount namespace, the command could replace even /proc.
	if i.proc, err = openExact(i.live, "/proc", 0); err != nil {
		return nil, err
	}
	for _, name := range placed {
		i.placed[name], _ = openExact(i.live, name, 0) // Nothing matches below one that cannot be opened.
	}
	return i, nil
}

// Close releases the folders. No binary matches from then on.
func (i *Image) Close() {
	_, _, _ = i.lower.Close(), i.live.Close(), i.proc.Close()
	for _, file := range i.placed {
		_ = file.Close()
	}
}

// hasAny reports whether one of executables is binary, which may be a pattern.
func (i *Image) hasAny(binary string, executables []executable) bool {
	literal, rest := binary, ""
	if star := strings.IndexByte(binary, '*'); star >= 0 {
		literal, _ = path.Split(binary[:star])
		rest = binary[len(literal):]
	}
	resolved, err := securejoin.SecureJoinVFS("/", literal, i)
	if err != nil {
		return false
	}
	for _, exe := range executables {
		name := resolved
		if rest != "" {
			tail, below := strings.CutPrefix(exe.path, strings.TrimSuffix(resolved, "/")+"/")
			if !below || !glob.Match(rest, tail) {
				continue
			}
			name = exe.path
		}
		if i.is(name, exe) {
			return true
		}
	}
	return false
}

// is reports whether exe is the file at name, a path without links.
func (i *Image) is(name string, exe executable) bool {
	layer, rest := i.layerOf(name)
	original, err := statExact(layer, rest, 0)
	if err != nil {
		return false
	}
	if layer != i.lower {
		return exe.id == fileID{original.Dev, original.Ino}
	}
	// An overlay gives its files another device, and uses the inode number's high bits. A
	// changed file keeps that number, but is a new copy, whose ctime no command can set.
	current, err := statExact(i.live, name, unix.RESOLVE_NO_XDEV)
	unchanged := uint32(exe.id.inode) == uint32(original.Ino) && exe.changed == original.Ctim
	return err == nil && exe.id == fileID{current.Dev, current.Ino} && unchanged
}

// layerOf returns the innermost mount or link that name is in, and the rest of name.
func (i *Image) layerOf(name string) (layer *os.File, rest string) {
	name = path.Clean(name)
	for dir := name; len(dir) > 1; dir = path.Dir(dir) {
		if file, found := i.placed[dir]; found {
			return file, name[len(dir):]
		}
	}
	return i.lower, name
}

// Lstat is for securejoin, which takes a missing name for a folder. One that leads
// to a mount was a folder at the start, whatever the command has put there since.
func (i *Image) Lstat(name string) (fs.FileInfo, error) {
	for below := range i.placed {
		if strings.HasPrefix(below, path.Clean(name)+"/") {
			return nil, fs.ErrNotExist
		}
	}
	layer, rest := i.layerOf(name)
	file, err := openExact(layer, rest, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

// Readlink is for securejoin.
func (i *Image) Readlink(name string) (string, error) {
	layer, rest := i.layerOf(name)
	link, err := openExact(layer, rest, 0)
	if err != nil {
		return "", err
	}
	defer link.Close()
	return descriptor.ReadLink(link.Fd(), "")
}

func statExact(top *os.File, name string, resolve uint64) (stat unix.Stat_t, _ error) {
	file, err := openExact(top, name, resolve)
	if err != nil {
		return stat, err
	}
	defer file.Close()
	err = unix.Fstat(int(file.Fd()), &stat)
	return stat, err
}

// openExact returns a handle of name below top, or of top itself if name is empty. It follows no link.
func openExact(top *os.File, name string, resolve uint64) (*os.File, error) {
	raw, err := top.SyscallConn() // This keeps a concurrent Close from freeing the number.
	if err != nil {
		return nil, err
	}
	var fd int
	closed := raw.Control(func(dir uintptr) {
		if name == "" {
			fd, err = unix.FcntlInt(dir, unix.F_DUPFD_CLOEXEC, 0)
			return
		}
		fd, err = unix.Openat2(int(dir), "."+name, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
		})
	})
	if err := cmp.Or(closed, err); err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// procPath reaches the sandbox's procfs, whatever is at /proc by now.
func (i *Image) procPath() string { return descriptor.Path(i.proc.Fd()) }
