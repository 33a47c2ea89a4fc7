//go:build integration

package cli

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
)

// startWithAddition returns a call that is connected to other.example, which its
// admin has added, and to web.example, which its package grants.
func startWithAddition(h *harness.Host) *harness.Live {
	h.Helper()
	h.Install("policy: {network: {grants: web.example:7}}")
	h.Admin("set", harness.Installation, "--additions", h.Write("some.yaml", "network: {grants: other.example:7}")).Exits(0)
	run := h.Start("--installation "+harness.Installation, harness.PythonArgv(harness.ConnectionsScript)...)
	reaches(run, "other.example", "web.example")
	return run
}

func revocation(h *harness.Host) []string {
	none := h.Write("none.yaml", "")
	return []string{harness.Lab.Postern, "installation", "set", harness.Installation, "--actor", "admin", "--json", "--additions", none}
}

func reaches(l *harness.Live, hosts ...string) {
	l.H.Helper()
	for _, host := range hosts {
		if answer := l.Ask(host); answer != "open" {
			l.H.Errorf("%s: %s", host, answer)
		}
	}
}

// losesAddition waits until a new connection cannot even find the name.
func losesAddition(l *harness.Live) {
	l.H.Helper()
	l.H.Eventually(func() error {
		if answer := l.Ask("other.example"); answer != "gaierror" {
			return fmt.Errorf("the revoked grant: %s", answer)
		}
		return nil
	})
	reaches(l, "web.example")
}

const pending = `"status":"failed","network":"pending"`

func TestARevocationOutlivesTheCommandThatSavedIt(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	run := startWithAddition(h)
	// It makes its first socket to tell the run, after the commit.
	h.Intercepted(revocation(h), func(admin *os.Process, call harness.SystemCall) syscall.Errno {
		if call.Number == unix.SYS_SOCKET && versionIs(h, 3) {
			_ = admin.Kill()
			return unix.EINTR
		}
		return 0
	}).Exits(harness.Killed)
	losesAddition(run)
}

func versionIs(h *harness.Host, version int) bool {
	return harness.Decode[struct{ Version int }](h.Admin("show", harness.Installation)).Version == version
}

func TestARevocationReachesARunUnderAnotherRuntimeFolder(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	h.UseStore()
	run := startWithAddition(h)
	h.WithoutRoot()
	h.Exec(revocation(h)...).Exits(0).Says(pending)
	losesAddition(run)
}

func TestARevocationReachesASuspendedRunWhenItWakes(t *testing.T) {
	h := harness.New(t)
	h.UseStore()
	run := startWithAddition(h)
	run.Signal(syscall.SIGSTOP)
	h.Exec(revocation(h)...).Exits(0).Says(pending, "suspended")
	run.Signal(syscall.SIGCONT)
	losesAddition(run)
}

func TestARunKeepsItsNetworkWhileTheStoreCannotBeRead(t *testing.T) {
	h := harness.New(t)
	store := h.UseStore()
	run := startWithAddition(h)
	h.Must(os.Rename(store, store+".away"))
	const askToReload = `s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
s.send(b'{"op": "update"}'); print(s.makefile().read())`
	h.Exec(harness.PythonArgv(askToReload, "/run/postern/runs/"+run.ID+"/control")...).Says("STORE_UNAVAILABLE")
	reaches(run, "other.example", "web.example")
	if h.Exists(store) {
		t.Error("the run made a new store")
	}
	h.Must(os.Rename(store+".away", store))
	h.Exec(revocation(h)...).Exits(0).Says(`"status":"applied","network":"updated"`)
	losesAddition(run)
}
