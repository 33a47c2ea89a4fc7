package warning

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/policy"
)

// Renames explains the two ways in which mounts make rename(2) fail. The kernel
// keeps no record of either, so it looks for the errno's name or text in the end
// of a failed command's output.
func (s Sandbox) Renames(output string) (warnings []policy.Problem) {
	output = strings.ToLower(output)
	says := func(texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(output, text) })
	}
	crossed, busy, readOnly := says("cross-device", "exdev"), says("resource busy", "ebusy"), says("read-only file system", "erofs")
	if s.Installation || !crossed && !busy && !readOnly {
		return nil
	}
	var folders, overlays []string
	for _, step := range s.Layout.Steps {
		if !step.Writable || !s.isNamed(step) {
			continue
		}
		// A program saves by writing a temporary file beside the old one, or in /tmp, and renaming it.
		noRoomBeside := readOnly && !s.over(path.Dir(step.Path)).Writable
		switch mode := s.mode(step.Source); {
		case step.Kind == fs.Overlay:
			overlays = append(overlays, step.Path)
		case mode.IsDir():
			folders = append(folders, step.Path)
		case mode.IsRegular() && (busy || noRoomBeside || crossed && says(strings.ToLower(path.Base(step.Path)))):
			warnings = append(warnings, s.singleFile(step))
		}
	}
	if crossed && s.hasRoot() {
		warnings = append(warnings, problem(code.HostUnsupported, "copy instead, as mv does, or run postern with sudo as a user other than root",
			"the root is an overlay, and the kernel may refuse to rename the folders that it had at the start (EXDEV)"))
	}
	if crossed && len(folders) > 0 {
		warnings = append(warnings, s.acrossMounts(folders))
	}
	if crossed && len(overlays) > 0 {
		warnings = append(warnings, problem(code.HostUnsupported, "copy instead, as mv does, or use --write in place of --overlay",
			"the kernel renames nothing into or out of an overlay, and may refuse to rename the host's folders in it (EXDEV): %s",
			list(overlays)))
	}
	return warnings
}

func (s Sandbox) singleFile(step fs.Step) policy.Problem {
	hint := "name its folder in place of the file: " + flags("--write", path.Dir(step.Source))
	if s.tooWide(path.Dir(step.Source)) || step.Source != step.Path {
		hint = "move it to a folder of its own, and name that in its place, with --write or --mount"
	}
	return problem(code.HostUnsupported, hint,
		"%s is a mount of its own, so it can be written in place, but not replaced or removed (EBUSY), as sed -i and many editors do",
		list([]string{step.Path}))
}

func (s Sandbox) acrossMounts(folders []string) policy.Problem {
	hint := "to make temporary files on the same mount: " + flags("--env", "TMPDIR="+folders[0])
	if len(folders) > 1 {
		common := folders[0]
		for slices.ContainsFunc(folders, func(folder string) bool { return !pathname.Within(folder, common) }) {
			common = path.Dir(common)
		}
		flag := flags("--write", common)
		if s.tooWide(common) {
			flag = "use --write"
		}
		hint = "name one folder that holds both ends, in place of the others: " + flag + "; " + hint
	}
	own := "/tmp, home"
	if s.hasRoot() {
		own = "the root"
	}
	return problem(code.HostUnsupported, hint,
		"the kernel cannot rename or link across mounts (EXDEV), and %s and each named path are separate mounts: %s", own, list(folders))
}
