// Package layer unpacks the layers of a container image into one folder.
//
// A layer is untrusted. Each system call that changes something gets a folder
// that was opened below the root without following a link, and one name in it.
// Owners, extended attributes, devices, and the setuid and setgid bits are
// never applied. Every folder is open to its owner, so os.RemoveAll removes the result.
package layer

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// unpacker holds the state of one layer.
type unpacker struct {
	rootPath string
	root     *folder
	budget   *Budget
	archive  *tar.Reader
	buffer   []byte

	// current is the folder of the last entry, which most entries share with the next.
	current *folder

	// first is set if the root was empty. Everything in it is then this layer's, and added stays empty.
	first   bool
	added   pathSet // what this layer made, which its whiteouts leave alone
	cleared pathSet // the folders that hold nothing of a lower layer any more
	devices pathSet // the devices that were left out, by their paths in the archive
}

// Apply unpacks an uncompressed tar stream into the folder root, over the layers that are there.
// It may leave the end of the stream unread. After an error, root is only good for removing.
//
// Nothing else may write to root meanwhile. An image can have folders that everyone
// may write to, the root among them, so root has to be in a folder that is private.
func Apply(root string, stream io.Reader, budget *Budget) (err error) {
	u := unpacker{
		budget:  budget,
		archive: tar.NewReader(meter{bufio.NewReaderSize(stream, 32<<10), budget}),
		buffer:  make([]byte, 256<<10),
		added:   newPathSet(), cleared: newPathSet(), devices: newPathSet(),
	}
	if u.rootPath, err = filepath.Abs(root); err != nil {
		return err
	}
	u.root = &folder{path: "."}
	if u.root.fd, err = unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open %s: %w", root, err)
	}
	defer unix.Close(u.root.fd)
	defer func() { err = cmp.Or(err, u.leave()) }()
	if err := u.begin(); err != nil {
		return fmt.Errorf("prepare %s: %w", root, err)
	}
	return u.unpack()
}

// begin finds out whether there are lower layers, and gives a new root the mode and time of an implicit folder.
func (u *unpacker) begin() error {
	if err := u.enter("."); err != nil {
		return err
	}
	names, err := u.current.names()
	u.first = len(names) == 0
	if err != nil || u.budget.files > 0 {
		return err
	}
	u.current.mtime = unix.Timespec{}
	return unix.Fchmod(u.current.fd, implicitMode)
}

func (u *unpacker) unpack() error {
	place := func() string { return "the first entry" }
	var last string
	after := func() string { return "the entry after " + quote(last) }
	for {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // cleanPath decides that
			return fmt.Errorf("%s: %w", place(), err)
		}
		if err := u.entry(header); err != nil {
			return fmt.Errorf("entry %s: %w", quote(header.Name), err)
		}
		place, last = after, header.Name
	}
}
