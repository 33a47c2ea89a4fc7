//go:build integration

// Package toolchains tests --with on installations in an ordinary user's home.
//
// The compilers, runtimes and package managers are the system's own, copied into the layouts that
// their installers make. Debian 12 has neither pyenv nor rustup, so short scripts dispatch in their place.
package toolchains

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// secret is in every credential that the tests store.
	secret = "hunter2"
)

// user has a home folder with a project in it.
type user struct {
	*harness.Host
	home string
}

func newUser(t *testing.T) user {
	h := harness.New(t)
	u := user{h, h.Folder()}
	entry := fmt.Sprintf("someone:x:%d:%[1]d::%s:/bin/sh\n", harness.Someone, u.home)
	// The mount is in the lab's own namespace.
	h.Must(syscall.Mount(h.Write("passwd", h.Read("/etc/passwd")+entry), "/etc/passwd", "", syscall.MS_BIND, ""))
	h.Cleanup(func() { h.Must(syscall.Unmount("/etc/passwd", syscall.MNT_DETACH)) })
	h.Must(os.Chown(u.home, harness.Someone, harness.Someone))
	u.sh("mkdir project .ssh www; echo " + secret + " >.ssh/id_rsa")
	h.Dir = u.home + "/project"
	return u
}

// sh runs a script as the user, at home and outside any sandbox. It has no time limit, as it may compile much.
func (u user) sh(script string, args ...string) string {
	u.Helper()
	cmd := exec.CommandContext(u.Context(), "bash", append([]string{"-ec", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env = u.home, []string{"HOME=" + u.home, "PATH=" + systemPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: harness.Someone, Gid: harness.Someone}}
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// write creates a file of the user's, by its path from home.
func (u user) write(name, text string) {
	u.Helper()
	u.sh(`mkdir -p "$(dirname "$1")"; printf %s "$2" >"$1"`, name, text)
}

// install copies the contents of a folder that perhaps only root can reach, following its links.
func (u user) install(from, to string) {
	u.Helper()
	u.sh(`mkdir -p "$1"`, to)
	const script = `tar -C "$1" -ch --ignore-failed-read --exclude=testdata --exclude='*_test.go' . | tar -C "$2" -x
		chown -R "$3:$3" "$2"`
	cmd := exec.CommandContext(u.Context(), "sh", "-ec", script, "sh", from, u.home+"/"+to, fmt.Sprint(harness.Someone))
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.Fatalf("copy %s: %v\n%s", from, err, out)
	}
}

var (
	published atomic.Pointer[string]
	register  = sync.OnceFunc(func() {
		for _, host := range indexes {
			harness.Lab.Web.HandleFunc(host+"/", func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "" {
					http.Error(w, "a credential got into the sandbox", http.StatusBadRequest)
					return
				}
				http.FileServer(http.Dir(*published.Load())).ServeHTTP(w, r)
			})
		}
	})
	indexes = []string{"packages.example", "registry.npmjs.org", "pypi.org", "proxy.golang.org", "index.crates.io", "static.crates.io"}
)

// publish makes the lab serve ~/www as every package index.
func (u user) publish() {
	register()
	published.Store(new(u.home + "/www"))
	for _, host := range indexes {
		u.Records(host + " A " + lab.Web4)
	}
}

// eachCaller runs test without root, with bins first in PATH, and under sudo, which replaces PATH.
// It then checks that nothing at home has changed outside the project.
func (u user) eachCaller(bins []string, test func(h *harness.Host)) {
	const list = `find . -path ./project -prune -o -printf '%p %s %T@\n' | sort | cksum`
	before := u.sh(list)
	for _, caller := range []string{"rootless", "sudo"} {
		u.T.Run(caller, func(t *testing.T) {
			h := harness.New(t)
			h.Dir = u.Dir
			// The tests' own variables may name root's toolchains.
			for _, entry := range os.Environ() {
				h.Env = append(h.Env, strings.SplitN(entry, "=", 2)[0]+"=")
			}
			if caller == "sudo" {
				h.UnderSudo()
				h.Env = append(h.Env, "HOME=/root", "PATH="+systemPath)
			} else {
				h.WithoutRoot()
				dirs := slices.Clone(bins)
				for n := range dirs {
					dirs[n] = filepath.Join(u.home, dirs[n])
				}
				h.Env = append(h.Env, "HOME="+u.home, "PATH="+strings.Join(append(dirs, systemPath), ":"))
			}
			test(h)
		})
	}
	if u.sh(list) != before {
		u.Error("a run changed the home folder")
	}
}

// expectNoSecret searches the variables, and the small files at home.
func expectNoSecret(h *harness.Host, flags string) {
	h.Helper()
	h.Sh(flags, `{ env; find ~ -maxdepth 6 -type f -size -2 -exec cat {} +; } | grep -a `+secret+` || echo none`).Prints("none")
}
