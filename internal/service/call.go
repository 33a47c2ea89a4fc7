package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/relay"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// Call asks for one run: of Args under Policy, or of an Installation.
type Call struct {
	// Args is the command, or what is appended to an installation's command.
	Args []string
	// Policy can only have ceilings and flags that narrow, in a call of an installation.
	Policy PolicyRequest
	// Name is the run's id. It is random if empty.
	Name string
	// Labels are each KEY=VALUE.
	Labels []string
	// UpstreamProxy is the URL of an HTTP CONNECT proxy, or empty.
	UpstreamProxy string
	// UpstreamCA names PEM files that decrypted hosts are verified against, besides the host's roots.
	UpstreamCA []string
	// Pull and OnProgress are as in [runner.Images].
	Pull       string
	OnProgress func(line string)

	Installation, AgentRun string
	// Binds has a folder for each mount that the installation's package declares.
	Binds map[string]string
	// Store is concealed from the command in every call.
	Store StoreRequest

	// Environ, unless it is nil, is where the policy's variables come from, in place of the
	// caller's. The caller's still choose the store, the log and the image cache.
	Environ []string
	// Conceal lists the front end's own paths, which the command must not see.
	Conceal []string
	// MaxCapture, unless it is zero, is the highest limit on output that a call with Capture can have.
	MaxCapture int64

	// ResultFile and EventsFile, if named, are written even for a refused call.
	ResultFile, EventsFile string
	// Log gets a line for the call, even a refused one. It is a file or "syslog", and defaults to the caller's $POSTERN_LOG.
	Log string

	// These are as in [runner.Call].
	Stdin                             io.Reader
	Stdout, Stderr                    io.Writer
	Capture, FailOnDenial, JobControl bool
	KeepChanges                       string
	TraceFiles                        bool
	Signals                           <-chan os.Signal
	OnEvent                           func(runner.Event)
	Pool                              *runner.Pool

	// OnAdmitted, if set, is called once the call is ready to start. The start waits for it.
	OnAdmitted func(Admission)
}

// Outcome is a call's complete result. Its JSON is the result's.
type Outcome struct {
	// The result's warnings begin with those of Admission.
	runner.Result
	// Admission is empty if the call was refused before its policy was read.
	Admission Admission `json:"-"`
}

// Cancelled reports whether the call was stopped before its command started.
func (o Outcome) Cancelled() bool { return hasCode(o.Errors, code.Cancelled) }

// Run is a call that has been started. It has the handle's ID, Update, Inspect and Stop.
type Run struct {
	*runner.Handle
	service *Service
	call    Call
	outputs *outputs
	outcome func() Outcome

	// These are for a call of an installation. They are atomic because prepare
	// can still be blocked when the run has ended.
	session atomic.Pointer[authority.Session]
	audited atomic.Bool
}

// Start begins call, and returns at once. Whatever goes wrong is in the outcome of
// [Run.Wait], which must be called. Cancelling ctx stops the run.
func (s *Service) Start(ctx context.Context, call Call) *Run {
	call.Name = cmp.Or(call.Name, registry.NewID())
	r := &Run{service: s, call: call, outputs: &outputs{service: s, call: call}}
	r.outcome = sync.OnceValue(r.complete)
	r.Handle = runner.Start(ctx, runner.Call{
		Args: call.Args, Name: call.Name, Installation: call.Installation, FailOnDenial: call.FailOnDenial,
		Stdin: call.Stdin, Stdout: call.Stdout, Stderr: call.Stderr, Capture: call.Capture,
		KeepChanges: call.KeepChanges, TraceFiles: call.TraceFiles, Pool: call.Pool,
		Signals: call.Signals, JobControl: call.JobControl, OnEvent: r.event, Prepare: r.prepare,
	})
	return r
}

// Refuse completes a call in which the front end has found a problem. It writes
// the call's result file, event file and log, and does not read its policy.
func (s *Service) Refuse(call Call, problem policy.Problem) Outcome {
	files := &outputs{service: s, call: call}
	result := runner.Refusal(call.Name, append([]policy.Problem{problem}, files.open(Admission{})...)...)
	files.describeRefusal(&result)
	return files.finish(result)
}

// AwaitEnd returns once the sandbox is gone, and nothing reads the call's Signals.
func (r *Run) AwaitEnd() { r.Handle.Wait() }

// Wait is AwaitEnd, and then audits a refusal and writes the log and the result file. Those can block.
func (r *Run) Wait() Outcome { return r.outcome() }

func (r *Run) complete() Outcome {
	result := r.Handle.Wait()
	refused, cancelled := result.Status == runner.Refused, hasCode(result.Errors, code.Cancelled)
	if refused {
		result.Errors = append(result.Errors, r.outputs.openLate(cancelled)...)
		r.outputs.describeRefusal(&result)
	}
	r.recordCall(&result)
	r.closeSession()
	if refused && r.call.Installation != "" && !r.audited.Load() {
		if err := r.auditRefusal(result.Errors, cancelled); err != nil {
			result.Errors = append(result.Errors, ProblemOf(fmt.Errorf("the audit does not have this call: %w", err)))
		}
	}
	return r.outputs.finish(result)
}

func (r *Run) event(event runner.Event) {
	r.reviewDenial(event)
	if r.call.OnEvent != nil {
		r.call.OnEvent(event)
	}
	r.outputs.writeEvent(event)
}

// prepare does all that can block before a run starts: it waits for the caller's
// look-up, for files that may be FIFOs, and for an installation's state. The runner
// calls it, so that a signal or `postern stop` ends the wait.
func (r *Run) prepare(ctx context.Context, call runner.Call) (runner.Call, error) {
	call.Images = r.service.imagesFor(r.call)
	resolve := r.resolveCommand
	if r.call.Installation != "" {
		resolve = r.resolveInstallation
	}
	admitted, problems := resolve(ctx, &call)
	if ctx.Err() != nil {
		r.closeSession()
		return call, ctx.Err()
	}
	admitted.command, admitted.credentials = call.Args, call.Environ
	var refusals []error
	for _, problem := range slices.Concat(problems, r.call.checkCapture(admitted.Policy), r.describe(&call), r.outputs.open(admitted)) {
		refusals = append(refusals, problem)
	}
	s := r.service
	if call.Environ == nil {
		call.Environ = r.call.Environ
	}
	if len(refusals) == 0 {
		refusals = append(refusals, s.setCaller(&call))
	}
	if err := errors.Join(refusals...); err != nil {
		call.Labels = r.outputs.maskedLabels()
		return call, err
	}
	call.Policy = admitted.Policy
	call.Protect = append(call.Protect, s.regularFiles(r.call.ResultFile, r.call.EventsFile, s.logFile(r.call))...)
	if r.call.Installation == "" {
		call.Environ = s.Store(r.call.Store).db.WithoutPassword(call.Environ)
	}
	call.Conceal = slices.Concat(call.Conceal, r.call.Conceal, s.Store(r.call.Store).db.Paths(), []string{filepath.Dir(s.defaultStore())})
	if r.call.OnAdmitted != nil {
		r.call.OnAdmitted(admitted)
	}
	return call, nil
}

// resolveCommand admits a plain call's policy, and protects its files from the command.
func (r *Run) resolveCommand(_ context.Context, call *runner.Call) (Admission, []policy.Problem) {
	admitted, err := r.service.Validate(r.call.Policy)
	if err == nil && !admitted.Valid {
		return admitted, admitted.Errors
	}
	if r.call.AgentRun != "" || len(r.call.Binds) > 0 || r.call.Store.Actor != "" {
		err = policy.Problem{Code: code.Syntax, Message: "--bind, --agent-run and --actor are for a call of an --installation"}
	}
	if err == nil {
		err = r.useUpstream(call)
	}
	if err != nil {
		return admitted, []policy.Problem{ProblemOf(err)}
	}
	call.Protect = r.service.inputFiles(r.call)
	admitted.proxied = call.UpstreamProxy != nil
	return admitted, nil
}

// setCaller makes call the caller's. An installation's variables stay in place of the caller's.
func (s *Service) setCaller(call *runner.Call) error {
	c, err := s.caller()
	if err != nil {
		return policy.Problem{Code: code.InvalidValue, Message: err.Error()}
	}
	call.Caller = &runner.Caller{Name: c.Name, Home: c.Home, UID: c.UID, GID: c.GID, Groups: c.Groups, Dir: c.Dir, Umask: c.Umask}
	if call.Environ == nil {
		call.Environ = c.Environ
	}
	return nil
}

// useUpstream gives call the proxy and the authorities that describe the host's way out.
func (r *Run) useUpstream(call *runner.Call) (err error) {
	if call.UpstreamProxy, err = parseProxy(r.call.UpstreamProxy); err != nil {
		return err
	}
	call.UpstreamCA, err = r.service.readUpstreamCA(r.call.UpstreamCA)
	return err
}

func parseProxy(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	return relay.ParseProxy(text)
}
