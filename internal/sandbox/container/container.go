// Package container starts a sandbox's namespaces and its PID 1. It is the only
// package that uses libcontainer, and workarounds.go lists what that takes.
package container

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/sys/fdpass"
)

// Spec is a container to start.
type Spec struct {
	// Root is mounted on Root.Dir, where libcontainer also keeps its state.
	// Start fills in its Trees, UID, GID and UserNamespace.
	Root rootfs.Spec
	// Trees has, by path, the mounts that the runner has cloned for the stage to attach.
	Trees    map[string]*os.File
	User     User
	Hostname string
	Umask    uint32
	// NetNamespace is the path of the network namespace to join. Without root, Helper has made it.
	NetNamespace string
	Helper       *helper.Process
	// ForeignRoot says that Root is not made of the host's system folders, so that nothing in
	// it can be trusted. It stays writable.
	ForeignRoot bool
	// Terminal gives PID 1 a controlling terminal.
	Terminal bool
	// MapTrees, if set, gets the container's user namespace before Trees are attached.
	MapTrees func(userns *os.File) error
}

// Container is a sandbox's namespaces, which live as long as its PID 1.
type Container struct {
	// Init is the runner's end of the socket to PID 1. Closing it ends the container.
	Init *pid1.Channel
	// PID is that of PID 1 on the host, once it has started.
	PID int
	// Files is set once it has started.
	Files *rootfs.Built

	mode    Mode
	process process
	// initEnd is PID 1's end of Init, and log its stderr and that of the stage.
	initEnd, log *os.File
	console      *net.UnixConn
	dying        atomic.Bool
}

// New starts nothing yet. The caller must call Close, even if Start fails.
func New() (c *Container, err error) {
	c = &Container{}
	if c.log, err = memoryFile(); err != nil {
		return nil, err
	}
	if c.Init, c.initEnd, err = pid1.NewChannel(); err != nil {
		c.log.Close()
		return nil, err
	}
	return c, nil
}

// Start returns when PID 1 is about to wait for its command.
func (c *Container) Start(spec Spec) error {
	c.mode = spec.User.Mode
	var program *os.File
	if c.mode == Rootless {
		var err error
		if program, err = os.OpenFile(selfProgram, unix.O_PATH, 0); err != nil {
			return err
		}
		defer program.Close()
	}
	job, err := c.describeLaunch(spec, program)
	if err != nil {
		return err
	}
	// The start blocks until its mounts are idmapped, so do that concurrently.
	var mapping sync.WaitGroup
	var mapErr error
	if spec.MapTrees != nil {
		mapping.Go(func() { mapErr = c.Init.WithUserNamespace(spec.MapTrees) })
	}
	c.process, err = job.startBy(spec.Helper)
	for _, childsCopy := range []*os.File{c.initEnd, job.work, job.console} {
		childsCopy.Close()
	}
	mapping.Wait()
	if mapErr != nil {
		return mapErr
	} else if err != nil {
		return c.Explain(err)
	}
	c.PID = c.process.pid()
	restoreAffinity(c.PID)
	if c.Files, err = rootfs.ReceiveBuilt(spec.Root.Steps, c.Init.ReceiveFile); err != nil {
		return c.Explain(err)
	}
	if err := c.process.proceed(); err != nil {
		return c.Explain(err)
	}
	return nil
}

// describeLaunch gives libcontainer none of the command's streams, which it
// would chown. Those go to PID 1 with the command. program, if not nil, is for [protectProgram].
func (c *Container) describeLaunch(spec Spec, program *os.File) (*launch, error) {
	job := &launch{
		Dir: spec.Root.Dir, Program: selfProgram, Hostname: spec.Hostname, Umask: spec.Umask, ForeignRoot: spec.ForeignRoot,
		user: spec.User, netNamespace: spec.NetNamespace, log: c.log, extra: []*os.File{c.initEnd},
	}
	spec.Root.UID, spec.Root.GID = spec.User.stageIDs()
	spec.Root.Trees, spec.Root.UserNamespace = map[string]int{}, spec.User.Mode != Direct
	for name, tree := range spec.Trees {
		spec.Root.Trees[name] = pid1.FD + len(job.extra)
		job.extra = append(job.extra, tree)
	}
	work := stageWork{Root: spec.Root, WaitForMapping: spec.MapTrees != nil, BootRoot: spec.ForeignRoot, Terminal: spec.Terminal}
	if program != nil {
		work.Program = pid1.FD + len(job.extra)
		job.extra, job.Program = append(job.extra, program), descriptor.Path(work.Program)
	}
	data, err := json.Marshal(work)
	if err == nil {
		job.work, err = memoryFile(append([][]byte{data}, spec.Root.Contents()...)...)
	}
	if err == nil && spec.Terminal {
		c.console, job.console, err = fdpass.Pair()
	}
	if err != nil {
		job.work.Close()
		return nil, err
	}
	return job, nil
}

func memoryFile(parts ...[]byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("postern", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	writer := io.NewOffsetWriter(file, 0)
	for _, part := range parts {
		if _, err := writer.Write(part); err != nil {
			file.Close()
			return nil, err
		}
	}
	return file, nil
}

// Terminal returns the master of PID 1's terminal. Call it once, after Start.
func (c *Container) Terminal() (master int, err error) {
	if master, err = fdpass.Receive(c.console); err != nil {
		return -1, fmt.Errorf("receive the terminal: %w", err)
	}
	return master, nil
}

// Kill sends SIGKILL to PID 1, upon which the kernel kills the whole namespace.
func (c *Container) Kill() {
	if c.process != nil {
		c.process.kill()
	}
}

// Close kills the container, and does not wait for it.
func (c *Container) Close() {
	c.Kill()
	c.Init.Close()
	c.initEnd.Close()
	c.log.Close()
	if c.Files != nil {
		c.Files.Close()
	}
	if c.console != nil {
		c.console.Close()
	}
}

// Wait returns when every process has gone: the kernel lets PID 1 be waited for only then.
func (c *Container) Wait() {
	if c.process != nil {
		c.dying.Store(true)
		c.process.wait()
		c.dying.Store(false)
	}
}

// Dying reports whether Wait is blocked. Any goroutine may call it.
func (c *Container) Dying() bool { return c.dying.Load() }
