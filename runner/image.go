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

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image"
	"github.com/postern/postern/internal/image/source"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/text/pathname"
	"github.com/postern/postern/internal/text/reference"
	"github.com/postern/postern/policy"
)

// Images says how a call gets its policy's image.
type Images struct {
	// Cache is the folder of unpacked images, which no command can see. It defaults to
	// this process's $POSTERN_IMAGES, and then to the one that the postern command uses.
	Cache string
	// Pull is "missing", which is the default, "always" or "never".
	Pull string
	// Environ is where DOCKER_CONFIG and the PATH of credential helpers come from. Nil
	// means the call's Environ, unless the call is one of an installation.
	Environ []string
	// OnProgress, if set, gets a line about a pull a few times a second, and an empty one at its end.
	OnProgress func(line string)
}

// imageCaches returns the call's cache, and the default one, which may be the same.
func (r *run) imageCaches() (own, usual image.Cache, err error) {
	caller := r.caller
	caller.Privileged = os.Geteuid() == 0
	if r.Images.Environ != nil || r.Installation != "" { // A package chooses the names of its variables.
		caller.Environ = r.Images.Environ
	}
	usual = image.Cache{Dir: image.DefaultDir(caller), Caller: caller}
	own = usual
	own.Dir, err = caller.Abs(cmp.Or(r.Images.Cache, os.Getenv(image.Variable), usual.Dir))
	return own, usual, err
}

// getImage makes the policy's image the root, and keeps it in the cache until the run ends.
func (r *run) getImage() error {
	if err := r.checkPull(); err != nil || r.Policy.Image == "" {
		return err
	}
	ref, err := reference.Parse(r.Policy.Image)
	if err != nil {
		return invalid(reference.Forms, "%v", err)
	}
	ref.Path = r.expandHome(ref.Path)
	cache, _, err := r.imageCaches()
	if err != nil {
		return err
	}
	if !ref.IsLocal() { // The logins stay outside, even if a named path has their file.
		r.Conceal = append(slices.Clip(r.Conceal), source.SettingsPath(cache.Caller))
	}
	// A pull takes as long as it takes, so the limit on the start begins anew after it.
	if r.startLimit != nil {
		r.startLimit.Stop()
		defer r.limitStart()
	}
	got, err := cache.Get(r.starting, image.Request{
		Reference: ref, Pull: r.Images.Pull, Proxy: r.UpstreamProxy, UpstreamCA: r.UpstreamCA, OnProgress: r.Images.OnProgress,
	})
	if err != nil {
		return err
	}
	r.onEnd(got.Release)
	c := got.Config
	r.root = root{dir: got.Dir, env: c.Env, entrypoint: c.Entrypoint, cmd: c.Cmd, workingDir: c.WorkingDir}
	r.redescribe(func(run *control.Run) { run.Image = got.Entry.Image })
	if r.root.files.Dir, err = got.Open(); err == nil {
		r.onEnd(func() { r.root.files.Dir.Close() })
	}
	r.root.files.OwnAccess = r.who.invoker.UID != os.Geteuid()
	return err
}

// usesRegistry reports whether the policy's image is one that a registry serves.
func (r *run) usesRegistry() bool {
	ref, err := reference.Parse(r.Policy.Image)
	return err == nil && !ref.IsLocal()
}

func (r *run) checkPull() error {
	var problem policy.Problem
	switch pull := r.Images.Pull; {
	case pull == "":
		return nil
	case pull != image.Missing && pull != image.Always && pull != image.Never:
		problem = invalid("write missing, always or never", "%q does not say when to pull", pull)
	case r.Policy.Image == "":
		problem = invalid("leave it out", "the call has no image to pull")
	default:
		return nil
	}
	problem.Flag = "--pull"
	return problem
}

func (r *run) expandHome(name string) string {
	if rest, ok := strings.CutPrefix(name, "~"); ok {
		return r.who.Home + rest
	}
	return name
}

// concealImages keeps every command from the cache, whether or not it has an image.
func (r *run) concealImages() error {
	own, usual, err := r.imageCaches()
	if err != nil {
		return err
	}
	r.Conceal = append(slices.Clip(r.Conceal), own.Dir)
	if usual.Dir == own.Dir {
		return r.reserveCache(own)
	}
	r.Conceal = append(r.Conceal, usual.Dir)
	return cmp.Or(r.reserveCache(own), r.reserveCache(usual))
}

// reserveCache creates a missing cache that would lie in a writable path, as only what
// exists can be hidden. The command could otherwise fill it. Other paths are never changed.
func (r *run) reserveCache(cache image.Cache) error {
	writable := r.Policy.Filesystem.Write
	if len(writable) == 0 {
		return nil
	}
	existing, missing := splitMissing(cache.Dir)
	dir := filepath.Join(existing, missing)
	overlaps := func(named policy.Path) bool {
		existing, missing := splitMissing(r.expandHome(named.Name))
		name := filepath.Join(existing, missing)
		return pathname.Within(dir, name) || pathname.Within(name, dir)
	}
	if missing == "" || !slices.ContainsFunc(writable, overlaps) {
		return nil
	}
	err := cache.Create()
	if err == nil || errors.Is(err, unix.EROFS) {
		return nil
	}
	// What stopped this process stops the command too, unless it can change that folder's mode.
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Stat(existing, &stat) == nil && int(stat.Uid) != r.who.UID {
		return nil
	}
	return policy.Problem{
		Code: code.PathNotFound, Hint: "make a smaller folder writable",
		Message: fmt.Sprintf("the image cache %s cannot be created, to keep the command from it: %v", cache.Dir, err),
	}
}

// splitMissing returns the part of an absolute path that can be reached, without its links, and the rest.
func splitMissing(name string) (existing, missing string) {
	for {
		if resolved, err := filepath.EvalSymlinks(name); err == nil || name == filepath.Dir(name) {
			return cmp.Or(resolved, name), missing
		}
		name, missing = filepath.Dir(name), filepath.Join(filepath.Base(name), missing)
	}
}
