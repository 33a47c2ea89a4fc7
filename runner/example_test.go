//go:build integration

package runner_test

import (
	"context"
	"fmt"
	"log"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// A program's main begins with runner.Init. After that it can make any number of calls.
func Example() {
	runner.Init()

	admitted, report := policy.Admit(policy.Input{Flags: []policy.Flag{
		{Name: "allow", Value: "git.example"},
		{Name: "timeout", Value: "30s"},
	}})
	if !report.Valid {
		log.Fatal(report.Errors)
	}
	result := runner.Run(context.Background(), runner.Call{
		Args:    []string{"sh", "-c", "getent hosts paste.example || echo no way out"},
		Policy:  admitted,
		Capture: true,
	})

	fmt.Print(result.Status, ": ", result.Stdout.Text)
	for _, denial := range result.Network.Denied {
		fmt.Println(denial.Host, denial.Reason)
	}
	// Output:
	// exited: no way out
	// paste.example not-granted
}

// A handle changes a live run's network, and ends it.
func ExampleStart() {
	runner.Init()

	nothing, _ := policy.Admit(policy.Input{})
	handle := runner.Start(context.Background(), runner.Call{Args: []string{"sleep", "600"}, Policy: nothing})

	grant, _, err := policy.ParseEntry("git.example:22", false)
	if err != nil {
		log.Fatal(err)
	}
	if report := handle.Update(policy.Input{Entries: []policy.Entry{grant}}); !report.Valid {
		log.Fatal(report.Errors)
	}
	now, err := handle.Inspect()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(now.Policy.Network.Grants())

	handle.Stop()
	fmt.Println(handle.Wait().Status)
	// Output:
	// [git.example:22]
	// stopped
}
