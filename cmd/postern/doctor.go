package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/printable"
)

func doctorCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check that this host can run sandboxes, by trying", Args: takes(),
		Long: `Try each thing that postern needs, as this user, and give the remedy for what
fails. The status is 1 if no run can work; a failure that affects only some
flags is shown as a warning.`,
		Example: "  postern doctor\n  sudo postern doctor",
	}
	flags := &policyFlags{}
	flags.add(cmd.Flags(), "user", "", "USER[:GROUP]", "try with the command running as this user")
	return command(cmd, func(_ []string, asJSON bool) (err error) {
		diagnosis := svc.Doctor(flags.Flags)
		if asJSON {
			err = printJSON(diagnosis)
		} else {
			printChecks(diagnosis.Checks)
		}
		if err == nil && !diagnosis.OK {
			return exitNo
		}
		return err
	})
}

func printChecks(checks []service.Check) {
	for _, check := range checks {
		if check.Status == "failed" && !check.Required {
			check.Status = "warning"
		}
		fmt.Printf("%-8s %s\n", check.Status, check.Name)
		for _, line := range []string{check.Message, check.Hint} {
			if line != "" {
				fmt.Printf("%-8s   %s\n", "", printable.Line(line))
			}
		}
	}
}
