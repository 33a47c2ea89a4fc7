package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func denialsCommand(svc *service.Service) *cobra.Command {
	var installation string
	list := &cobra.Command{
		Use: "denials --installation ID", Short: "List, approve or reject what an installation was denied", Args: takes(),
		Example: "  postern denials --installation acme/report-browser",
	}
	list.Flags().Var(once{&installation, "ID"}, "installation", "the installation")
	table := tableOf("ID STATUS COUNT LAST-SEEN REASON PROTOCOL PORT HOST BINARY REQUEST", func(d service.Denial) []any {
		port := any(d.Port)
		if d.Port == 0 {
			port = ""
		}
		request := strings.TrimSpace(d.Method + " " + d.Path + " " + d.Ref)
		return []any{d.ID, d.Status, d.Count, d.LastSeen, d.Reason, d.Protocol, port, cmp.Or(d.Host, d.Address), d.Binary, request}
	})
	show := func(d service.Decision) error {
		err := printFields("Denial", d.ID, "Installation", d.Installation, "Status", d.Status, "Added", compact(d.Added))
		return errors.Join(err, showLiveRuns(d.LiveRuns))
	}
	approve := &cobra.Command{Use: "approve DENIAL", Short: "Add the narrowest grant that allows it", Args: takes("DENIAL")}
	reject := &cobra.Command{Use: "reject DENIAL", Short: "Take it out of review; it is still counted", Args: takes("DENIAL")}
	list.AddCommand(
		storeCommand(svc, approve, show, func(store service.Store, args []string) (service.Decision, error) { return store.Approve(args[0]) }),
		storeCommand(svc, reject, show, func(store service.Store, args []string) (service.Decision, error) { return store.Reject(args[0]) }),
	)
	return storeCommand(svc, list, table, func(store service.Store, _ []string) ([]service.Denial, error) {
		return store.Denials(installation)
	})
}
