// Package image keeps container images unpacked, for runs to use as their root.
//
// A cache is one private folder, whose name has the version of its format:
//
//	images/ID/root         the files of one digest, on one architecture
//	images/ID/image.json   its configuration and size
//	work/ID                the same, while it is being unpacked or deleted
//	names/KEY              which digest one user's name stands for; its time is that of the last use
//	locks                  empty; see lock.go
//
// An image appears and disappears by one rename, so whatever is in images is complete.
package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

// Variable names the environment variable that has the cache's folder.
const Variable = "POSTERN_IMAGES"

// format is the only name that postern uses in the cache's folder. Another format gets another name.
const format = "postern-images-v1"

// DefaultDir returns the cache's folder when Variable is not set.
func DefaultDir(caller account.Caller) string { return filepath.Join(caller.StateDir(), "images") }

// Cache is a cache, as one caller uses it. It is opened with this process's own access.
type Cache struct {
	// Dir is absolute, and need not exist.
	Dir    string
	Caller account.Caller
}

// Create makes the cache's folder, if it is missing.
func (c Cache) Create() error {
	// Under sudo, folders such as ~/.cache must stay the caller's. If the caller cannot make them, root does.
	_ = c.Caller.Do(func() error { return os.MkdirAll(filepath.Dir(c.Dir), 0o700) })
	return os.MkdirAll(c.Dir, 0o700)
}

// folder is an open cache. All access goes through its descriptor, because under
// sudo the caller may be able to replace a folder above it.
type folder struct {
	*os.Root
	// path has no links.
	path  string
	locks *os.File
}

// open returns fs.ErrNotExist for a cache that is missing, unless it is to create it.
func (c Cache) open(create bool) (*folder, error) {
	name := c.Dir + "/" + format
	if create {
		if err := c.Create(); err != nil {
			return nil, err
		}
		if err := os.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	dir, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := checkPrivate(dir); err != nil {
		return nil, err
	}
	f, opened := &folder{}, descriptor.Path(dir.Fd())
	if f.path, err = os.Readlink(opened); err != nil {
		return nil, err
	}
	if f.Root, err = os.OpenRoot(opened); err != nil {
		return nil, err
	}
	if f.locks, err = f.OpenFile("locks", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// checkPrivate refuses a folder in which another user could read an image, or could have put one.
func checkPrivate(dir *os.File) error {
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&0o077 != 0 {
		return fmt.Errorf("%s must belong to user %d, and have mode 0700", dir.Name(), os.Geteuid())
	}
	return nil
}

// release drops all locks, and closes the cache.
func (f *folder) release() {
	f.unlock(everyLock)
	f.locks.Close()
	f.Close()
}

// explain gives an error of the cache's own its remedy.
func (c Cache) explain(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return policy.Problem{
			Code: code.HostUnsupported, Message: fmt.Sprintf("the image cache %s has no room for the image", c.Dir),
			Hint: "free some space, as with `postern image prune`, or set " + Variable + " to a folder on another file system",
		}
	}
	if _, explained := errors.AsType[policy.Problem](err); explained || err == nil {
		return err
	}
	return policy.Problem{
		Code: code.HostUnsupported, Message: fmt.Sprintf("the image cache %s cannot be used: %v", c.Dir, err),
		Hint: "set " + Variable + " to a folder that only this user uses",
	}
}

// errDamaged is for a record that postern cannot have written.
var errDamaged = errors.New("a record is damaged")

func (f *folder) readJSON(name string, value any) error {
	data, err := f.ReadFile(name)
	if err == nil && json.Unmarshal(data, value) != nil {
		return errDamaged
	}
	return err
}

// isAbsent reports whether err means that there is no usable record, so that a pull would mend it.
func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) }

func (f *folder) writeJSON(name string, value any) error {
	file, err := f.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = json.NewEncoder(file).Encode(value); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// move renames, and returns once that would survive a power cut.
func (f *folder) move(from, to string) error {
	if err := f.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(f.sync(filepath.Dir(from), unix.Fsync), f.sync(filepath.Dir(to), unix.Fsync))
}

func (f *folder) sync(name string, call func(fd int) error) error {
	dir, err := f.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("sync", call(int(dir.Fd())))
}

// list returns the names in a folder, which may be missing.
func (f *folder) list(dir string) ([]string, error) {
	opened, err := f.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer opened.Close()
	return opened.Readdirnames(0)
}
