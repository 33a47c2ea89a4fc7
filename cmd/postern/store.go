package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

// storeFlags say which store, and who is asking.
type storeFlags struct {
	store, actor string
	// read has the files that problems may point into.
	read []policy.Source
}

func (f *storeFlags) addStore(set *pflag.FlagSet) {
	set.Var(once{&f.store, "PATH"}, "store", "the store (default: $POSTERN_STORE, else this user's own)")
	set.Var(once{&f.actor, "NAME"}, "actor", "who is asking (default: the invoking user)")
}

func defaultStore() string {
	if os.Geteuid() == 0 {
		return "/var/lib/postern/store.db"
	}
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		self, _ := account.Invoker() // it can fail only under sudo
		state = filepath.Join(self.Home, ".local/state")
	}
	return filepath.Join(state, "postern/store.db")
}

// open opens nothing yet.
func (f *storeFlags) open() *authority.Store {
	path := cmp.Or(f.store, os.Getenv("POSTERN_STORE"), defaultStore())
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	return authority.At(path)
}

// asker is empty, and so nobody's admin, if sudo's variables make no sense.
func (f *storeFlags) asker() string {
	if f.actor != "" {
		return f.actor
	}
	invoker, _ := account.Invoker()
	return invoker.Name
}

// optionalSource reads the file of a flag that may not have been given.
func (f *storeFlags) optionalSource(name string) (*policy.Source, error) {
	if name == "" {
		return nil, nil
	}
	source, err := readSource(name)
	f.read = append(f.read, source)
	return &source, err
}

// storeCommand gives cmd work whose answer is printed as JSON or by show, and
// whose refusal is a no.
func storeCommand[T any](cmd *cobra.Command, show func(T) error, work func(f *storeFlags, args []string) (T, error)) *cobra.Command {
	flags := &storeFlags{}
	flags.addStore(cmd.Flags())
	return command(cmd, func(args []string, asJSON bool) error {
		answer, err := work(flags, args)
		if refused, ok := errors.AsType[authority.Refusal](err); ok {
			return printReport(refusal(refused...), flags.read, asJSON)
		} else if err != nil {
			return err
		}
		if asJSON {
			return printJSON(answer)
		}
		return show(answer)
	})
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

// tableOf prints a row for each thing.
func tableOf[T any](header string, row func(T) []any) func([]T) error {
	return func(all []T) error {
		var rows [][]any
		for _, one := range all {
			rows = append(rows, row(one))
		}
		return printTable(header, rows)
	}
}

// printFields prints pairs of a name and a value, leaving out the empty ones.
func printFields(pairs ...string) error {
	var text strings.Builder
	for n := 0; n < len(pairs); n += 2 {
		if pairs[n+1] != "" {
			fmt.Fprintf(&text, "%-13s %s\n", pairs[n]+":", printable.Line(pairs[n+1]))
		}
	}
	_, err := fmt.Print(text.String())
	return err
}

// compact is value as JSON on one line, or empty if there is nothing in it.
func compact(value any) string {
	var line strings.Builder
	_ = writeJSON(&line, value) // it is plain data
	if text := strings.TrimSpace(line.String()); text != "null" && text != "[]" && text != "{}" {
		return text
	}
	return ""
}

func auditCommand() *cobra.Command {
	var workspace string
	cmd := &cobra.Command{Use: "audit", Short: "List every change to the store, and every refusal", Args: takes(), Example: "  postern audit --workspace acme --json"}
	cmd.Flags().Var(once{&workspace, "WS"}, "workspace", "only this workspace's")
	show := tableOf("TIME ACTOR ACTION SUBJECT OUTCOME", func(e authority.Entry) []any { return []any{e.Time, e.Actor, e.Action, e.Subject, e.Outcome} })
	return storeCommand(cmd, show, func(f *storeFlags, _ []string) ([]authority.Entry, error) { return f.open().Audit(workspace) })
}

func agentRunCommand() *cobra.Command {
	table := tableOf("NAME STARTED INSTALLATIONS", func(r authority.AgentRun) []any { return []any{r.Name, r.Started, strings.Join(r.Installations, " ")} })
	show := func(r authority.AgentRun) error { return table([]authority.AgentRun{r}) }
	start := &cobra.Command{
		Use: "start NAME --installation ID...", Short: "Freeze installations until the agent-run ends", Args: takes("NAME"),
		Example: "  postern agent-run start job-7 --installation acme/report-browser",
	}
	installations := start.Flags().StringArray("installation", nil, "the `ID` of an installation that it uses; repeatable")
	return parent("agent-run", "Keep installations as they are while an agent works",
		storeCommand(start, show, func(f *storeFlags, args []string) (authority.AgentRun, error) {
			if len(*installations) == 0 {
				return authority.AgentRun{}, usagef("--installation is missing")
			}
			return f.open().StartAgentRun(f.asker(), args[0], *installations)
		}),
		storeCommand(&cobra.Command{Use: "end NAME", Short: "End an agent-run", Args: takes("NAME")}, show,
			func(f *storeFlags, args []string) (authority.AgentRun, error) {
				return f.open().EndAgentRun(f.asker(), args[0])
			}),
		storeCommand(&cobra.Command{Use: "list", Short: "List the open agent-runs", Args: takes()}, table,
			func(f *storeFlags, _ []string) ([]authority.AgentRun, error) { return f.open().AgentRuns() }),
	)
}
