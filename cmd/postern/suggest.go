package main

import (
	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

func suggestCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest RESULT...", Short: "Print a policy that allows what runs were denied", Args: takes("RESULT..."),
		Long: `Print the smallest policy that also allows what these runs were denied. A RESULT
comes from run --result, --log or --json. What is left out is said on stderr.
From a run with --trace-files, it proposes paths and toolchains too.`,
		Example: "  sudo postern run --learn --result run.json -- make\n  postern suggest run.json > policy.yaml",
	}
	var flags policyFlags
	flags.addFile(cmd.Flags())
	flags.addCeiling(cmd.Flags())
	cmd.Flags().Lookup("policy").Usage = "a policy to extend, keeping its comments and order"
	return command(cmd, func(args []string, asJSON bool) error {
		suggestion, err := svc.Suggest(service.SuggestRequest{Results: args, Policy: flags.File, Ceilings: flags.Ceilings})
		return printAnswer(suggestion, err, asJSON, printSuggestion)
	})
}

func printSuggestion(s service.Suggestion) error {
	var notes []policy.Problem
	for _, left := range s.LeftOut {
		notes = append(notes, policy.Problem{Message: left.Destination + ": " + left.Why})
	}
	printProblems("left out ", nil, notes...)
	notes = nil
	for _, grant := range s.Added {
		if grant.Guessed {
			notes = append(notes, policy.Problem{Message: grant.String() + ", as only a look-up was seen"})
		}
	}
	printProblems("guessed the ports of ", nil, notes...)
	for _, warning := range s.Warnings {
		say("warning: " + warning)
	}
	if len(s.Added)+len(s.AddedFiles) == 0 {
		say("there is no grant to add")
	}
	return printText(s.Text)
}
