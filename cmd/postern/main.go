// Postern runs one command behind an nftables boundary.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/timeline"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// exit is an error that only sets the exit status: all has been said already.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// The statuses of every command but run, which passes on its command's.
const (
	exitNo      exit = 1
	exitUsage   exit = 2
	exitFailure exit = 125
)

// failure is an error from a command's own work, as opposed to one from cobra,
// which is about usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func main() {
	runner.Init()
	timeline.Mark("read the flags, admit the policy")
	// What libcontainer logs, it also returns as an error that postern words better.
	logrus.SetOutput(io.Discard)
	// This goroutine is tied to the main thread, which makes each of its waits a
	// switch of threads.
	go func() { os.Exit(execute(os.Args[1:])) }()
	select {}
}

func execute(args []string) int {
	root := newRoot(args)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if status, ok := errors.AsType[exit](err); ok || err == nil {
		return int(status)
	}
	problem, status := usageProblem(cmd, err), exitUsage
	if failed, ok := errors.AsType[failure](err); ok {
		problem, status = problemOf(failed.error), exitFailure
	}
	if scanFlags(args).json {
		_ = printJSON(refusal(problem)) // the status says enough if stdout is gone
	} else {
		printProblems("", nil, problem)
	}
	return int(status)
}

func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "postern",
		Short: "Run one command behind an nftables boundary",
		Long: `postern runs one command in fresh Linux namespaces. Only the destinations and
paths that you grant can be reached, and nothing is left afterwards.`,
		Example:       "  sudo postern run --allow github.com --write . -- git clone https://github.com/golang/example",
		SilenceErrors: true, SilenceUsage: true,
	}
	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	// A tool call does not pay for the commands that it does not use.
	if len(args) > 0 && args[0] == "run" {
		root.AddCommand(runCommand(args))
		return root
	}
	group("Runs", runCommand(args), psCommand(), inspectCommand(), stopCommand(), updateCommand())
	group("Policies", validateCommand(), explainCommand(), rulesCommand(), suggestCommand(), importCommand(), schemaCommand())
	group("Installations", workspaceCommand(), packageCommand(), installationCommand(), agentRunCommand(), auditCommand())
	group("This host", doctorCommand(), versionCommand())
	root.SetHelpCommandGroupID("This host")
	root.SetCompletionCommandGroupID("This host")
	return root
}

// command gives cmd the --json flag, and work to do.
func command(cmd *cobra.Command, work func(args []string, asJSON bool) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		err := work(args, *asJSON)
		if _, misused := errors.AsType[usageError](err); err == nil || misused {
			return err
		}
		return failure{err}
	}
	return cmd
}

// usageError is a mistake in the command line that cobra could not see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func usageProblem(cmd *cobra.Command, err error) policy.Problem {
	return policy.Problem{Code: code.Syntax, Message: oneLine(err.Error()), Hint: fmt.Sprintf("see %s --help", cmd.CommandPath())}
}

// takes checks for exactly the named arguments; a last one ending in "..." may repeat.
func takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		repeats := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names) && !repeats:
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
