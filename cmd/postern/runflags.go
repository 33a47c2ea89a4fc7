package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

// runFlags is the command line of `postern run`.
type runFlags struct {
	service.Call
	json, quiet bool
}

// flagGroup is a section of the help.
type flagGroup struct {
	title string
	add   func(*pflag.FlagSet)
}

func (f *runFlags) groups() []flagGroup {
	p := (*policyFlags)(&f.Policy)
	return []flagGroup{
		{"Network", func(set *pflag.FlagSet) {
			p.addNetwork(set)
			p.add(set, "learn", "", "bool", "do not enforce: allow every public destination, and record what would be denied")
			p.add(set, "learn-requests", "", "HOST", "with --learn, decrypt a host's traffic and record its requests; repeatable")
			set.Var(once{&f.UpstreamProxy, "URL"}, "upstream-proxy", "dial through this HTTP CONNECT proxy")
			set.StringArrayVar(&f.UpstreamCA, "upstream-ca", nil, "also verify decrypted hosts and registries against the PEM certificates in this `FILE`")
		}},
		{"Files", func(set *pflag.FlagSet) {
			p.addFilesystem(set)
			set.Var(once{&f.Pull, "WHEN"}, "pull", "when to pull the image: missing, always or never (default: missing)")
			set.Var(once{&f.KeepChanges, "DIR"}, "keep-changes", "keep the overlays' changes there, for diff and apply")
			set.BoolVar(&f.TraceFiles, "trace-files", false, "record the files that the sandbox withholds, for suggest")
		}},
		{"Process", p.addProcess},
		{"Limits", p.addLimits},
		{"Reporting", func(set *pflag.FlagSet) {
			set.Var(once{&f.Name, "NAME"}, "name", "the run's id (default: random)")
			set.StringArrayVar(&f.Labels, "label", nil, "put `KEY=VALUE` in the run's result; repeatable")
			set.BoolVar(&f.json, "json", false, "print only the result, with the captured output")
			set.Var(once{&f.ResultFile, "FILE"}, "result", "write the result there, without the output")
			set.Var(once{&f.EventsFile, "FILE"}, "events", "write JSON lines there as things happen")
			set.Var(once{&f.Log, "FILE"}, "log", "append the result and the command there, or send them to syslog (default: $POSTERN_LOG)")
			set.BoolVar(&f.FailOnDenial, "fail-on-denial", false, "exit 123 if the command succeeded although something was denied")
			set.BoolVarP(&f.quiet, "quiet", "q", false, "write nothing to stderr if the command runs")
		}},
		{"Installations", func(set *pflag.FlagSet) {
			set.Var(once{&f.Installation, "ID"}, "installation",
				"run this installation's command, with ARG... appended, under its policy")
			set.Var(bindFlag{&f.Binds}, "bind", "show this folder at a mount that the package declares; repeatable")
			set.Var(once{&f.AgentRun, "NAME"}, "agent-run", "refuse unless this open agent-run includes the installation")
			addStoreFlags(set, &f.Store)
		}},
	}
}

// runCommand needs the whole command line, to honour --json and --result even if it cannot be parsed.
func runCommand(svc *service.Service, all []string) *cobra.Command {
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
		RunE: func(_ *cobra.Command, args []string) error { return flags.run(svc, args) },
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
		return newReporter(found).conclude(svc.Refuse(found.Call, usageProblem(cmd, err)))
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
			found.Args = args[n+1 : min(n+2, len(args))] // an argument may hold a secret that a bad flag names
			return found
		case "--json":
			found.json = !hasValue || value == "true"
		case "--name":
			found.Name = value
		case "--label":
			found.Labels = append(found.Labels, value)
		case "--secret": // so that the labels are masked
			found.Policy.Flags = append(found.Policy.Flags, policy.Flag{Name: "secret", Value: value})
		case "-e", "--env":
			found.Policy.Flags = append(found.Policy.Flags, policy.Flag{Name: "env", Value: value})
		case "--installation":
			found.Installation = value
		case "--agent-run":
			found.AgentRun = value
		case "--actor":
			found.Store.Actor = value
		case "--result":
			found.ResultFile = value
		case "--log":
			found.Log = value
		case "--events":
			found.EventsFile = value
		case "-p", "--policy", "--ceiling":
			found.Policy.Ceilings = append(found.Policy.Ceilings, value) // so that --result cannot overwrite it
		}
	}
	// Without "--", these may be the command's own arguments.
	return &runFlags{json: found.json, Call: service.Call{Name: found.Name}}
}
