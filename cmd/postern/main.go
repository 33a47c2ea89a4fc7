// Postern runs one command behind an nftables boundary.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/timeline"
	"github.com/postern/postern/policy"
)

// exit is an error that only sets the exit status: its messages have been printed.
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
	service.Init()
	timeline.Mark("read the flags, admit the policy")
	// The main goroutine is locked to the main thread, so each of its waits would cost
	// a switch of threads. The work is done on another goroutine.
	go func() { os.Exit(execute(os.Args[1:])) }()
	select {}
}

func execute(args []string) int {
	if isRun(args) {
		defer service.ExpectRun()()
	}
	// The caller is looked up while the flags are parsed.
	root := newRoot(service.Lazy(account.CurrentCaller, descriptorNamed), args)
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if status, ok := errors.AsType[exit](err); ok || err == nil {
		return int(status)
	}
	problem, status := usageProblem(cmd, err), exitUsage
	if failed, ok := errors.AsType[failure](err); ok {
		problem, status = service.ProblemOf(failed.error), exitFailure
	}
	if scanFlags(args).json {
		_ = printJSON(service.RefusalOf(problem)) // the status says enough if stdout is gone
	} else {
		printProblems("", nil, problem)
	}
	return int(status)
}

func isRun(args []string) bool { return len(args) > 0 && args[0] == "run" }

func newRoot(svc *service.Service, args []string) *cobra.Command {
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
	// Building the other commands would slow the start of every run.
	if isRun(args) {
		root.AddCommand(runCommand(svc, args))
		return root
	}
	group("Runs", runCommand(svc, args), psCommand(svc), inspectCommand(svc), stopCommand(svc), updateCommand(svc), serveCommand())
	group("Kept changes", diffCommand(svc), applyCommand(svc))
	group("Images", imageCommand(svc))
	group("Policies", validateCommand(svc), explainCommand(svc), rulesCommand(svc),
		suggestCommand(svc), importCommand(svc), presetsCommand(), schemaCommand())
	group("Installations", workspaceCommand(svc), packageCommand(svc), installationCommand(svc),
		agentRunCommand(svc), denialsCommand(svc), callsCommand(svc), auditCommand(svc), wholeStoreCommand(svc))
	group("This host", doctorCommand(svc), versionCommand())
	root.SetHelpCommandGroupID("This host")
	root.SetCompletionCommandGroupID("This host")
	return root
}

// command gives cmd the --json flag, and work to do. It prints a refusal that work returns.
func command(cmd *cobra.Command, work func(args []string, asJSON bool) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		err := work(args, *asJSON)
		if refused, ok := errors.AsType[service.Refusal](err); ok {
			err = printReport(refused.Report, *asJSON)
		}
		if _, misused := errors.AsType[service.UsageError](err); err == nil || misused {
			return err
		}
		return failure{err}
	}
	return cmd
}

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

// parent is a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	var names []string
	for _, child := range children {
		names = append(names, child.Name())
	}
	cmd := &cobra.Command{Use: use, Short: short, RunE: func(*cobra.Command, []string) error {
		return fmt.Errorf("%s needs one of: %s", use, strings.Join(names, ", "))
	}}
	cmd.FParseErrWhitelist.UnknownFlags = true
	cmd.AddCommand(children...)
	return cmd
}
