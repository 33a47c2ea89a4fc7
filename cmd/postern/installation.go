package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
)

// changeFlags are those of the commands that change an installation.
type changeFlags struct {
	workspace, agent, access, additions string
	auth, settings                      []string
	expectVersion                       int64
	dryRun                              bool
}

// changedInstallation is an installation, and what became of its live runs.
type changedInstallation struct {
	authority.View
	LiveRuns []liveOutcome `json:"liveRuns"`
}

func installationCommand() *cobra.Command {
	c := &changeFlags{}
	add := &cobra.Command{
		Use: "add REF --workspace WS", Short: "Install a package for a workspace, or for one agent in it", Args: takes("REF"),
		Example: "  postern installation add \"$ref\" --workspace acme --actor acme-admin --auth TOKEN=file:/srv/acme/token",
	}
	add.Flags().Var(once{&c.workspace, "WS"}, "workspace", "the workspace")
	add.Flags().Var(once{&c.agent, "NAME"}, "agent", "the one agent that it is for")
	set := &cobra.Command{
		Use: "set ID", Short: "Change an installation; what is not named stays", Args: takes("ID"),
		Example: "  postern installation set acme/report-browser --actor acme-admin --network-access unrestricted",
	}
	upgrade := &cobra.Command{Use: "upgrade ID REF", Short: "Move to another version, restricted unless this says otherwise", Args: takes("ID", "REF")}
	list := &cobra.Command{Use: "list", Short: "List the installations", Args: takes()}
	list.Flags().Var(once{&c.workspace, "WS"}, "workspace", "only this workspace's")
	table := tableOf("ID ACCESS ADDITIONS VERSION REF", func(v authority.View) []any {
		return []any{v.ID, v.NetworkAccess, len(v.Additions), v.Version, v.Ref}
	})
	return parent("installation", "Decide what a package may reach in one workspace",
		c.command(add, false, func(store *authority.Store, change authority.Change, args []string) (authority.View, []authority.LiveRun, error) {
			if c.workspace == "" {
				return authority.View{}, nil, usagef("--workspace is missing")
			}
			view, err := store.Install(args[0], c.workspace, c.agent, change)
			return view, nil, err
		}),
		c.command(set, true, func(store *authority.Store, change authority.Change, args []string) (authority.View, []authority.LiveRun, error) {
			if c.access == "" && c.additions == "" && len(c.auth)+len(c.settings) == 0 && !c.dryRun {
				return authority.View{}, nil, usagef("there is nothing to set")
			}
			return store.Set(args[0], change)
		}),
		c.command(upgrade, true, func(store *authority.Store, change authority.Change, args []string) (authority.View, []authority.LiveRun, error) {
			view, err := store.Upgrade(args[0], args[1], change)
			return view, nil, err
		}),
		storeCommand(&cobra.Command{Use: "show ID", Short: "Show an installation, and the policy that a call would get", Args: takes("ID")}, showInstallation,
			func(f *storeFlags, args []string) (changedInstallation, error) {
				view, err := f.open().Installation(args[0])
				return changedInstallation{view, []liveOutcome{}}, err
			}),
		storeCommand(list, table, func(f *storeFlags, _ []string) ([]authority.View, error) { return f.open().Installations(c.workspace) }),
		storeCommand(&cobra.Command{Use: "remove ID", Short: "Remove an installation and its state", Args: takes("ID")},
			func(i authority.Installation) error { return printFields("Removed", i.ID) },
			func(f *storeFlags, args []string) (authority.Installation, error) {
				return f.open().Remove(args[0], authority.Change{Actor: f.asker()})
			}),
	)
}

type changeWork func(*authority.Store, authority.Change, []string) (authority.View, []authority.LiveRun, error)

func (c *changeFlags) command(cmd *cobra.Command, existing bool, work changeWork) *cobra.Command {
	flags := cmd.Flags()
	flags.Var(once{&c.access, "ACCESS"}, "network-access", "restricted, or unrestricted for every public destination")
	flags.StringArrayVar(&c.auth, "auth", nil, "bind a credential, as `NAME=file:PATH`; repeatable")
	flags.StringArrayVar(&c.settings, "setting", nil, "fix a variable, as `NAME=VALUE`; repeatable")
	if existing {
		flags.Var(once{&c.additions, "FILE"}, "additions", "a policy with only network.grants, which replace the earlier additions")
		flags.Int64Var(&c.expectVersion, "expect-version", 0, "refuse unless the installation is at version `N`")
		flags.BoolVar(&c.dryRun, "dry-run", false, "admit and show the change, but do not save it")
	}
	return storeCommand(cmd, showInstallation, func(f *storeFlags, args []string) (changedInstallation, error) {
		change, err := c.change(f)
		if err != nil {
			return changedInstallation{}, err
		}
		if flags.Changed("expect-version") {
			change.ExpectVersion = &c.expectVersion
		}
		view, live, err := work(f.open(), change, args)
		return changedInstallation{view, reload(live)}, err
	})
}

func (c *changeFlags) change(f *storeFlags) (change authority.Change, err error) {
	change = authority.Change{Actor: f.asker(), NetworkAccess: c.access, DryRun: c.dryRun}
	if change.Settings, err = pairs("--setting", "NAME=VALUE", "", c.settings); err != nil {
		return change, err
	}
	if change.Auth, err = pairs("--auth", "NAME=file:PATH", "file:", c.auth); err != nil {
		return change, err
	}
	invoker, err := account.Invoker()
	if err != nil {
		return change, err
	}
	for name, file := range change.Auth {
		// A mistake shows now, rather than at the first call.
		if file, err = filepath.Abs(file); err == nil {
			_, err = authority.ReadCredential(invoker, file)
		}
		if change.Auth[name] = "file:" + file; err != nil {
			change.Problems = append(change.Problems, policy.Problem{Place: policy.Place{Path: "/auth/" + name, Flag: "--auth"}, Code: code.PathNotFound, Message: err.Error()})
		}
	}
	change.Additions, err = f.optionalSource(c.additions)
	return change, err
}

// pairs reads NAME=<prefix>VALUE. Its errors leave the value out: it may be a
// credential given by mistake.
func pairs(flag, form, prefix string, args []string) (map[string]string, error) {
	values := map[string]string{}
	for _, arg := range args {
		name, value, found := strings.Cut(arg, "=")
		value, prefixed := strings.CutPrefix(value, prefix)
		if !found || !prefixed || name == "" {
			return nil, usagef("%s takes %s", flag, form)
		}
		if _, twice := values[name]; twice {
			return nil, usagef("%s gives %s twice", flag, name)
		}
		values[name] = value
	}
	return values, nil
}

func showInstallation(i changedInstallation) error {
	err := printFields(
		"Installation", i.ID, "Ref", i.Ref, "Access", i.NetworkAccess, "Version", fmt.Sprint(i.Version),
		"Additions", compact(i.Additions), "Credentials", compact(i.Auth), "Settings", compact(i.Settings),
		"Frozen by", strings.Join(i.FrozenBy, ", "), "Policy", compact(i.Policy),
	)
	printProblems("warning: ", nil, i.Warnings...)
	printProblems("its calls are refused: ", nil, i.Errors...)
	return errors.Join(err, showLiveRuns(i.LiveRuns))
}
