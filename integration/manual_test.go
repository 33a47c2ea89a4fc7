//go:build integration

package integration

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

// notRunHere has a piece of each example that this test leaves out.
var notRunHere = []string{
	"make demo", "go install ", "make dist", "tar -xf postern_", // they need a checkout: see install_test.go
	"apparmor_parser",               // it would change the machine
	"docker run",                    // TestLocalhostGrant has a service in the container's place
	"export POSTERN_STORE=",         // TestTheManualSignsABrowserInOnlyWithTheAdminsGrant
	"postern-build", "--name build", // TestTheOperatorsPageShowsARealRun
	"uses: postern/postern", // scripts/lint-action
}

// asReader gives the examples the programs and files that they take for granted.
func (h *host) asReader() {
	bin := h.folder()
	// The test is root already, and the real sudo would drop the lab's PATH.
	h.must(os.WriteFile(bin+"/sudo", []byte("#!/bin/sh\ncase $1 in --preserve-env=*) shift; esac\nexec \"$@\"\n"), 0o755))
	h.must(os.Symlink(world.Postern, bin+"/postern"))
	h.env = append(h.env, "PATH="+bin+":"+os.Getenv("PATH"), "NPM_TOKEN=a-registrys-token")
}

func TestTheManualsExamplesWork(t *testing.T) {
	all := newHost(t).examples("README.md", "docs/*.md")
	for _, piece := range notRunHere {
		kept := slices.DeleteFunc(slices.Clone(all), func(e example) bool { return strings.Contains(e.text, piece) })
		if len(kept) == len(all) {
			t.Errorf("no example has %q", piece)
		}
		all = kept
	}
	checks := map[string]func(*host, string){
		"console": (*host).replay, "sh": (*host).followScript,
		"json": func(h *host, text string) { h.fitsSchema("result", text) },
		"yaml": func(h *host, text string) { h.postern("validate", h.write("policy.yaml", text)).exits(0) },
	}
	for _, e := range all {
		if e.language == "" { // a drawing, or output
			continue
		}
		t.Run(e.place, func(t *testing.T) {
			h := newHost(t)
			h.asReader()
			check, known := checks[e.language]
			if !known {
				t.Fatalf("no check for %s", e.language)
			}
			check(h, e.text)
		})
	}
}

// replay types each command of a transcript, and expects the lines after it.
func (h *host) replay(transcript string) {
	for _, part := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		command, want, _ := strings.Cut(part, "\n")
		out := h.exec("sh", "-c", "exec 2>&1; "+command)
		out.expect(strings.TrimSpace(out.stdout) == strings.TrimSpace(want), "the output\n%s", want)
	}
}

func (h *host) followScript(script string) {
	h.must(os.Chmod(h.write("build.sh", "#!/bin/sh\ncurl -fsS https://web.example\n"), 0o755))
	h.write("package.json", "{}")
	h.write("package-lock.json", `{"lockfileVersion": 3, "packages": {"": {}}}`)
	h.write(".npmrc", "audit=false\nupdate-notifier=false\n")
	h.write("ci.yaml", "filesystem: {write: .}")
	h.exec("sh", "-ec", script).exits(0)
}

func TestTheOperatorsPageShowsARealRun(t *testing.T) {
	h := newHost(t)
	h.asReader()
	page := h.examples("docs/operators.md")
	run := h.command("sh", "-c", "exec 2>denials; "+page[0].text)
	h.must(run.Start())
	h.eventually(func() error {
		if out := h.postern("inspect", "build"); !strings.Contains(out.stdout, "deny-rule") || !strings.Contains(out.stdout, lab.Web4) {
			return fmt.Errorf("the run has not got that far: %s%s", out.stdout, out.stderr)
		}
		return nil
	})
	shown := h.exec("sh", "-ec", "postern ps; postern inspect build; ip netns exec postern-build nft list ruleset; postern stop build").exits(0).stdout
	h.status(run, run.Wait())
	shown += h.read("denials")

	// Times, counts and so the widths of columns differ from run to run.
	numbers := regexp.MustCompile(`\d+`)
	plain := func(text string) string {
		return numbers.ReplaceAllString(strings.Join(strings.Fields(text), " "), "0")
	}
	for _, e := range page {
		for line := range strings.Lines(e.text) {
			if e.language == "" && !strings.HasPrefix(line, "$ ") && line != "…\n" && !strings.Contains(plain(shown), plain(line)) {
				t.Errorf("%s has a line that the run did not show: %s", e.place, line)
			}
		}
	}
	if t.Failed() {
		t.Log(shown)
	}
}
