package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/service"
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
			set.Var(once{&f.UpstreamProxy, "URL"}, "upstream-proxy", "dial through this HTTP CONNECT proxy")
			set.StringArrayVar(&f.UpstreamCA, "upstream-ca", nil, "also verify decrypted hosts and registries against the PEM certificates in this `FILE`")
		}},
		{"Files", func(set *pflag.FlagSet) {
			p.add(set, "read", "r", "PATH", "make a path visible, read-only")
			p.add(set, "write", "w", "PATH", "make a path visible and writable; a missing folder is created")
			p.add(set, "with", "", "NAME,...", "show a toolchain as you have it: git, go, java, node, python, rust")
			p.add(set, "mount", "", "SRC:DST[:ro|rw|overlay]", "show a path elsewhere (default ro)")
			p.add(set, "hide", "", "PATH", "make a path, or a pattern such as '**/*.key', unreadable inside a visible one")
			p.add(set, "workdir", "C", "PATH", "start there (default: here if visible, else home)")
			p.add(set, "overlay", "", "PATH", "make a folder visible and writable, and leave the host's copy unchanged")
			set.Var(once{&f.KeepChanges, "DIR"}, "keep-changes", "keep the overlays' changes there, for diff and apply")
		}},
		{"Images", func(set *pflag.FlagSet) {
			p.add(set, "image", "", "REF", "run in a container image: NAME[:TAG|@DIGEST], oci:PATH[:TAG] or docker-archive:FILE")
			set.Var(once{&f.Pull, "WHEN"}, "pull", "when to pull the image: missing, always or never (default: missing)")
			p.add(set, "rootfs", "", "DIR", "run with this folder as the root, and leave it unchanged")
		}},
		{"Process", func(set *pflag.FlagSet) {
			p.add(set, "env", "e", "NAME[=VALUE]", "pass or set a variable; 'CI_*' passes all with that prefix")
			p.add(set, "secret", "", "NAME[@HOST,...]", "pass a variable and mask it in the output; with hosts, pass a placeholder")
			p.add(set, "user", "", "USER[:GROUP]", "who the command runs as; for a root caller")
			p.add(set, "permit", "", "WHAT", "let the command use user-namespaces or perf")
		}},
		{"Limits", func(set *pflag.FlagSet) {
			p.add(set, "timeout", "", "DURATION", "end the command after this long, such as 30s")
			p.add(set, "grace", "", "DURATION", "the wait between SIGTERM and SIGKILL (default 2s)")
			p.add(set, "memory", "", "SIZE", "memory for all processes together, such as 512MiB")
			p.add(set, "cpus", "", "NUMBER", "processor time, in processors, such as 1.5")
			p.add(set, "pids", "", "NUMBER", "processes and threads")
			p.add(set, "scratch", "", "SIZE", "the size of /tmp, home and the like together (default 1GiB)")
			p.add(set, "max-output", "", "SIZE", "keep only the head and tail of a longer stream")
		}},
		{"Writing a policy", func(set *pflag.FlagSet) {
			p.add(set, "learn", "", "bool", "do not enforce: allow every public destination, and record what would be denied")
			p.add(set, "learn-requests", "", "HOST", "with --learn, decrypt a host's traffic and record its requests; repeatable")
			set.BoolVar(&f.TraceFiles, "trace-files", false, "record the files that the sandbox withholds, for suggest")
		}},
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

// flagHelp lists the few flags that most runs need, and then each group without those.
func flagHelp() string {
	common := []string{"allow", "read", "write", "with", "env", "secret", "timeout", "policy", "json"}
	all, first, rest := pflag.FlagSet{}, pflag.FlagSet{}, ""
	for _, group := range (&runFlags{}).groups() {
		var set pflag.FlagSet // The zero value keeps the flags' order.
		group.add(&set)
		for _, name := range common {
			if flag := set.Lookup(name); flag != nil {
				all.AddFlag(new(*flag))
				flag.Hidden = true
			}
		}
		rest += "\n" + group.title + ":\n" + set.FlagUsages()
	}
	for _, name := range common {
		first.AddFlag(all.Lookup(name))
	}
	return "\nCommon flags:\n" + first.FlagUsages() + rest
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
		fmt.Fprintf(cmd.OutOrStderr(), "Usage:\n  %s\n\nExamples:\n%s\n%s", cmd.UseLine(), cmd.Example, flagHelp())
		return nil
	})
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		found := scanFlags(all)
		return newReporter(found).conclude(svc.Refuse(found.Call, usageProblem(cmd, err)))
	})
	return cmd
}
