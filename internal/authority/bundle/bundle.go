// Package bundle reads a package's files, writes them out again, and gives the
// digest that names them. It holds no file in memory.
package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"unicode/utf8"
)

// MaxSize bounds a package's files together.
const MaxSize = 512 << 20

// Kind is all that is kept of a file's mode.
type Kind string

// The kinds.
const (
	Folder  Kind = "folder"
	Plain   Kind = "file"
	Program Kind = "program"
	Link    Kind = "link"
)

// File is one entry, whose data has Size bytes. A link's data is its target,
// which is never followed.
type File struct {
	Path string
	Kind Kind
	Size int64
}

// unfitError says why a folder cannot be a package's, as opposed to why it cannot be read.
type unfitError string

func (e unfitError) Error() string { return string(e) }

// Walk calls visit for everything below root, in the order of a digest. The data can
// be read only until visit returns.
func Walk(root *os.Root, visit func(File, io.Reader) error) error {
	w := walker{visit: visit, left: MaxSize}
	return w.folder(root, "")
}

type walker struct {
	visit func(File, io.Reader) error
	left  int64
}

func (w *walker) folder(root *os.Root, dir string) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if err := w.entry(root, entry, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if entry.IsDir() {
			if err := w.descend(root, entry.Name(), name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) descend(root *os.Root, name, dir string) error {
	inner, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer inner.Close()
	return w.folder(inner, dir)
}

func (w *walker) entry(root *os.Root, entry fs.DirEntry, name string) error {
	switch {
	case !utf8.ValidString(name):
		return unfitError("a name in a package must be UTF-8")
	case entry.IsDir():
		return w.visit(File{name, Folder, 0}, strings.NewReader(""))
	case entry.Type() == fs.ModeSymlink:
		target, err := root.Readlink(entry.Name())
		if err != nil {
			return err
		}
		return w.visit(File{name, Link, int64(len(target))}, strings.NewReader(target))
	case !entry.Type().IsRegular():
		return unfitError("a package can hold only files, folders and links")
	}
	opened, err := openFile(root, entry.Name())
	if err != nil {
		return err
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err != nil {
		return err
	}
	w.left -= info.Size()
	if w.left < 0 {
		return unfitError(fmt.Sprintf("the files are over %d MiB together", MaxSize>>20))
	}
	file := File{name, Plain, info.Size()}
	if info.Mode()&0o100 != 0 {
		file.Kind = Program
	}
	return w.visit(file, opened)
}

// openFile does not wait if the file has just been replaced by a FIFO.
func openFile(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// Open returns the data of an entry that Walk has visited, as it is now.
func Open(root *os.Root, file File) (io.ReadCloser, error) {
	switch file.Kind {
	case Folder:
		return io.NopCloser(strings.NewReader("")), nil
	case Link:
		target, err := root.Readlink(file.Path)
		return io.NopCloser(strings.NewReader(target)), err
	}
	return openFile(root, file.Path)
}

// Write creates file below root, for every user to read.
func Write(root *os.Root, file File, data io.Reader) (err error) {
	mode := os.FileMode(0o755)
	switch file.Kind {
	case Link:
		target, err := io.ReadAll(data)
		if err != nil {
			return err
		}
		return root.Symlink(string(target), file.Path)
	case Folder:
		err = root.Mkdir(file.Path, mode)
	case Plain:
		mode = 0o644
		fallthrough
	default:
		err = writeFile(root, file.Path, data)
	}
	if err != nil {
		return err
	}
	return root.Chmod(file.Path, mode) // whatever the umask
}

func writeFile(root *os.Root, name string, data io.Reader) error {
	created, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(created, data)
	return errors.Join(err, created.Close())
}
