package service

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

// LiveRun says whether a live run took a saved change.
type LiveRun struct {
	ID string `json:"id"`
	// Status is "applied" or "failed".
	Status string `json:"status"`
	// Network is "updated", "partial" if the run has the new grants but for those with rules,
	// "cut" if it now reaches nothing, or "pending" if it may still have the old grants.
	Network string           `json:"network"`
	Errors  []policy.Problem `json:"errors"`
}

// reloadTimeout bounds the wait for runs. A run that takes longer finds the change when it next reads the store.
const reloadTimeout = 10 * time.Second

// leasedTimeout is shorter, as a dead host's runs never answer.
const leasedTimeout = 5 * time.Second

// reload has each run admit its installation again. Those that end first are left out.
func reload(runs []authority.LiveRun) []LiveRun {
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	if len(runs) > 0 && runs[0].Leased() {
		return awaitLeased(ctx, runs)
	}
	outcomes := make([]LiveRun, len(runs))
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
	return slices.DeleteFunc(outcomes, func(outcome LiveRun) bool { return outcome.ID == "" })
}

// awaitLeased asks no run, as each may be on another host.
func awaitLeased(ctx context.Context, runs []authority.LiveRun) []LiveRun {
	ctx, cancel := context.WithTimeout(ctx, leasedTimeout)
	defer cancel()
	outcomes := []LiveRun{}
	for _, run := range authority.AwaitReloads(ctx, runs) {
		var err error
		if run.Report == nil {
			err = policy.Problem{
				Code: code.HostUnsupported, Message: "it did not answer: it may be suspended, or its host down or cut off from the store",
				Hint: "it takes the change by itself, or loses its network when its lease ends",
			}
		}
		outcomes = append(outcomes, outcomeOf(run.ID, run.Report, err))
	}
	return outcomes
}

func outcomeOf(id string, report *policy.Report, err error) LiveRun {
	switch {
	case err != nil:
		return LiveRun{id, "failed", "pending", []policy.Problem{ProblemOf(err)}}
	case hasCode(report.Errors, code.NotEnforced):
		return LiveRun{id, "failed", "partial", report.Errors}
	case report.Valid:
		return LiveRun{id, "applied", "updated", report.Errors}
	case hasCode(report.Errors, code.StoreUnavailable), hasCode(report.Errors, code.HostUnsupported):
		// It could not read the store, or could not replace its rules.
		return LiveRun{id, "failed", "pending", report.Errors}
	}
	return LiveRun{id, "failed", "cut", report.Errors}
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
		response, err := blocking.Call(ctx, ask, nil)
		switch {
		case err == nil && hasCode(response.Report.Errors, code.StoreUnavailable):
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
