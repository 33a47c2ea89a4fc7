package main

import (
	"context"
	"errors"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func (f *runFlags) run(args []string) error {
	if f.installation != "" {
		return f.runInstallation(args)
	}
	report, result := f.execute(args, f.resolveCommand)
	return report.conclude(result)
}

// resolver admits a call's policy, and adds to the call what belongs with that.
// It may wait, for a FIFO or for its turn at an installation's state.
type resolver func(context.Context, *runner.Call) (admission, []policy.Problem)

func (f *runFlags) resolveCommand(_ context.Context, call *runner.Call) (admission, []policy.Problem) {
	admitted, err := f.admit()
	if err == nil && !admitted.report.Valid {
		return admitted, admitted.report.Errors
	}
	if f.agentRun != "" || f.actor != "" {
		err = policy.Problem{Code: code.Syntax, Message: "--agent-run and --actor are for a call of an --installation"}
	}
	call.Protect = f.files()
	if err == nil {
		call.UpstreamProxy, err = f.upstreamProxy()
	}
	if err != nil {
		return admitted, []policy.Problem{problemOf(err)}
	}
	return admitted, nil
}

// execute runs a call. Whatever can block is in its Prepare, where signals and
// `postern stop` end the wait.
func (f *runFlags) execute(args []string, resolve resolver) (*reporter, runner.Result) {
	report := f.newReporter()
	prepare := func(ctx context.Context, call runner.Call) (runner.Call, error) {
		admitted, problems := resolve(ctx, &call)
		if ctx.Err() != nil {
			return call, ctx.Err()
		}
		var refusals []error
		for _, problem := range slices.Concat(problems, report.open(admitted)) {
			refusals = append(refusals, problem)
		}
		if len(refusals) > 0 {
			return call, errors.Join(refusals...)
		}
		call.Policy = admitted.policy
		call.Protect = append(call.Protect, filesBehind(f.result, f.events)...)
		call.Conceal = slices.Concat(call.Conceal, f.open().Paths(), []string{filepath.Dir(defaultStore())})
		report.announce()
		return call, nil
	}
	signals := forwardedSignals()
	if !signal.Ignored(unix.SIGINT) {
		signal.Notify(report.interrupt, unix.SIGINT)
	}
	result := runner.Run(context.Background(), runner.Call{
		Args: args, Name: f.name, Installation: f.installation, FailOnDenial: f.failOnDenial, Prepare: prepare,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Capture: f.json,
		Signals: signals, JobControl: true, OnEvent: report.event,
	})
	go exitOnSignal(signals)
	if result.Status == runner.Refused {
		result.Errors = append(result.Errors, report.openLate(wasCancelled(result))...)
	}
	return report, result
}

func wasCancelled(result runner.Result) bool {
	return slices.ContainsFunc(result.Errors, func(p policy.Problem) bool { return p.Code == code.Cancelled })
}

func (f *runFlags) upstreamProxy() (*url.URL, error) {
	if f.proxy == "" {
		return nil, nil
	}
	proxy, err := url.Parse(f.proxy)
	if err != nil || proxy.Scheme != "http" || proxy.Hostname() == "" || !slices.Contains([]string{"", "/"}, proxy.Path) || proxy.RawQuery != "" {
		// The message leaves the URL out, as it may hold a password.
		return nil, policy.Problem{
			Place: policy.Place{Flag: "--upstream-proxy"}, Code: code.InvalidValue,
			Message: "this is not the URL of an HTTP proxy", Hint: "write http://[USER:PASSWORD@]HOST[:PORT], and percent-encode the password",
		}
	}
	return proxy, nil
}
