package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/service"
)

func addStoreFlags(set *pflag.FlagSet, request *service.StoreRequest) {
	set.Var(once{&request.Path, "PATH"}, "store", "the store (default: $POSTERN_STORE, else this user's own)")
	set.Var(once{&request.Actor, "NAME"}, "actor", "who is asking (default: the invoking user)")
}

// storeRequest gives cmd the flags of every command of the store, which fill in the request.
func storeRequest(cmd *cobra.Command) *service.StoreRequest {
	request := &service.StoreRequest{}
	addStoreFlags(cmd.Flags(), request)
	cmd.Flags().BoolVar(&request.Operator, "as-operator", false, "act as the platform, and not as a tenant")
	return request
}

// storeWork is what a command asks of the store.
type storeWork[T any] func(store service.Store, args []string) (T, error)

// storeCommand gives cmd the store's flags, and work whose answer is printed as JSON or by show.
func storeCommand[T any](svc *service.Service, cmd *cobra.Command, show func(T) error, work storeWork[T]) *cobra.Command {
	request := storeRequest(cmd)
	return command(cmd, func(args []string, asJSON bool) error {
		answer, err := work(svc.Store(*request), args)
		return printAnswer(answer, err, asJSON, show)
	})
}

func agentRunCommand(svc *service.Service) *cobra.Command {
	table := tableOf("NAME STARTED INSTALLATIONS EXPIRES", func(r service.AgentRun) []any {
		return []any{r.Name, r.Started, strings.Join(r.Installations, " "), cmp.Or(r.Expires, "never")}
	})
	show := func(r service.AgentRun) error { return table([]service.AgentRun{r}) }
	start := &cobra.Command{
		Use: "start NAME --installation ID...", Short: "Freeze installations until the agent-run ends", Args: takes("NAME"),
		Example: "  postern agent-run start job-7 --installation acme/report-browser",
	}
	installations := start.Flags().StringArray("installation", nil, "the `ID` of an installation that it uses; repeatable")
	var expires string
	start.Flags().Var(once{&expires, "DURATION"}, "expires", "end it after this long, such as 2h or 7d, if nothing has by then")
	return parent("agent-run", "Keep installations as they are while an agent works",
		storeCommand(svc, start, show, func(store service.Store, args []string) (service.AgentRun, error) {
			return store.StartAgentRun(args[0], *installations, expires)
		}),
		storeCommand(svc, &cobra.Command{Use: "end NAME", Short: "End an agent-run", Args: takes("NAME")}, show,
			func(store service.Store, args []string) (service.AgentRun, error) { return store.EndAgentRun(args[0]) }),
		storeCommand(svc, &cobra.Command{Use: "list", Short: "List the open agent-runs", Args: takes()}, table,
			func(store service.Store, _ []string) ([]service.AgentRun, error) { return store.AgentRuns() }),
	)
}

func showLiveRuns(outcomes []service.LiveRun) (err error) {
	meanings := map[string]string{
		"cut": ", and its network is cut", "pending": ", and it may still have the old grants", "partial": " in part",
	}
	for _, outcome := range outcomes {
		err = errors.Join(err, printFields("Live run", outcome.ID+": "+outcome.Status+meanings[outcome.Network]))
		printProblems("run "+outcome.ID+": ", nil, outcome.Errors...)
	}
	return err
}
