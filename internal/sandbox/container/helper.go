package container

// This file starts the stage without root. libcontainer then runs in the helper, which may mount the
// overlay that protects postern's executable. The runner may not, and would copy the whole file each time.

// #include "reaper.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/sandbox/helper"
)

func (l *launch) files() helper.Files {
	return helper.Files{"work": &l.work, "log": &l.log, "console": &l.console}
}

func (l *launch) startInHelper(to helper.Channel) (process, error) {
	var p helpersChild
	answer := helper.Message{Value: &p.id, Named: helper.Files{"pidfd": &p.pidfd}}
	if err := to.Ask(helper.Message{Value: l, Named: l.files(), Others: l.extra}, &answer); err != nil {
		p.pidfd.Close()
		return nil, err
	}
	return p, nil
}

// helpersChild is a process that the helper has started, and has let proceed.
type helpersChild struct {
	id    int
	pidfd *os.File
}

func (p helpersChild) pid() int       { return p.id }
func (p helpersChild) proceed() error { return nil }

func (p helpersChild) kill() {
	p.use(func(pidfd int) { _ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) }) // It may have exited.
}

func (p helpersChild) wait() {
	defer p.pidfd.Close()
	p.use(func(pidfd int) {
		for exited := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}; ; {
			if _, err := unix.Poll(exited, -1); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	})
}

// use does nothing once wait has closed the descriptor.
func (p helpersChild) use(f func(pidfd int)) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// Help is the helper's side. It returns the process to [Reap], or 0 if it has started none.
func Help(runner helper.Channel, netNamespace string) (pid int) {
	l := &launch{user: User{Mode: Rootless}, netNamespace: netNamespace}
	request := helper.Message{Value: l, Named: l.files()}
	err := runner.Receive(&request)
	var stage process
	if l.extra = request.Others; err == nil {
		// The state folder is a layer of the overlay too, and so must not be below the executable's.
		_ = unix.Mount("postern", l.Dir, "tmpfs", 0, "mode=711") // At worst, the executable is copied.
		stage, err = l.start()
	}
	if err != nil {
		runner.Fail(err)
		return 0
	}
	for _, stagesCopy := range append(l.extra, l.console) {
		stagesCopy.Close()
	}
	if err := handOver(stage, runner); err != nil {
		stage.kill()
		runner.Fail(err)
	}
	return stage.pid()
}

func handOver(stage process, runner helper.Channel) error {
	fd, err := unix.PidfdOpen(stage.pid(), 0)
	if err != nil {
		return fmt.Errorf("open the sandbox's PID 1: %w", err)
	}
	pidfd := os.NewFile(uintptr(fd), "PID 1")
	if err := stage.proceed(); err != nil {
		return err
	}
	return runner.Send(helper.Message{Value: stage.pid(), Named: helper.Files{"pidfd": &pidfd}})
}

// Reap waits for a child of the helper. It executes reaper.c for that, which holds almost no memory.
func Reap(pid int) {
	_ = unix.Exec(selfProgram, []string{helper.Name}, []string{C.REAPER_VARIABLE + "=" + strconv.Itoa(pid)})
	_, _ = unix.Wait4(pid, nil, 0, nil) // The exec has failed.
}
