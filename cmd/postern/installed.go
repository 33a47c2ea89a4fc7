package main

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/postern/postern/internal/account"
	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/manifest"
	"github.com/postern/postern/internal/registry"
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
