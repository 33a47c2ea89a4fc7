package runner

import (
	iofs "io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sandbox/warning"
)

// checkVisible warns of what the command would mistake, as it cannot see all of the host.
func (r *run) checkVisible() error {
	r.scrubSettings()
	return r.who.invoker.Do(func() error {
		if !strings.Contains(r.Args[0], "/") {
			r.result.Warnings = append(r.result.Warnings, r.programs().Differs(r.Args[0])...)
		}
		r.result.Warnings = append(r.result.Warnings, r.sandbox().HiddenFromGit()...)
		return nil
	})
}

// checkScript is for a command that is a path, and runs once that has exited. On a hung
// mount, an earlier look-up would block postern itself, where no signal can end it.
func (r *run) checkScript() {
	if r.result.Status != Exited || !strings.Contains(r.Args[0], "/") {
		return
	}
	_ = r.who.invoker.Do(func() error { // It is only for a warning.
		r.result.Warnings = append(r.result.Warnings, r.programs().Differs(r.Args[0])...)
		return nil
	})
}

// sandbox describes the run to package warning.
func (r *run) sandbox() warning.Sandbox {
	var root iofs.FS
	if r.hasRoot() {
		root = r.root.files
	}
	return warning.Sandbox{
		Root: root, RootsWorkdir: r.root.workingDir != "",
		Host: untrustedHost{}, Layout: r.layout, Policy: r.Policy,
		Dir: r.caller.Dir, Home: r.caller.Home, Installation: r.Installation != "",
	}
}

func (r *run) programs() warning.Programs {
	inside := sync.OnceValue(func() []string {
		if chosen, isSet := r.env["PATH"]; isSet {
			return filepath.SplitList(chosen)
		}
		return filepath.SplitList(r.searchPath())
	})
	return warning.Programs{Sandbox: r.sandbox(), Outside: r.callersPath(), Inside: inside}
}

// untrustedHost does not wait on a FIFO, which another run can put in a file's place.
type untrustedHost struct{ rootfs.Host }

func (untrustedHost) Open(name string) (iofs.File, error) {
	return os.OpenFile("/"+name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

func (untrustedHost) Stat(name string) (iofs.FileInfo, error)  { return os.Stat("/" + name) }
func (untrustedHost) EvalSymlinks(name string) (string, error) { return filepath.EvalSymlinks(name) }
