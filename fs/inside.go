package fs

// This file looks paths up as the command will, in a sandbox that has a Root.

import (
	"errors"
	iofs "io/fs"
	"path"
	"strings"
	"time"

	"github.com/postern/postern/internal/text/pathname"
)

// isKernels reports whether a path is in one of the folders that never come from a Root.
func isKernels(name string) bool {
	return pathname.Within(name, "/dev") || pathname.Within(name, "/proc") || pathname.Within(name, "/sys")
}

// inRoot reports whether no mount covers a path.
func (t tree) inRoot(name string) bool {
	step := t.over(name)
	for step.InRoot || step.Kind == Link {
		step = t.over(path.Dir(step.Path))
	}
	return step.Kind == "" && !isKernels(name)
}

// inside is the root with the steps on top, for [resolve]. Only the last part of a name may be a link.
type inside struct {
	tree tree
	root iofs.FS
	// host is nil if the host's folders are to look empty, so that no link in them is followed.
	host iofs.FS
}

// locate returns what has the file, and its name there.
func (v inside) locate(name string) (iofs.FS, string, error) {
	if source, ok := v.tree.source("/" + name); ok && v.host != nil {
		return v.host, source[1:], nil
	} else if v.tree.inRoot("/" + name) {
		return v.root, name, nil
	}
	return nil, "", iofs.ErrNotExist
}

func (v inside) Open(name string) (iofs.File, error) {
	files, name, err := v.locate(name)
	if err != nil {
		return nil, err
	}
	return files.Open(name)
}

func (v inside) ReadLink(name string) (string, error) {
	if step := v.tree["/"+name]; step.Kind == Link {
		return step.Source, nil
	}
	files, name, err := v.locate(name)
	if err != nil {
		return "", err
	}
	return iofs.ReadLink(files, name)
}

func (v inside) Lstat(name string) (info iofs.FileInfo, _ error) {
	switch step := v.tree["/"+name]; {
	case step.Kind == Link:
		return planned(iofs.ModeSymlink), nil
	case step.InRoot:
		return planned(iofs.ModeDir), nil
	}
	files, there, err := v.locate(name)
	if err == nil {
		info, err = iofs.Lstat(files, there)
	}
	if errors.Is(err, iofs.ErrNotExist) {
		for at := range v.tree {
			if pathname.Within(at, "/"+name) {
				return planned(iofs.ModeDir), nil
			}
		}
	}
	return info, err
}

// planned describes something that does not exist yet.
type planned iofs.FileMode

func (planned) Name() string          { return "" }
func (planned) Size() int64           { return 0 }
func (p planned) Mode() iofs.FileMode { return iofs.FileMode(p) | 0o755 }
func (planned) ModTime() time.Time    { return time.Time{} }
func (p planned) IsDir() bool         { return p.Mode().IsDir() }
func (planned) Sys() any              { return nil }

// InRoot reports whether a path without links lies in the request's Root, and in no mount.
func (l *Layout) InRoot(name string) bool { return l.root != nil && l.tree.inRoot(name) }

// Resolve follows the links of a path inside a sandbox that has a Root. The result
// is "" if the path leads nowhere, and otherwise where the file is or would be made.
// A path that ends in a slash cannot lead to a file.
func (l *Layout) Resolve(name string) (resolvedName string, exists bool) {
	if !strings.HasPrefix(name, "/") {
		name = l.Workdir + "/" + name
	}
	r, err := resolve(inside{l.tree, l.root, l.host}, name)
	if err != nil || !r.IsDir && strings.HasSuffix(name, "/") {
		return "", false
	}
	return r.Real, !r.Missing
}
