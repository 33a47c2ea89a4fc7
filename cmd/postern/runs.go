package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/text/printable"
	"github.com/postern/postern/policy"
)

func psCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ps", Short: "List your live runs", Args: takes(), Example: "  sudo postern ps --all"}
	all := cmd.Flags().BoolP("all", "a", false, "also list the last 100 ended runs")
	return command(cmd, func(_ []string, asJSON bool) error {
		runs, err := listRuns(*all)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(runs)
		}
		var rows [][]any
		for _, run := range runs {
			line := []rune(commandLine(run.Command))
			if len(line) > 60 {
				line = append(line[:59], '…')
			}
			rows = append(rows, []any{run.ID, run.Status, run.PID, run.User, localTime(run.Started), run.Denials, run.Installation, string(line)})
		}
		return printTable("ID STATUS PID USER STARTED DENIALS INSTALLATION COMMAND", rows)
	})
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

// listRuns returns the oldest first.
func listRuns(ended bool) ([]control.Run, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, err
	}
	runs := []control.Run{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, id := range known.Live() {
		asking.Go(func() {
			response, err := control.Ask(known, id, control.Request{Op: control.Describe})
			if errors.Is(err, control.ErrNoRun) {
				return
			} else if err != nil {
				response.Run = control.Run{ID: id, PID: response.Run.PID, Status: "unresponsive", Command: []string{}}
			}
			mu.Lock()
			defer mu.Unlock()
			runs = append(runs, response.Run)
		})
	}
	asking.Wait()
	if ended {
		for _, run := range endedRuns(known, "") {
			run.Result = nil
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b control.Run) int { return a.Started.Compare(b.Started) })
	return runs, nil
}

func endedRuns(known *registry.Registry, id string) []control.Run {
	var runs []control.Run
	for _, record := range known.Ended(id) {
		var run control.Run
		if json.Unmarshal(record, &run) == nil {
			runs = append(runs, run)
		}
	}
	return runs
}

func noRun(id, kind string, asJSON bool) error {
	return printReport(refusal(policy.Problem{
		Code: code.NotFound, Message: fmt.Sprintf("there is no %s named %q", kind, id),
		Hint: "`postern ps --all` lists yours; use sudo for those that were started with it",
	}), nil, asJSON)
}

func stopCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "stop ID", Short: "End a live run, and wait until it is gone", Args: takes("ID"),
		Long:    "Send SIGTERM to all of a run's processes, and SIGKILL after its --grace.",
		Example: "  sudo postern stop build-42", ValidArgsFunction: completeRun,
	}, func(args []string, asJSON bool) error {
		known, err := registry.Open()
		if err != nil {
			return err
		}
		response, err := control.Ask(known, args[0], control.Request{Op: control.Stop})
		if errors.Is(err, control.ErrNoRun) {
			return noRun(args[0], "live run", asJSON)
		} else if err != nil {
			return err
		}
		known.AwaitEnd(args[0])
		if !asJSON {
			return nil
		}
		run := response.Run
		run.Status = "stopped"
		if ended := endedRuns(known, run.ID); len(ended) > 0 && ended[len(ended)-1].Started.Equal(run.Started) {
			run = ended[len(ended)-1]
		}
		return printJSON(run)
	})
}

func completeRun(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	known, err := registry.Open()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return known.Live(), cobra.ShellCompDirectiveNoFileComp
}
