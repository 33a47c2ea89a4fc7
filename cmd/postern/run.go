package main

import (
	"context"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/cmd/postern/internal/signals"
	"github.com/postern/postern/internal/service"
)

// run makes the call with this process's streams and signals.
func (f *runFlags) run(svc *service.Service, args []string) error {
	report := newReporter(f)
	forwarded := signals.Forwarded()
	if !signal.Ignored(unix.SIGINT) {
		signal.Notify(report.interrupt, unix.SIGINT)
	}
	call := f.Call
	call.Args, call.Capture = args, f.json
	call.Stdin, call.Stdout, call.Stderr = os.Stdin, os.Stdout, os.Stderr
	call.Signals, call.JobControl = forwarded, true
	call.OnAdmitted, call.OnEvent = report.announce, report.event
	if report.printsWarnings() {
		call.OnProgress = showProgress
	}
	run := svc.Start(context.Background(), call)
	run.AwaitEnd()
	go signals.ExitOnOne(int(exitFailure))
	return report.conclude(run.Wait())
}
