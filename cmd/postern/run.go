package main

import (
	"context"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func (f *runFlags) run(args []string) error {
	if f.installation != "" {
		return f.runInstallation(args)
	}
	admitted, err := f.admit()
	if err == nil && !admitted.report.Valid {
		return f.refuse(admitted, runner.Refusal(f.name, admitted.report.Errors...))
	}
	if f.agentRun != "" || f.actor != "" {
		err = policy.Problem{Code: "SYNTAX", Message: "--agent-run and --actor are for a call of an --installation"}
	}
	call := runner.Call{Args: args, Ceilings: admitted.input.Ceilings, Stdin: os.Stdin, Protect: f.files()}
	if err == nil {
		call.UpstreamProxy, err = f.upstreamProxy()
	}
	if err != nil {
		return f.refuse(admitted, runner.Refusal(f.name, problemOf(err)))
	}
	report, result := f.execute(admitted, call)
	return report.conclude(result)
}

// execute completes call with what every kind of run has, and runs it.
func (f *runFlags) execute(admitted admission, call runner.Call) (*reporter, runner.Result) {
	report, problems := f.newReporter(admitted)
	if len(problems) > 0 {
		return report, runner.Refusal(f.name, problems...)
	}
	call.Policy, call.Name, call.FailOnDenial = admitted.policy, f.name, f.failOnDenial
	call.Stdout, call.Stderr, call.Capture = os.Stdout, os.Stderr, f.json
	call.Protect = append(call.Protect, filesBehind(f.result, f.events)...)
	call.Conceal = slices.Concat(call.Conceal, f.open().Paths(), []string{filepath.Dir(defaultStore())})
	call.OnEvent, call.Signals = report.event, forwardedSignals()
	if !signal.Ignored(unix.SIGINT) {
		signal.Notify(report.interrupt, unix.SIGINT)
	}
	report.announce()
	return report, runner.Run(context.Background(), call)
}

// refuse reports a call that got no further than its command line or its policy.
func (f *runFlags) refuse(admitted admission, result runner.Result) error {
	report, problems := f.newReporter(admitted)
	result.Errors = append(result.Errors, problems...)
	return report.conclude(result)
}

func (f *runFlags) upstreamProxy() (*url.URL, error) {
	if f.proxy == "" {
		return nil, nil
	}
	proxy, err := url.Parse(f.proxy)
	if err != nil || proxy.Scheme != "http" || proxy.Hostname() == "" || !slices.Contains([]string{"", "/"}, proxy.Path) || proxy.RawQuery != "" {
		// The message leaves the URL out, as it may hold a password.
		return nil, policy.Problem{
			Place: policy.Place{Flag: "--upstream-proxy"}, Code: "INVALID_VALUE",
			Message: "this is not the URL of an HTTP proxy", Hint: "write http://[USER:PASSWORD@]HOST[:PORT], and percent-encode the password",
		}
	}
	return proxy, nil
}
