package bundle

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Seal tells, without reading them, whether a folder's files are as they were when
// they matched a digest. It is a checksum of each entry's inode, size, mode and
// ctime, followed by their paths. The kernel sets the ctime at every change, of a
// folder's names too, and no system call can set it back. A seal stays valid if
// the folder itself is renamed, and ends with a reboot, which may have lost writes.
type Seal []byte

// Holds reports whether dir is unchanged since the seal was made for manifest and digest.
func (s Seal) Holds(dir string, manifest []byte, digest string) bool {
	if len(s) < sha256.Size {
		return false
	}
	sum, _, err := survey(dir, manifest, digest, string(s[sha256.Size:]))
	return err == nil && bytes.Equal(sum, s[:sha256.Size])
}

// newSeal returns nil if an entry's ctime is not before since, which was before any of them was read.
func newSeal(dir string, manifest []byte, digest, paths string, since int64) Seal {
	sum, newest, err := survey(dir, manifest, digest, paths)
	if err != nil || newest >= since {
		return nil
	}
	return append(sum, paths...)
}

// survey returns a seal's checksum, and the latest ctime. Each path ends with a NUL.
func survey(dir string, manifest []byte, digest, paths string) (sum []byte, newest int64, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, 0, err
	}
	root, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, 0, err
	}
	defer root.Close()
	// A rename changes the folder's own ctime, so its names are counted instead.
	top, err := root.Readdirnames(0)
	if err != nil {
		return nil, 0, err
	}
	names := strings.Split(paths, "\x00")
	names[len(names)-1] = "."
	found, err := statAll(int(root.Fd()), names)
	if err != nil {
		return nil, 0, err
	}
	for _, entry := range found {
		newest = max(newest, entry.ctime)
	}
	own := &found[len(found)-1]
	own.size, own.ctime = int64(len(top)), 0

	all := NewDigest(manifest).records
	all.Write(slices.Concat(boot, []byte(digest), []byte(paths)))
	var record []byte
	for _, entry := range found {
		record = record[:0]
		for _, field := range [...]int64{entry.inode, entry.size, entry.mode, entry.ctime} {
			record = binary.LittleEndian.AppendUint64(record, uint64(field))
		}
		all.Write(record)
	}
	return all.Sum(nil), newest, nil
}

type status struct{ inode, size, mode, ctime int64 }

func statAll(root int, names []string) ([]status, error) {
	const leastShare = 256
	workers := min(runtime.GOMAXPROCS(0), 1+len(names)/leastShare)
	found, failures := make([]status, len(names)), make([]error, workers)
	var working sync.WaitGroup
	for w := range workers {
		working.Go(func() {
			var info unix.Stat_t
			for n := w * len(names) / workers; n < (w+1)*len(names)/workers && failures[w] == nil; n++ {
				failures[w] = unix.Fstatat(root, names[n], &info, unix.AT_SYMLINK_NOFOLLOW)
				found[n] = status{int64(info.Ino), info.Size, int64(info.Mode), info.Ctim.Nano()}
			}
		})
	}
	working.Wait()
	return found, errors.Join(failures...)
}

// nextTick returns the time by the clock of dir's file system, once that has moved on.
// Earlier changes then have an earlier ctime, and later ones do not. It does not wait
// for a clock that counts whole seconds, and returns 0 if it cannot read the clock.
func nextTick(dir string) int64 {
	read := func() int64 {
		var info unix.Stat_t
		if unix.UtimesNano(dir, nil) != nil || unix.Stat(dir, &info) != nil {
			return 0
		}
		return info.Ctim.Nano()
	}
	first := read()
	now := first
	for tries := 0; now == first && tries < 20; tries++ {
		time.Sleep(time.Millisecond)
		now = read()
	}
	return now
}
