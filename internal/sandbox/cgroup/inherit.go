package cgroup

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// sharedSuffix ends the name of a cgroup that holds the cgroups of several runs.
const sharedSuffix = ".shared"

func isShared(dir string) bool { return strings.HasSuffix(dir, sharedSuffix) }

// copiesOf plans, nested under parent and outermost first, a copy of each of the
// v2 cgroups that the command leaves and that has limits. So asking for one limit
// lifts no other. All runs from one cgroup share its copy, which bounds their sum.
//
// left is in the order of [position.levels].
func (h host) copiesOf(left []string, parent string) (copies []folder) {
	var enable []string
	for _, controller := range strings.Fields(h.read(parent, "cgroup.subtree_control")) {
		enable = append(enable, "+"+controller)
	}
	for _, dir := range slices.Backward(left) {
		settings := h.limitsOf(dir)
		if len(settings) == 0 {
			continue
		}
		settings = append(settings, setting{file: "cgroup.subtree_control", value: strings.Join(enable, " ")})
		// With the settings in the name, a changed limit gets a new copy, and no run
		// changes another's. With the user in it, a run may always write to its copy.
		sum := sha256.Sum256(fmt.Append(nil, h.user, dir, settings))
		parent = path.Join(parent, fmt.Sprintf("%s%x%s", prefix, sum[:8], sharedSuffix))
		copies = append(copies, folder{parent, true, settings})
	}
	return copies
}

// limitsOf returns the limits that are set on a v2 cgroup. Every controller but
// cpuset keeps them in files named *.max and *.high, which take one line a write.
func (h host) limitsOf(dir string) (settings []setting) {
	files, err := fs.ReadDir(h.files, dir[1:])
	if err != nil {
		*h.unread = err
	}
	for _, file := range files {
		name := file.Name()
		isLimit := path.Ext(name) == ".max" || path.Ext(name) == ".high" || name == "cpuset.cpus" || name == "cpuset.mems"
		if !isLimit || file.IsDir() {
			continue
		}
		for line := range strings.Lines(h.read(dir, name)) {
			if !isUnlimited(line) {
				settings = append(settings, setting{file: name, value: strings.TrimSpace(line)})
			}
		}
	}
	return settings
}

// isUnlimited knows the forms "max", "max PERIOD", "KEY max" and "KEY a=max b=max".
func isUnlimited(line string) bool {
	first, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	isSet := func(value string) bool { return !strings.HasSuffix(value, "max") }
	return first == "max" || rest != "" && !slices.ContainsFunc(strings.Fields(rest), isSet)
}
