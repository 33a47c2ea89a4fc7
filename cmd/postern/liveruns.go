package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/policy"
)

// liveOutcome says whether a live run took a saved change.
type liveOutcome struct {
	ID string `json:"id"`
	// Status is "applied" or "failed".
	Status string `json:"status"`
	// Network is "updated", "cut" if the run now reaches nothing, or "pending"
	// if it may still have the old grants.
	Network string           `json:"network"`
	Errors  []policy.Problem `json:"errors"`
}

// reloadPatience bounds the wait for runs. One that takes longer finds the change by itself.
const reloadPatience = 10 * time.Second

// reload has each run admit its installation again. Those that end first are left out.
func reload(runs []authority.LiveRun) []liveOutcome {
	ctx, cancel := context.WithTimeout(context.Background(), reloadPatience)
	defer cancel()
	outcomes := make([]liveOutcome, len(runs))
	var asking sync.WaitGroup
	for n, run := range runs {
		asking.Go(func() {
			report, err := askToReload(ctx, run)
			if err == nil || run.Alive() {
				outcomes[n] = outcomeOf(run.ID, report, err)
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(outcomes, func(outcome liveOutcome) bool { return outcome.ID == "" })
}

func outcomeOf(id string, report *policy.Report, err error) liveOutcome {
	switch {
	case err != nil:
		return liveOutcome{id, "failed", "pending", []policy.Problem{problemOf(err)}}
	case report.Valid:
		return liveOutcome{id, "applied", "updated", report.Errors}
	case hasCode(report, code.StoreUnavailable), hasCode(report, code.HostUnsupported):
		// It could not read the store, or could not replace its rules.
		return liveOutcome{id, "failed", "pending", report.Errors}
	}
	return liveOutcome{id, "failed", "cut", report.Errors}
}

func hasCode(report *policy.Report, code string) bool {
	return slices.ContainsFunc(report.Errors, func(problem policy.Problem) bool { return problem.Code == code })
}

// askToReload asks again while the run is still starting, or cannot read the store.
func askToReload(ctx context.Context, run authority.LiveRun) (*policy.Report, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, err
	}
	ask := func() (control.Response, error) {
		return control.Ask(known, run.ID, control.Request{Op: control.Update})
	}
	var unavailable *policy.Report
	for ; ctx.Err() == nil && run.Alive(); time.Sleep(20 * time.Millisecond) {
		switch response, err := blocking.Call(ctx, ask, nil); {
		case err == nil && hasCode(response.Report, code.StoreUnavailable):
			unavailable = response.Report
		case err == nil, ctx.Err() == nil && !errors.Is(err, control.ErrNoRun):
			return response.Report, err
		}
	}
	if unavailable != nil && run.Alive() {
		return unavailable, nil
	}
	return nil, policy.Problem{
		Code: code.HostUnsupported, Message: "it did not answer: it may be suspended, or use another runtime folder",
		Hint: "it reads the store each second while it runs, and so takes the change by itself",
	}
}

func showLiveRuns(outcomes []liveOutcome) (err error) {
	meanings := map[string]string{"cut": ", and its network is cut", "pending": ", and it may still have the old grants"}
	for _, outcome := range outcomes {
		err = errors.Join(err, printFields("Live run", outcome.ID+": "+outcome.Status+meanings[outcome.Network]))
		printProblems("run "+outcome.ID+": ", nil, outcome.Errors...)
	}
	return err
}
