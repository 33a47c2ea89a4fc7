package story

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/postern/postern/integration/internal/lab"
)

const (
	// Forge has the git repositories acme/app and acme/payroll. Each has app.sh on the branch main.
	Forge = "forge.example"
	// Registry has /greet.tgz, which app.sh needs, and takes any upload.
	Registry = "packages.example"
	// Token can read and write all of the forge.
	Token = "ghp_TheRealTokenThatOnlyTheHostEverHolds"

	// Broken is app.sh on main, and Fixed is what the agent makes of it.
	Broken = ". vendor/greet.sh; greet Helo\n"
	Fixed  = ". vendor/greet.sh; greet Hello\n"
)

// Sites are a forge and a package registry in the lab. Neither refuses anything to a client that has
// the token, so each refusal is postern's.
type Sites struct {
	dir, token string
	remove     []func()

	mu      sync.Mutex
	uploads int
	clients []string
}

const fillSites = `git init -q -b main source
printf %s "$1" >source/app.sh
echo /vendor >source/.gitignore
git -C source add .
git -C source -c user.name=Ann -c user.email=ann@forge.example commit -qm "Greet the world"
for repo in app payroll; do git clone -q --bare -c http.receivepack=true source acme/$repo.git; done
mkdir vendor
echo 'greet() { echo "$1, world"; }' >vendor/greet.sh
tar -czf greet.tgz vendor/greet.sh`

// OpenSites serves both sites until [Sites.Close]. If token is empty, the forge asks for none.
func OpenSites(l *lab.Lab, token string) (*Sites, error) {
	dir, err := os.MkdirTemp(l.Dir, "sites-")
	if err != nil {
		return nil, err
	}
	s := &Sites{dir: dir, token: token}
	if _, err := s.sh(fillSites, Broken); err != nil {
		return nil, err
	}
	s.remove = []func(){
		l.DNS.Add(Forge+" A "+lab.Git4, Registry+" A "+lab.Web4),
		l.Web.Site(Forge, http.HandlerFunc(s.serveForge)),
		l.Web.Site(Registry, http.HandlerFunc(s.serveRegistry)),
	}
	return s, nil
}

func (s *Sites) Close() {
	for _, remove := range s.remove {
		remove()
	}
	os.RemoveAll(s.dir)
}

// State is what clients have made of the sites.
type State struct {
	Branches map[string]string // app.sh on each branch of acme/app
	Uploads  int
}

func (s *Sites) State() (State, error) {
	out, err := s.sh(`cd acme/app.git
		for branch in $(git branch --format '%(refname:short)'); do printf '%s ' $branch; git show $branch:app.sh; done`)
	s.mu.Lock()
	defer s.mu.Unlock()
	state := State{Branches: map[string]string{}, Uploads: s.uploads}
	for line := range strings.Lines(out) {
		branch, text, _ := strings.Cut(line, " ")
		state.Branches[branch] = text
	}
	return state, err
}

// Clients returns the addresses that requests have come from.
func (s *Sites) Clients() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(s.clients)))
}

func (s *Sites) record(r *http.Request) {
	address, _, _ := net.SplitHostPort(r.RemoteAddr) // The server wrote it.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, address)
	if r.Method == http.MethodPut {
		s.uploads++
	}
}

func (s *Sites) serveForge(w http.ResponseWriter, r *http.Request) {
	s.record(r)
	if _, password, _ := r.BasicAuth(); password != s.token {
		w.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	lab.GitBackend(s.dir).ServeHTTP(w, r)
}

func (s *Sites) serveRegistry(w http.ResponseWriter, r *http.Request) {
	s.record(r)
	if r.Method != http.MethodPut {
		http.ServeFile(w, r, s.dir+"/greet.tgz")
	} else if _, err := io.Copy(io.Discard, r.Body); err == nil {
		w.WriteHeader(http.StatusCreated)
	}
}

func (s *Sites) sh(script string, args ...string) (string, error) {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", script, err, out)
	}
	return string(out), nil
}
