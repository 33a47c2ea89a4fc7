package service

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// firstRoom is what each of a call's files must have room for before the command starts.
const firstRoom = 4096

// reserve allocates room past the end of a regular file, without changing its size. It
// fails only for lack of room: where nothing can be allocated ahead, the write will tell.
func reserve(file *os.File, size int64) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, info.Size(), size); isDiskFull(err) {
		return err
	}
	return nil
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func isRegular(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
