//go:build integration

package requests

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

const gitToken = "ghp_R3alT0kenThatStaysOutsideTheSandbox01"

// forge is git http-backend behind Basic authentication, under a name of its own. It has
// the repositories acme/app, acme/docs and other/app, each with a branch main of two commits.
type forge struct {
	h          *harness.Host
	host, root string

	mu   sync.Mutex
	seen []string
}

// newForge also sets GH_TOKEN, and writes agent.yaml. initFlags are for git init.
func newForge(h *harness.Host, initFlags string) *forge {
	f := &forge{h: h, host: "git-" + strings.ToLower(rand.Text()) + ".example", root: h.Folder()}
	h.Records(f.host + " A " + lab.Git4)
	harness.Lab.Web.Handle(f.host+"/", f)
	f.sh(`git init -q -b main ` + initFlags + ` source
		for n in one two; do git -C source commit -q --allow-empty -m $n; done
		for repo in acme/app acme/docs other/app; do
			git clone -q --bare -c http.receivepack=true -c receive.advertisePushOptions=true \
				-c receive.certNonceSeed=seed -c receive.shallowUpdate=true source $repo.git
		done`)
	h.Env = append(h.Env, "GH_TOKEN="+gitToken)
	f.grant(`{repo: acme/app, push: ["refs/heads/agent/**"]}, {repo: "acme/*"}`)
	return f
}

const gitIdentity = "export GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A EMAIL=a@git.example\n"

// sh runs a script in the server's folder, as root.
func (f *forge) sh(script string) string {
	f.h.Helper()
	server := harness.Host{T: f.h.T, Dir: f.root, Env: []string{"GIT_CONFIG_GLOBAL=/dev/null"}}
	return server.Exec("sh", "-ec", gitIdentity+script).Exits(0).Out
}

func (f *forge) grant(rules string) {
	f.h.Write("agent.yaml", fmt.Sprintf("network:\n  grants:\n    - host: %s\n      git: [%s]\n", f.host, rules))
}

func (f *forge) flags() string { return "-p agent.yaml --secret GH_TOKEN@" + f.host + " --write ." }

// run runs a script in a sandbox, where $URL is the server's.
func (f *forge) run(script string) harness.Result {
	f.h.Helper()
	r := f.h.Sh(f.flags(), gitIdentity+"URL=https://"+f.host+"\n"+script)
	r.Expect(!strings.Contains(r.Out+r.Err, gitToken) && len(r.SecretsSeen) == 0, "no token in the output")
	return r
}

// checkOut makes the current folder a clone of acme/app, on a branch agent/fix with one new commit.
func (f *forge) checkOut(flags string) {
	f.h.Helper()
	f.run(`git clone -q ` + flags + ` $URL/acme/app.git clone; mv clone/.git .; rmdir clone
		git switch -qc agent/fix; git commit -q --allow-empty -m fix`).Exits(0)
}

// refs returns every ref of every repository, with its object.
func (f *forge) refs() string {
	return f.sh(`for repo in */*.git; do git -C $repo for-each-ref --format="$repo %(refname) %(objectname)"; done`)
}

// has checks that a ref of acme/app is at the current folder's agent/fix.
func (f *forge) has(ref string) {
	f.h.Helper()
	if want := "acme/app.git " + ref + " " + f.h.Read(".git/refs/heads/agent/fix"); !strings.Contains(f.refs(), want) {
		f.h.Errorf("want %sgot\n%s", want, f.refs())
	}
}

// refuses checks that a script fails for this reason, and that the server gets no command of a push.
func (f *forge) refuses(script, reason string) harness.Result {
	f.h.Helper()
	before, pushes := f.refs(), f.count("commands")
	r := f.run(script).Denied(f.host, reason)
	r.Fails().Expect(f.refs() == before && f.count("commands") == pushes, "the push to stay away from the server")
	return r
}

// count returns how many requests had this trait.
func (f *forge) count(trait string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(f.seen), func(s string) bool { return s != trait }))
}

func (f *forge) saw(traits ...string) {
	f.h.Helper()
	for _, trait := range traits {
		if f.count(trait) == 0 {
			f.h.Errorf("the server saw no request with %s", trait)
		}
	}
}

func (f *forge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	traits := []string{r.Header.Get("Git-Protocol"), r.Header.Get("Content-Encoding")}
	if string(body) == "0000" {
		traits = append(traits, "probe")
	} else if strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
		traits = append(traits, "commands")
	}
	f.mu.Lock()
	f.seen = append(f.seen, traits...)
	f.mu.Unlock()
	if _, password, _ := r.BasicAuth(); password != gitToken || err != nil {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	// net/http/cgi takes no chunked request.
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	lab.GitBackend(f.root).ServeHTTP(w, r)
}
