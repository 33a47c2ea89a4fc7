package container

// This file has the small workarounds for libcontainer. The others are in
// helper.go, kernel.go, stage.c, and the second user namespace in pid1.c.

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// libcontainer moves some thread into each sandbox's mount namespace, and relies
// on Go to end that thread. Go never ends the main one, which would keep the
// namespace alive and make /proc/self describe it. Locking the main goroutine
// to the main thread keeps libcontainer off it.
func init() { runtime.LockOSThread() }

// loadWithoutCgroups writes a state file in dir and loads it. libcontainer.Create
// always gives a container every cgroup, and joining them takes longer than all
// the rest of a start. A loaded container has only the cgroups that its state
// names. Limits are for package cgroup, and apply to the command, not to PID 1.
func loadWithoutCgroups(dir string, config configs.Config) (*libcontainer.Container, error) {
	// No paths would mean the default ones, so this names one that cannot exist.
	controller := "none"
	if cgroups.IsCgroup2UnifiedMode() {
		controller = ""
	}
	state := libcontainer.State{CgroupPaths: map[string]string{controller: "/proc/no-cgroup"}}
	state.ID, state.Config = filepath.Base(dir), config
	// Rootless lets a container start without the cgroups that it lacks.
	state.Config.Cgroups = &cgroups.Cgroup{Name: "postern-" + state.ID, Rootless: true, Resources: &cgroups.Resources{}}
	data, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "state.json"), data, 0o600); err != nil {
		return nil, err
	}
	return libcontainer.Load(filepath.Dir(dir), state.ID)
}

// WarmUp fills encoding/json's cache for what a start encodes. That takes over a
// millisecond, which another processor can spend before Start needs it.
func WarmUp() {
	if os.Geteuid() == 0 { // Otherwise the helper calls libcontainer.
		_, _ = json.Marshal(libcontainer.State{})
	}
	_, _ = json.Marshal(stageWork{})
}

// restoreAffinity gives PID 1 this process's CPU affinity, which libcontainer widens.
func restoreAffinity(pid int) {
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(0, &cpus) == nil {
		_ = unix.SchedSetaffinity(pid, &cpus)
	}
}

// stageLogLevel is needed because without one the stage logs at debug level.
func stageLogLevel() string { return strconv.Itoa(int(logrus.WarnLevel)) }

// DiscardLogs silences logrus's global logger, to which libcontainer writes the
// errors that it also returns. That is not for a library to do to its embedder,
// so only postern's own program calls it.
func DiscardLogs() { logrus.SetOutput(io.Discard) }
