//go:build integration

package sandbox

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const narrowPolicy = "network: {grants: [web.example]}\n"

// tamper tries each way of changing a file, and prints those that work.
const tamper = `f=$0; d=$(dirname "$f"); exec 2>/dev/null
	(echo x >> "$f") && echo appended; rm -f "$f" && echo removed; mv "$f" moved && echo moved
	touch new; mv new "$f" && echo replaced; test "$d" = . || { mv "$d" aside && echo parent moved; }; echo done`

func TestPolicyResultAndProgramCannotBeChangedFromInside(t *testing.T) {
	h := harness.New(t)
	for _, name := range []string{"ci/p.yaml", "ci/c.yaml"} {
		h.Write(name, narrowPolicy)
	}
	h.Exec("cp", harness.Lab.Postern, "ci/postern").Exits(0)
	flags := "-w . -p ci/p.yaml --ceiling ci/c.yaml --result ci/r.json --events ci/e.json"
	for _, name := range []string{"ci/p.yaml", "ci/c.yaml", "ci/r.json", "ci/e.json", "ci/postern"} {
		h.Exec(append([]string{"ci/postern"}, harness.RunArgv(flags, []string{"sh", "-c", tamper, name})[1:]...)...).Prints("done")
	}
	if h.Read("ci/p.yaml") != narrowPolicy {
		t.Error("the policy changed")
	}
	h.Write("ci/other", "")
	h.Run(flags, "sh", "-c", tamper, "ci/other").Says("appended", "removed", "replaced")
}

func TestFilesGivenByDescriptorAreProtectedToo(t *testing.T) {
	h := harness.New(t)
	h.Write("p.yaml", narrowPolicy)
	for _, name := range []string{"p.yaml", "r.json"} {
		h.Exec("sh", "-c", `"$0" run -w . -p /dev/fd/3 --result /dev/fd/4 -- sh -c "$1" "$2" 3<p.yaml 4>r.json`,
			harness.Lab.Postern, tamper, name).Prints("done")
	}
}

func TestRestrictedPathsCannotBeMovedAside(t *testing.T) {
	h := harness.New(t)
	h.Write("a/b/hooks/run", "")
	h.Write("c/d/secret", "hidden")
	h.Must(os.Symlink("c/d/secret", h.Path("link")))
	const script = `for p in a a/b a/b/hooks c c/d c/d/secret link; do mv $p $p.x 2>/dev/null && echo $p && mv $p.x $p; done; true`
	h.Sh("-w . -r a/b/hooks --hide link", script).Prints("")
	h.Sh("-w .", script).Prints("a\na/b\na/b/hooks\nc\nc/d\nc/d/secret\nlink")
}

func TestAPlantedLinkWidensNothing(t *testing.T) {
	h := harness.New(t)
	outside := h.Folder()
	victim := h.Write(outside+"/victim", "precious")
	h.Sh("-w .", "ln -s "+outside+" out; ln -s "+victim+" r.json; ln -s /usr/lib libs; mkfifo fifo").Exits(0)

	for _, flags := range []string{"-w out", "-r out/victim", "-r " + outside + " -w out", "--hide libs"} {
		h.Run("-w . "+flags, "true").Refused("INVALID_VALUE")
	}
	for _, flags := range []string{"--result r.json", "--events r.json", "--result out/new", "--result fifo"} {
		h.Run("-w . "+flags, "true").Refused("PATH_NOT_FOUND")
	}
	workspace := h.Dir
	h.Dir = h.Folder()
	h.Run("-w "+workspace+" --result "+workspace+"/r.json --allow bad..name", "true").Refused("PATH_NOT_FOUND")
	if h.Read(victim) != "precious" || h.Exists(outside+"/new") {
		t.Error("postern wrote through a link")
	}
	h.Dir = workspace
	h.Sh("-w . -w "+outside+" -w out", "cat out/victim").Prints("precious")
}

func TestDotsAfterALinkLeadWhereTheKernelTakesThem(t *testing.T) {
	h := harness.New(t)
	project := h.Dir
	h.Write("p.yaml", narrowPolicy)
	h.Write("secret", "hidden")
	h.Write("sub/f", "")
	link := h.Folder() + "/sub"
	h.Must(os.Symlink(h.Path("sub"), link))
	h.Dir, h.Env = link, []string{"PWD=" + link}
	h.Sh("-p ../p.yaml -w .. --hide ../secret --result ../r.json -C ..", "! cat secret && ! echo >> p.yaml && pwd").Prints(project)
	if !h.Exists(project + "/r.json") {
		t.Error("the result is elsewhere")
	}
}

func TestAMistakeInTheCallLosesNoFile(t *testing.T) {
	h := harness.New(t)
	h.Write("data", narrowPolicy)
	for _, args := range []string{
		"run --alow x tool --result data", "run --bogus --ceiling data --result data -- true", "run -p data --events ./data -- true",
	} {
		if h.Postern(strings.Fields(args)...).Exits(125); h.Read("data") != narrowPolicy {
			t.Fatalf("%s changed the file", args)
		}
	}
	run := h.Idle("--events events")
	h.Run("--name "+run.ID+" --events events", "true").Refused("PATH_NOT_FOUND")
	run.Wait().Exits(0)
	if events := h.Read("events"); strings.Count(events, "\n") != 2 || strings.Contains(events, "refused") {
		t.Errorf("the live run's events are %q", events)
	}
}

func TestRuntimeFolderIsNeverVisible(t *testing.T) {
	h := harness.New(t)
	h.Sh("-r /run", "test -d /run/netns && ! ls /run/postern && ! ls /run/postern/runs").Exits(0)
	h.Run("-r /run/postern/runs", "true").Refused("INVALID_VALUE")
}

func TestNamingWhatIsThereAlreadyIsHarmless(t *testing.T) {
	h := harness.New(t)
	h.Write(".git", "gitdir: elsewhere")
	h.Sh("-r /dev/null -w /dev/urandom --hide /tmp --hide ~ -r . --hide .git/config", "echo > /dev/null; touch /tmp/a ~/b").Exits(0)
}

func TestSuspendedRunCanBeStopped(t *testing.T) {
	h := harness.New(t)
	run := h.Idle("")
	run.Signal(syscall.SIGSTOP)
	h.Postern("ps").Says("unresponsive", run.ID)
	h.Postern("stop", run.ID).Exits(0)
	run.Result().Ends("stopped", 143)
}
