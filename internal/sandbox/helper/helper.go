// Package helper starts the process that does root's part of a start when there is no root.
//
// Only a new process can enter a user namespace. The helper is that process: it builds the network,
// has libcontainer start the stage, and hands over the descriptors. The runner owns the user
// namespace, and so may use them with full rights.
package helper

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// Name is the helper's argv[0].
const Name = "postern-helper"

const program = "/proc/self/exe"

// Process has one end of the channel for each of the helper's two jobs.
type Process struct {
	Network, Container Channel
	reaped             sync.WaitGroup
}

// Start returns before the helper has begun its work.
func Start() (_ *Process, err error) {
	var ours, theirs Process
	defer theirs.Close()
	if ours.Network, theirs.Network, err = newChannel(); err == nil {
		ours.Container, theirs.Container, err = newChannel()
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: program, Args: []string{Name}, Env: []string{},
		ExtraFiles: []*os.File{theirs.Network.file, theirs.Container.file},
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  namespaces(),
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
			// A Ctrl-C is for the runner to handle.
			Setpgid: true,
		},
	}
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, fmt.Errorf("create a user namespace: %w", err)
	}
	// The exit status adds nothing to what the helper has sent, or failed to send.
	ours.reaped.Go(func() { _ = cmd.Wait() })
	return &ours, nil
}

// namespaces gives the helper mounts of its own, so that libcontainer can protect the executable
// without copying it. That finds the file by its name, which after an upgrade would be another's.
func namespaces() uintptr {
	if _, replaced := ProgramName(); replaced {
		return syscall.CLONE_NEWUSER
	}
	return syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS
}

// ProgramName returns the kernel's name for this process's executable. That
// ends in " (deleted)" once the file has been removed or replaced.
func ProgramName() (name string, replaced bool) {
	name, _ = os.Readlink(program)
	return name, strings.HasSuffix(name, " (deleted)")
}

// Close waits for the helper, which ends once its container has, or at once if it has none.
func (p *Process) Close() {
	p.Network.file.Close()
	p.Container.file.Close()
	p.reaped.Wait()
}

// IsSelf reports whether this process is a helper.
func IsSelf() bool { return len(os.Args) > 0 && os.Args[0] == Name }

// Self returns the helper's own ends of the channels.
func Self() *Process {
	inherit := func(fd int) Channel {
		syscall.CloseOnExec(fd)
		return Channel{os.NewFile(uintptr(fd), "postern")}
	}
	return &Process{Network: inherit(3), Container: inherit(4)}
}
