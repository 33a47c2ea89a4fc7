// Package descriptor has small operations on this process's open files.
package descriptor

import (
	"fmt"
	"os"
	"strconv"
	"time"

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

// CheckPolled fails if Go's poller has refused one of these non-blocking files, as it does at the
// user's limit of epoll watches. [os.NewFile] does not report that, and nothing could wait for the file.
func CheckPolled(files ...*os.File) error {
	for _, file := range files {
		if err := file.SetDeadline(time.Time{}); err != nil {
			return fmt.Errorf("add it to epoll (see the sysctl fs.epoll.max_user_watches): %w", err)
		}
	}
	return nil
}
