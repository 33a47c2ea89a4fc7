// Package credential keeps secrets out of the sandbox. The command gets a
// placeholder, which is replaced in its requests, and put back in the answers.
package credential

import "github.com/postern/postern/policy"

// Secret is a credential with its value.
type Secret struct {
	policy.Credential
	Value string
}

// Set holds a run's credentials. It never changes, and nil is an empty set.
type Set struct{ secrets []Secret }

// Covers reports whether any credential is for host, a normalised name or an address.
func (s *Set) Covers(host string) bool {
	if s != nil {
		for _, secret := range s.secrets {
			if secret.Covers(host) {
				return true
			}
		}
	}
	return false
}
