package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func workspaceCommand(svc *service.Service) *cobra.Command {
	var request service.WorkspaceChange
	type work func(service.Store, string, service.WorkspaceChange) (service.ChangedWorkspace, error)
	change := func(cmd *cobra.Command, save work) *cobra.Command {
		cmd.Args = takes("WS")
		cmd.Flags().StringArrayVar(&request.Admins, "admin", nil, "the `NAME` of someone who may change it; repeatable")
		cmd.Flags().Var(once{&request.Ceiling, "FILE"}, "ceiling", "what its admins may grant; copied into the store")
		return storeCommand(svc, cmd, showWorkspace, func(store service.Store, args []string) (service.ChangedWorkspace, error) {
			return save(store, args[0], request)
		})
	}
	table := tableOf("NAME ADMINS CEILING", func(w service.Workspace) []any {
		return []any{w.Name, strings.Join(w.Admins, " "), map[bool]string{true: "yes", false: "none"}[w.Ceiling != nil]}
	})
	return parent("workspace", "Manage workspaces, their admins and their ceilings",
		change(&cobra.Command{
			Use: "add WS --admin NAME... [--ceiling FILE]", Short: "Create a workspace",
			Example: "  postern workspace add acme --admin acme-admin --ceiling ceiling.yaml",
		}, service.Store.AddWorkspace),
		change(&cobra.Command{Use: "set WS", Short: "Replace a workspace's admins or its ceiling"}, service.Store.SetWorkspace),
		storeCommand(svc, &cobra.Command{Use: "list", Short: "List the workspaces", Args: takes()}, table,
			func(store service.Store, _ []string) ([]service.Workspace, error) { return store.Workspaces() }),
	)
}

func showWorkspace(w service.ChangedWorkspace) error {
	err := printFields("Workspace", w.Name, "Admins", strings.Join(w.Admins, " "), "Ceiling", compact(w.Ceiling))
	return errors.Join(err, showLiveRuns(w.LiveRuns))
}
