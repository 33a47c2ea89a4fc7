package container

import (
	"os"

	"github.com/opencontainers/runc/libcontainer"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sys/timeline"
)

// launch is what libcontainer needs to start a stage. The exported fields go to the helper as JSON.
type launch struct {
	Dir, Hostname string
	// Program is what the stage executes to become PID 1.
	Program     string
	Umask       uint32
	ForeignRoot bool

	user         User
	netNamespace string
	// work is the stage's stdin, and log its output. console can be nil. extra begins at [pid1.FD].
	work, log, console *os.File
	extra              []*os.File
}

// process is a stage that has started, and later PID 1.
type process interface {
	pid() int
	// proceed lets the stage execute PID 1.
	proceed() error
	kill()
	wait()
}

// startBy starts the stage from this process if h is nil.
func (l *launch) startBy(h *helper.Process) (process, error) {
	if h != nil {
		return l.startInHelper(h.Container)
	}
	if err := checkProgram(); err != nil {
		return nil, err
	}
	return l.start()
}

func (l *launch) start() (process, error) {
	box, err := loadWithoutCgroups(l.Dir, l.config())
	if err != nil {
		return nil, err
	}
	stage := &libcontainer.Process{
		Init: true, Args: []string{l.Program}, Env: []string{pid1.Env, "HOME=/"}, Cwd: "/", LogLevel: stageLogLevel(),
		Stdin: l.work, Stdout: l.log, Stderr: l.log, ExtraFiles: l.extra, ConsoleSocket: l.console,
	}
	stage.UID, stage.GID = l.user.stageIDs()
	if l.user.Mode == Direct {
		stage.AdditionalGroups = l.user.Groups
	}
	if l.ForeignRoot {
		stage.Env[0] = pid1.BootEnv
	}
	timeline.Mark("stage: load postern, unshare, start Go")
	if err := box.Start(stage); err != nil {
		return nil, err
	}
	timeline.Mark("let the stage go on")
	return child{box, stage}, nil
}

// child is a process that this one has started.
type child struct {
	box   *libcontainer.Container
	stage *libcontainer.Process
}

func (c child) pid() int {
	pid, _ := c.stage.Pid() // It fails only before the start.
	return pid
}

func (c child) proceed() error { return c.box.Exec() }
func (c child) kill()          { _ = c.stage.Signal(unix.SIGKILL) } // It may have exited.
func (c child) wait()          { _, _ = c.stage.Wait() }            // The status is that of kill, or has been reported.
