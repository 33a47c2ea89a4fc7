// Controller embeds postern: one call, its events, and cancellation. It needs no
// postern binary.
//
//	go build && sudo ./controller DESTINATION COMMAND [ARG...]
//
// Ctrl-C or SIGTERM cancels the call.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

func main() {
	runner.Init() // first, as each sandbox starts by executing this program again
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: controller DESTINATION COMMAND [ARG...]")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	result := run(ctx, os.Args[1], os.Args[2:])
	stop()

	for _, problem := range result.Errors {
		fmt.Fprintln(os.Stderr, "error", problem.Code, problem.Message)
	}
	fmt.Printf("result %s %q\n", result.Status, result.Stdout.Text)
	os.Exit(result.ExitCode)
}

// run returns a result even if the policy is refused. Cancelling ctx stops the command.
func run(ctx context.Context, destination string, argv []string) runner.Result {
	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "allow", Value: destination},
		{Name: "timeout", Value: "5m"},
	}})
	if !report.Valid {
		return runner.Refusal("", report.Errors...)
	}
	return runner.Run(ctx, runner.Call{Args: argv, Policy: admitted, Capture: true, OnEvent: show})
}

func show(event runner.Event) {
	// The command chose the name, so it is printed quoted.
	fmt.Printf("event %s %q\n", event.Type, cmp.Or(event.Host, event.Address))
}
