// Package descriptor names and closes this process's open files.
package descriptor

import (
	"os"
	"strconv"
)

// Path leads to the file behind one of this process's descriptors, for as long as that is open.
func Path[Number ~int | ~uintptr](fd Number) string { return "/proc/self/fd/" + strconv.Itoa(int(fd)) }

// CloseAll skips nil files.
func CloseAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
