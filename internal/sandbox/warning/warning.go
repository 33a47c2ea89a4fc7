// Package warning finds where a sandbox's files would mislead: work that is
// dropped, a name that means another program, paths that git takes for deleted.
// It only reads. An earlier run may have written what it reads, so every read is bounded.
package warning

import (
	"fmt"
	"io"
	iofs "io/fs"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// Host is the host's root, as the invoking user sees it.
type Host interface {
	iofs.StatFS
	iofs.ReadLinkFS
	// EvalSymlinks takes and returns an absolute path.
	EvalSymlinks(name string) (string, error)
}

// Sandbox describes one run. Its paths are absolute.
type Sandbox struct {
	Host Host
	// Root has the files of an image or a rootfs, or is nil.
	Root iofs.FS
	// RootsWorkdir says that the image chooses the default working folder.
	RootsWorkdir bool
	Layout       *fs.Layout
	Policy       *policy.Policy
	// Dir and Home are the caller's working and home folders.
	Dir, Home string
	// Installation says that the caller can add no flag, and may not learn the host's paths.
	Installation bool
}

const (
	// maxFolders bounds the folders that one check reads, and maxEntries what it reads of each.
	maxFolders, maxEntries = 64, 1000
	// maxListed is how many paths a message names.
	maxListed = 3
)

func problem(code, hint, format string, args ...any) policy.Problem {
	return policy.Problem{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint}
}

// list names the first few paths, and counts the rest.
func list(paths []string) string {
	var words []string
	for _, name := range paths[:min(len(paths), maxListed)] {
		words = append(words, printable.Word(name))
	}
	if len(paths) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(paths)-maxListed)
	}
	return strings.Join(words, ", ")
}

// flags repeats a flag for each path.
func flags(flag string, paths ...string) string {
	var words []string
	for _, name := range paths {
		words = append(words, flag, printable.Word(name))
	}
	return strings.Join(words, " ")
}

func appendNew(all []string, one string) []string {
	if slices.Contains(all, one) {
		return all
	}
	return append(all, one)
}

// tooWide reports whether a folder holds so much of the caller's that no hint should name it.
func (s Sandbox) tooWide(dir string) bool {
	return pathname.Within(s.Home, dir) || pathname.Within(s.Layout.Home, dir) || dir == path.Join(s.Home, ".local") ||
		toolchain.HoldsCredentials(s.Home, dir)
}

// real returns name without links, or as it is if it cannot be resolved.
func (s Sandbox) real(name string) string {
	if resolved, err := s.Host.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}

// over returns the step that decides about a path inside. Its Kind is empty if there is none.
func (s Sandbox) over(inside string) fs.Step {
	for _, step := range slices.Backward(s.Layout.Steps) {
		if pathname.Within(inside, step.Path) {
			return step
		}
	}
	return fs.Step{}
}

// isNamed reports whether the policy names a step's path itself, and not through a toolchain.
func (s Sandbox) isNamed(step fs.Step) bool {
	files := s.Policy.Filesystem
	return (step.Kind == fs.Named || step.Kind == fs.Overlay) &&
		slices.ContainsFunc(slices.Concat(files.Write, files.Overlay, files.Read), func(p policy.Path) bool { return p.At == step.At })
}

// mode is that of the host's file, or ModeIrregular if there is none.
func (s Sandbox) mode(name string) iofs.FileMode {
	info, err := s.Host.Stat(strings.TrimPrefix(name, "/"))
	if err != nil {
		return iofs.ModeIrregular
	}
	return info.Mode()
}

// open opens a regular file of the host. Opening anything else could block or have effects.
func (s Sandbox) open(name string) (iofs.File, error) {
	if !s.mode(name).IsRegular() {
		return nil, iofs.ErrInvalid
	}
	return s.Host.Open(name[1:])
}

// firstLine is empty if the host's file cannot be read.
func (s Sandbox) firstLine(name string) string {
	file, err := s.open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 4096))
	line, _, _ := strings.Cut(string(start), "\n")
	return strings.TrimSuffix(line, "\r")
}

// entries returns up to maxEntries of a folder's, sorted. It returns none if they cannot be read.
func entries(fsys iofs.FS, name string) []iofs.DirEntry {
	file, err := fsys.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	dir, ok := file.(iofs.ReadDirFile)
	if !ok {
		return nil
	}
	found, _ := dir.ReadDir(maxEntries)
	slices.SortFunc(found, func(a, b iofs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return found
}
