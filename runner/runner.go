// Package runner runs one command in a sandbox whose network is bounded by a
// policy, and leaves nothing behind.
//
// A sandbox starts by executing the calling program again, so a program that
// uses this package must call [Init] first in main, and needs cgo to build.
// [Run] and [Start] may be called from many goroutines at once.
package runner

import (
	"context"
	"io"
	"net/url"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/helper"
	"github.com/postern/postern/internal/sys/timeline"
	"github.com/postern/postern/policy"
)

// Call is one command, with its policy and its streams.
type Call struct {
	// Args is the command and its arguments. It is never given to a shell.
	// With an image it can be empty, for the image's Entrypoint and Cmd.
	Args []string
	// Policy comes from [policy.Admit].
	Policy *policy.Policy
	// Ceilings bound live updates, besides those that Policy was admitted under.
	Ceilings []policy.Source
	// Name is the run's id. It is random if empty.
	Name string
	// Labels go into the result, with secrets masked. There can be 64. A key has up to
	// 128 ASCII letters, digits and -_./, and a value is a line of up to 1,024 bytes.
	Labels map[string]string

	// Stdin, Stdout and Stderr may be nil. If one is a terminal, the command
	// gets a terminal of its own in its place.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Capture puts the output in the result instead of Stdout and Stderr.
	Capture bool
	// Caller is nil for whoever started this process: under sudo, the user who called sudo.
	Caller *Caller
	// Environ is where the variables that the policy passes come from. Nil means
	// this process's environment, unless there is a Caller.
	Environ []string

	// Protect lists files that the command must not change, such as its policy.
	Protect []string
	// Conceal lists paths that the command must not see, whatever is named.
	Conceal []string
	// Mounts show folders of the host at other paths.
	Mounts []Mount
	// State is a file that outlives the run, or nil.
	State *State
	// Images is for a policy that has an image. Its cache is hidden from every command.
	Images Images

	// KeepChanges is a new or empty folder that gets what the command changed in
	// its overlays, for `postern diff` and `postern apply`. Otherwise that is dropped.
	KeepChanges string
	// TraceFiles records the files that the sandbox withholds. It widens nothing.
	TraceFiles bool

	// UpstreamProxy is an HTTP CONNECT proxy to reach all destinations through.
	UpstreamProxy *url.URL
	// UpstreamCA holds PEM certificates that decrypted hosts are verified against, besides the host's roots.
	UpstreamCA []byte
	// FailOnDenial fails a command that succeeded although something was denied.
	FailOnDenial bool
	// Installation marks the run as one of that installation. Its result and
	// events then do not show the grant, and `postern update` is refused.
	Installation string
	// Ref, Actor and AgentRun describe a call of an installation, and only go into the result.
	Ref, Actor, AgentRun string
	// Reload admits an installation's policy anew. It is called every second, and
	// when its admin has changed it. If that is refused, the run goes on with no
	// network; after the error STORE_UNAVAILABLE it keeps the one that it has, and
	// after DISABLED it is stopped.
	Reload func() (*policy.Policy, policy.Report)
	// Changed, if set, has Reload called at once for each value that it gives.
	Changed <-chan struct{}
	// Reloaded, if set, gets the outcome of each Reload once that is in force.
	Reloaded func(policy.Report)

	// Signals are forwarded to the command. A program that passes them must catch
	// SIGINT: if Ctrl-C kills the command, Run sends that to its process group.
	// Before the command has started, one that asks a process to end cancels the call.
	Signals <-chan os.Signal
	// JobControl suspends this whole program when the command is suspended at its
	// terminal, as by Ctrl-Z. Without it, such a command is continued at once.
	JobControl bool
	// OnEvent is called in order, from one goroutine. If it is slow it delays
	// neither the command nor a verdict; Run waits two seconds for it at the end.
	OnEvent func(Event)

	// Pool, if set, may have a sandbox ready for the call. The result can then come
	// before the namespaces are gone, though never before the command's processes are.
	Pool *Pool

	// Prepare, if set, completes the call, and may wait to do so: the run already
	// has its name, `postern ps` shows it as waiting, and whatever stops it cancels
	// the context. Name, Signals, JobControl and OnEvent are in use by then. An error
	// refuses the call; it can be a [policy.Problem], or several from [errors.Join].
	Prepare func(context.Context, Call) (Call, error)
}

// Mount shows the host's Source, read-only, at Target, which must be in no visible
// folder. Source is opened with this process's own access, even under sudo.
type Mount struct{ Source, Target string }

// Init must be the first call in main. It returns at once, unless Run started
// this process as a part of a sandbox: then it never returns.
func Init() {
	if helper.IsSelf() {
		help(helper.Self())
		os.Exit(0)
	}
	initialised = true
}

var initialised bool

// help does the helper's two jobs at once, and then waits for its container.
func help(self *helper.Process) {
	go container.WarmUp()
	sandbox, finish := boundary.Help(self.Network)
	var jobs sync.WaitGroup
	var pid int
	jobs.Go(finish)
	jobs.Go(func() { pid = container.Help(self.Container, sandbox) })
	if jobs.Wait(); pid != 0 {
		container.Reap(pid)
	}
}

// through takes a call from its first step to its result.
func (r *run) through(steps []step) Result {
	defer r.stop(nil)
	s := &supervisor{run: r, signals: r.Signals, jobControl: r.JobControl, cancelled: r.running.Done()}
	blocked, err := s.awaitStart(steps)
	switch {
	case blocked != nil:
		return r.abandon(blocked, err)
	case err != nil && r.commandSent.Load() && r.starting.Err() != nil:
		// PID 1 did not say whether the exec succeeded, and "refused" would promise that it did not.
		r.result.Status, r.result.Signal, r.result.ExitCode = Stopped, "SIGKILL", exitSignal+int(unix.SIGKILL)
	case err != nil:
		r.refuse(err)
	default:
		timeline.Mark("wait for the command")
		s.supervise()
	}
	return s.finish()
}

// step is one part of starting. It registers its clean-up with r.onEnd.
type step struct {
	name string
	take func(*run) error
}

// steps is the order of confinement. The network is built in the background
// from its first step to its last, and the command does not exist until the end.
func steps() []step {
	return []step{
		{"claim the run's name", (*run).claim},
		{"get the policy, the input and the state", (*run).prepare},
		{"check the call", (*run).check},
		{"start the network", (*run).openNetwork},
		{"identify the user", (*run).identifyUser},
		{"check the permits", (*run).checkPermits},
		{"get the image", (*run).getImage},
		{"hide the image cache", (*run).concealImages},
		{"open the root", (*run).findRoot},
		{"read the variables", (*run).readEnvironment},
		{"make the certificate authority", (*run).makeAuthority},
		{"find the toolchains", (*run).findToolchains},
		{"plan the file system", (*run).planFiles},
		{"check what is visible", (*run).checkVisible},
		{"have clients trust the authority", (*run).planTrust},
		{"prepare to keep the changes", (*run).prepareToKeep},
		{"open the named paths", (*run).openPaths},
		{"connect the streams", (*run).connectStreams},
		{"set the limits", (*run).setLimits},
		{"create the namespaces", (*run).startContainer},
		{"restore the state file", (*run).restoreState},
		{"put the ruleset in force", (*run).awaitNetwork},
		{"start the command", (*run).startCommand}, // PID 1 drops the last privilege and loads seccomp first
	}
}
