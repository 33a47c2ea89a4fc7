package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authoring/suggest"
	"github.com/postern/postern/policy"
)

func suggestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "suggest RESULT...", Short: "Print a policy that allows what runs were denied", Args: takes("RESULT..."),
		Long: `Print the smallest policy that also allows what these runs were denied. A RESULT
comes from run --result or run --json. What is left out is said on stderr.`,
		Example: "  sudo postern run --learn --result run.json -- make\n  postern suggest run.json > policy.yaml",
	}
	var flags policyFlags
	flags.addFile(cmd.Flags())
	flags.addCeiling(cmd.Flags())
	cmd.Flags().Lookup("policy").Usage = "a policy to extend, keeping its comments and order"
	return command(cmd, func(args []string, asJSON bool) error {
		admitted, err := flags.admit()
		if err != nil {
			return err
		}
		if !admitted.report.Valid {
			return printReport(admitted.report, admitted.sources(), asJSON)
		}
		in := suggest.Input{Policy: admitted.input.File, Ceilings: admitted.input.Ceilings}
		for _, name := range args {
			source, err := readUpTo(name, suggest.MaxResultSize+1)
			if err != nil {
				return err
			}
			runs, err := suggest.Read(source)
			if err != nil {
				return printReport(refusal(problemOf(err)), nil, asJSON)
			}
			in.Runs = append(in.Runs, runs...)
		}
		if in.Own, err = interfaceAddresses(); err != nil {
			return err
		}
		suggestion, err := suggest.Make(in)
		switch {
		case err != nil:
			return printReport(refusal(problemOf(err)), nil, asJSON)
		case asJSON:
			return printJSON(suggestion)
		}
		return printSuggestion(suggestion)
	})
}

func interfaceAddresses() (has func(netip.Addr) bool, err error) {
	list, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	own := map[netip.Addr]bool{}
	for _, item := range list {
		if prefix, err := netip.ParsePrefix(item.String()); err == nil {
			own[policy.NormalizeAddr(prefix.Addr())] = true
		}
	}
	return func(addr netip.Addr) bool { return own[addr] }, nil
}

func printSuggestion(s suggest.Suggestion) error {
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
	if len(s.Added) == 0 {
		say("there is no grant to add")
	}
	_, err := os.Stdout.Write(s.File)
	return err
}
