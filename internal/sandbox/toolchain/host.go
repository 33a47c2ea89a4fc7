package toolchain

import (
	"io"
	iofs "io/fs"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/sys/symlink"
	"github.com/postern/postern/internal/text/pathname"
)

// maxFileSize bounds what is read of a settings file.
const maxFileSize = 1 << 20

// host reads the host's root by absolute paths. What cannot be read counts as missing.
type host struct{ root iofs.FS }

// resolve returns name without links, or "" if it does not exist, and the links on the way.
func (h host) resolve(name string) (resolved string, links []symlink.Link) {
	found, err := symlink.Follow(h.root, name)
	if err != nil || found.Missing || !path.IsAbs(name) {
		return "", nil
	}
	return found.Real, found.Links
}

func (h host) real(name string) string {
	resolved, _ := h.resolve(name)
	return resolved
}

// mode is that of what name leads to, or ModeIrregular if there is nothing.
func (h host) mode(name string) iofs.FileMode {
	if resolved := h.real(name); len(resolved) > 1 {
		if info, err := iofs.Lstat(h.root, resolved[1:]); err == nil {
			return info.Mode()
		}
	}
	return iofs.ModeIrregular
}

func (h host) isDir(name string) bool  { return h.mode(name).IsDir() }
func (h host) isFile(name string) bool { return h.mode(name).IsRegular() }

func (h host) isProgram(name string) bool {
	mode := h.mode(name)
	return mode.IsRegular() && mode&0o111 != 0
}

// read returns a regular file's text, with no byte order mark and with Unix line ends.
// Opening anything else could block.
func (h host) read(name string) string {
	if !h.isFile(name) {
		return ""
	}
	file, err := h.root.Open(h.real(name)[1:])
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxFileSize))
	return strings.ReplaceAll(strings.TrimPrefix(string(data), "\ufeff"), "\r\n", "\n")
}

// list returns the paths in dir whose last part matches pattern, sorted.
func (h host) list(dir, pattern string) (names []string) {
	if !h.isDir(dir) {
		return nil
	}
	entries, _ := iofs.ReadDir(h.root, h.real(dir)[1:])
	for _, entry := range entries {
		if matches, _ := path.Match(pattern, entry.Name()); matches {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names
}

// within reports whether name is one of dirs or lies below one. All are clean.
func within(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return dir != "" && pathname.Within(name, dir) })
}
