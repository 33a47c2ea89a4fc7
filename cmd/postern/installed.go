package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/runs/registry"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// runInstallation is run for a call whose command and policy come from the store.
func (f *runFlags) runInstallation(args []string) error {
	f.name = cmp.Or(f.name, registry.NewID())
	// A resolver that was blocked can return after the run has.
	var started atomic.Pointer[authority.Session]
	var audited atomic.Bool
	report, result := f.execute(args, func(ctx context.Context, call *runner.Call) (admission, []policy.Problem) {
		session, err := f.open().Start(ctx, f.request())
		audited.Store(err != nil && ctx.Err() == nil)
		if refused, ok := errors.AsType[authority.Refusal](err); ok {
			return admission{}, refused
		} else if err != nil {
			return admission{}, []policy.Problem{problemOf(err)}
		}
		started.Store(session)
		useSession(call, session)
		return admission{policy: session.Policy}, nil
	})
	if session := started.Load(); session != nil {
		session.Close()
	}
	if result.Status == runner.Refused && !audited.Load() {
		if err := f.auditRefusal(result); err != nil {
			result.Errors = append(result.Errors, problemOf(fmt.Errorf("the audit does not have this call: %w", err)))
		}
	}
	return report.conclude(result)
}

// auditRefusal gives up on a store that stays locked, as the result is waiting.
// That lock may be what a cancelled call was waiting for.
func (f *runFlags) auditRefusal(result runner.Result) error {
	limit := 30 * time.Second
	if wasCancelled(result) {
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return f.open().Refused(ctx, f.request(), result.Errors)
}

func (f *runFlags) request() authority.Request {
	request := authority.Request{
		Actor: f.asker(), Installation: f.installation, AgentRun: f.agentRun, Run: f.name, Flags: f.flags, Stdin: os.Stdin,
	}
	var err error
	if request.Invoker, err = account.Invoker(); err != nil {
		request.Problems = append(request.Problems, problemOf(err))
	}
	for _, flag := range []struct {
		name  string
		given bool
	}{{"policy", f.file != ""}, {"ceiling", len(f.ceilings) > 0}, {"upstream-proxy", f.proxy != ""}} {
		if flag.given {
			request.Problems = append(request.Problems, authority.Widens(flag.name))
		}
	}
	return request
}

func useSession(call *runner.Call, session *authority.Session) {
	call.Args = slices.Concat(session.Command, call.Args)
	call.Stdin, call.Environ, call.Conceal, call.Reload = session.Stdin, session.Environ, session.CredentialFiles, session.Reload
	if session.Files != "" {
		call.Mounts = []runner.Mount{{Source: session.Files, Target: manifest.Folder}}
	}
	if state := session.State; state != nil {
		call.State = &runner.State{Path: state.Path, Data: session.StateData, MaxSize: state.MaxSize, Save: session.SaveState}
	}
}
