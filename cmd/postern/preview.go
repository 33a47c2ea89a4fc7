package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/authoring/schema"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

func validateCommand(svc *service.Service) *cobra.Command {
	flags := &policyFlags{}
	cmd := &cobra.Command{
		Use: "validate FILE", Short: "Check a policy exactly as run would", Args: takes("FILE"),
		Long:    "Check a policy with the admission that run applies, and report all its problems. It needs no privilege.",
		Example: "  postern validate ci.yaml --ceiling org.yaml",
	}
	flags.addCeiling(cmd.Flags())
	return command(cmd, func(args []string, asJSON bool) error {
		flags.File = args[0]
		if flags.File == "" {
			return service.Usagef("FILE is empty")
		}
		admitted, err := svc.Validate(service.PolicyRequest(*flags))
		if err != nil {
			return err
		}
		if err := printReport(admitted.Report, asJSON); err != nil || asJSON {
			return err
		}
		_, err = fmt.Printf("%s is valid\n", printable.Line(flags.File))
		return errors.Join(err, printDecrypted(admitted.Decrypted()))
	})
}

func rulesCommand(svc *service.Service) *cobra.Command {
	flags := &policyFlags{}
	cmd := &cobra.Command{
		Use: "rules [flags]", Short: "Print the nftables ruleset that a run would start with", Args: takes(),
		Long: `Print the nftables ruleset that a run would start with. It belongs in a run's own
namespace: loaded on a host, it would drop the host's traffic.`,
		Example: "  postern rules --policy ci.yaml",
	}
	flags.addNetwork(cmd.Flags())
	return command(cmd, func(_ []string, asJSON bool) error {
		rules, err := svc.Rules(service.PolicyRequest(*flags))
		printProblems("warning: ", rules.Admission.Sources, rules.Admission.Warnings...)
		return printAnswer(rules, err, asJSON, func(rules service.Rules) error { return printText(rules.Ruleset) })
	})
}

func schemaCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "schema policy|result|event|package", Short: "Print a JSON Schema, for an editor or a controller",
		Args: takes("KIND"), ValidArgs: schema.Kinds(), Example: "  postern schema policy > postern.schema.json",
	}, func(args []string, _ bool) error {
		text, ok := schema.Of(args[0])
		if !ok {
			return service.Usagef("there is no schema of %q: choose from %v", args[0], schema.Kinds())
		}
		_, err := fmt.Printf("%s", text)
		return err
	})
}

func presetsCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "presets", Short: "List the presets, and the hosts that each one grants",
		Args: takes(), Example: "  sudo postern run --allow preset:npm --with node --write . -- npm ci",
	}, func(_ []string, asJSON bool) error {
		answer := struct {
			Presets []policy.Preset `json:"presets"`
		}{policy.Presets()}
		if asJSON {
			return printJSON(answer)
		}
		var text strings.Builder
		for _, preset := range answer.Presets {
			fmt.Fprintf(&text, "preset:%s\n  %s\n", preset.Name, strings.Join(preset.Grants, "\n  "))
		}
		return printText(text.String())
	})
}
