package main

import (
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

func diffCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff DIR", Short: "Show the changes that a run kept, as a patch", Args: takes("DIR"),
		Long: `Show what apply would change on the host, as a patch in git's format. DIR comes
from run --keep-changes. What a patch cannot show is said on stderr.`,
		Example: "  postern run --overlay . --keep-changes ../kept -- make fmt\n  postern diff ../kept",
	}
	return command(cmd, func(args []string, asJSON bool) error {
		diff, err := svc.Diff(args[0])
		return printAnswer(diff, err, asJSON, printDiff)
	})
}

func printDiff(diff service.Diff) error {
	holdsChanges := map[string]bool{}
	for _, c := range diff.Changes {
		holdsChanges[path.Dir(c.Path)] = true
	}
	var patch strings.Builder
	notes := diff.Warnings
	for _, c := range diff.Changes {
		patch.WriteString(c.Patch)
		switch {
		case c.Conflict:
			notes = append(notes, policy.Problem{Message: c.Path + " has changed on the host since the run began"})
		case c.RunsCode:
			notes = append(notes, policy.Problem{Message: c.Path + " would run code later, so only apply --all makes it"})
		case c.Patch == "" && (c.Change == "modified" || !holdsChanges[c.Path]):
			notes = append(notes, policy.Problem{Message: c.Path + " is " + c.Change + ", which the patch does not show"})
		}
	}
	defer printProblems("", nil, notes...)
	if len(diff.Changes) == 0 {
		say("there is no change to apply")
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return printText(forTerminal(patch.String()))
	}
	return printText(patch.String())
}

// forTerminal escapes the characters with which a file could hide a part of the patch.
func forTerminal(patch string) string {
	lines := strings.Split(patch, "\n")
	for n, line := range lines {
		cells := strings.Split(line, "\t")
		for m, cell := range cells {
			cells[m] = printable.Line(cell)
		}
		lines[n] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

func applyCommand(svc *service.Service) *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply DIR", Short: "Make the changes that a run kept on the host", Args: takes("DIR"),
		Long: `Make the changes in DIR on the host, all or none. DIR comes from run
--keep-changes. It is refused if the host has changed one of the files since the
run began. If it is interrupted, run it again.`,
		Example: "  postern apply ../kept",
	}
	all := cmd.Flags().Bool("all", false, "include what would run code later, such as .git/hooks and .git/config")
	return command(cmd, func(args []string, asJSON bool) error {
		applied, err := svc.Apply(args[0], *all)
		return printAnswer(applied, err, asJSON, printApplied)
	})
}

func printApplied(answer service.Applied) error {
	var text strings.Builder
	for _, c := range answer.Applied {
		fmt.Fprintf(&text, "%-8s  %s\n", c.Change, printable.Line(c.Path))
	}
	var notes []policy.Problem
	for _, c := range answer.LeftOut {
		notes = append(notes, policy.Problem{Message: c.Path + ", which would run code later"})
	}
	err := printText(text.String())
	printProblems("warning: ", nil, answer.Warnings...)
	printProblems("left out ", nil, notes...)
	if len(notes) > 0 {
		say("to make those changes too, apply again with --all")
	} else if len(answer.Applied) == 0 {
		say("there is no change to apply")
	}
	return err
}
