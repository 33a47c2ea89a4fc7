package authority

import (
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

// admitLive is admitCall, less the additions that the session's run cannot enforce. Rules need a
// certificate authority, which a run gets only at its start. Grants add up, so leaving one out only
// narrows. The report then has the error NOT_ENFORCED, and is valid all the same.
func (c *Session) admitLive(i Installation) (*policy.Policy, policy.Report) {
	admitted, report := i.admitCall(c.request.narrowing())
	started := c.Policy
	if !report.Valid || started == nil || started.Network.HasRules() || len(started.Credentials) > 0 {
		return admitted, report
	}
	if !slices.ContainsFunc(i.Additions, hasRules) {
		return admitted, report
	}
	i.Additions = slices.DeleteFunc(slices.Clone(i.Additions), hasRules)
	admitted, report = i.admitCall(c.request.narrowing())
	if report.Valid {
		report.Errors = refuse(code.NotEnforced, "the next call gets them",
			"the run started without a certificate authority, so it has every grant but the additions with rules")
	}
	return admitted, report
}

func hasRules(grant policy.Entry) bool { return len(grant.HTTP)+len(grant.Git) > 0 }
