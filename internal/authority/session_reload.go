package authority

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/policy"
)

// reloadTimeout bounds a reload, as the end of a run waits for one that was asked for.
const reloadTimeout = 2 * time.Second

// admission is the result of admitting a session's installation.
type admission struct {
	policy *policy.Policy
	report policy.Report
	// content is what was admitted, and read the time before it was last found current.
	content content
	read    time.Time
}

// suspension refuses a run its network only for as long as its hold reports it.
type suspension struct{ Refusal }

// Reloaded tells the admin who waits on another host what the run made of the last Reload.
func (c *Session) Reloaded(report policy.Report) { c.hold.reloaded(report) }

// Reload admits the installation again, as it is now. While the store is unchanged it
// takes no lock and returns the same policy. It may be called from any goroutine.
func (c *Session) Reload() (*policy.Policy, policy.Report) {
	asked := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), reloadTimeout)
	defer cancel()
	var current admission
	var err error
	select {
	case c.reloading <- struct{}{}:
		// A read that takes too long keeps its place in the queue for the store's
		// lock, and no other starts meanwhile. A later call uses what it found.
		current, err = blocking.Call(ctx, func() (admission, error) {
			defer func() { <-c.reloading }()
			return c.refresh(asked)
		}, nil)
	case <-ctx.Done():
		err = ctx.Err()
	}
	if suspended, is := errors.AsType[suspension](err); is {
		return nil, policy.Report{Errors: suspended.Refusal}
	}
	switch {
	case err == nil:
		return current.policy, current.report
	case errors.Is(err, errNewer):
		// This error is permanent, so the run would never see a revocation.
		return nil, policy.Report{Errors: refuse(code.InvalidValue, "", "%v", err)}
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the store %s: it is locked by another process, or its disk does not answer", c.store.path)
	}
	const hint = "the run keeps its network, and tries again each second"
	return nil, policy.Report{Errors: refuse(code.StoreUnavailable, hint, "%v", err)}
}

// refresh makes c.admitted at least as recent as the time asked. Its caller holds c.reloading.
func (c *Session) refresh(asked time.Time) (admission, error) {
	if c.admitted.read.After(asked) {
		return c.admitted, nil
	}
	read := time.Now()
	i, err := c.hold.changed()
	if refusal, refused := errors.AsType[Refusal](err); refused {
		c.admitted = admission{report: policy.Report{Errors: refusal}}
	} else if err != nil {
		return admission{}, err
	} else if i != nil {
		c.admit(*i)
	}
	c.admitted.read = read
	return c.admitted, nil
}

// admit keeps the policy that it has if the installation is the same, as after most commits.
func (c *Session) admit(i Installation) {
	if next := contentOf(i); !reflect.DeepEqual(next, c.admitted.content) {
		c.admitted.content = next
		c.admitted.policy, c.admitted.report = c.admitLive(i)
	}
}
