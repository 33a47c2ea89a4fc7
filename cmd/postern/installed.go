package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/manifest"
	"github.com/postern/postern/internal/registry"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// runInstallation is run for a call whose command and policy come from the store.
func (f *runFlags) runInstallation(args []string) error {
	f.name = cmp.Or(f.name, registry.NewID())
	request := authority.Request{
		Actor: f.asker(), Installation: f.installation, AgentRun: f.agentRun, Run: f.name, Flags: f.flags, Stdin: os.Stdin,
	}
	var err error
	if request.Invoker, err = account.Invoker(); err != nil {
		request.Problems = append(request.Problems, problemOf(err))
	}
	if !registry.ValidID(f.name) {
		request.Run = "invalid" // the runner refuses the name, with the reason
	}
	for _, flag := range []struct {
		name  string
		given bool
	}{{"policy", f.file != ""}, {"ceiling", len(f.ceilings) > 0}, {"upstream-proxy", f.proxy != ""}} {
		if flag.given {
			request.Problems = append(request.Problems, authority.Widens(flag.name))
		}
	}
	session, err := f.open().Start(request)
	if refused, ok := errors.AsType[authority.Refusal](err); ok {
		return f.refuse(admission{}, runner.Refusal(f.name, refused...))
	} else if err != nil {
		return f.refuse(admission{}, runner.Refusal(f.name, problemOf(err)))
	}
	defer session.Close()

	call := runner.Call{
		Args: slices.Concat(session.Command, args), Stdin: session.Stdin, Environ: session.Environ, Conceal: session.CredentialFiles,
		Installation: f.installation, Reload: session.Reload,
	}
	if session.Files != "" {
		call.Mounts = []runner.Mount{{Source: session.Files, Target: manifest.Folder}}
	}
	if state := session.State; state != nil {
		call.State = &runner.State{Path: state.Path, Data: session.StateData, MaxSize: state.MaxSize, Save: session.SaveState}
	}
	report, result := f.execute(admission{policy: session.Policy}, call)
	if result.Status == runner.Refused {
		if err := session.Refused(result.Errors); err != nil {
			result.Errors = append(result.Errors, problemOf(err))
		}
	}
	return report.conclude(result)
}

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
