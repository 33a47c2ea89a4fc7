package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/network/credential"
	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sandbox/cgroup"
	"github.com/postern/postern/internal/sandbox/container"
	"github.com/postern/postern/internal/sandbox/output"
	"github.com/postern/postern/internal/sandbox/pid1"
	"github.com/postern/postern/internal/sandbox/stdio"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/internal/text/label"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/seccomp"
)

// run is the state of one call. Its fields are grouped by the step that sets them.
type run struct {
	Call
	id      string
	result  Result
	began   time.Time
	events  *eventQueue
	cleanup []func()
	// background is work that only the end of the run waits for.
	background sync.WaitGroup

	// running ends when the run is stopped or cancelled. starting also ends on
	// a signal or a time limit, which matters only until the command has started.
	running, starting    context.Context
	stop, interruptStart context.CancelCauseFunc
	// startLimit is nil unless the policy has a timeout.
	startLimit *time.Timer
	// step is the name of the latest step to begin.
	step atomic.Pointer[string]
	// commandSent is set from the moment at which the command may be running.
	commandSent, savingState atomic.Bool
	digest                   func() string
	// emptied is set once PID 1 has reported that no other process is left.
	emptied atomic.Bool

	caller  account.Caller
	who     identity
	secrets *output.Secrets
	env     map[string]string
	// credentials is nil if no secret has hosts.
	credentials *credential.Set
	trust       trust

	registry *registry.Registry
	entry    *registry.Entry
	live     liveState

	prepared *prepared // nil unless the pool had one
	ledger   *ledger.Ledger
	network  func() (*boundary.Boundary, error) // waits for the sandbox's namespace

	root       root
	toolchains toolchains
	layout     *fs.Layout
	kept       keptChanges
	// extraSteps are those for Mounts and State, which are not the policy's.
	extraSteps []fs.Step
	trees      []tree

	streams *stdio.Streams
	sinks   [3]*sink

	cgroup      *cgroup.Group
	cgroupFiles []*os.File

	command   func() pid1.Command // describeCommand, once
	container *container.Container
	// filterLoaded is set if PID 1 has the filter already.
	filterLoaded bool
	stateDir     *os.File
	syscalls     syscallWatch
}

func newRun(ctx context.Context, call Call) *run {
	r := &run{Call: call, began: time.Now(), secrets: output.NewSecrets(nil), result: newResult(call.Name)}
	r.id = r.result.ID
	r.running, r.stop = context.WithCancelCause(ctx)
	r.starting, r.interruptStart = context.WithCancelCause(r.running)
	r.events = newEventQueue(r.id, call.OnEvent)
	r.ledger = ledger.New(
		func(flow ledger.Flow) { r.events.send(r.allowed(flow).event()) },
		func(denial ledger.Denial) { r.events.send(r.denied(denial).event()) },
	)
	r.command = sync.OnceValue(r.describeCommand)
	r.live.started, r.live.closing = make(chan struct{}), make(chan struct{})
	r.live.description.Store(&control.Run{ID: r.id, PID: os.Getpid(), Started: r.began.UTC(), Command: []string{}})
	r.describeCaller()
	if call.Prepare == nil {
		r.describeLabels()
	}
	return r
}

// onEnd registers a clean-up. They run in reverse order, as deferred calls do.
func (r *run) onEnd(undo func()) { r.cleanup = append(r.cleanup, undo) }

func (r *run) prepare() (err error) {
	if r.Prepare == nil {
		return nil
	}
	r.Call, err = r.Prepare(r.starting, r.Call)
	r.describeCaller()
	r.describeLabels()
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	var all problems
	for _, each := range joined.Unwrap() {
		all = append(all, problemsOf(each)...)
	}
	return all.orNil()
}

const commandHint = "postern run [flags] -- COMMAND [ARG...]"

func (r *run) check() error {
	switch {
	case !initialised:
		return invalid("call runner.Init first in main", "the program cannot start a sandbox")
	case r.Policy == nil || r.Policy.Network == nil:
		return invalid("get one from policy.Admit", "there is no admitted policy")
	case len(r.Args) == 0 && r.Policy.Image == "", len(r.Args) > 0 && r.Args[0] == "":
		return policy.Problem{Code: code.Required, Message: "there is no command to run", Hint: commandHint}
	case slices.ContainsFunc(r.Args, hasNUL):
		return invalid("", "an argument has a NUL byte in it")
	}
	if err := label.Check(r.Labels); err != nil {
		return invalid("", "%v", err)
	}
	if err := r.checkRootOptions(); err != nil {
		return err
	}
	r.live.network = r.Policy.Network
	if r.Pool == nil {
		r.background.Go(container.WarmUp)
	}
	if r.Installation == "" {
		r.digest = sync.OnceValue(r.Policy.Digest)
	}
	r.limitStart()
	return nil
}

func (r *run) identifyUser() (err error) {
	if r.caller, err = identifyCaller(r.Call); err != nil {
		return invalid("", "%v", err)
	}
	r.who, err = identify(r.caller.Account, r.Policy.User, r.hasRoot())
	return err
}

func (r *run) claim() (err error) {
	if !registry.ValidID(r.id) {
		return invalid("use up to 64 letters, digits and -_. and begin with a letter or digit", "%q cannot be a run's name", r.id)
	}
	if r.registry, err = registry.Open(); err != nil {
		return err
	}
	r.entry, err = r.registry.Claim(r.id)
	if errors.Is(err, registry.ErrInUse) {
		return policy.Problem{
			Place: policy.Place{Flag: "--name"}, Code: code.NameInUse,
			Message: fmt.Sprintf("a live run is already named %q", r.id),
			Hint:    "choose another name, or end that run: postern stop " + r.id,
		}
	} else if err != nil {
		return err
	}
	r.live.entry.Store(r.entry)
	server, err := control.Listen(r.entry)
	if err != nil {
		return err
	}
	server.Serve(r.answer)
	r.live.control.Store(server)
	return nil
}

func (r *run) setLimits() (err error) {
	limits := r.Policy.Limits
	// Runs under different runtime folders can have one name and one parent cgroup.
	r.cgroup, err = cgroup.Plan(r.id+"-"+registry.NewID(), cgroup.Limits{Memory: limits.Memory, CPUs: limits.CPUs, Pids: limits.Pids})
	if err != nil {
		return err
	}
	if err := r.entry.NoteCgroups(r.cgroup.Dirs()); err != nil {
		return err
	}
	r.cgroupFiles, err = r.cgroup.Create()
	r.onEnd(func() { descriptor.CloseAll(r.cgroupFiles...) })
	return err
}

func (r *run) describeCommand() pid1.Command {
	var filter []unix.SockFilter
	if options := r.filterOptions(); !r.filterLoaded {
		filter = seccomp.Filter(options)
	}
	return pid1.Command{
		Args: r.Args, Env: r.environment(), Workdir: r.layout.Workdir,
		Filter:  filter,
		Streams: r.streams.Files, Terminal: r.streams.Terminal != nil,
		Cgroups: r.cgroupFiles,
		Remap:   r.who.Mode == container.Rootless, UID: r.who.UID, GID: r.who.GID,
	}
}

func (r *run) startCommand() error {
	command := r.command()
	r.watchSyscalls(&command)
	r.commandSent.Store(true)
	err := r.container.Init.Start(command)
	if err != nil {
		return r.explainFilteredStart(err)
	}
	close(r.live.started)
	r.events.begin(Event{Type: "started", Warnings: r.maskProblems(r.result.Warnings)})
	r.streams.Start()
	r.followInstallation()
	return nil
}
