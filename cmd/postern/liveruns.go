package main

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/registry"
	"github.com/postern/postern/policy"
)

// liveOutcome says whether a live run took a saved change.
type liveOutcome struct {
	ID string `json:"id"`
	// Status is "applied" or "failed".
	Status string           `json:"status"`
	Errors []policy.Problem `json:"errors"`
}

// reload has each run admit its installation again. Those that end first are left out.
func reload(runs []authority.LiveRun) []liveOutcome {
	outcomes := make([]liveOutcome, len(runs))
	var asking sync.WaitGroup
	for n, run := range runs {
		asking.Go(func() {
			switch report, err := askToReload(run); {
			case err != nil && !run.Alive():
			case err != nil:
				outcomes[n] = liveOutcome{run.ID, "failed", []policy.Problem{problemOf(err)}}
			case !report.Valid:
				outcomes[n] = liveOutcome{run.ID, "failed", report.Errors}
			default:
				outcomes[n] = liveOutcome{run.ID, "applied", report.Errors}
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(outcomes, func(outcome liveOutcome) bool { return outcome.ID == "" })
}

// askToReload waits for a run that has read the store but is still starting.
func askToReload(run authority.LiveRun) (*policy.Report, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		response, err := known.Ask(run.ID, registry.Request{Op: registry.Update})
		if !errors.Is(err, registry.ErrNoRun) || !run.Alive() || time.Now().After(deadline) {
			return response.Report, err
		}
	}
}

func showLiveRuns(outcomes []liveOutcome) (err error) {
	for _, outcome := range outcomes {
		err = errors.Join(err, printFields("Live run", outcome.ID+": "+outcome.Status))
		printProblems("run "+outcome.ID+": ", nil, outcome.Errors...)
	}
	return err
}
