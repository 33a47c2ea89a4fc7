package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authority"
)

// changedWorkspace is a workspace, and what became of its live runs.
type changedWorkspace struct {
	authority.Workspace
	LiveRuns []liveOutcome `json:"liveRuns"`
}

func workspaceCommand() *cobra.Command {
	var admins []string
	var ceilingFile string
	change := func(cmd *cobra.Command, create bool) *cobra.Command {
		cmd.Args = takes("WS")
		cmd.Flags().StringArrayVar(&admins, "admin", nil, "the `NAME` of someone who may change it; repeatable")
		cmd.Flags().Var(once{&ceilingFile, "FILE"}, "ceiling", "what its admins may grant; copied into the store")
		return storeCommand(cmd, showWorkspace, func(f *storeFlags, args []string) (w changedWorkspace, err error) {
			if !create && len(admins) == 0 && ceilingFile == "" {
				return w, usagef("there is nothing to set: give --admin or --ceiling")
			}
			ceiling, err := f.optionalSource(ceilingFile)
			if err != nil {
				return w, err
			}
			var live []authority.LiveRun
			if create {
				w.Workspace, err = f.open().AddWorkspace(f.asker(), args[0], admins, ceiling)
			} else {
				w.Workspace, live, err = f.open().SetWorkspace(f.asker(), args[0], admins, ceiling)
			}
			w.LiveRuns = reload(live)
			return w, err
		})
	}
	table := tableOf("NAME ADMINS CEILING", func(w authority.Workspace) []any {
		return []any{w.Name, strings.Join(w.Admins, " "), map[bool]string{true: "yes", false: "none"}[w.Ceiling != nil]}
	})
	return parent("workspace", "Manage workspaces, their admins and their ceilings",
		change(&cobra.Command{
			Use: "add WS --admin NAME... [--ceiling FILE]", Short: "Create a workspace",
			Example: "  postern workspace add acme --admin acme-admin --ceiling ceiling.yaml",
		}, true),
		change(&cobra.Command{Use: "set WS", Short: "Replace a workspace's admins or its ceiling"}, false),
		storeCommand(&cobra.Command{Use: "list", Short: "List the workspaces", Args: takes()}, table,
			func(f *storeFlags, _ []string) ([]authority.Workspace, error) { return f.open().Workspaces() }),
	)
}

func showWorkspace(w changedWorkspace) error {
	return errors.Join(printFields("Workspace", w.Name, "Admins", strings.Join(w.Admins, " "), "Ceiling", compact(w.Ceiling)), showLiveRuns(w.LiveRuns))
}
