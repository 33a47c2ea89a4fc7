package authority

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sys/blocking"
	"github.com/postern/postern/policy"
)

// reloadTimeout bounds a reload, as the end of a run waits for one that was asked for.
const reloadTimeout = 2 * time.Second

// admission is the result of admitting a session's installation, with the store's stamp at that time.
type admission struct {
	policy *policy.Policy
	report policy.Report
	stamp  stamp
	read   time.Time
}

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
	if c.admitted.read.After(asked) || c.store.unchangedSince(c.admitted.stamp) {
		return c.admitted, nil
	}
	var next admission
	var i Installation
	err := c.store.transact(context.Background(), reading, func(t tx) (err error) {
		next.read = time.Now()
		next.stamp, err = stampOf(t.file)
		if err == nil {
			i, err = t.installation(c.request.Installation)
		}
		return err
	})
	if refusal, refused := errors.AsType[Refusal](err); refused {
		next.report.Errors = refusal
	} else if err != nil {
		return next, err
	} else {
		next.policy, next.report = i.admitCall(c.request.narrowing())
	}
	c.admitted = next
	return next, nil
}
