package runner

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// reloadInterval bounds how long a run keeps a grant that its admin has revoked,
// if nobody tells the run of the change.
const reloadInterval = time.Second

// update admits the policy here, under the run's own ceilings, so that
// whoever asks cannot leave them out. Updates take effect in the order of
// their admission.
func (r *run) update(in policy.Input) policy.Report {
	if r.Installation != "" {
		return refusedUpdate(invalid("its admin changes it with `postern installation set`",
			"the run belongs to the installation %s", r.Installation))
	}
	if in.Package != nil {
		return refusedUpdate(invalid("give the grants as a file, flags or entries", "a package's grants need not fit the run's ceilings"))
	}
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	in.Ceilings = append(r.ceilings(), in.Ceilings...)
	next, report := policy.Admit(in)
	if !report.Valid {
		return report
	}
	if r.changesMoreThanNetwork(next) {
		report.Warnings = append(report.Warnings, policy.Problem{
			Code: code.NotEnforced, Message: "only network is replaced: the run keeps the root, paths, variables, user and limits that it started with",
		})
	}
	return r.enforce(next.Network, report)
}

// ceilings returns the policy's own, and any more that the call gives.
func (r *run) ceilings() []policy.Source {
	all := r.Policy.Network.Ceilings()
	for _, extra := range r.Ceilings {
		if !slices.ContainsFunc(all, func(own policy.Source) bool { return bytes.Equal(own.Data, extra.Data) }) {
			all = append(all, extra)
		}
	}
	return all
}

// reload puts the installation's current policy in force. Unless always is set,
// it does nothing if Reload gives the policy that it gave last time.
func (r *run) reload(always bool) policy.Report {
	if r.Reload == nil {
		return refusedUpdate(invalid("", "the run has no policy to reload"))
	}
	r.live.reloading.Lock()
	defer r.live.reloading.Unlock()
	next, report := r.Reload() // This may wait for the store, so it must not hold r.live.mu.
	if withCode(report.Errors, code.StoreUnavailable) != nil {
		return report
	}
	report = r.adopt(next, report, always)
	if r.Reloaded != nil {
		r.Reloaded(report)
	}
	return report
}

func withCode(problems []policy.Problem, code string) *policy.Problem {
	if n := slices.IndexFunc(problems, func(p policy.Problem) bool { return p.Code == code }); n >= 0 {
		return &problems[n]
	}
	return nil
}

// adopt acts on what Reload gave. A run that it stops has no network during its grace period.
func (r *run) adopt(next *policy.Policy, report policy.Report, always bool) policy.Report {
	if report.Valid && next.Network.HasRules() && !r.decrypts() {
		report = refusedUpdate(invalid("start a new run",
			"the policy now has rules for requests, and this run started without the certificate authority that they need"))
	}
	if !report.Valid {
		// The old policy is no longer the installation's, and there is no new one.
		next, _ = policy.Admit(policy.Input{})
	}
	r.live.mu.Lock()
	defer r.live.mu.Unlock()
	r.live.leaseLost = cmp.Or(r.live.leaseLost, withCode(report.Errors, code.LeaseLost))
	if disabled := withCode(report.Errors, code.Disabled); disabled != nil {
		r.live.disabled = disabled
		defer r.stop(errStopped)
	}
	if !always && sameNetwork(next.Network, r.live.network) {
		return report
	}
	return r.enforce(next.Network, report)
}

// followInstallation reloads until the run ends, so that a change takes effect
// even if the process that saved it dies before it has told the run.
func (r *run) followInstallation() {
	if r.Reload == nil {
		return
	}
	ended := make(chan struct{})
	r.onEnd(func() {
		close(ended)
		r.live.mu.Lock()
		defer r.live.mu.Unlock()
		if r.live.disabled != nil && r.result.Status == Stopped {
			r.result.Errors = append(r.result.Errors, *r.live.disabled)
		}
		if r.live.leaseLost != nil {
			r.result.Warnings = append(r.result.Warnings, *r.live.leaseLost)
		}
	})
	go func() {
		for {
			select {
			case <-ended:
				return
			case <-r.Changed:
			case <-time.After(reloadInterval):
			}
			r.reload(false)
		}
	}()
}

// enforce replaces the network policy, and returns report unless that fails. It needs r.live.mu.
func (r *run) enforce(next *policy.Network, report policy.Report) policy.Report {
	network, err := r.network()
	if err == nil {
		err = network.Update(next)
	}
	if err != nil {
		return refusedUpdate(problemsOf(err)...)
	}
	r.live.network = next
	r.events.send(Event{Type: "updated"})
	return report
}

func refusedUpdate(problems ...policy.Problem) policy.Report {
	return policy.Report{Errors: problems, Warnings: []policy.Problem{}}
}

// sameNetwork compares entries and ceilings.
func sameNetwork(a, b *policy.Network) bool { return a == b || reflect.DeepEqual(a, b) }

// changesMoreThanNetwork is false for a file that has only a network, and for
// the run's own policy with another one.
func (r *run) changesMoreThanNetwork(next *policy.Policy) bool {
	bare, _ := policy.Admit(policy.Input{})
	own := *r.Policy
	bare.Network, own.Network = next.Network, next.Network
	return next.Digest() != bare.Digest() && next.Digest() != own.Digest()
}
