package runner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

// tree is a named path's mounts, cloned by root for the sandbox to attach.
type tree struct {
	step fs.Step
	file *os.File
}

func (r *run) planFiles() error {
	protect, protectErr := r.absolute(r.Protect...)
	conceal, concealErr := r.absolute(r.Conceal...)
	// A command that replaced postern's executable would run unconfined at the next call.
	program, programErr := os.Executable()
	if err := cmp.Or(protectErr, concealErr, programErr); err != nil {
		return err
	}
	request := fs.Request{
		Filesystem: r.Policy.Filesystem, User: r.who.Name, Home: r.who.Home, Dir: r.caller.Dir,
		Protect: protect, Program: program, Conceal: append(conceal, r.registry.Dir), Root: r.rootRequest(),
	}
	for _, mount := range r.Mounts {
		source, err := r.caller.Abs(mount.Source)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		if err != nil {
			return policy.Problem{Code: code.PathNotFound, Message: fmt.Sprintf("nothing to show at %s: %v", mount.Target, err)}
		}
		request.Extra = append(request.Extra, fs.Step{Kind: fs.Named, Path: mount.Target, Source: source})
	}
	if r.State != nil {
		request.Extra = append(request.Extra, fs.Step{Kind: fs.Home, Path: filepath.Dir(r.State.Path), Writable: true})
	}
	r.extraSteps = request.Extra
	plan := r.plan
	if len(r.Policy.With) > 0 {
		plan = r.planWithToolchains
	}
	if err := r.who.invoker.Do(func() error { return plan(request) }); err != nil {
		return err
	}
	r.extraSteps = r.layout.Extra
	if r.hasRoot() {
		if err := r.who.invoker.Do(r.planRootEtc); err != nil {
			return err
		}
	}
	return r.checkOverlays()
}

func (r *run) plan(request fs.Request) error {
	var refused problems
	r.layout, refused = fs.Plan(rootfs.Host{}, request)
	return refused.orNil()
}

func (r *run) absolute(names ...string) (all []string, _ error) {
	for _, name := range names {
		name, err := r.caller.Abs(name)
		if err != nil {
			return nil, err
		}
		all = append(all, name)
	}
	return all, nil
}

// openPaths creates the missing writable folders. As root it also clones the
// named paths' mounts, with the invoker's access: the stage has another user id,
// and would be able to open too little or too much.
func (r *run) openPaths() error {
	r.onEnd(r.closeTrees)
	for _, step := range r.layout.Steps {
		if step.Kind != fs.Named && step.Kind != fs.Overlay {
			continue
		}
		var made []*os.File
		open := func() (err error) {
			if step.Create {
				made, err = rootfs.MakeFolder(step.Source)
			}
			if err == nil && r.who.Mode != container.Rootless {
				t := tree{step: step}
				if t.file, err = rootfs.Clone(step); err == nil {
					r.trees = append(r.trees, t)
				}
			}
			return err
		}
		var err error
		if !slices.Contains(r.extraSteps, step) {
			err = r.who.invoker.Do(open)
		} else {
			err = open()
		}
		if err = errors.Join(err, r.chownNew(made)); errors.Is(err, unix.EPERM) {
			return unsupported(fmt.Errorf("%s: %w", step.Source, err), container.PrivilegeHint)
		} else if err != nil {
			message := fmt.Sprintf("%s cannot be created or opened: %v", step.Source, err)
			return policy.Problem{Place: step.At, Code: code.PathNotFound, Message: message}
		}
	}
	return nil
}

// chownNew gives new folders to the command's user, and closes them.
func (r *run) chownNew(folders []*os.File) error {
	defer descriptor.CloseAll(folders...)
	for _, folder := range folders {
		if r.who.isInvoker() {
			break
		}
		if err := unix.Fchownat(int(folder.Fd()), "", r.who.UID, r.who.GID, unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) closeTrees() {
	for _, t := range r.trees {
		t.file.Close()
	}
}

// idmapTrees makes root's files in the named paths belong to root's mapped id. If
// a file system has no idmapped mounts, the command reads it as any other user does,
// which is less than was granted and so is safe. Writing would fail, or leave files that belong to nobody.
func (r *run) idmapTrees(userns *os.File) error {
	for _, t := range r.trees {
		err := rootfs.Remap(t.file, userns)
		if err == nil || strings.HasPrefix(t.step.Source, "/dev/") && !strings.HasPrefix(t.step.Source, "/dev/shm") {
			continue
		}
		const hint = "run the command as another user (sudo, or --user), or use a folder on ext4, XFS or Btrfs"
		cause := fmt.Sprintf("a file system at or below %s does not support idmapped mounts (%v)", t.step.Source, err)
		if t.step.Writable {
			message := "root cannot be confined to a writable path here: " + cause
			return policy.Problem{Place: t.step.At, Code: code.HostUnsupported, Message: message, Hint: hint}
		}
		if info, err := t.file.Stat(); err != nil || info.Mode()&0o004 == 0 || info.Mode()&os.ModeSocket != 0 {
			r.warn(code.HostUnsupported, hint, "what only root may read stays unreadable: %s", cause)
		}
	}
	return nil
}
