package main

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/printable"
)

func psCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{Use: "ps", Short: "List your live runs", Args: takes(), Example: "  sudo postern ps --all"}
	all := cmd.Flags().BoolP("all", "a", false, "also list the last 100 ended runs")
	return command(cmd, func(_ []string, asJSON bool) error {
		runs, err := svc.Runs(*all)
		return printAnswer(runs, err, asJSON, tableOf("ID STATUS PID USER STARTED DENIALS INSTALLATION LABELS COMMAND", runRow))
	})
}

func runRow(run service.RunInfo) []any {
	return []any{
		run.ID, run.Status, run.PID, run.User, localTime(run.Started), run.Denials, run.Installation,
		shorten(labelList(run.Labels), 40), shorten(commandLine(run.Command), 60),
	}
}

func shorten(text string, width int) string {
	if line := []rune(text); len(line) > width {
		return string(line[:width-1]) + "…"
	}
	return text
}

func labelList(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, printable.Word(key+"="+labels[key]))
	}
	return strings.Join(pairs, ",")
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func commandLine(args []string) string {
	var words []string
	for _, arg := range args {
		words = append(words, printable.Word(arg))
	}
	return strings.Join(words, " ")
}

func stopCommand(svc *service.Service) *cobra.Command {
	return command(&cobra.Command{
		Use: "stop ID", Short: "End a live run, and wait until it is gone", Args: takes("ID"),
		Long:    "Send SIGTERM to all of a run's processes, and SIGKILL after its --grace.",
		Example: "  sudo postern stop build-42", ValidArgsFunction: completeRun(svc),
	}, func(args []string, asJSON bool) error {
		run, err := svc.Stop(args[0])
		if err != nil || !asJSON {
			return err
		}
		return printJSON(run)
	})
}

func updateCommand(svc *service.Service) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use: "update ID --policy FILE", Short: "Replace a live run's network policy", Args: takes("ID"),
		Long: `Replace a live run's network policy at one stroke, inside the ceilings that it
started with. Connections that are no longer allowed are reset. If the new
policy is refused, the old one stays in force.`,
		Example: "  sudo postern update build-42 --policy offline.yaml", ValidArgsFunction: completeRun(svc),
	}
	cmd.Flags().VarP(once{&file, "FILE"}, "policy", "p", "the policy whose network section takes over")
	return command(cmd, func(args []string, asJSON bool) error {
		report, err := svc.Update(args[0], file)
		if err != nil {
			return err
		}
		return printReport(report, asJSON)
	})
}

func completeRun(svc *service.Service) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
		if len(args) == 0 {
			ids, _ = svc.LiveRunIDs() // a shell has nowhere to show the error
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}
