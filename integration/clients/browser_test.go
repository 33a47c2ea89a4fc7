//go:build integration

package clients

import (
	"crypto/rand"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// signIn is a site whose sign-in goes from reports.example to login.example,
// on to broker.example, and back. Each step needs the one before it.
type signIn struct {
	password string
	posts    atomic.Int32
}

// theSignIn adds the routes once, since a route cannot be removed.
var theSignIn = sync.OnceValue(func() *signIn {
	s := &signIn{password: rand.Text()}
	session, assertion, ticket := rand.Text(), rand.Text(), rand.Text()
	redirect := func(w http.ResponseWriter, r *http.Request, to, proof string) {
		http.Redirect(w, r, "https://"+to+"?"+url.Values{"q": {r.FormValue("q")}, "proof": {proof}}.Encode(), http.StatusSeeOther)
	}
	route := func(pattern, proof string, handle http.HandlerFunc) {
		harness.Lab.Web.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if r.TLS == nil || r.FormValue("proof") != proof {
				http.Error(w, "no HTTPS, or a step was left out", http.StatusForbidden)
				return
			}
			w.Header().Set("Content-Type", "text/html")
			handle(w, r)
		})
	}
	route("reports.example/{$}", "", func(w http.ResponseWriter, r *http.Request) {
		// A session is not enough for the payroll, so a signed-in browser needs the other hosts too.
		if c, err := r.Cookie("session"); err != nil || c.Value != session || r.FormValue("q") == "payroll" {
			redirect(w, r, "login.example/form", "")
			return
		}
		fmt.Fprintf(w, "<h1>Report on %s</h1>", html.EscapeString(r.FormValue("q")))
	})
	route("GET login.example/form", "", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<form method="post"><input type="password" name="password"></form>`)
	})
	route("POST login.example/form", "", func(w http.ResponseWriter, r *http.Request) {
		s.posts.Add(1)
		if r.PostFormValue("password") != s.password {
			http.Error(w, "wrong password", http.StatusForbidden)
			return
		}
		redirect(w, r, "broker.example/exchange", assertion)
	})
	route("broker.example/exchange", assertion, func(w http.ResponseWriter, r *http.Request) {
		redirect(w, r, "reports.example/callback", ticket)
	})
	route("reports.example/callback", ticket, func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "session", Value: session, Secure: true, HttpOnly: true})
		redirect(w, r, "reports.example/", "")
	})
	return s
})

// walkthrough returns the paragraphs of the manual's shell block: the
// variables, the package, the restricted call, the grant and the upgrade.
func walkthrough(h *harness.Host) []string {
	h.Helper()
	steps := strings.Split(h.Examples("docs/installations.md")[0].Text, "\n\n")
	if len(steps) != 5 {
		h.Fatalf("the sh block of docs/installations.md has %d paragraphs, and this test knows 5", len(steps))
	}
	return steps
}

func TestTheManualSignsABrowserInOnlyWithTheAdminsGrant(t *testing.T) {
	h := harness.New(t)
	if !h.Exists("/usr/lib/chromium/chromium") {
		t.Fatal("this test needs Debian's chromium package: " +
			"Ubuntu's is a snap, which cannot start in a sandbox, so use a Debian container or VM")
	}
	site := theSignIn()
	site.posts.Store(0)
	h.Records("reports.example A "+lab.Web4, "login.example A "+lab.Other4, "broker.example A "+lab.Git4)
	h.Must(os.CopyFS(h.Path("copy"), os.DirFS("../../examples/report-browser")))
	h.Env = []string{"PASSWORD=" + site.password, "PATH=" + filepath.Dir(harness.Lab.Postern) + ":" + os.Getenv("PATH")}

	// Each paragraph has a shell of its own, so that the test can look in between.
	steps := walkthrough(h)
	shell := func(script string) harness.Outcome {
		t.Helper()
		out := h.Exec("sh", "-ec", "cd copy\n"+steps[0]+"\n"+script)
		return out.Expect(!strings.Contains(out.Out+out.Err, site.password), "no password in the output")
	}
	denied := func(script, stdout string) harness.Outcome {
		t.Helper()
		seen := len(harness.Lab.Web.Requests())
		out := shell(script).Exits(0).Says(stdout, "denied login.example", "cannot load https://login.example")
		requests := harness.Lab.Web.Requests()[seen:]
		elsewhere := slices.ContainsFunc(requests, func(r string) bool { return !strings.HasPrefix(r, "reports.example/") })
		return out.Expect(len(requests) > 0 && !elsewhere, "requests to reports.example alone, got %q", requests)
	}
	const sales = `echo '{"query": "sales"}' | postern run --installation acme/report-browser`

	undo, err := harness.Lab.Web.TrustInChromium()
	h.Must(err)
	undo = sync.OnceValue(undo)
	t.Cleanup(func() { h.Must(undo()) })

	denied(steps[1]+"\n"+steps[2], "still restricted")
	out := shell(steps[3]).Exits(0).Says("Report on sales", "Report on costs")
	out.Expect(site.posts.Load() == 1, "the password to be posted once in two calls, got %d", site.posts.Load())
	denied(steps[4], "restricted again").Says("installation.set", "installation.upgrade")
	shell(sales).Prints("Report on sales")

	// Without the lab's authority the same call fails, so the example does verify certificates.
	h.Must(undo())
	shell(sales).Fails().Says("cannot load https://reports.example")

	const search = `grep -rlaF -e "$1" store.db*`
	h.Exec("sh", "-c", search, "sh", "SITE_PASSWORD").Exits(0)
	h.Exec("sh", "-c", search, "sh", site.password).Exits(1)
}
