//go:build integration

package network

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// gitRule is the model of one git rule. Without push it grants only fetching.
type gitRule struct {
	repo, push string
	delete     bool
}

type gitRules []gitRule

func drawGitRules(random *rand.Rand) (rules gitRules) {
	for range 1 + random.IntN(6) {
		rule := gitRule{repo: oneOf(random, strings.Fields("a/x a/y b/x a/* */x */*"))}
		if random.IntN(4) > 0 {
			rule.push = "refs/" + oneOf(random, strings.Fields("** heads/** heads/* heads/main heads/a* heads/a/* tags/*"))
			rule.delete = random.IntN(2) == 0
		}
		rules = append(rules, rule)
	}
	return rules
}

func (rules gitRules) String() string {
	text := "network:\n  grants:\n    - host: git.example\n      git:\n"
	for _, rule := range rules {
		if text += fmt.Sprintf("        - repo: %q\n", rule.repo); rule.push != "" {
			text += fmt.Sprintf("          push: [%q]\n          delete: %v\n", rule.push, rule.delete)
		}
	}
	return text
}

type refChange struct {
	name   string
	delete bool
}

// reason is empty if the rules allow a push of these refs, or a fetch if there are none.
func (rules gitRules) reason(repo string, refs []refChange) string {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r gitRule) bool { return !matches(r.repo, repo) || len(refs) > 0 && r.push == "" })
	if len(rules) == 0 {
		return "request-not-granted"
	}
	for _, ref := range refs {
		if !slices.ContainsFunc(rules, func(r gitRule) bool { return matches(r.push, ref.name) && (r.delete || !ref.delete) }) {
			return "ref-not-granted"
		}
	}
	return ""
}

// gitRequest is what git sends for that, without a pack.
func gitRequest(path string, refs []refChange) (_ request, body string) {
	service, capabilities := "git-upload-pack", "\x00report-status"
	for _, ref := range refs {
		next := strings.Repeat(map[bool]string{true: "0", false: "2"}[ref.delete], 40)
		command := strings.Repeat("1", 40) + " " + next + " " + ref.name + capabilities
		body += fmt.Sprintf("%04x%s", 4+len(command), command)
		service, capabilities = "git-receive-pack", ""
	}
	return request{method: "POST", site: "https://git.example", path: path + "/" + service}, body + "0000"
}

func TestModelAndProxyGiveOneVerdictOnGit(t *testing.T) {
	random := harness.New(t).Random()
	var seen []tally
	harness.EachCaller(t, func(h *harness.Host) {
		counts := tally{}
		for n := 0; n < harness.Size(2, 30) && !h.Failed(); n++ {
			rules := drawGitRules(random)
			run := h.Start("-q -p "+h.Write("policy.yaml", rules.String()), harness.PythonArgv(requester)...)
			for range attemptsEach {
				repo, refs := oneOf(random, strings.Fields("a/x a/y b/x b/y a/x/y")), make([]refChange, random.IntN(4))
				for i := range refs {
					name := oneOf(random, strings.Fields("heads/main heads/ab heads/a/b heads/a/b/c tags/v1"))
					refs[i] = refChange{"refs/" + name, random.IntN(4) == 0}
				}
				sent, body := gitRequest("/"+repo+oneOf(random, []string{"", ".git"}), refs)
				want := rules.reason(repo, refs)
				counts[cmp.Or(want, answered)]++
				if got, arrived := send(run, sent, body); got != want || arrived != (want == "") {
					h.Errorf("%s %v: want %q, got %q, and arrived is %v, under\n%s", sent, refs, want, got, arrived, rules)
				}
			}
			run.Wait().Exits(0)
		}
		counts.report(h)
		seen = append(seen, counts)
	})
	expectEach(t, seen, answered, "request-not-granted", "ref-not-granted")
}
