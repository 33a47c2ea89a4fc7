package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func explainCommand(svc *service.Service) *cobra.Command {
	var request service.ExplainRequest
	cmd := &cobra.Command{
		Use: "explain [flags] DEST", Short: "Say whether a policy allows a destination, and why", Args: takes("DEST"),
		Long: `Say whether a policy allows a destination, and which entry decides. No packet is
sent and no name is resolved. DEST is written as for --allow, with one host; it
is allowed if all its ports are. With a method before a URL, it is one request.`,
		Example: `  postern explain --policy ci.yaml registry.npmjs.org:443
  postern explain --policy ci.yaml 'POST https://api.example/repos/acme/app/issues'
  postern explain --allow '*.corp.example' db.corp.example --resolves-to 10.0.0.5`,
	}
	(*policyFlags)(&request.Policy).addNetwork(cmd.Flags())
	cmd.Flags().Var(once{&request.Binary, "PATH"}, "binary", "the program that connects")
	cmd.Flags().Var(once{&request.ResolvesTo, "ADDR"}, "resolves-to", "the name's address (default: a public one)")
	cmd.Flags().Var(once{&request.Installation, "ID"}, "installation", "ask about this installation's policy")
	addStoreFlags(cmd.Flags(), &request.Store)
	return command(cmd, func(args []string, asJSON bool) error {
		request.Destination = args[0]
		answer, err := svc.Explain(request)
		if refused, ok := errors.AsType[service.Refusal](err); ok {
			err = printReport(refused.Report, asJSON)
			if errors.Is(err, exitNo) {
				return exitFailure // status 1 would read as "denied"
			}
			return err
		}
		printProblems("warning: ", answer.Admission.Sources, answer.Admission.Warnings...)
		err = printAnswer(answer, err, asJSON, func(answer service.Explanation) error { return printText(answer.Text()) })
		if err == nil && !answer.Allowed {
			return exitNo
		}
		return err
	})
}
