//go:build integration

package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

const narrowPolicy = "network: {grants: [web.example]}\n"

// tamper tries each way of changing a file, and prints those that work.
const tamper = `f=$0; d=$(dirname "$f"); exec 2>/dev/null
	(echo x >> "$f") && echo appended; rm -f "$f" && echo removed; mv "$f" moved && echo moved
	touch new; mv new "$f" && echo replaced; test "$d" = . || { mv "$d" aside && echo parent moved; }; echo done`

func TestPolicyResultAndProgramCannotBeChangedFromInside(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"ci/p.yaml", "ci/c.yaml"} {
		h.write(name, narrowPolicy)
	}
	h.exec("cp", world.Postern, "ci/postern").exits(0)
	flags := "-w . -p ci/p.yaml --ceiling ci/c.yaml --result ci/r.json --events ci/e.json"
	for _, name := range []string{"ci/p.yaml", "ci/c.yaml", "ci/r.json", "ci/e.json", "ci/postern"} {
		h.exec(append([]string{"ci/postern"}, runArgv(flags, []string{"sh", "-c", tamper, name})[1:]...)...).prints("done")
	}
	if h.read("ci/p.yaml") != narrowPolicy {
		t.Error("the policy changed")
	}
	h.write("ci/other", "")
	h.run(flags, "sh", "-c", tamper, "ci/other").says("appended", "removed", "replaced")
}

func TestFilesGivenByDescriptorAreProtectedToo(t *testing.T) {
	h := newHost(t)
	h.write("p.yaml", narrowPolicy)
	for _, name := range []string{"p.yaml", "r.json"} {
		h.exec("sh", "-c", `"$0" run -w . -p /dev/fd/3 --result /dev/fd/4 -- sh -c "$1" "$2" 3<p.yaml 4>r.json`, world.Postern, tamper, name).prints("done")
	}
}

func TestRestrictedPathsCannotBeMovedAside(t *testing.T) {
	h := newHost(t)
	h.write("a/b/hooks/run", "")
	h.write("c/d/secret", "hidden")
	h.must(os.Symlink("c/d/secret", h.path("link")))
	const script = `for p in a a/b a/b/hooks c c/d c/d/secret link; do mv $p $p.x 2>/dev/null && echo $p && mv $p.x $p; done; true`
	h.sh("-w . -r a/b/hooks --hide link", script).prints("")
	h.sh("-w .", script).prints("a\na/b\na/b/hooks\nc\nc/d\nc/d/secret\nlink")
}

func TestAPlantedLinkWidensNothing(t *testing.T) {
	h := newHost(t)
	outside := h.folder()
	victim := h.write(outside+"/victim", "precious")
	h.sh("-w .", "ln -s "+outside+" out; ln -s "+victim+" r.json; ln -s /usr/lib libs; mkfifo fifo").exits(0)

	for _, flags := range []string{"-w out", "-r out/victim", "-r " + outside + " -w out", "--hide libs"} {
		h.run("-w . "+flags, "true").refused("INVALID_VALUE")
	}
	for _, flags := range []string{"--result r.json", "--events r.json", "--result out/new", "--result fifo"} {
		h.run("-w . "+flags, "true").refused("PATH_NOT_FOUND")
	}
	workspace := h.dir
	h.dir = h.folder()
	h.run("-w "+workspace+" --result "+workspace+"/r.json --allow bad..name", "true").refused("PATH_NOT_FOUND")
	if h.read(victim) != "precious" || h.exists(outside+"/new") {
		t.Error("postern wrote through a link")
	}
	h.dir = workspace
	h.sh("-w . -w "+outside+" -w out", "cat out/victim").prints("precious")
}

func TestDotsAfterALinkLeadWhereTheKernelTakesThem(t *testing.T) {
	h := newHost(t)
	project := h.dir
	h.write("p.yaml", narrowPolicy)
	h.write("secret", "hidden")
	h.write("sub/f", "")
	link := h.folder() + "/sub"
	h.must(os.Symlink(h.path("sub"), link))
	h.dir, h.env = link, []string{"PWD=" + link}
	h.sh("-p ../p.yaml -w .. --hide ../secret --result ../r.json -C ..", "! cat secret && ! echo >> p.yaml && pwd").prints(project)
	if !h.exists(project + "/r.json") {
		t.Error("the result is elsewhere")
	}
}

func TestAMistakeInTheCallLosesNoFile(t *testing.T) {
	h := newHost(t)
	h.write("data", narrowPolicy)
	for _, args := range []string{
		"run --alow x tool --result data", "run --bogus --ceiling data --result data -- true", "run -p data --events ./data -- true",
	} {
		if h.postern(strings.Fields(args)...).exits(125); h.read("data") != narrowPolicy {
			t.Fatalf("%s changed the file", args)
		}
	}
	run := h.idle("--events events")
	h.run("--name "+run.id+" --events events", "true").refused("PATH_NOT_FOUND")
	run.wait().exits(0)
	if events := h.read("events"); strings.Count(events, "\n") != 2 || strings.Contains(events, "refused") {
		t.Errorf("the live run's events are %q", events)
	}
}

func TestRuntimeFolderIsNeverVisible(t *testing.T) {
	h := newHost(t)
	h.sh("-r /run", "test -d /run/netns && ! ls /run/postern && ! ls /run/postern/runs").exits(0)
	h.run("-r /run/postern/runs", "true").refused("INVALID_VALUE")
}

func TestNamingWhatIsThereAlreadyIsHarmless(t *testing.T) {
	h := newHost(t)
	h.write(".git", "gitdir: elsewhere")
	h.sh("-r /dev/null -w /dev/urandom --hide /tmp --hide ~ -r . --hide .git/config", "echo > /dev/null; touch /tmp/a ~/b").exits(0)
}

func TestSuspendedRunCanBeStopped(t *testing.T) {
	h := newHost(t)
	run := h.idle("")
	run.signal(syscall.SIGSTOP)
	h.postern("ps").says("unresponsive", run.id)
	h.postern("stop", run.id).exits(0)
	run.result().ends("stopped", 143)
}
