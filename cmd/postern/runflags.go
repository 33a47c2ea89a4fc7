package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// runFlags is the command line of `postern run`.
type runFlags struct {
	policyFlags
	storeFlags
	installation, agentRun      string
	name, result, events, proxy string
	json, quiet, failOnDenial   bool
}

// flagGroup is a section of the help.
type flagGroup struct {
	title string
	add   func(*pflag.FlagSet)
}

func (f *runFlags) groups() []flagGroup {
	return []flagGroup{
		{"Network", func(set *pflag.FlagSet) {
			f.addNetwork(set)
			f.add(set, "learn", "", "bool", "do not enforce: allow every public destination, and record what would be denied")
			set.Var(once{&f.proxy, "URL"}, "upstream-proxy", "dial through this HTTP CONNECT proxy")
		}},
		{"Files", f.addFilesystem},
		{"Process", f.addProcess},
		{"Limits", f.addLimits},
		{"Reporting", func(set *pflag.FlagSet) {
			set.Var(once{&f.name, "NAME"}, "name", "the run's id (default: random)")
			set.BoolVar(&f.json, "json", false, "print only the result, with the captured output")
			set.Var(once{&f.result, "FILE"}, "result", "write the result there, without the output")
			set.Var(once{&f.events, "FILE"}, "events", "write JSON lines there as things happen")
			set.BoolVar(&f.failOnDenial, "fail-on-denial", false, "exit 123 if the command succeeded although something was denied")
			set.BoolVarP(&f.quiet, "quiet", "q", false, "write nothing to stderr if the command runs")
		}},
		{"Installations", func(set *pflag.FlagSet) {
			set.Var(once{&f.installation, "ID"}, "installation", "run this installation's command, with ARG... appended, under its policy")
			set.Var(once{&f.agentRun, "NAME"}, "agent-run", "refuse unless this open agent-run includes the installation")
			f.addStore(set)
		}},
	}
}

// runCommand needs all the arguments, to report a mistake in them as they ask.
func runCommand(all []string) *cobra.Command {
	flags := &runFlags{}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with only the network and files that you grant",
		Long: `Run a command in fresh namespaces, with only the network and files that you grant.

The exit status is the command's own, 128+N if signal N killed it, 123 for
--fail-on-denial, 124 on timeout, 125 if postern refused or failed, 126 if the
command is not executable and 127 if it is not found.`,
		Example: `  postern run --allow github.com --write . -- git clone https://github.com/golang/example
  postern run --policy ci.yaml --secret GH_TOKEN --timeout 10m -- make test
  postern run --json --allow '*.example.org:443' -- curl -s https://www.example.org/`,
		RunE: func(_ *cobra.Command, args []string) error { return flags.run(args) },
	}
	cmd.Flags().SetInterspersed(false)
	for _, group := range flags.groups() {
		group.add(cmd.Flags())
	}
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		out := cmd.OutOrStderr()
		fmt.Fprintf(out, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		for _, group := range (&runFlags{}).groups() {
			set := pflag.NewFlagSet(group.title, pflag.ContinueOnError)
			set.SortFlags = false
			group.add(set)
			fmt.Fprintf(out, "\n%s:\n%s", group.title, set.FlagUsages())
		}
		return nil
	})
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		found := scanFlags(all)
		report := found.newReporter()
		return report.conclude(runner.Refusal(found.name, append([]policy.Problem{usageProblem(cmd, err)}, report.open(admission{})...)...))
	})
	return cmd
}

// scanFlags finds the flags that say where errors go, in a command line that
// could not be parsed.
func scanFlags(args []string) *runFlags {
	found := &runFlags{}
	for n, arg := range args {
		name, value, hasValue := strings.Cut(arg, "=")
		if !hasValue && n+1 < len(args) && !strings.HasPrefix(args[n+1], "-") {
			value = args[n+1]
		}
		switch name {
		case "--":
			return found
		case "--json":
			found.json = !hasValue || value == "true"
		case "--name":
			found.name = value
		case "--result":
			found.result = value
		case "--events":
			found.events = value
		case "-p", "--policy", "--ceiling":
			found.ceilings = append(found.ceilings, value) // all that matters is not to write them
		}
	}
	// Without "--", these may be the command's own arguments.
	found.result, found.events = "", ""
	return found
}
