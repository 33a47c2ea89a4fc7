//go:build integration

package integration

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startWithAddition returns a call that is connected to other.example, which its
// admin has added, and to web.example, which its package grants.
func (h *host) startWithAddition() *live {
	h.Helper()
	h.install("policy: {network: {grants: web.example:7}}")
	h.admin("set", tool, "--additions", h.write("some.yaml", "network: {grants: other.example:7}")).exits(0)
	run := h.start("--installation "+tool, pythonArgv(connections)...)
	run.reaches("other.example", "web.example")
	return run
}

func (h *host) revocation() []string {
	none := h.write("none.yaml", "")
	return []string{world.Postern, "installation", "set", tool, "--actor", "admin", "--json", "--additions", none}
}

func (l *live) reaches(hosts ...string) {
	l.h.Helper()
	for _, host := range hosts {
		if answer := l.ask(host); answer != "open" {
			l.h.Errorf("%s: %s", host, answer)
		}
	}
}

// losesAddition waits until a new connection cannot even find the name.
func (l *live) losesAddition() {
	l.h.Helper()
	l.h.eventually(func() error {
		if answer := l.ask("other.example"); answer != "gaierror" {
			return fmt.Errorf("the revoked grant: %s", answer)
		}
		return nil
	})
	l.reaches("web.example")
}

const pending = `"status":"failed","network":"pending"`

func TestARevocationOutlivesTheCommandThatSavedIt(t *testing.T) {
	h := newHost(t)
	h.useStore()
	run := h.startWithAddition()
	// It makes its first socket to tell the run, after the commit.
	h.intercepted(h.revocation(), func(admin *os.Process, call systemCall) syscall.Errno {
		if call.number == unix.SYS_SOCKET && h.versionIs(3) {
			_ = admin.Kill()
			return unix.EINTR
		}
		return 0
	}).exits(killed)
	run.losesAddition()
}

func (h *host) versionIs(version int) bool {
	return decode[struct{ Version int }](h.admin("show", tool)).Version == version
}

func TestARevocationReachesARunUnderAnotherRuntimeFolder(t *testing.T) {
	h := newHost(t)
	h.withoutRoot()
	h.useStore()
	run := h.startWithAddition()
	h.withoutRoot()
	h.exec(h.revocation()...).exits(0).says(pending)
	run.losesAddition()
}

func TestARevocationReachesASuspendedRunWhenItWakes(t *testing.T) {
	h := newHost(t)
	h.useStore()
	run := h.startWithAddition()
	run.signal(syscall.SIGSTOP)
	h.exec(h.revocation()...).exits(0).says(pending, "suspended")
	run.signal(syscall.SIGCONT)
	run.losesAddition()
}

func TestARunKeepsItsNetworkWhileTheStoreCannotBeRead(t *testing.T) {
	h := newHost(t)
	store := h.useStore()
	run := h.startWithAddition()
	h.must(os.Rename(store, store+".away"))
	const askToReload = `s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
s.send(b'{"op": "update"}'); print(s.makefile().read())`
	h.exec(pythonArgv(askToReload, "/run/postern/runs/"+run.id+"/control")...).says("STORE_UNAVAILABLE")
	run.reaches("other.example", "web.example")
	if h.exists(store) {
		t.Error("the run made a new store")
	}
	h.must(os.Rename(store+".away", store))
	h.exec(h.revocation()...).exits(0).says(`"status":"applied","network":"updated"`)
	run.losesAddition()
}
