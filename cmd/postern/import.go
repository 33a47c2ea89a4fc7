package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
)

func importCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import --from FORMAT FILE",
		Short: "Translate another sandbox's settings into a policy",
		Long: `Print a policy that allows no more than FILE does. What postern cannot
enforce is left out, with a warning that says how to grant it knowingly.`,
		Example: "  postern import --from srt ~/.srt-settings.json --workdir . > policy.yaml",
		Args:    takes("FILE"),
	}
	from := cmd.Flags().String("from", "", "the file's `FORMAT`: "+strings.Join(service.ImportFormats(), ", "))
	workdir := cmd.Flags().String("workdir", "", "the `PATH` of the source's workspace, where its relative paths start")
	job := cmd.Flags().String("job", "", "the `NAME` of the workflow's job whose endpoints to take")
	return command(cmd, func(args []string, asJSON bool) error {
		imported, err := svc.Import(service.ImportRequest{Format: *from, File: args[0], Workdir: *workdir, Job: *job})
		err = printAnswer(imported, err, asJSON, printImported)
		if err == nil && !imported.Valid {
			return exitNo
		}
		return err
	})
}

func printImported(imported service.Imported) error {
	if err := printReport(imported.Report, false); err != nil {
		return err
	}
	return printText(imported.Policy)
}
