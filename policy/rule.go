package policy

import (
	"slices"
	"strings"
)

const (
	methodGet       = "GET"
	methodHead      = "HEAD"
	methodPost      = "POST"
	methodTrace     = "TRACE"
	methodConnect   = "CONNECT"
	methodWebSocket = "WEBSOCKET"
)

// HTTPRule picks requests by their method and path.
type HTTPRule struct {
	// Methods is sorted and in upper case. GET includes HEAD. If it is empty, a grant has
	// every method but WEBSOCKET, TRACE and CONNECT, and a deny entry has every method.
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

// String returns the rule as a policy file has it: "GET,POST /path", or the path alone.
func (h HTTPRule) String() string {
	return strings.TrimSpace(strings.Join(h.Methods, ",") + " " + h.Path)
}

// pattern returns Path decoded.
func (h HTTPRule) pattern() string {
	pattern, _ := unescape(h.Path)
	return pattern
}

func (h HTTPRule) grantsMethod(method string) bool {
	if len(h.Methods) == 0 {
		upper := strings.ToUpper(method)
		return upper != methodWebSocket && upper != methodTrace && upper != methodConnect
	}
	return slices.Contains(h.Methods, method) || method == methodHead && slices.Contains(h.Methods, methodGet)
}

// deniesMethod ignores case, as some servers do. GET includes WEBSOCKET here,
// because a server that declines the upgrade answers it as a GET.
func (h HTTPRule) deniesMethod(method string) bool {
	method = strings.ToUpper(method)
	isGet := method == methodHead || method == methodWebSocket
	return len(h.Methods) == 0 || slices.Contains(h.Methods, method) || isGet && slices.Contains(h.Methods, methodGet)
}

func (e Entry) hasRules() bool { return len(e.HTTP) > 0 || len(e.Git) > 0 }

// HasRules reports whether any grant or deny entry has a rule, or any host's requests are being learned.
func (n *Network) HasRules() bool { return n.hasRules || len(n.learnRequests) > 0 }

// LearnsRequests reports whether the flag learn-requests names host, a normalised name or an address.
func (n *Network) LearnsRequests(host string) bool {
	return len(n.learnRequests) > 0 && anyHostCovers(n.learnRequests, host)
}
