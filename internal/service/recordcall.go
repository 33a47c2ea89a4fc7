package service

import (
	"fmt"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// recordCall stores the result of an installation's call that ran. If it cannot, the call has failed.
func (r *Run) recordCall(result *runner.Result) {
	session := r.session.Load()
	if session == nil || result.Status == runner.Refused {
		return
	}
	if err := session.Record(*result); err != nil {
		result.Errors = append(result.Errors, policy.Problem{
			Code: code.NotRecorded, Message: "the call ran, but the store does not have its result: " + err.Error(),
			Hint: fmt.Sprintf("its own status was %s, with the exit code %d", result.Status, result.ExitCode),
		})
		result.Status, result.ExitCode = runner.Failed, exitFailure
	}
}

// reviewDenial lets an admin see the denial of an installation's call before the call ends.
func (r *Run) reviewDenial(e runner.Event) {
	if session := r.session.Load(); session != nil && e.Type == "denied" {
		session.Denied(runner.Denial{
			Host: e.Host, Address: e.Address, Port: e.Port, Protocol: e.Protocol, Reason: e.Reason, Binary: e.Binary,
			Method: e.Method, Path: e.Path, Ref: e.Ref, Count: 1,
		})
	}
}
