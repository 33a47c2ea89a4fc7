package runner

import (
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/policy"
)

// viewLimits returns what the command finds in /sys/fs/cgroup, unless the policy shows or hides the host's.
func (r *run) viewLimits() cgroup.View {
	overlaps := func(name string) bool {
		view := cgroup.ViewDir + "/"
		return strings.HasPrefix(view, name+"/") || strings.HasPrefix(name, view)
	}
	if slices.ContainsFunc(r.layout.Steps, func(step fs.Step) bool { return overlaps(step.Path) }) ||
		slices.ContainsFunc(r.Policy.Filesystem.Hide, func(hidden policy.Path) bool { return overlaps(hidden.Name) }) {
		return cgroup.View{}
	}
	return r.cgroup.View()
}

// showLimits puts the view's steps last, so that the layout's keep their numbers.
func showLimits(root *rootfs.Spec, view cgroup.View) {
	if len(view.Steps) == 0 {
		return
	}
	root.Steps = slices.Concat(root.Steps, view.Steps)
	maps.Copy(view.Files, root.Files)
	maps.Copy(view.NewFiles, root.NewFiles)
	root.Files, root.NewFiles = view.Files, view.NewFiles
	for _, step := range view.Steps {
		if step.Kind == fs.Hidden {
			root.Listable = append(root.Listable, step.Path)
		}
	}
}
