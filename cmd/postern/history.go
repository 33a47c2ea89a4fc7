package main

import (
	"fmt"
	"iter"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/service/jsonline"
)

func auditCommand(svc *service.Service) *cobra.Command {
	var workspace string
	cmd := &cobra.Command{
		Use: "audit", Short: "List every change to the store, and every refusal", Args: takes(),
		Example: "  postern audit --workspace acme --after 120 --limit 1000 --json",
	}
	cmd.Flags().Var(once{&workspace, "WS"}, "workspace", "only this workspace's")
	table := tableOf("TIME ACTOR ACTION SUBJECT OUTCOME ID", func(e service.AuditEntry) []any {
		if e.Operator {
			e.Actor += " (operator)"
		}
		return []any{e.Time, e.Actor, e.Action, e.Subject, e.Outcome, e.ID}
	})
	return historyCommand(svc, cmd, table, func(store service.Store, w service.Window) iter.Seq2[service.AuditEntry, error] {
		return store.Audit(workspace, w)
	})
}

func callsCommand(svc *service.Service) *cobra.Command {
	var workspace, installation string
	cmd := &cobra.Command{
		Use: "calls", Short: "List the calls of installations that ran", Args: takes(),
		Example: "  postern calls --installation acme/report-browser --since 7d --json",
	}
	cmd.Flags().Var(once{&workspace, "WS"}, "workspace", "only this workspace's")
	cmd.Flags().Var(once{&installation, "ID"}, "installation", "only this installation's")
	table := tableOf("ID STARTED INSTALLATION ACTOR RUN ACCESS STATUS EXIT", func(call service.CallRecord) []any {
		c := call.Summary()
		return []any{call.ID, c.Started, c.Installation, c.Actor, c.Run, c.NetworkAccess, c.Status, compact(c.ExitCode)}
	})
	return historyCommand(svc, cmd, table, func(store service.Store, w service.Window) iter.Seq2[service.CallRecord, error] {
		return store.Calls(workspace, installation, w)
	})
}

// historyCommand is storeCommand for a list of any length, which is printed as it is read.
func historyCommand[T any](svc *service.Service, cmd *cobra.Command, table func([]T) error,
	read func(service.Store, service.Window) iter.Seq2[T, error],
) *cobra.Command {
	var window service.Window
	cmd.Flags().Var(once{&window.Since, "TIME"}, "since", "only from this time, date or age, such as 2026-01-02 or 7d")
	cmd.Flags().Int64Var(&window.After, "after", 0, "only the rows after the one with this `ID`")
	limit := cmd.Flags().Int64("limit", 0, "only the first `N` rows")
	request := storeRequest(cmd)
	return command(cmd, func(_ []string, asJSON bool) error {
		if cmd.Flags().Changed("limit") {
			window.Limit = limit
		}
		rows := read(svc.Store(*request), window)
		if asJSON {
			_, err := jsonline.WriteList(os.Stdout, rows)
			return err
		}
		return printTables(rows, table)
	})
}

// tableRows is how many rows are held to align them. A longer list becomes several tables.
const tableRows = 1000

func printTables[T any](rows iter.Seq2[T, error], table func([]T) error) error {
	var held []T
	for row, err := range rows {
		if err == nil && len(held) == tableRows {
			held, err = nil, table(held)
		}
		if err != nil {
			return err
		}
		held = append(held, row)
	}
	return table(held)
}

func pruneCommand(svc *service.Service) *cobra.Command {
	var before string
	cmd := &cobra.Command{
		Use: "prune --before TIME", Short: "Remove old calls and denials, and unused files; never the audit", Args: takes(),
		Example: "  postern store prune --before 90d --as-operator",
	}
	cmd.Flags().Var(once{&before, "TIME"}, "before", "a time, date or age, such as 2026-01-02 or 90d")
	show := func(p service.Pruned) error {
		return printFields("Before", p.Before,
			"Removed", fmt.Sprintf("calls %d, denials %d, files %d, unpacked folders %d", p.Calls, p.Denials, p.Files, p.Folders))
	}
	return storeCommand(svc, cmd, show, func(store service.Store, _ []string) (service.Pruned, error) { return store.Prune(before) })
}
