package layer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// holeSize is the unit in which a sparse file's zeros are left unwritten.
const holeSize = 4096

func (u *unpacker) makeFile(name string, header *tar.Header) (err error) {
	var fd int
	err = u.replace(name, func() (err error) {
		fd, err = unix.Openat(u.current.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, unix.Close(fd)) }()
	if err := u.fill(fd, header); err != nil {
		return err
	}
	return unix.Fchmod(fd, fileMode(header))
}

// fill copies the entry's content, with one write for each buffer.
func (u *unpacker) fill(fd int, header *tar.Header) error {
	write := writeAt
	if isSparse(header) {
		write = writeSparse
		if err := unix.Ftruncate(fd, header.Size); err != nil {
			return err
		}
	}
	end := u.budget.bytes + header.Size
	for offset := int64(0); offset < header.Size; {
		chunk := u.buffer[:min(int64(len(u.buffer)), header.Size-offset)]
		if _, err := io.ReadFull(u.archive, chunk); err != nil {
			return err
		}
		if err := write(fd, chunk, offset); err != nil {
			return err
		}
		offset += int64(len(chunk))
	}
	u.budget.bytes = end // the meter does not see holes
	return nil
}

func isSparse(header *tar.Header) bool {
	return header.Typeflag == tar.TypeGNUSparse || header.PAXRecords["GNU.sparse.major"] != "" || header.PAXRecords["GNU.sparse.map"] != ""
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// writeSparse writes the blocks that are not all zeros. archive/tar does not say where the holes are.
func writeSparse(fd int, data []byte, offset int64) error {
	start := 0 // of what is still to be written
	for at := 0; at < len(data); at += holeSize {
		block := data[at:min(at+holeSize, len(data))]
		if bytes.Count(block, []byte{0}) < len(block) {
			continue
		}
		if err := writeAt(fd, data[start:at], offset+int64(start)); err != nil {
			return err
		}
		start = at + len(block)
	}
	return writeAt(fd, data[start:], offset+int64(start))
}
