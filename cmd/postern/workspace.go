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
		cmd.Flags().Var(once{&request.PlatformCeiling, "FILE"}, "platform-ceiling",
			"a ceiling that its admins cannot change; needs --as-operator")
		return storeCommand(svc, cmd, showWorkspace, func(store service.Store, args []string) (service.ChangedWorkspace, error) {
			return save(store, args[0], request)
		})
	}
	has := map[bool]string{true: "yes", false: "none"}
	table := tableOf("NAME ADMINS CEILING PLATFORM-CEILING", func(w service.Workspace) []any {
		return []any{w.Name, strings.Join(w.Admins, " "), has[w.Ceiling != nil], has[w.PlatformCeiling != nil]}
	})
	remove := &cobra.Command{Use: "remove WS --as-operator", Short: "Remove a workspace that has no installations", Args: takes("WS")}
	return parent("workspace", "Manage workspaces, their admins and their ceilings",
		change(&cobra.Command{
			Use: "add WS --admin NAME... [--ceiling FILE] [--platform-ceiling FILE]", Short: "Create a workspace",
			Example: "  postern workspace add acme --admin acme-admin --ceiling ceiling.yaml",
		}, service.Store.AddWorkspace),
		change(&cobra.Command{Use: "set WS", Short: "Replace a workspace's admins or its ceilings"}, service.Store.SetWorkspace),
		storeCommand(svc, &cobra.Command{Use: "list", Short: "List the workspaces", Args: takes()}, table,
			func(store service.Store, _ []string) ([]service.Workspace, error) { return store.Workspaces() }),
		storeCommand(svc, remove,
			func(w service.Workspace) error { return printFields("Removed", w.Name) },
			func(store service.Store, args []string) (service.Workspace, error) {
				return store.RemoveWorkspace(args[0])
			}),
	)
}

func showWorkspace(w service.ChangedWorkspace) error {
	err := printFields("Workspace", w.Name, "Admins", strings.Join(w.Admins, " "), "Ceiling", compact(w.Ceiling),
		"Platform", compact(w.PlatformCeiling))
	return errors.Join(err, showLiveRuns(w.LiveRuns))
}
