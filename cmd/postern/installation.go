package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

// changeFlags are those of the commands that change an installation.
type changeFlags struct {
	service.InstallationChange
	auth, settings []string
	expectVersion  int64
}

func installationCommand(svc *service.Service) *cobra.Command {
	c := &changeFlags{}
	var workspace, agent string
	add := &cobra.Command{
		Use: "add REF --workspace WS", Short: "Install a package for a workspace, or for one agent in it", Args: takes("REF"),
		Example: "  postern installation add \"$ref\" --workspace acme --actor acme-admin --auth TOKEN=file:/srv/acme/token",
	}
	add.Flags().Var(once{&workspace, "WS"}, "workspace", "the workspace")
	add.Flags().Var(once{&agent, "NAME"}, "agent", "the one agent that it is for")
	set := &cobra.Command{
		Use: "set ID", Short: "Change an installation; what is not named stays", Args: takes("ID"),
		Example: "  postern installation set acme/report-browser --actor acme-admin --network-access unrestricted",
	}
	upgrade := &cobra.Command{
		Use: "upgrade ID REF", Short: "Move to another version, restricted unless this says otherwise", Args: takes("ID", "REF"),
	}
	show := &cobra.Command{Use: "show ID", Short: "Show an installation, and the policy that a call would get", Args: takes("ID")}
	list := &cobra.Command{Use: "list", Short: "List the installations", Args: takes()}
	list.Flags().Var(once{&workspace, "WS"}, "workspace", "only this workspace's")
	table := tableOf("ID ACCESS ADDITIONS VERSION REF DISABLED", func(v service.InstallationView) []any {
		return []any{v.ID, v.NetworkAccess, len(v.Additions), v.Version, v.Ref, v.Disabled}
	})
	return parent("installation", "Decide what a package may reach in one workspace",
		c.command(svc, add, false, func(store service.Store, args []string) (service.ChangedInstallation, error) {
			return store.Install(args[0], workspace, agent, c.InstallationChange)
		}),
		c.command(svc, set, true, func(store service.Store, args []string) (service.ChangedInstallation, error) {
			return store.SetInstallation(args[0], c.InstallationChange)
		}),
		c.command(svc, upgrade, true, func(store service.Store, args []string) (service.ChangedInstallation, error) {
			return store.Upgrade(args[0], args[1], c.InstallationChange)
		}),
		switchCommand(svc, "disable ID", "End an installation's live runs and refuse its calls, even while it is frozen", true),
		switchCommand(svc, "enable ID", "Accept calls of a disabled installation again", false),
		storeCommand(svc, show, showInstallation, func(store service.Store, args []string) (service.ChangedInstallation, error) {
			return store.Installation(args[0])
		}),
		storeCommand(svc, list, table, func(store service.Store, _ []string) ([]service.InstallationView, error) {
			return store.Installations(workspace)
		}),
		storeCommand(svc, &cobra.Command{Use: "remove ID", Short: "Remove an installation and its state", Args: takes("ID")},
			func(i service.Installation) error { return printFields("Removed", i.ID) },
			func(store service.Store, args []string) (service.Installation, error) {
				return store.RemoveInstallation(args[0])
			}),
	)
}

func switchCommand(svc *service.Service, use, short string, disabled bool) *cobra.Command {
	return storeCommand(svc, &cobra.Command{Use: use, Short: short, Args: takes("ID")}, showInstallation,
		func(store service.Store, args []string) (service.ChangedInstallation, error) {
			return store.SetDisabled(args[0], disabled)
		})
}

type changeWork = storeWork[service.ChangedInstallation]

// command gives cmd the flags of a change, with more of them if the installation exists already.
func (c *changeFlags) command(svc *service.Service, cmd *cobra.Command, existing bool, work changeWork) *cobra.Command {
	flags := cmd.Flags()
	flags.Var(once{&c.NetworkAccess, "ACCESS"}, "network-access", "restricted, or unrestricted for every public destination")
	flags.StringArrayVar(&c.auth, "auth", nil, "bind a credential, as `NAME=file:PATH`; repeatable")
	flags.StringArrayVar(&c.settings, "setting", nil, "fix a variable, as `NAME=VALUE`; repeatable")
	if existing {
		flags.Var(once{&c.Additions, "FILE"}, "additions", "a policy with only network.grants, which replace the earlier additions")
		flags.StringArrayVar(&c.Add, "add", nil, "add one `DEST`, written as for --allow; repeatable")
		flags.StringArrayVar(&c.Remove, "remove", nil, "remove the addition with this `DEST` or id; repeatable")
		flags.BoolVar(&c.ClearState, "clear-state", false, "delete the state that its calls have saved")
		flags.Int64Var(&c.expectVersion, "expect-version", 0, "refuse unless the installation is at version `N`")
		flags.BoolVar(&c.DryRun, "dry-run", false, "admit and show the change, but do not save it")
	}
	return storeCommand(svc, cmd, showInstallation, func(store service.Store, args []string) (service.ChangedInstallation, error) {
		var err error
		if c.Settings, err = pairs("--setting", "NAME=VALUE", "", c.settings); err != nil {
			return service.ChangedInstallation{}, err
		}
		if c.CredentialFiles, err = pairs("--auth", "NAME=file:PATH", "file:", c.auth); err != nil {
			return service.ChangedInstallation{}, err
		}
		if flags.Changed("expect-version") {
			c.ExpectVersion = &c.expectVersion
		}
		return work(store, args)
	})
}

// pairs reads NAME=<prefix>VALUE. Its errors leave the value out: it may be a
// credential given by mistake.
func pairs(flag, form, prefix string, args []string) (map[string]string, error) {
	values := map[string]string{}
	for _, arg := range args {
		name, value, found := strings.Cut(arg, "=")
		value, prefixed := strings.CutPrefix(value, prefix)
		if !found || !prefixed || name == "" {
			return nil, service.Usagef("%s takes %s", flag, form)
		}
		if _, twice := values[name]; twice {
			return nil, service.Usagef("%s gives %s twice", flag, name)
		}
		values[name] = value
	}
	return values, nil
}

func showInstallation(i service.ChangedInstallation) error {
	err := printFields(
		"Installation", i.ID, "Ref", i.Ref, "Access", i.NetworkAccess, "Version", fmt.Sprint(i.Version),
		"Additions", compact(i.Additions), "Credentials", compact(i.Auth), "Settings", compact(i.Settings),
		"Frozen by", strings.Join(i.FrozenBy, ", "), "Policy", compact(i.Policy),
	)
	printProblems("warning: ", nil, i.Warnings...)
	printProblems("its calls are refused: ", nil, i.Errors...)
	return errors.Join(err, showLiveRuns(i.LiveRuns))
}
