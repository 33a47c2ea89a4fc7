package runner

// This file reads and replaces files in a sandbox that has a root of its own.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	iofs "io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/text/pathname"
)

// maxEtcFile bounds a file of /etc that gets an entry.
const maxEtcFile = 16 << 20

// readRootFile reads a regular file of the root, by a path from [fs.Layout.Resolve].
func (r *run) readRootFile(resolved string, limit int64) (data []byte, _ error) {
	if !r.layout.InRoot(resolved) {
		return nil, iofs.ErrNotExist
	}
	file, err := r.root.files.Open(cmp.Or(resolved[1:], "."))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if data, err = io.ReadAll(io.LimitReader(file, limit+1)); int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return data, err
}

// planRootEtc edits the root's files about users and name services. It leaves
// those that the policy shows or hides as they are.
func (r *run) planRootEtc() error {
	who := r.who
	r.root.etc = map[string][]byte{}
	for name, change := range map[string]func(string) (string, bool){
		"/etc/nsswitch.conf": hostsByDNS,
		"/etc/passwd":        withUser(who.Name, who.UID, who.GID, r.layout.Home),
		"/etc/group":         withEntry("group", who.GID, fmt.Sprintf("%s:x:%d:", who.Name, who.GID)),
	} {
		at, _ := r.layout.Resolve(name)
		if _, fromHost := r.layout.HostPath(cmp.Or(at, "/")); fromHost || r.isHidden(at) {
			continue
		}
		var data []byte
		var err error
		if at != "" {
			data, err = r.readRootFile(at, maxEtcFile)
		}
		if err != nil && !errors.Is(err, iofs.ErrNotExist) && !errors.Is(err, iofs.ErrInvalid) {
			return r.rootProblem(code.InvalidValue, "", "the root's %s cannot be read: %v", name, err)
		}
		if len(data) == 0 && name == "/etc/nsswitch.conf" {
			r.root.etc[name] = []byte("passwd: files\ngroup: files\nhosts: files dns\n")
		} else if text, changed := change(string(data)); changed {
			r.root.etc[name] = []byte(strings.TrimLeft(text, "\n"))
		}
	}
	return nil
}

func (r *run) isHidden(name string) bool { return r.stepOver(name).Kind == fs.Hidden }

// withUser makes the user's entry the first for its id, and the only one for its name.
func withUser(name string, uid, gid int, home string) func(string) (string, bool) {
	return func(text string) (string, bool) {
		entry := fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", name, uid, gid, home)
		var edited strings.Builder
		for line := range strings.Lines(text) {
			fields := strings.Split(line, ":")
			if entry != "" && len(fields) > 5 && fields[2] == strconv.Itoa(uid) {
				if fields[0] == name && fields[5] == home {
					return text, false
				}
				edited.WriteString(entry)
				entry = ""
			}
			if fields[0] != name {
				edited.WriteString(strings.TrimSuffix(line, "\n") + "\n")
			}
		}
		return edited.String() + entry, true
	}
}

// placeFiles moves the sandbox's own files to where the root's links lead. Those in the root
// become ordinary files, which the command can replace. None is created in a folder of the host.
func (r *run) placeFiles(spec *rootfs.Spec) error {
	covers, created := map[string][]byte{}, map[string][]byte{}
	place := func(name string, data []byte, isNew bool) error {
		dir, _ := r.layout.Resolve(path.Dir(name) + "/")
		at := path.Join(dir, path.Base(name))
		_, fromHost := r.layout.HostPath(at)
		switch {
		case dir == "":
			return r.rootProblem(code.InvalidValue, "use a root in which it is a folder, or is missing",
				"%s is not a folder in this root, and postern has to put files there", path.Dir(name))
		case isNew && fromHost:
			return r.rootProblem(code.InvalidValue, "", "%s cannot be written: it would be in a folder of the host", name)
		case isNew && (!r.isHidden(at) || pathname.Within(at, "/sys")), r.layout.InRoot(at):
			created[at] = data
		case !isNew:
			covers[at] = data
		}
		return nil
	}
	var errs []error
	for name, data := range spec.Files {
		errs = append(errs, place(name, data, false))
	}
	for name, data := range spec.NewFiles {
		errs = append(errs, place(name, data, true))
	}
	spec.Files, spec.NewFiles, r.root.created = covers, created, slices.Collect(maps.Keys(created))
	return cmp.Or(errs...)
}
