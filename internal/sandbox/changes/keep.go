package changes

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Keeper writes a kept folder.
type Keeper struct {
	dir, content *os.File
	uid, gid     int
	index        index
	size         int64
}

// NewKeeper locks an empty folder. What it writes there belongs to uid and gid.
func NewKeeper(name string, uid, gid int) (*Keeper, error) {
	dir, err := lockFolder(name, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	names, err := dir.Readdirnames(1)
	if len(names) > 0 {
		err = errors.New("it is not empty")
	} else if errors.Is(err, io.EOF) {
		err = unix.Faccessat2(int(dir.Fd()), ".", unix.W_OK, unix.AT_EACCESS)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return &Keeper{dir: dir, uid: uid, gid: gid, index: index{Version: version, Changes: []Change{}}}, nil
}

func lockFolder(name string, how int) (*os.File, error) {
	dir, err := host.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	// Other errors are those of a file system that has no locks on folders.
	if err := unix.Flock(int(dir.Fd()), how|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		dir.Close()
		return nil, errors.New("another postern is using it")
	}
	return dir, nil
}

// Add keeps a change that o has listed.
func (k *Keeper) Add(o Overlay, c Change) error {
	if err := k.noteOverlay(o.Source); err != nil {
		return err
	}
	if c.New.is(File) {
		name, err := filepath.Rel(o.Source, c.path())
		if err != nil {
			return err
		}
		file, err := treeOf(o.Merged).read(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := k.store(file, c.New); err != nil {
			return err
		}
	}
	k.index.Changes = append(k.index.Changes, c)
	return nil
}

func (k *Keeper) noteOverlay(source string) error {
	if n := len(k.index.Overlays); n > 0 && k.index.Overlays[n-1].Path == Name(source) {
		return nil
	}
	top, err := host.stat(source)
	if top == nil {
		return cmp.Or(err, os.ErrNotExist)
	}
	k.index.Overlays = append(k.index.Overlays, root{Path: Name(source), Inode: top.Inode})
	return nil
}

// store appends a file to the content, and notes in entry where it is.
func (k *Keeper) store(file io.Reader, entry *New) (err error) {
	if k.content == nil {
		if k.content, err = k.create(contentFile); err != nil {
			return err
		}
	}
	// A sparse file can be far larger than the scratch space. Do not fill the disk to find that out.
	var disk unix.Statfs_t
	err = unix.Fstatfs(int(k.content.Fd()), &disk)
	if err == nil && disk.Blocks > 0 && uint64(entry.Size) > disk.Bavail*uint64(disk.Bsize) {
		return unix.ENOSPC
	}
	digest := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(io.NewOffsetWriter(k.content, k.size), digest), file, entry.Size); err != nil {
		_ = k.content.Truncate(k.size) // only to leave room for the other files
		return err
	}
	entry.Offset, entry.SHA256 = k.size, hex.EncodeToString(digest.Sum(nil))
	k.size += entry.Size
	return nil
}

func (k *Keeper) create(name string) (*os.File, error) {
	file, err := treeOf(k.dir).create(name)
	if err == nil && os.Geteuid() != k.uid {
		err = file.Chown(k.uid, k.gid)
	}
	return file, err
}

// Finish writes the index, without which the folder is not read. Missing is how
// many paths could not be listed or added: with any, the changes cannot be applied.
func (k *Keeper) Finish(missing int) error {
	if k.content != nil {
		if err := k.content.Sync(); err != nil {
			return err
		}
	}
	k.index.Missing = missing
	allowRenames(k.index.Changes)
	if err := writeJSON(treeOf(k.dir), indexFile, k.index, k.create); err != nil {
		return err
	}
	if missing == 0 {
		return k.index.check(k.size)
	}
	return nil
}

// allowRenames takes back the conflicts of added paths if the command has deleted
// anything. A file that it renamed looks the same as one that the host has deleted.
func allowRenames(all []Change) {
	if !slices.ContainsFunc(all, func(c Change) bool { return c.New == nil }) {
		return
	}
	for n, c := range all {
		all[n].Conflict = c.Conflict && c.Old != nil
	}
}

// Close unlocks the folder.
func (k *Keeper) Close() {
	k.content.Close()
	k.dir.Close()
}

// writeJSON replaces a file in one step, and returns once it is on the disk.
func writeJSON(dir tree, name string, value any, create func(string) (*os.File, error)) error {
	temporary := name + ".new"
	if err := unix.Unlinkat(int(dir), temporary, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s: %w", temporary, err)
	}
	file, err := create(temporary)
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(file).Encode(value), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := unix.Renameat(int(dir), temporary, int(dir), name); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return dir.sync(".")
}
