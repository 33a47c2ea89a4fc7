package source

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/descriptor"
)

var errNotRegular = errors.New("not a regular file")

// section is a file, or a part of one. It ends at the size that the file had when it was opened.
type section struct {
	*io.SectionReader
	// file is nil for a part that does not own its file.
	file *os.File
}

func (s section) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// openRegular opens a file with the caller's access. It opens nothing but a
// regular file, as a FIFO would block and a device can act on being opened.
func openRegular(caller account.Caller, name string) (opened section, stat unix.Stat_t, _ error) {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = caller.Home + "/" + rest
	}
	err := caller.Do(func() error {
		// A link in /proc/self would lead to this process's files, which need not be the caller's.
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
		handle, err := unix.Openat2(unix.AT_FDCWD, caller.Path(name), &how)
		if err != nil {
			return err
		}
		defer unix.Close(handle)
		if err := unix.Fstat(handle, &stat); err != nil {
			return err
		}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFREG:
		case unix.S_IFDIR:
			return unix.EISDIR
		default:
			return errNotRegular
		}
		fd, err := unix.Open(descriptor.Path(handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		opened = section{io.NewSectionReader(file, 0, stat.Size), file}
		return nil
	})
	return opened, stat, err
}

// fileProblem explains why a file of an image could not be opened.
func fileProblem(name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return problem(code.ImageNotFound, "", "%s does not exist", name)
	case errors.Is(err, errNotRegular), errors.Is(err, unix.EISDIR), errors.Is(err, unix.ELOOP):
		return invalid("%s is not a regular file", name)
	}
	return problem(code.ImageUnavailable, "", "%s cannot be read: %v", name, err)
}
