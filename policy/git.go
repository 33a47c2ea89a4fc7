package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/gitref"
	"github.com/postern/postern/internal/text/glob"
)

// The two services of git's smart HTTP protocol, and the path where a client asks for either.
const (
	gitFetch     = "git-upload-pack"
	gitPush      = "git-receive-pack"
	gitDiscovery = "info/refs"
)

// repoPattern returns Repo decoded, as a path. A final ** must stand for at least one
// segment, or acme/** would grant /acme.git too.
func (g GitRule) repoPattern() string {
	pattern, _ := unescape("/" + g.Repo)
	if strings.HasSuffix(pattern, "/**") {
		return pattern + "/*"
	}
	return pattern
}

// asHTTP returns rules that pick at least the requests of one service that g does.
func (g GitRule) asHTTP(service string) (rules []HTTPRule) {
	for _, suffix := range [...]string{"/", ".git/"} {
		repo := encodePattern(g.repoPattern()) + suffix
		rules = append(rules, HTTPRule{[]string{methodGet}, repo + gitDiscovery}, HTTPRule{[]string{methodPost}, repo + service})
	}
	return rules
}

// cutGitPath splits a path of the protocol into the repository, without .git, and the rest.
func cutGitPath(path string) (repo, endpoint string) {
	for _, endpoint := range [...]string{gitDiscovery, gitFetch, gitPush} {
		if repo, ok := strings.CutSuffix(path, "/"+endpoint); ok {
			return strings.TrimSuffix(repo, ".git"), endpoint
		}
	}
	return "", ""
}

// gitSpellings returns a path of the protocol with and without .git, and nothing for another path.
func gitSpellings(path string) []string {
	repo, endpoint := cutGitPath(path)
	if endpoint == "" {
		return nil
	}
	return []string{repo + "/" + endpoint, repo + ".git/" + endpoint}
}

// gitService returns the service that q is for, or "" unless it is spelled just as git would.
func (q *decodedRequest) gitService() (repo, service string) {
	repo, endpoint := cutGitPath(q.path)
	if repo == "" || strings.HasSuffix(repo, "/") || !isPlain(q.path) {
		return "", ""
	}
	for _, service := range [...]string{gitFetch, gitPush} {
		if q.Method == methodGet && endpoint == gitDiscovery && q.Query == "service="+service ||
			q.Method == methodPost && endpoint == service && q.Query == "" {
			return repo, service
		}
	}
	return "", ""
}

// isPush reports whether q is the request that changes refs.
func (q *decodedRequest) isPush() bool {
	_, service := q.gitService()
	return service == gitPush && q.Method == methodPost
}

func (q *decodedRequest) decideGit(grants []*Entry) Verdict {
	repo, service := q.gitService()
	v := Verdict{Reason: RequestNotGranted}
	if service == "" {
		return v
	}
	var rules []GitRule
	for _, e := range grants {
		for _, rule := range e.Git {
			if (service == gitFetch || len(rule.Push) > 0) && glob.Match(rule.repoPattern(), repo) {
				if rules == nil {
					v = allowedBy(e)
				}
				rules = append(rules, rule)
			}
		}
	}
	if !v.Allowed || !q.isPush() {
		return v
	}
	for _, ref := range q.Refs {
		if !gitref.IsPattern(ref.Name) || !slices.ContainsFunc(rules, ref.grantedBy) {
			return Verdict{Reason: RefNotGranted, Ref: ref.Name}
		}
	}
	v.ByRef = q.Refs == nil
	return v
}

func (c RefChange) grantedBy(rule GitRule) bool {
	matches := func(pattern string) bool { return glob.Match(pattern, c.Name) }
	return (rule.Delete || !c.Delete) && slices.ContainsFunc(rule.Push, matches)
}
