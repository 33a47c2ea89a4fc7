package remedy

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/postern/postern/internal/network/ledger"
	"github.com/postern/postern/policy"
)

// Unfit says why no rule can be proposed for a request. It is empty if one can.
type Unfit string

const (
	ambiguous Unfit = "servers read such a path in different ways, as it has a dot segment, a backslash or the like"
	shortened Unfit = "its path or ref is too long to be recorded whole"
	unnamed   Unfit = "its method, path or ref cannot be written in a rule"
)

// Grant returns the narrowest entry that allows the request of d: a git rule for git's
// endpoints, and otherwise one method on one path. The entry has been tried, and it has no wildcard:
// a * in the path is percent-encoded.
func Grant(d ledger.Denial) (policy.Entry, Unfit) {
	port := uint16(d.Port)
	grant := policy.Entry{
		Name: cmp.Or(d.Host, d.Address), Protocol: policy.TCP, Ports: []policy.PortRange{{From: port, To: port}},
	}
	if repo, service := GitEndpoint(d); service != "" && !strings.ContainsAny(repo+d.Ref, "*%") {
		grant.Git = []policy.GitRule{{Repo: repo}}
		if d.Ref != "" {
			grant.Git[0].Push = []string{d.Ref}
		} else if service == ReceivePack {
			grant.Git[0].Push = []string{SomeBranch}
		}
	} else if d.Ref != "" {
		return policy.Entry{}, unnamed
	} else {
		grant.HTTP = []policy.HTTPRule{{Methods: []string{d.Method}, Path: strings.ReplaceAll(d.Path, "*", "%2A")}}
	}
	switch {
	case strings.HasSuffix(d.Path, "…") || strings.HasSuffix(d.Ref, "…"):
		return policy.Entry{}, shortened
	case strings.ContainsAny(d.Method, "*, ") || strings.Contains(grant.Name, "*"):
	case allows(grant, d):
		normalized, _ := grant.Normalize()
		grant.HTTP = normalized.HTTP
		return grant, ""
	case isAmbiguous(d.Path):
		return policy.Entry{}, ambiguous
	}
	return policy.Entry{}, unnamed
}

// SomeBranch stands for the ref of a push that was refused before git named one.
const SomeBranch = "refs/heads/BRANCH"

// The endpoints of git's smart HTTP protocol, which follow the repository's path.
const (
	// Discovery starts both a fetch and a push. Only the query, which is never recorded, says which.
	Discovery   = "/info/refs"
	UploadPack  = "/git-upload-pack"
	ReceivePack = "/git-receive-pack"
)

// GitEndpoint splits the path of a request of git's, and returns empty strings for any other.
func GitEndpoint(d ledger.Denial) (repo, endpoint string) {
	for _, endpoint := range []string{Discovery, UploadPack, ReceivePack} {
		method := "POST"
		if endpoint == Discovery {
			method = "GET"
		}
		repo, found := strings.CutSuffix(d.Path, endpoint)
		repo = strings.TrimSuffix(strings.TrimPrefix(repo, "/"), ".git")
		if found && repo != "" && d.Method == method {
			return repo, endpoint
		}
	}
	return "", ""
}

// Request returns the request of d as a policy is asked about it. Discovery counts as a fetch.
func Request(d ledger.Denial) *policy.HTTPRequest {
	request := &policy.HTTPRequest{Method: d.Method, Path: d.Path}
	if _, endpoint := GitEndpoint(d); endpoint == Discovery {
		request.Query = "service=git-upload-pack"
	}
	if d.Ref != "" {
		request.Refs = []policy.RefChange{{Name: d.Ref}}
	}
	return request
}

// isAmbiguous reports whether even the widest rule refuses path.
func isAmbiguous(path string) bool {
	const host = "any.example"
	widest := policy.Entry{Name: host, HTTP: []policy.HTTPRule{{Methods: []string{"PUT"}, Path: "/**"}}}
	return !allows(widest, ledger.Denial{Host: host, Port: 443, Method: "PUT", Path: path})
}

// allows tries grant alone on the request of d. It leaves out the address of a name, which has been let through.
func allows(grant policy.Entry, d ledger.Denial) bool {
	trial, report := policy.Admit(policy.Input{Entries: []policy.Entry{grant}})
	request := policy.Request{Name: d.Host, Protocol: policy.TCP, Port: uint16(d.Port), HTTP: Request(d)}
	if addr, err := netip.ParseAddr(grant.Name); err == nil {
		request.Name, request.Addr = "", addr
	} else if report.Valid && trial.Network.Grants()[0].Prefix.IsValid() {
		request.Name, request.Addr = "", trial.Network.Grants()[0].Prefix.Addr()
	}
	return report.Valid && trial.Network.Decide(request).Allowed
}
