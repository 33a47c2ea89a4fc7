package runner

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/notify"
)

// maxTraceBytes bounds the memory of a trace. attemptBytes is an entry's share besides its path.
const maxTraceBytes, attemptBytes = 8 << 20, 64

// fileTrace collects the attempts that the sandbox may have defeated. The host is asked
// about them only after the run, so the command learns nothing, not even from the timing.
type fileTrace struct {
	layout *fs.Layout
	steps  stepIndex

	mu             sync.Mutex
	attempts       map[attempt]int
	bytes, omitted int
	err            error
}

// attempt has a path on the host.
type attempt struct {
	path   string
	intent notify.Intent
}

func newFileTrace(layout *fs.Layout) *fileTrace {
	return &fileTrace{layout: layout, steps: indexSteps(layout), attempts: map[attempt]int{}}
}

func (t *fileTrace) record(call *notify.Call) {
	uses, err := call.Uses()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = cmp.Or(t.err, err)
	for _, use := range uses {
		a, withheld := t.judge(use)
		switch {
		case !withheld:
		case t.attempts[a] > 0:
			t.attempts[a]++
		case t.bytes < maxTraceBytes:
			t.attempts[a], t.bytes = 1, t.bytes+len(a.path)+attemptBytes
		default:
			t.omitted++
		}
	}
}

// judge reports whether the sandbox stands between a use and the host's file, if there is one.
func (t *fileTrace) judge(use notify.Use) (_ attempt, withheld bool) {
	step := t.steps.over(use.Path)
	if source, shown := t.layout.HostPath(use.Path); shown {
		needsNoWrite := use.Intent == notify.Read || use.Special && use.Intent <= notify.Save
		return attempt{source, use.Intent}, !step.Writable && !needsNoWrite
	}
	a := attempt{use.Path, use.Intent}
	if step.Kind == fs.Hidden {
		if folder, shown := t.layout.HostPath(path.Dir(step.Path)); shown {
			a.path = path.Join(folder, strings.TrimPrefix(use.Path, path.Dir(step.Path)))
		}
		return a, true
	}
	if use.Exists {
		return a, false
	}
	if step.Writable && step.Path == path.Dir(use.Path) {
		// A new file at the top of /tmp or home is the sandbox's own, unless the host has one too.
		if use.Intent == notify.Save || use.Intent == notify.Replace {
			a.intent = notify.Write
		}
		return a, use.Intent != notify.Create
	}
	return a, true
}

// worksOnHost reports whether the attempt would have succeeded with this thread's access.
func (a attempt) worksOnHost() bool {
	may := func(name string, mode uint32) bool {
		return unix.Faccessat(unix.AT_FDCWD, name, mode, unix.AT_EACCESS) == nil
	}
	exists := unix.Lstat(a.path, &unix.Stat_t{}) == nil
	switch {
	case a.intent == notify.Read:
		return exists
	case a.intent == notify.Write, a.intent == notify.Save && exists:
		return may(a.path, unix.W_OK)
	case a.intent == notify.Create && exists, a.intent == notify.Remove && !exists:
		return false
	}
	return may(path.Dir(a.path)+"/", unix.W_OK|unix.X_OK)
}

func (r *run) reportTrace() {
	t := r.syscalls.trace
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := map[FileDenial]int{}
	err := r.who.invoker.Do(func() error {
		for a, count := range t.attempts {
			denial := FileDenial{Path: a.path, Access: "write"}
			if a.intent == notify.Read {
				denial.Access = "read"
			}
			if a.worksOnHost() {
				denial.Path = r.secrets.Text(denial.Path)
				counts[denial] += count
			}
		}
		return nil
	})
	if err = cmp.Or(err, t.err); err != nil {
		r.warn(code.HostUnsupported, "postern has to read the command's memory: check the sysctl kernel.yama.ptrace_scope",
			"the trace of files is incomplete: %v", err)
	}
	all := slices.SortedFunc(maps.Keys(counts), func(a, b FileDenial) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Access, b.Access))
	})
	files := cmp.Or(r.result.Files, &Files{})
	files.Denied = []FileDenial{}
	for _, denial := range all[:min(len(all), maxFiles)] {
		denial.Count = counts[denial]
		files.Denied = append(files.Denied, denial)
	}
	files.Omitted += t.omitted + len(all) - len(files.Denied)
	r.result.Files = files
}

// stepIndex has a layout's mounts by their paths, less those that only pin a writable folder.
type stepIndex map[string]fs.Step

func indexSteps(layout *fs.Layout) stepIndex {
	index := stepIndex{}
	for _, step := range layout.Steps {
		if step.Kind != fs.Pinned && step.Kind != fs.Link {
			index[step.Path] = step
		}
	}
	return index
}

// over returns the most specific step at or above name. Its Kind is empty if there is none.
func (index stepIndex) over(name string) fs.Step {
	for ; len(name) > 1; name = path.Dir(name) {
		if step, ok := index[name]; ok {
			return step
		}
	}
	return fs.Step{}
}
