package runner

import "github.com/postern/postern/internal/network/httpproxy"

// trust is what a run needs if it decrypts.
type trust struct {
	proxy *httpproxy.Proxy
}

// decrypts reports whether any host has a rule or a credential.
func (r *run) decrypts() bool { return r.Policy.Network.HasRules() || len(r.Policy.Credentials) > 0 }

// makeAuthority makes the run's certificate authority and its proxy, if any host is decrypted.
func (r *run) makeAuthority() error {
	if r.decrypts() {
		r.trust.proxy = httpproxy.New(httpproxy.Config{Credentials: r.credentials})
	}
	return nil
}
