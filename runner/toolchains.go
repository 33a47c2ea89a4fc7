package runner

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sandbox/toolchain"
	"github.com/postern/postern/policy"
)

// toolchains is what the policy's With adds to a run.
type toolchains struct {
	toolchain.Needs
	// files are created in the sandbox's own folders, by their paths inside.
	files map[string][]byte
	// covers replace files of the host.
	covers map[string][]byte
	// checked has the sources that a toolchain's steps may have.
	checked []string
}

// withPath is the place, in a policy, of the steps that toolchains add.
const withPath = "/with"

func forToolchain(step fs.Step) bool { return step.At.Path == withPath }

func (r *run) findToolchains() error {
	if len(r.Policy.With) == 0 {
		return nil
	}
	invoker := r.who.invoker
	caller := toolchain.Caller{Home: invoker.Home, Dir: r.caller.Dir, Environ: r.caller.Environ}
	_, underSudo := r.caller.LookupEnv("SUDO_UID")
	caller.Sudo = underSudo || invoker.UID != os.Geteuid()
	for _, hidden := range r.Policy.Filesystem.Hide {
		caller.Hidden = append(caller.Hidden, hidden.Name)
	}
	return invoker.Do(func() error {
		var refused problems
		r.toolchains.Needs, refused = toolchain.Find(rootfs.Host{}, caller, r.Policy.With)
		return refused.orNil()
	})
}

// planWithToolchains plans the layout with the toolchains' paths, and puts their settings where it has room.
func (r *run) planWithToolchains(request fs.Request) error {
	t := &r.toolchains
	t.files, t.covers = map[string][]byte{}, map[string][]byte{}
	for _, place := range t.Read {
		request.Defaults.Read = t.add(request.Defaults.Read, place)
	}
	obstacles := map[string]string{}
	for _, cache := range t.Caches {
		// Another user could not write to the caller's files.
		if cache.Real == "" || !r.who.isInvoker() {
			continue
		}
		obstacles[cache.Real] = r.overlayObstacle(cache.Real)
		if obstacles[cache.Real] == "" {
			request.Defaults.Overlay = t.add(request.Defaults.Overlay, cache.Place)
		}
	}
	err := r.plan(request)
	if err == nil && slices.Contains(r.Policy.With, "git") {
		err = r.planWorktrees(request)
	}
	if err != nil {
		return err
	}
	r.placeCaches(obstacles)
	r.placeSettings()
	return r.checkToolchains()
}

func (t *toolchains) add(paths []policy.Path, place toolchain.Place) []policy.Path {
	t.checked = append(t.checked, place.Real)
	return append(slices.Clip(paths), policy.Path{Name: place.Name, At: policy.Place{Path: withPath}, Optional: true})
}

// planWorktrees adds the repository of each linked worktree that is visible, unless the policy has decided about it.
func (r *run) planWorktrees(request fs.Request) error {
	t := &r.toolchains
	dirs := []string{r.caller.Dir}
	for _, step := range r.layout.Steps {
		if (step.Kind == fs.Named || step.Kind == fs.Overlay) && !forToolchain(step) {
			dirs = append(dirs, step.Source)
		}
	}
	var worktrees []toolchain.Worktree
	for _, dir := range dirs {
		w, found := toolchain.FindWorktree(rootfs.Host{}, dir)
		known := slices.ContainsFunc(worktrees, func(other toolchain.Worktree) bool { return other.File == w.File })
		if found && !known && r.layout.Shows(w.File) {
			worktrees = append(worktrees, w)
			request.Defaults.Read = t.add(request.Defaults.Read, toolchain.Place{Name: w.Repository, Real: w.Repository})
		}
	}
	if len(worktrees) == 0 {
		return nil
	}
	if err := r.plan(request); err != nil {
		return err
	}
	for _, w := range worktrees {
		top, repository := r.stepOver(path.Dir(w.File)), r.stepOver(w.Repository)
		if !forToolchain(repository) && repository.Kind != fs.System {
			continue
		}
		maps.Copy(t.Covers, w.Covers(rootfs.Host{}))
		if top.Kind != fs.Named || !top.Writable {
			continue
		}
		for _, name := range w.Write {
			if over := r.stepOver(name); over == repository {
				request.Filesystem.Write = t.add(request.Filesystem.Write, toolchain.Place{Name: name, Real: name})
			}
		}
		for _, name := range w.Read {
			request.Filesystem.Read = t.add(request.Filesystem.Read, toolchain.Place{Name: name, Real: name})
		}
	}
	return r.plan(request)
}

// placeCaches tells each toolchain where it can write its cache.
func (r *run) placeCaches(obstacles map[string]string) {
	home := r.stepOver(r.withoutLinks(r.layout.Home))
	for _, cache := range r.toolchains.Caches {
		name := cmp.Or(cache.Real, r.withoutLinks(cache.Name))
		over := r.stepOver(name)
		_, fromHost := r.layout.HostPath(name)
		if obstacle := obstacles[cache.Real]; obstacle != "" && !fromHost {
			r.warn(code.HostUnsupported, "to keep a cache between runs, give them one of their own with --write",
				"the cache %s starts empty, as it cannot be an overlay: %s", cache.Name, obstacle)
		}
		switch {
		case cache.Variable == "":
		case fromHost && over.Writable:
			r.toolchains.Env[cache.Variable] = cache.Value
		case !home.Writable || fromHost && strings.HasPrefix(name, home.Path+"/"):
			r.toolchains.Env[cache.Variable] = "/tmp/.cache/" + strings.ToLower(cache.Variable)
		}
	}
}

// placeSettings creates no file where the policy shows or hides the host's.
func (r *run) placeSettings() {
	t := &r.toolchains
	for name, text := range t.Files {
		if rest, found := strings.CutPrefix(name, "~"); found {
			name = r.layout.Home + rest
		}
		name = r.withoutLinks(name)
		if over := r.stepOver(name); over.Kind == fs.Home || over.Kind == fs.Scratch || over.Kind == "" {
			t.files[name] = []byte(text)
		}
	}
	for name, text := range t.Covers {
		if forToolchain(r.stepOver(name)) {
			t.covers[name] = []byte(text)
		}
	}
	if t.Version != "" && !r.layout.Shows(t.VersionFile) {
		t.Env["PYENV_VERSION"] = cmp.Or(t.Env["PYENV_VERSION"], t.Version)
	}
}

func (r *run) checkToolchains() error {
	var refused problems
	for _, program := range r.toolchains.Unrecognised {
		if !r.layout.Shows(program.Name) {
			refused = append(refused, program.Refusal())
		}
	}
	// The planner resolved the paths again, and another run may have changed a link in between.
	for _, step := range r.layout.Steps {
		if forToolchain(step) && step.Source != "" && !slices.Contains(r.toolchains.checked, step.Source) {
			refused = append(refused, policy.Problem{
				Place: step.At, Code: code.InvalidValue, Hint: "try again",
				Message: "a toolchain's link was changed to lead to " + step.Source + " while the run started",
			})
		}
	}
	return refused.orNil()
}

// stepOver returns the most specific step at or above a path inside.
func (r *run) stepOver(name string) fs.Step {
	for _, step := range slices.Backward(r.layout.Steps) {
		if strings.HasPrefix(name+"/", step.Path+"/") && (step.Kind != fs.Pinned || !step.Writable) {
			return step
		}
	}
	return fs.Step{}
}

// withoutLinks follows the links that the layout creates.
func (r *run) withoutLinks(name string) string {
	for range r.layout.Steps {
		link := r.stepOver(name)
		if link.Kind != fs.Link {
			break
		}
		target := link.Source
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(link.Path), target)
		}
		name = path.Join(target, name[len(link.Path):])
	}
	return name
}
