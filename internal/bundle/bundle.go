// Package bundle reads a package's files, writes them out again, and gives the
// digest that names them.
package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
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

// File is one entry. A link's Data is its target, which is never followed.
type File struct {
	Path string
	Kind Kind
	Data []byte
}

// Walk shows visit everything below root, in the order of a digest. The data is
// visit's only until it returns.
func Walk(root *os.Root, visit func(File)) error {
	w := walker{visit: visit, left: MaxSize}
	return w.folder(root, "")
}

type walker struct {
	visit  func(File)
	left   int64
	buffer []byte
}

func (w *walker) folder(root *os.Root, dir string) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file := File{Path: path.Join(dir, entry.Name()), Kind: Folder}
		if !entry.IsDir() {
			err = w.read(root, entry, &file)
		}
		if err == nil && !utf8.ValidString(file.Path) {
			err = syscall.EILSEQ
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file.Path, err)
		}
		if w.visit(file); entry.IsDir() {
			if err := w.descend(root, entry.Name(), file.Path); err != nil {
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

func (w *walker) read(root *os.Root, entry fs.DirEntry, file *File) error {
	if entry.Type() == fs.ModeSymlink {
		target, err := root.Readlink(entry.Name())
		file.Kind, file.Data = Link, []byte(target)
		return err
	}
	if !entry.Type().IsRegular() {
		return errors.New("a package can hold only files, folders and links")
	}
	opened, err := root.OpenFile(entry.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err != nil {
		return err
	}
	if w.left -= info.Size(); w.left < 0 {
		return fmt.Errorf("the files are over %d MiB together", MaxSize>>20)
	}
	if file.Kind = Plain; info.Mode()&0o100 != 0 {
		file.Kind = Program
	}
	w.buffer = slices.Grow(w.buffer[:0], int(info.Size()))
	file.Data = w.buffer[:info.Size()]
	_, err = io.ReadFull(opened, file.Data)
	return err
}

// Digest accumulates a package's digest: SHA-256 over one record for the
// manifest and one for each file, each "KIND PATHLENGTH DATALENGTH\nPATHDATA".
type Digest struct{ records hash.Hash }

// NewDigest begins with the manifest, byte for byte.
func NewDigest(manifest []byte) *Digest {
	d := &Digest{sha256.New()}
	d.Add(File{Kind: "manifest", Data: manifest})
	return d
}

// Add takes the files in Walk's order.
func (d *Digest) Add(file File) {
	fmt.Fprintf(d.records, "%s %d %d\n%s", file.Kind, len(file.Path), len(file.Data), file.Path)
	_, _ = d.records.Write(file.Data) // a hash takes everything
}

func (d *Digest) String() string { return "sha256:" + hex.EncodeToString(d.records.Sum(nil)) }

// Matches reports whether dir holds exactly the files that digest names.
func Matches(dir string, manifest []byte, digest string) bool {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	found := NewDigest(manifest)
	return Walk(root, found.Add) == nil && found.String() == digest
}

// Write creates file below root, for every user to read.
func Write(root *os.Root, file File) (err error) {
	mode := os.FileMode(0o755)
	switch file.Kind {
	case Link:
		return root.Symlink(string(file.Data), file.Path)
	case Folder:
		err = root.Mkdir(file.Path, mode)
	case Plain:
		mode = 0o644
		fallthrough
	default:
		err = root.WriteFile(file.Path, file.Data, mode)
	}
	if err != nil {
		return err
	}
	return root.Chmod(file.Path, mode) // whatever the umask
}
