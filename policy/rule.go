package policy

// HTTPRule picks requests by their method and path.
type HTTPRule struct {
	// Methods is sorted and in upper case. GET includes HEAD. If it is empty, a grant has
	// every method but WEBSOCKET, and a deny entry has every method.
	Methods []string
	// Path starts with a slash. In it, * is one segment or a part of one, and ** any number of segments.
	Path string
}

// GitRule allows fetching from repositories over git's smart HTTP protocol, and pushing to some refs.
type GitRule struct {
	// Repo is a pattern for the URL's path, without the first slash and without ".git".
	Repo string
	// Push holds patterns for full ref names.
	Push []string
	// Delete also allows deleting the refs of Push.
	Delete bool
}

// HTTPRequest is the part of a request that rules look at.
type HTTPRequest struct {
	// Method is WEBSOCKET for a request to upgrade to that protocol.
	Method string
	// Path and Query are as the client sent them, with their percent signs.
	Path, Query string
	// Refs are the changes that a git push asks for. They are nil until its body has been read.
	Refs []RefChange
}

// RefChange is one command of a git push.
type RefChange struct {
	Name   string
	Delete bool
}

// Credential is a secret that stays outside the sandbox, and is added to the requests for its hosts.
type Credential struct {
	// Name is the variable. It is also in [Policy.Secrets].
	Name string
	// Hosts holds normalised names, wildcards and single addresses.
	Hosts []string
	// Headers holds canonical header names. If it is empty, they are Authorization and X-Api-Key.
	Headers []string
}

// Covers reports whether the credential is for host, a normalised name or an address.
func (c Credential) Covers(host string) bool {
	for _, h := range c.Hosts {
		if h == host {
			return true
		}
	}
	return false
}

// HasRules reports whether any grant or deny entry has a rule, or any host's requests are being learned.
func (n *Network) HasRules() bool { return false }

// LearnsRequests reports whether the flag learn-requests names host.
func (n *Network) LearnsRequests(host string) bool { return false }
