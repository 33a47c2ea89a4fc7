package main

import (
	"context"
	"net/url"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func (f *runFlags) run(args []string) error {
	admitted, err := f.admit()
	if err != nil {
		return f.refuse(admitted, runner.Refusal(f.name, problemOf(err)))
	}
	if !admitted.report.Valid {
		return f.refuse(admitted, runner.Refusal(f.name, admitted.report.Errors...))
	}
	call, err := f.call(admitted, args)
	if err != nil {
		return f.refuse(admitted, runner.Refusal(f.name, problemOf(err)))
	}
	report, problems := f.newReporter(admitted)
	if len(problems) > 0 {
		return report.conclude(runner.Refusal(f.name, problems...))
	}
	call.Protect = append(call.Protect, filesBehind(f.result, f.events)...)
	call.OnEvent, call.Signals = report.event, forwardedSignals()
	report.announce()
	return report.conclude(runner.Run(context.Background(), call))
}

// refuse reports a call that got no further than its command line or its policy.
func (f *runFlags) refuse(admitted admission, result runner.Result) error {
	report, problems := f.newReporter(admitted)
	result.Errors = append(result.Errors, problems...)
	return report.conclude(result)
}

func (f *runFlags) call(admitted admission, args []string) (runner.Call, error) {
	call := runner.Call{
		Args: args, Policy: admitted.policy, Ceilings: admitted.input.Ceilings, Name: f.name,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Capture: f.json,
		Protect: f.files(), FailOnDenial: f.failOnDenial,
	}
	if f.proxy == "" {
		return call, nil
	}
	proxy, err := url.Parse(f.proxy)
	if err != nil || proxy.Scheme != "http" || proxy.Hostname() == "" || !slices.Contains([]string{"", "/"}, proxy.Path) || proxy.RawQuery != "" {
		// The message leaves the URL out, as it may hold a password.
		return call, policy.Problem{
			Place: policy.Place{Flag: "--upstream-proxy"}, Code: "INVALID_VALUE",
			Message: "this is not the URL of an HTTP proxy", Hint: "write http://[USER:PASSWORD@]HOST[:PORT], and percent-encode the password",
		}
	}
	call.UpstreamProxy = proxy
	return call, nil
}

// forwardedSignals leaves out those that the caller has arranged to be ignored,
// as nohup does.
func forwardedSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, slices.DeleteFunc([]os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTSTP, unix.SIGWINCH,
	}, signal.Ignored)...)
	// A closed stdout is the command's to hear of, and must not end postern
	// before it has cleaned up.
	signal.Ignore(unix.SIGPIPE)
	return signals
}
