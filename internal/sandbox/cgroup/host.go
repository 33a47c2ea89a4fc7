package cgroup

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// host is all that planning may read about the machine. Tests fake it.
type host struct {
	files    fs.FS // rooted at /
	writable func(path string) error
	user     int
	// unread, if set, receives the error of a file that exists but could not be read.
	unread *error
}

// read returns a file's trimmed text, or "" if it cannot be read: a controller
// that is off has no files.
func (h host) read(dir, file string) string {
	data, err := fs.ReadFile(h.files, path.Join(dir, file)[1:])
	if err != nil && !errors.Is(err, fs.ErrNotExist) && h.unread != nil {
		*h.unread = err
	}
	return strings.TrimSpace(string(data))
}

// number reads a limit or counter. It reports false for "max", -1 and a missing file.
func (h host) number(dir, file string) (int64, bool) {
	n, err := strconv.ParseInt(h.read(dir, file), 10, 64)
	return n, err == nil && n >= 0
}

// position is the caller's place in one hierarchy.
type position struct {
	mount, dir string
	// root is the cgroup at mount, as /proc/self/cgroup would name it.
	root string
	v2   bool
}

// levels lists the caller's cgroup and then its visible ancestors.
func (p position) levels() []string {
	levels := []string{p.dir}
	for dir := p.dir; dir != p.mount; {
		dir = path.Dir(dir)
		levels = append(levels, dir)
	}
	return levels
}

func (h host) mounts() ([]*mountinfo.Info, error) {
	return mountinfo.GetMountsFromReader(strings.NewReader(h.read("/proc/self", "mountinfo")),
		mountinfo.FSTypeFilter("cgroup", "cgroup2"))
}

// locate finds the caller in the hierarchy that has the controller: the v1 one
// that it is bound to, else the unified one.
func locate(membership string, mounts []*mountinfo.Info, controller string) (position, bool) {
	listed := func(list string) bool { return slices.Contains(strings.Split(list, ","), controller) }
	var own string
	v2 := true
	for line := range strings.SplitSeq(membership, "\n") {
		switch fields := strings.SplitN(line, ":", 3); {
		case len(fields) < 3:
		case listed(fields[1]):
			own, v2 = fields[2], false
		case fields[1] == "" && v2:
			own = fields[2]
		}
	}
	// A path with ".." lies outside the caller's cgroup namespace.
	if own == "" || strings.Contains(own+"/", "/../") {
		return position{}, false
	}
	// Later mounts cover earlier ones.
	for _, m := range slices.Backward(mounts) {
		if v2 != (m.FSType == "cgroup2") || !v2 && !listed(m.VFSOptions) {
			continue
		}
		// A container's mount may show only a subtree.
		if rest, ok := strings.CutPrefix(own+"/", strings.TrimSuffix(m.Root, "/")+"/"); ok {
			return position{mount: m.Mountpoint, dir: path.Join(m.Mountpoint, rest), root: m.Root, v2: v2}, true
		}
	}
	return position{}, false
}
