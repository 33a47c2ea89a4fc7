package runner

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/changes"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
)

// keptChanges is the state of Call.KeepChanges.
type keptChanges struct {
	keeper *changes.Keeper
	// complete is set once all the changes are on the disk.
	complete atomic.Bool
}

func keepProblem(problemCode, hint, format string, args ...any) policy.Problem {
	return policy.Problem{
		Place: policy.Place{Flag: "--keep-changes"}, Code: problemCode, Message: fmt.Sprintf(format, args...), Hint: hint,
	}
}

// prepareToKeep makes and opens the folder, before there is a command that could move it.
func (r *run) prepareToKeep() error {
	switch {
	case r.KeepChanges == "":
		return nil
	case len(r.Policy.Filesystem.Overlay) == 0:
		return keepProblem(code.Required, "name a folder with --overlay", "there is no overlay whose changes could be kept")
	}
	err := r.who.invoker.Do(r.openKeeper)
	if _, explained := errors.AsType[policy.Problem](err); explained {
		return err
	} else if err != nil {
		return keepProblem(code.InvalidValue, "name a new or empty folder",
			"changes cannot be kept in %s: %v", r.KeepChanges, withoutPath(err))
	}
	r.onEnd(r.kept.keeper.Close)
	changes.AwaitClock(r.began)
	return nil
}

func (r *run) openKeeper() error {
	dir, err := r.caller.PhysicalAbs(r.KeepChanges)
	if err != nil {
		return err
	}
	dir, _, err = fs.Output(rootfs.Host{}, &fs.Request{Filesystem: r.Policy.Filesystem, Home: r.who.Home}, dir)
	if err != nil {
		return err
	}
	if source, shown := r.showsPartOf(dir); shown {
		return keepProblem(code.InvalidValue, "name a folder outside the paths that the command sees, such as one in /var/tmp",
			"%s would be visible inside the sandbox, through %s", r.KeepChanges, source)
	}
	made, err := rootfs.MakeFolder(dir)
	descriptor.CloseAll(made...)
	if err == nil {
		r.kept.keeper, err = changes.NewKeeper(dir, r.who.invoker.UID, r.who.invoker.GID)
	}
	return err
}

// showsPartOf returns a path of the host through which the command would see dir, or something in it.
func (r *run) showsPartOf(dir string) (source string, shown bool) {
	for _, step := range r.layout.Steps {
		inside := step.Path
		if rest, below := strings.CutPrefix(dir+"/", step.Source+"/"); below {
			inside = strings.TrimSuffix(inside+"/"+rest, "/")
		}
		if onHost, ok := r.layout.HostPath(inside); ok && strings.HasPrefix(onHost+"/", dir+"/") {
			return step.Source, true
		}
	}
	return "", false
}

// changeReport collects what listing the overlays finds.
type changeReport struct {
	*run
	// missing counts the paths that could not be listed or kept, and first describes the first.
	missing int
	first   string
}

// reportChanges lists the changes in the policy's overlays, and keeps them if the call asks for that.
func (r *run) reportChanges() {
	if len(r.Policy.Filesystem.Overlay) == 0 {
		return
	}
	if r.result.Files == nil {
		r.result.Files = &Files{}
	}
	r.result.Files.Changed = []FileChange{}
	report := &changeReport{run: r}
	var err error
	if r.who.UID == r.who.invoker.UID {
		// A renamed folder can hold files that the caller may not read, and so must not get a copy of.
		err = r.who.invoker.Do(report.collect)
	} else {
		err = report.collect() // the caller may act as any user
	}
	if err == nil && report.missing > 0 {
		err = errors.New(report.first)
		if report.missing > 1 {
			err = fmt.Errorf("%s, and %d more", report.first, report.missing-1)
		}
	}
	r.kept.complete.Store(err == nil)
	if err != nil && r.kept.keeper != nil {
		r.fail(r.changesNotKept(err))
	} else if err != nil {
		r.warn(code.OutputLost, "", "the list of changed files is incomplete: %v", err)
	}
}

// abandonChanges completes the result of a run that stopped waiting for reportChanges.
func (r *run) abandonChanges(result *Result) {
	if !r.commandSent.Load() || len(r.Policy.Filesystem.Overlay) == 0 {
		return
	}
	result.Files = &Files{Changed: []FileChange{}}
	result.warn(code.OutputLost, "", "the list of changed files is missing, as the run's clean-up did not finish")
	if r.KeepChanges != "" && !r.kept.complete.Load() {
		result.Status, result.ExitCode = Failed, exitFailure
		result.Errors = append(result.Errors, r.changesNotKept(errors.New("postern stopped waiting for them")))
	}
}

func (r *run) changesNotKept(why error) policy.Problem {
	return keepProblem(code.OutputLost, "", "not all changes were kept in %s, so it cannot be applied: %v", r.KeepChanges, why)
}

func (c *changeReport) collect() error {
	for n, step := range c.layout.Steps {
		// The other overlays are the caches of toolchains, which are always dropped.
		named := func(path policy.Path) bool { return path.At == step.At }
		if step.Kind == fs.Overlay && slices.ContainsFunc(c.Policy.Filesystem.Overlay, named) {
			c.list(n, step)
		}
	}
	if c.kept.keeper == nil {
		return nil
	}
	return c.kept.keeper.Finish(c.missing)
}

func (c *changeReport) list(n int, step fs.Step) {
	upper, err := c.container.Files.Upper(n)
	if err != nil {
		c.failed(step.Source, err)
		return
	}
	defer upper.Close()
	overlay := changes.Overlay{Source: step.Source, Upper: upper, Merged: c.container.Files.Merged(n), Began: c.began}
	overlay.List(func(change changes.Change) {
		if files := c.result.Files; len(files.Changed) < maxFiles {
			files.Changed = append(files.Changed, FileChange{Path: c.secrets.Text(string(change.Path)), Change: change.Verb()})
		} else {
			files.Omitted++
		}
		if c.kept.keeper == nil {
			return
		}
		if err := c.kept.keeper.Add(overlay, change); err != nil {
			c.failed(string(change.Path), err)
		}
	}, c.failed)
}

func (c *changeReport) failed(path string, err error) {
	c.missing++
	if c.first == "" {
		c.first = fmt.Sprintf("%.200s: %v", c.secrets.Text(path), withoutPath(err))
	}
}

func withoutPath(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
