//go:build integration

package requests

import (
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// printedHint returns what follows lead in the first remedy on stderr.
func printedHint(o harness.Outcome, lead string) string {
	o.T.Helper()
	match := regexp.MustCompile(`to allow it: ` + lead + `(.*?)(?: \(to .*)?\n`).FindStringSubmatch(o.Err)
	if match == nil {
		o.Expect(false, "a remedy with %q", lead)
		o.T.FailNow()
	}
	return match[1]
}

func TestAPastedHintAllowsTheRequest(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const url = `https://web.example/bytes/3?key=in-the-query`
		args := []string{"run", "--allow", "GET https://web.example/", "--events", "events", "--result", "result", "--"}
		refused := h.Postern(append(args, "curl", "-sS", "--fail-with-body", "-H", "X-Note: in-a-header", "-X", "PUT", url)...)
		refused.Fails().Says("denied PUT https://web.example/bytes/3: no rule grants this request")
		flag := "--allow " + printedHint(refused, "--allow ")
		refused.Expect(strings.Contains(refused.Out, flag), "the same flag in the body")
		h.FitsSchema("result", h.Read("result"))
		for line := range strings.Lines(h.Read("events")) {
			h.FitsSchema("event", line)
		}
		h.Exec("cat", "events").Says(`"method":"PUT","path":"/bytes/3"`)
		recorded := refused.Out + refused.Err + h.Read("events") + h.Read("result")
		refused.Expect(!strings.Contains(recorded, "in-the-query") && !strings.Contains(recorded, "in-a-header"), "no query or header")
		h.Exec("sh", "-c", `"$0" run `+flag+` -- curl -fsS -o /dev/null -X PUT "$1"`, harness.Lab.Postern, url).Exits(0)
	})
}

func TestAHintKeepsTheCommandsPathAsText(t *testing.T) {
	h := harness.New(t)
	get := func(path string) harness.Outcome {
		return h.Postern("run", "--allow", "GET https://web.example/", "--", "curl", "-gfsS", "https://web.example"+path).Fails()
	}
	for _, odd := range []string{"/**", "/'$(id)'&x"} {
		script := `"$0" run --allow ` + printedHint(get(odd), "--allow ") +
			` -- curl -gs -o /dev/null -o /dev/null -w '%{http_code} ' "$1" https://web.example/bytes/1`
		h.Exec("sh", "-c", script, harness.Lab.Postern, "https://web.example"+odd).Prints("404 403")
	}
}

func TestAPinningClientsDenialSaysSo(t *testing.T) {
	h := harness.New(t)
	h.Exec("cp", "/etc/ssl/certs/ca-certificates.crt", "own.pem").Exits(0)
	fetch := func(grant string) harness.Outcome {
		return h.Postern("run", "--allow", grant, "--read", ".", "--",
			"curl", "-fsS", "--cacert", "own.pem", "--capath", "/nonexistent", "https://web.example")
	}
	fetch("GET https://web.example/").Fails().Says("denied web.example:443", "pins certificates", "SSL_CERT_FILE")
	fetch("web.example").Exits(0)
}

func TestGitHintsLeadToAPush(t *testing.T) {
	h := harness.New(t)
	f := newForge(h, "")
	f.checkOut("")
	for _, refspec := range []string{"HEAD:refs/heads/topic", ":topic"} {
		push := append(strings.Fields("run "+f.flags()), "--", "git", "push", "origin", refspec)
		grant := printedHint(h.Postern(push...).Fails().Says("(refs/heads/topic)"), "add to network.grants ")
		h.Write("agent.yaml", h.Read("agent.yaml")+"    - "+grant+"\n")
		h.Postern(push...).Exits(0)
	}
}

func TestSuggestedRulesAllowWhatWasLearned(t *testing.T) {
	h := harness.New(t)
	const job = `for n in 1 2 3 4 5 6 7 8; do curl -fsS -o /dev/null https://web.example/bytes/$n; done
		curl -fsS -d x https://web.example/ https://other.example/
		git clone -q https://git.example/repo.git /tmp/repo`
	h.Sh("--result run.json --learn --learn-requests web.example --learn-requests git.example", job).Exits(0)
	suggested := h.Postern("suggest", "run.json").Exits(0).Says("/bytes/*", "repo: repo", "other.example:443")
	suggested.Expect(suggested.Err == "", "nothing to be left out")
	h.Write("policy.yaml", suggested.Out)
	h.Sh("-p policy.yaml --fail-on-denial", job).Exits(0)

	const more = "curl -fsS -X DELETE https://web.example/bytes/1"
	h.Sh("-p policy.yaml --result run.json", more).Denied("web.example", "request-not-granted")
	h.Write("more.yaml", h.Postern("suggest", "-p", "policy.yaml", "run.json").Exits(0).Out)
	h.Sh("-p more.yaml --fail-on-denial", job+"\n"+more).Exits(0)
	h.Postern("explain", "-p", "more.yaml", "web.example:443").Exits(1)
}

func TestSuggestedRulesAllowALearnedPush(t *testing.T) {
	h := harness.New(t)
	f := newForge(h, "")
	f.checkOut("")
	push := "git push -q https://" + f.host + "/other/app.git HEAD:refs/heads/topic"
	h.Sh(f.flags()+" --learn --result run.json", push).Exits(0)
	f.sh("git -C other/app.git branch -D topic")
	h.Write("agent.yaml", h.Postern("suggest", "-p", "agent.yaml", "run.json").Exits(0).Out)
	h.Sh(f.flags()+" --fail-on-denial", push).Exits(0)
	f.refuses(push+"2", "ref-not-granted")
}

func TestValidateInspectAndExplainShowWhatIsDecrypted(t *testing.T) {
	h := harness.New(t)
	const token = "tok-91c7e0b2a4d6f835"
	h.Env = append(h.Env, "TOKEN="+token)
	h.Write("policy.yaml", `network: {grants: ["GET https://web.example/bytes/*", git.example, other.example]}
secrets: [{name: TOKEN, hosts: [git.example]}]`)
	live := h.Start("-p policy.yaml", "sh", "-c",
		"curl -s -o /dev/null -o /dev/null https://web.example/bytes/1 https://web.example/no; echo ready; cat")
	inspected := h.Postern("inspect", live.ID).Says("Allowed requests", "Denied requests", "/no")
	for _, shown := range []harness.Outcome{h.Postern("validate", "policy.yaml"), inspected} {
		shown.Exits(0).Says("Decrypted hosts", "GET /bytes/*", "TOKEN in Authorization")
		shown.Expect(!strings.Contains(shown.Out, token), "no secret")
	}
	live.Wait().Exits(0)

	explain := func(destination string) harness.Outcome {
		return h.Postern("explain", "-p", "policy.yaml", destination)
	}
	explain("GET https://web.example/bytes/1").Exits(0).Says("decrypts")
	explain("GET https://web.example/no").Exits(1).Says("--allow 'GET https://web.example/no'")
	explain("web.example:443").Exits(1).Says("GET /bytes/*")
	explain("git.example:443").Exits(0).Says("decrypts", "TOKEN")
	plain := explain("other.example").Exits(0)
	plain.Expect(!strings.Contains(plain.Out, "decrypts"), "no decryption")
}
