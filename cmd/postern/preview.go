package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/authoring/schema"
	"github.com/postern/postern/internal/network/boundary"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

func validateCommand() *cobra.Command {
	flags := &policyFlags{}
	cmd := &cobra.Command{
		Use: "validate FILE", Short: "Check a policy exactly as run would", Args: takes("FILE"),
		Long:    "Check a policy with the admission that run applies, and report all its problems. It needs no privilege.",
		Example: "  postern validate ci.yaml --ceiling org.yaml",
	}
	flags.addCeiling(cmd.Flags())
	return command(cmd, func(args []string, asJSON bool) error {
		if flags.file = args[0]; flags.file == "" {
			return usagef("FILE is empty")
		}
		admitted, err := flags.admit()
		if err != nil {
			return err
		}
		if err := printReport(admitted.report, admitted.sources(), asJSON); err != nil || asJSON {
			return err
		}
		_, err = fmt.Printf("%s is valid\n", printable.Line(flags.file))
		return err
	})
}

// preview returns the network of a command that answers a question about it. A
// policy that is not valid is reported, and ends the command with status.
func (p *policyFlags) preview(asJSON bool, status exit) (admission, error) {
	admitted, err := p.admit()
	if err != nil {
		return admitted, err
	}
	if admitted.report.Valid {
		printProblems("warning: ", admitted.sources(), admitted.report.Warnings...)
		return admitted, nil
	}
	if err := printReport(admitted.report, admitted.sources(), asJSON); !errors.Is(err, exitNo) {
		return admitted, err
	}
	return admitted, status
}

func rulesCommand() *cobra.Command {
	flags := &policyFlags{}
	cmd := &cobra.Command{
		Use: "rules [flags]", Short: "Print the nftables ruleset that a run would start with", Args: takes(),
		Long: `Print the nftables ruleset that a run would start with. It belongs in a run's own
namespace: loaded on a host, it would drop the host's traffic.`,
		Example: "  postern rules --policy ci.yaml",
	}
	flags.addNetwork(cmd.Flags())
	return command(cmd, func(_ []string, asJSON bool) error {
		admitted, err := flags.preview(asJSON, exitNo)
		if err != nil {
			return err
		}
		own, err := boundary.OwnAddresses()
		if err != nil {
			return err
		}
		ruleset := firewall.Compile(admitted.policy.Network, own).String()
		if asJSON {
			return printJSON(map[string]string{"ruleset": ruleset})
		}
		_, err = fmt.Print(ruleset)
		return err
	})
}

func updateCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use: "update ID --policy FILE", Short: "Replace a live run's network policy", Args: takes("ID"),
		Long: `Replace a live run's network policy at one stroke, inside the ceilings that it
started with. Connections that are no longer allowed are reset. If the new
policy is refused, the old one stays in force.`,
		Example: "  sudo postern update build-42 --policy offline.yaml", ValidArgsFunction: completeRun,
	}
	cmd.Flags().VarP(once{&file, "FILE"}, "policy", "p", "the policy whose network section takes over")
	return command(cmd, func(args []string, asJSON bool) error {
		if file == "" {
			return usagef("--policy is missing")
		}
		source, err := readSource(file)
		if err != nil {
			return err
		}
		known, err := registry.Open()
		if err != nil {
			return err
		}
		response, err := control.Ask(known, args[0], control.Request{Op: control.Update, Policy: &source})
		if errors.Is(err, control.ErrNoRun) {
			return noRun(args[0], "live run", asJSON)
		} else if err != nil {
			return err
		}
		return printReport(*response.Report, []policy.Source{source}, asJSON)
	})
}

func schemaCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "schema policy|result|event|package", Short: "Print a JSON Schema, for an editor or a controller",
		Args: takes("KIND"), ValidArgs: schema.Kinds(), Example: "  postern schema policy > postern.schema.json",
	}, func(args []string, _ bool) error {
		text, ok := schema.Of(args[0])
		if !ok {
			return usagef("there is no schema of %q: choose from %v", args[0], schema.Kinds())
		}
		_, err := fmt.Printf("%s", text)
		return err
	})
}
