package warning

import (
	"errors"
	iofs "io/fs"
	"path"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// hasRoot reports whether an image or a folder takes the place of the host's system folders.
func (s Sandbox) hasRoot() bool { return s.Root != nil }

// onlyLeads reports whether a folder of the root was made for the sake of what is below it.
func (s Sandbox) onlyLeads(dir string) bool {
	if dir == "/" || !s.Layout.InRoot(dir) {
		return false
	}
	_, err := iofs.Lstat(s.Root, dir[1:])
	return errors.Is(err, iofs.ErrNotExist)
}

// findInRoot returns the path inside that a command's name leads to, or "".
func (p Programs) findInRoot(command string) string {
	names := candidates(command, p.Inside())
	if strings.Contains(command, "/") && !path.IsAbs(command) {
		names = []string{path.Join(p.Layout.Workdir, command)}
	}
	for _, name := range names {
		if _, exists := p.Layout.Resolve(name); exists {
			return name
		}
	}
	return ""
}

// notFoundInRoot names no program of the host, as those are not made for the root.
func (p Programs) notFoundInRoot(command string) policy.Problem {
	switch found := p.findInRoot(command); {
	case found != "":
		return problem(code.PathNotFound, "check its #! line, or which C library it was linked to",
			"%s needs an interpreter or a loader that this root does not have", printable.Word(found))
	case !strings.Contains(command, "/"):
		return problem(code.PathNotFound, "this root has none in "+printable.Word(strings.Join(p.Inside(), ":")),
			"%s: command not found", command)
	case !path.IsAbs(command):
		return problem(code.PathNotFound, "the working folder is "+printable.Word(p.Layout.Workdir), "%s: command not found", command)
	}
	return problem(code.PathNotFound, "neither this root nor a named path has it", "%s: command not found", command)
}
