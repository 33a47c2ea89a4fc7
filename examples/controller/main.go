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
	result := run(os.Args[1], os.Args[2:])
	for _, problem := range result.Errors {
		fmt.Fprintln(os.Stderr, "error", problem.Code, problem.Message)
	}
	fmt.Printf("result %s %q\n", result.Status, result.Stdout.Text)
	os.Exit(result.ExitCode)
}

// run returns a result even if the policy is refused.
func run(destination string, argv []string) runner.Result {
	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "allow", Value: destination},
		{Name: "timeout", Value: "5m"},
	}})
	if !report.Valid {
		return runner.Refusal("", report.Errors...)
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)

	// Start returns at once. Its handle can also update and inspect the live run.
	call := runner.Start(context.Background(), runner.Call{Args: argv, Policy: admitted, Capture: true, OnEvent: show})
	go func() {
		<-signals
		call.Stop()
	}()
	return call.Wait()
}

func show(event runner.Event) {
	// The command chose the name, so it is printed quoted.
	fmt.Printf("event %s %q\n", event.Type, cmp.Or(event.Host, event.Address))
}
