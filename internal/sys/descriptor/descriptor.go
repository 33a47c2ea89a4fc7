// Package descriptor has small operations on this process's open files.
package descriptor

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Path leads to the file behind one of this process's descriptors, for as long as that is open.
func Path[Number ~int | ~uintptr](fd Number) string { return "/proc/self/fd/" + strconv.Itoa(int(fd)) }

// ReadLink returns the target of the link name in the folder fd, or of fd itself if name is empty.
func ReadLink[Number ~int | ~uintptr](fd Number, name string) (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(fd), name, target)
	return string(target[:max(n, 0)]), err
}

// CloseAll skips nil files.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
