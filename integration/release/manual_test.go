//go:build integration

package release

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// notRunHere has a piece of each example that this test leaves out.
var notRunHere = []string{
	"make demo", "go install ", "make dist", "tar -xf postern_", // they need a checkout: see install_test.go
	"apparmor_parser",               // it would change the machine
	"docker run",                    // TestLocalhostGrant has a service in the container's place
	"export POSTERN_STORE=",         // TestTheManualSignsABrowserInOnlyWithTheAdminsGrant, and the platform group
	"postern-build", "--name build", // TestTheOperatorsPageShowsARealRun
	"at: /data/manuals", "node client.mjs", "jq -rs --arg job", // the platform group
	"uses: postern/postern", // scripts/lint-action
}

// asReader gives the examples the programs and files that they take for granted.
func asReader(h *harness.Host) {
	bin := h.Folder()
	// The test is root already, and the real sudo would drop the lab's PATH.
	h.Must(os.WriteFile(bin+"/sudo", []byte("#!/bin/sh\ncase $1 in --preserve-env=*) shift; esac\nexec \"$@\"\n"), 0o755))
	h.Must(os.Symlink(harness.Lab.Postern, bin+"/postern"))
	h.Env = append(h.Env, "PATH="+bin+":"+os.Getenv("PATH"), "NPM_TOKEN=a-registrys-token")
	// The first page names a host that a reader can really reach.
	h.Records("example.com A " + lab.Web4)
}

func TestTheManualsExamplesWork(t *testing.T) {
	all := harness.New(t).Examples("README.md", "docs/*.md")
	for _, piece := range notRunHere {
		kept := slices.DeleteFunc(slices.Clone(all), func(e harness.Example) bool { return strings.Contains(e.Text, piece) })
		if len(kept) == len(all) {
			t.Errorf("no example has %q", piece)
		}
		all = kept
	}
	// Its recipes depend on each other: see integration/server/agents_test.go.
	all = slices.DeleteFunc(all, func(e harness.Example) bool { return strings.HasPrefix(e.Place, "agents.md:") })
	checks := map[string]func(*harness.Host, string){
		"console": replay, "sh": followScript,
		"json": func(h *harness.Host, text string) { h.FitsSchema("result", text) },
		"yaml": func(h *harness.Host, text string) { h.Postern("validate", h.Write("policy.yaml", text)).Exits(0) },
	}
	for _, e := range all {
		if e.Language == "" { // a drawing, or output
			continue
		}
		t.Run(e.Place, func(t *testing.T) {
			h := harness.New(t)
			asReader(h)
			check, known := checks[e.Language]
			if !known {
				t.Fatalf("no check for %s", e.Language)
			}
			check(h, e.Text)
		})
	}
}

// replay types each command of a transcript, and expects the lines after it.
func replay(h *harness.Host, transcript string) {
	for _, part := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		command, want, _ := strings.Cut(part, "\n")
		out := h.Exec("sh", "-c", "exec 2>&1; "+command)
		out.Expect(strings.TrimSpace(out.Out) == strings.TrimSpace(want), "the output\n%s", want)
	}
}

func followScript(h *harness.Host, script string) {
	h.Must(os.Chmod(h.Write("build.sh", "#!/bin/sh\ncurl -fsS https://web.example\n"), 0o755))
	h.Write("package.json", "{}")
	h.Write("package-lock.json", `{"lockfileVersion": 3, "packages": {"": {}}}`)
	h.Write(".npmrc", "audit=false\nupdate-notifier=false\n")
	h.Write("ci.yaml", "filesystem: {write: .}")
	firstPage := h.Examples("docs/start.md")
	isPolicy := func(e harness.Example) bool { return e.Language == "yaml" }
	h.Write("postern.yaml", firstPage[slices.IndexFunc(firstPage, isPolicy)].Text)
	h.Exec("sh", "-ec", script).Exits(0)
}

func TestTheOperatorsPageShowsARealRun(t *testing.T) {
	h := harness.New(t)
	asReader(h)
	page := h.Examples("docs/operators.md", "docs/ruleset.md")
	run := h.Command("sh", "-c", "exec 2>denials; "+page[0].Text)
	h.Must(run.Start())
	h.Eventually(func() error {
		if out := h.Postern("inspect", "build"); !strings.Contains(out.Out, "deny-rule") || !strings.Contains(out.Out, lab.Web4) {
			return fmt.Errorf("the run has not got that far: %s%s", out.Out, out.Err)
		}
		return nil
	})
	shown := h.Exec("sh", "-ec",
		"postern ps; postern inspect build; ip netns exec postern-build nft list ruleset; postern stop build").Exits(0).Out
	h.Status(run, run.Wait())
	shown += h.Read("denials")

	// Times, counts and so the widths of columns differ from run to run.
	numbers := regexp.MustCompile(`\d+`)
	plain := func(text string) string {
		return numbers.ReplaceAllString(strings.Join(strings.Fields(text), " "), "0")
	}
	for _, e := range page {
		for line := range strings.Lines(e.Text) {
			if e.Language == "" && !strings.HasPrefix(line, "$ ") && line != "…\n" && !strings.Contains(plain(shown), plain(line)) {
				t.Errorf("%s has a line that the run did not show: %s", e.Place, line)
			}
		}
	}
	if t.Failed() {
		t.Log(shown)
	}
}
