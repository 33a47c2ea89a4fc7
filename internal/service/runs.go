package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/runs/control"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/policy"
)

// RunInfo describes a run, live or ended.
type RunInfo = control.Run

// Runs lists the live runs and, with ended, the recent ones too. The oldest is first.
func (s *Service) Runs(ended bool) ([]RunInfo, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, err
	}
	runs := []RunInfo{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, id := range known.Live() {
		asking.Go(func() {
			response, err := control.Ask(known, id, control.Request{Op: control.Describe})
			if errors.Is(err, control.ErrNoRun) {
				return
			} else if err != nil {
				response.Run = RunInfo{ID: id, PID: response.Run.PID, Status: "unresponsive", Command: []string{}}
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
	slices.SortFunc(runs, func(a, b RunInfo) int { return a.Started.Compare(b.Started) })
	return runs, nil
}

func endedRuns(known *registry.Registry, id string) []RunInfo {
	var runs []RunInfo
	for _, record := range known.Ended(id) {
		var run RunInfo
		if json.Unmarshal(record, &run) == nil {
			runs = append(runs, run)
		}
	}
	return runs
}

// LiveRunIDs lists the live runs without asking them anything.
func (s *Service) LiveRunIDs() ([]string, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, err
	}
	return known.Live(), nil
}

// Inspect returns a live run's policy, traffic and ruleset, or else the result
// of the last run that had this id.
func (s *Service) Inspect(id string) (RunInfo, error) {
	known, err := registry.Open()
	if err != nil {
		return RunInfo{}, err
	}
	response, err := control.Ask(known, id, control.Request{Op: control.Inspect})
	if !errors.Is(err, control.ErrNoRun) {
		return response.Run, err
	}
	ended := endedRuns(known, id)
	if len(ended) == 0 || id == "" {
		return RunInfo{}, noRun(id, "run")
	}
	return ended[len(ended)-1], nil
}

// Stop ends a live run, and returns its record once it is gone.
func (s *Service) Stop(id string) (RunInfo, error) {
	known, response, err := askLiveRun(id, control.Request{Op: control.Stop})
	if err != nil {
		return RunInfo{}, err
	}
	known.AwaitEnd(id)
	run := response.Run
	run.Status = "stopped"
	if ended := endedRuns(known, run.ID); len(ended) > 0 && ended[len(ended)-1].Started.Equal(run.Started) {
		run = ended[len(ended)-1]
	}
	return run, nil
}

// Update replaces a live run's network section with that of a policy file. If the
// report is not valid, nothing has changed.
func (s *Service) Update(id, file string) (Report, error) {
	if file == "" {
		return Report{}, Usagef("--policy is missing")
	}
	source, err := s.readSource(file)
	if err != nil {
		return Report{}, err
	}
	_, response, err := askLiveRun(id, control.Request{Op: control.Update, Policy: &source})
	if err != nil {
		return Report{}, err
	}
	return Report{*response.Report, []policy.Source{source}}, nil
}

func askLiveRun(id string, request control.Request) (*registry.Registry, control.Response, error) {
	known, err := registry.Open()
	if err != nil {
		return nil, control.Response{}, err
	}
	response, err := control.Ask(known, id, request)
	if errors.Is(err, control.ErrNoRun) {
		err = noRun(id, "live run")
	}
	return known, response, err
}

func noRun(id, kind string) error {
	return RefusalOf(policy.Problem{
		Code: code.NotFound, Message: fmt.Sprintf("there is no %s named %q", kind, id),
		Hint: "`postern ps --all` lists yours; use sudo for those that were started with it",
	})
}
