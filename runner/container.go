package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/fdpass"
	"github.com/postern/postern/internal/sys/timeline"
)

// container is the sandbox's namespaces, as held by its PID 1.
type container struct {
	pid int
	// kill sends SIGKILL to PID 1, upon which the kernel kills the whole namespace.
	kill func()
	// dying is set from the last kill until every process has gone.
	dying atomic.Bool
	// log is PID 1's stderr, and that of the stage before it.
	log *os.File
}

// startContainer returns with PID 1 about to wait for its command.
func (r *run) startContainer() error {
	network, err := r.network()
	if err != nil {
		return err
	}
	box, err := r.loadContainer(network)
	if err != nil {
		return err
	}
	process, console, err := r.initProcess(network)
	if err != nil {
		return err
	}
	// The two ends of this conversation are inside Start and out here.
	var remap sync.WaitGroup
	var remapErr error
	if r.needsRemap() {
		remap.Go(func() { remapErr = r.init.BorrowUserNamespace(r.remapTrees) })
	}
	timeline.Mark("stage: load postern, unshare, start Go")
	r.background.Go(func() { r.workAhead(network) })
	err = box.Start(process)
	timeline.Mark("let the stage go on")
	closeAll(process.ExtraFiles[0], process.ConsoleSocket)
	remap.Wait()
	r.closeTrees()
	if remapErr != nil {
		return remapErr
	} else if err != nil {
		return r.explainContainer(err)
	}

	r.container.kill = func() { _ = process.Signal(unix.SIGKILL) } // it may have exited
	r.onEnd(func() {
		r.container.dying.Store(true)
		r.container.kill()
		r.background.Go(func() {
			// When PID 1 has been waited for, so has everything else in its namespace.
			_, _ = process.Wait()
			r.container.dying.Store(false)
		})
	})
	if r.container.pid, err = process.Pid(); err != nil {
		return err
	}
	// libcontainer widens the CPU affinity; the caller's should hold.
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(0, &cpus) == nil {
		_ = unix.SchedSetaffinity(r.container.pid, &cpus)
	}
	if err := box.Exec(); err != nil {
		return r.explainContainer(err)
	}
	if console == nil {
		return nil
	}
	master, err := fdpass.Receive(console)
	if err != nil {
		return fmt.Errorf("receive the terminal: %w", err)
	}
	return r.streams.Attach(master)
}

func (r *run) needsRemap() bool { return r.who.mode == standIn && len(r.trees) > 0 }

// loadContainer goes through a state file because libcontainer.Create always
// gives a container every cgroup, and joining them takes longer than all the
// rest. A loaded container has the cgroups that its state names: here, none.
// Limits are for package cgroup, and apply to the command rather than PID 1.
func (r *run) loadContainer(network *boundary.Boundary) (*libcontainer.Container, error) {
	state := libcontainer.State{CgroupPaths: noCgroups()}
	state.ID, state.Config = r.id, r.containerConfig(network)
	data, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(r.entry.Dir, "state.json"), data, 0o600); err != nil {
		return nil, err
	}
	return libcontainer.Load(r.registry.Runs(), r.id)
}

// initProcess gives libcontainer none of the command's streams, which it would
// chown. Those go to PID 1 with the command.
func (r *run) initProcess(network *boundary.Boundary) (process *libcontainer.Process, console *net.UnixConn, err error) {
	uid, gid := r.who.stageIDs()
	process = &libcontainer.Process{Init: true, Args: []string{"/proc/self/exe"}, Env: []string{pid1.Env, "HOME=/"}, Cwd: "/", UID: uid, GID: gid}
	// Without a level, the stage logs each of its moves for nobody to read.
	process.LogLevel = strconv.Itoa(int(logrus.WarnLevel))
	if r.who.mode == direct {
		process.AdditionalGroups = r.who.Groups
	}
	var theirs *os.File
	if r.init, theirs, err = pid1.NewChannel(); err != nil {
		return nil, nil, err
	}
	r.onEnd(func() { r.init.Close(); theirs.Close() })
	r.closeIfInterrupted(r.init)
	process.ExtraFiles = []*os.File{theirs}

	work := stage{Lend: r.needsRemap(), Root: rootfs.Spec{
		Dir: r.entry.Dir, Steps: r.layout.Steps, Trees: map[string]int{}, Files: r.etcFiles(network.ResolvConf()),
		UID: uid, GID: gid, Size: r.Policy.Limits.Scratch,
	}}
	for _, t := range r.trees {
		work.Root.Trees[t.step.Path] = pid1.FD + len(process.ExtraFiles)
		process.ExtraFiles = append(process.ExtraFiles, t.file)
	}
	data, err := json.Marshal(work)
	if err != nil {
		return nil, nil, err
	}
	if process.Stdin, err = r.memoryFile(data); err != nil {
		return nil, nil, err
	}
	r.container = &container{}
	if r.container.log, err = r.memoryFile(nil); err != nil {
		return nil, nil, err
	}
	process.Stdout, process.Stderr = r.container.log, r.container.log

	if r.streams.Terminal != nil {
		if console, process.ConsoleSocket, err = fdpass.Pair(); err != nil {
			return nil, nil, err
		}
		r.onEnd(func() { console.Close(); process.ConsoleSocket.Close() })
	}
	return process, console, nil
}

func (r *run) memoryFile(data []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("postern", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	r.onEnd(func() { file.Close() })
	_, err = file.WriteAt(data, 0)
	return file, err
}

// explainContainer prefers what the sandbox said to libcontainer's noticing
// that it has gone.
func (r *run) explainContainer(err error) error {
	said, _ := io.ReadAll(io.NewSectionReader(r.container.log, 0, 1<<10))
	if text := strings.TrimSpace(string(said)); text != "" {
		err = errors.New(text)
	}
	switch text := strings.ToLower(err.Error()); {
	case fewDescriptors():
		return unsupported(err, descriptorHint)
	case strings.Contains(text, "/proc/self/exe") && strings.Contains(text, "permission denied"):
		return unsupported(err, "the command's user has to be able to execute postern itself: chmod a+rx it")
	case strings.Contains(text, "shared libraries"), strings.Contains(text, "exec /proc/self/exe"):
		return unsupported(err, "the C library has to be visible inside: do not hide it")
	case strings.Contains(text, "user namespace") && r.who.mode == standIn:
		return unsupported(err, "root is confined through a user namespace: raise the sysctl user.max_user_namespaces, or run the command as another user with --user")
	case strings.Contains(text, `at "/proc"`) && strings.Contains(text, "not permitted") && r.who.mode != direct:
		return unsupported(err, "a user namespace cannot mount /proc while parts of the host's are masked: as root use --user, or for Docker --security-opt systempaths=unconfined")
	case strings.Contains(text, "not permitted"), strings.Contains(text, "permission denied"):
		return unsupported(err, privilegeHint)
	}
	return err
}
