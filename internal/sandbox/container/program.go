package container

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/descriptor"
)

// A command can open the file that PID 1 executes, by being /proc/self/exe itself.
// So that file must not be writable. libcontainer sees to that with an overlay. Without
// root that fails if a mount is below the program's folder, and PID 1 would keep a copy
// in memory for the whole run. So there PID 1 executes a read-only mount of the
// program. The mount is in no namespace, so nothing can make it writable.

const selfProgram = "/proc/self/exe"

// protectProgram replaces the stage's descriptor fd, which is the runner's
// executable, with one that cannot lead to a write.
func protectProgram(fd int) error {
	safe, err := mountProgram(descriptor.Path(fd))
	if err != nil {
		// The program was removed or replaced while it ran. This is libcontainer's copy.
		safe, err = os.OpenFile(selfProgram, unix.O_PATH, 0)
	}
	if err == nil {
		defer safe.Close()
		err = unix.Dup3(int(safe.Fd()), fd, 0)
	}
	if err != nil {
		return fmt.Errorf("protect postern's executable: %w", err)
	}
	return nil
}

// mountProgram finds the file again by its name, as only a mount of this namespace can be cloned.
func mountProgram(link string) (*os.File, error) {
	name, nameErr := os.Readlink(link)
	running, statErr := os.Stat(link)
	if err := errors.Join(nameErr, statErr); err != nil {
		return nil, err
	}
	mount, err := rootfs.Clone(fs.Step{Kind: fs.System, Source: name})
	if err != nil {
		return nil, err
	}
	if found, err := mount.Stat(); err != nil || !os.SameFile(found, running) {
		mount.Close()
		return nil, errors.New("another file has the program's name")
	}
	return mount, nil
}

// checkProgram is for after an upgrade. libcontainer would then run a file with the
// kernel's name for the old executable, which a command may have been able to create.
func checkProgram() error {
	name, replaced := helper.ProgramName()
	if !replaced {
		return nil
	}
	if _, err := os.Lstat(name); err == nil {
		return fmt.Errorf("postern's executable was replaced while it ran, and %q would be taken for it: remove that file", name)
	}
	return nil
}
