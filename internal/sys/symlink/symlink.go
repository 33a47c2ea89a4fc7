// Package symlink follows a path through its symbolic links, and says which it passed.
package symlink

import (
	"errors"
	iofs "io/fs"
	"path"
	"strings"
	"syscall"
)

// Max is the kernel's own limit on the links in one path.
const Max = 40

// Link is a symbolic link that a path passes through. No folder in At is a link.
type Link struct{ At, Target string }

// Path is where a name leads.
type Path struct {
	Real  string // no part of it is a link
	Links []Link
	// IsDir is also set for what is missing.
	IsDir, Missing bool
	// Private is set if a folder on the way, or Real itself, is closed to other users.
	Private bool
}

// Follow looks name up from the top of root, one step at a time, because the steps matter: a link on the way
// has to exist in the sandbox too, and an earlier run may have made it. After an error, the Path says how far it got.
func Follow(root iofs.FS, name string) (Path, error) {
	r := Path{Real: "/", IsDir: true}
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." {
			continue
		}
		if r.Missing && part == ".." {
			return r, syscall.ENOENT
		}
		next := path.Join(r.Real, part)
		if r.Missing || next == "/" {
			r.Real = next
			continue
		}
		info, err := iofs.Lstat(root, next[1:])
		switch {
		case errors.Is(err, iofs.ErrNotExist):
			r.Real, r.Missing, r.IsDir = next, true, true
		case err != nil:
			return r, err
		case info.Mode()&iofs.ModeSymlink == 0:
			r.Real, r.IsDir = next, info.IsDir()
			r.Private = r.Private || r.IsDir && info.Mode()&0o001 == 0
		case len(r.Links) == Max:
			return r, syscall.ELOOP
		default:
			target, err := iofs.ReadLink(root, next[1:])
			if err != nil {
				return r, err
			}
			r.Links = append(r.Links, Link{next, target})
			rest = target + "/" + rest
			if path.IsAbs(target) {
				r.Real = "/"
			}
		}
	}
	return r, nil
}
