package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/authority"
	"github.com/postern/postern/internal/authority/manifest"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/image"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// resolveInstallation takes a call's command and policy from the store.
func (r *Run) resolveInstallation(ctx context.Context, call *runner.Call) (Admission, []policy.Problem) {
	store := r.service.Store(r.call.Store)
	request := r.request(store)
	ceilings, ceilingErr := r.service.readSources(r.call.Policy.Ceilings)
	request.Ceilings = ceilings
	if err := cmp.Or(ceilingErr, r.useUpstream(call)); err != nil {
		request.Problems = append(request.Problems, ProblemOf(err))
	}
	session, err := store.db.Start(ctx, request)
	r.audited.Store(err != nil && ctx.Err() == nil) // the store audits its own refusals
	if refused, ok := errors.AsType[authority.Refusal](err); ok {
		return Admission{}, refused
	} else if err != nil {
		return Admission{}, []policy.Problem{ProblemOf(err)}
	}
	r.session.Store(session)
	useSession(call, session)
	call.Protect = append(call.Protect, r.service.inputFiles(r.call)...)
	return Admission{Policy: session.Policy, installed: true, proxied: call.UpstreamProxy != nil}, limitPull(&call.Images, session)
}

// limitPull keeps a custom tool to the cache. A pull is outside the policy and has the
// caller's credentials, so only a manifest that was reviewed may choose where it goes.
func limitPull(images *runner.Images, session *authority.Session) []policy.Problem {
	switch {
	case session.Reviewed || session.Policy.Image == "":
	case images.Pull == image.Always:
		return []policy.Problem{{
			Place: policy.Place{Flag: "--pull"}, Code: code.NotEligible,
			Message: "a call cannot pull the image of a custom tool, which was registered without --reviewed",
			Hint:    "postern image pull " + session.Policy.Image,
		}}
	case images.Pull == "" || images.Pull == image.Missing:
		images.Pull = image.Never
	}
	return nil
}

func (r *Run) closeSession() {
	session := r.session.Swap(nil)
	if session != nil {
		session.Close()
	}
}

// auditRefusal gives up on a store that stays locked, as the result is waiting.
// That lock may be what a cancelled call was waiting for.
func (r *Run) auditRefusal(why []policy.Problem, cancelled bool) error {
	limit := 30 * time.Second
	if cancelled {
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	store := r.service.Store(r.call.Store)
	return store.db.Refused(ctx, r.request(store), why)
}

func (r *Run) request(store Store) authority.Request {
	call := r.call
	caller, err := r.service.caller()
	request := authority.Request{
		Actor: store.actor, Invoker: caller.Account, Installation: call.Installation, AgentRun: call.AgentRun,
		Run: call.Name, Flags: call.Policy.Flags, Stdin: call.Stdin,
	}
	if err != nil {
		request.Problems = append(request.Problems, ProblemOf(err))
	}
	refuseIf := func(given bool, flag string) {
		if given {
			request.Problems = append(request.Problems, authority.Widens(flag))
		}
	}
	refuseIf(call.Policy.File != "", "policy")
	refuseIf(call.TraceFiles, "trace-files")
	r.addBinds(&request)
	return request
}

func useSession(call *runner.Call, session *authority.Session) {
	call.Args = slices.Concat(session.Command, call.Args)
	call.Ref = session.Ref
	call.Stdin, call.Environ = session.Stdin, session.Environ
	call.Conceal, call.Reload = session.CredentialFiles, session.Reload
	call.Changed, call.Reloaded = session.Changed, session.Reloaded
	if session.Files != "" {
		call.Mounts = []runner.Mount{{Source: session.Files, Target: manifest.Folder}}
	}
	if state := session.State; state != nil {
		call.State = &runner.State{Path: state.Path, Data: session.StateData, MaxSize: state.MaxSize, Save: session.SaveState}
	}
}
