package suggest

import (
	"net/netip"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// ForDenial returns the narrowest grant that base lacks for one denial, or nil if it lacks none.
// If no grant may be made of the denial, the error is a [policy.Problem] that says why.
// own reports whether an address is the host's own.
func ForDenial(base *policy.Network, d runner.Denial, own func(netip.Addr) bool) (*policy.Entry, error) {
	r := newReview(Input{Own: own, Policy: &policy.Source{}}, base)
	grants := r.grants([]attempt{{
		Host: d.Host, Address: d.Address, Port: uint16(d.Port), Protocol: policy.Protocol(d.Protocol),
		Reason: policy.Reason(d.Reason), Binary: d.Binary, Method: d.Method, Path: d.Path, Ref: d.Ref,
	}}, nil)
	if len(grants) > 0 {
		entry, _ := grants[0].entry() // the review has checked it
		return &entry, nil
	}
	if len(r.leftOut) == 0 || r.leftOut[0].Why == whyGranted {
		return nil, nil //nolint:nilnil // nothing is lacking
	}
	problem := policy.Problem{Code: code.InvalidValue, Message: r.leftOut[0].Why}
	if problem.Message == whyCeiling || problem.Message == whyNoPort {
		problem.Code = code.OutsideCeiling
	}
	return nil, problem
}
