package rootfs

import (
	iofs "io/fs"
	"os"
)

// Host is the host's root, for package fs to plan with. os.DirFS would refuse
// names that are not UTF-8.
type Host struct{}

func (Host) Open(name string) (iofs.File, error)      { return os.Open("/" + name) }
func (Host) Lstat(name string) (iofs.FileInfo, error) { return os.Lstat("/" + name) }
func (Host) ReadLink(name string) (string, error)     { return os.Readlink("/" + name) }
