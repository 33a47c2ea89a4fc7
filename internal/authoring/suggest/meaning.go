package suggest

import (
	"reflect"

	"github.com/postern/postern/policy"
)

// meaning is a policy without its spelling. The zero value is an invalid file.
type meaning struct {
	grants, deny []policy.Entry
	unrestricted bool
	rest         string // the digest of all but the network
}

// expected returns what a file would mean with more grants after its own.
func expected(file policy.Source, more []policy.Entry) meaning {
	p, report := policy.Admit(policy.Input{File: &file})
	if !report.Valid {
		return meaning{}
	}
	network := p.Network
	p.Network = nil
	return meaning{append(network.Grants(), more...), network.Deny(), network.Unrestricted(), p.Digest()}
}

func (m meaning) equals(other meaning) bool { return m.rest != "" && reflect.DeepEqual(m, other) }
