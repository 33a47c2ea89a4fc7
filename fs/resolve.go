package fs

import (
	"errors"
	iofs "io/fs"
	"path"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit for one path.
const maxLinks = 40

// link is a symbolic link that a path passes through. No part of at is a link.
type link struct{ at, target string }

// resolved is where a path leads on the host.
type resolved struct {
	real    string // no part of it is a link
	links   []link
	dir     bool
	missing bool
	// private is set if a folder on the way, or real itself, is closed to other users.
	private bool
}

// resolve follows name one step at a time, because the steps matter: a link on
// the way has to exist in the sandbox too, and an earlier run may have made it.
func resolve(host iofs.FS, name string) (resolved, error) {
	r := resolved{real: "/", dir: true}
	for rest := name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		if part == "" || part == "." {
			continue
		}
		if r.missing && part == ".." {
			return r, syscall.ENOENT
		}
		next := path.Join(r.real, part)
		if r.missing || next == "/" {
			r.real = next
			continue
		}
		info, err := iofs.Lstat(host, next[1:])
		switch {
		case errors.Is(err, iofs.ErrNotExist):
			r.real, r.missing, r.dir = next, true, true
		case err != nil:
			return r, cause(err)
		case info.Mode()&iofs.ModeSymlink == 0:
			r.real, r.dir = next, info.IsDir()
			r.private = r.private || r.dir && info.Mode()&0o001 == 0
		case len(r.links) == maxLinks:
			return r, syscall.ELOOP
		default:
			target, err := iofs.ReadLink(host, next[1:])
			if err != nil {
				return r, cause(err)
			}
			r.links = append(r.links, link{next, target})
			rest = target + "/" + rest
			if path.IsAbs(target) {
				r.real = "/"
			}
		}
	}
	return r, nil
}

// cause drops the path from err, as the caller names it better.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*iofs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
