//go:build integration

package files

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const keepOverlay = "--overlay w -C w --keep-changes kept"

// printTree prints all that apply reproduces of the current folder.
const printTree = `export LC_ALL=C; find . -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort`

// asUser runs a script on the host as the user whom the calls are made for.
func asUser(h *harness.Host, script string) harness.Outcome {
	h.Helper()
	argv := []string{"sh", "-ec", script}
	if h.User == nil && strings.Contains(strings.Join(h.Env, " "), "SUDO_UID") {
		argv = append([]string{"setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"}, argv...)
	}
	return h.Exec(argv...).Exits(0)
}

func hostTree(h *harness.Host) string {
	h.Helper()
	return h.Exec("sh", "-ec", "cd w; "+printTree).Exits(0).Out
}

func expectTree(h *harness.Host, want string) {
	h.Helper()
	if got := hostTree(h); got != want {
		h.Fatalf("the host has:\n%s\nwant:\n%s", got, want)
	}
}

type changedFiles struct {
	Files struct {
		Changed []struct{ Path, Change string }
		Omitted int
	}
}

// runForChanges returns a run's files.changed, by paths in w, and files.omitted.
func runForChanges(h *harness.Host, flags, script string) (map[string]string, int) {
	h.Helper()
	out := h.Postern(append(strings.Fields("run --json "+flags), "--", "sh", "-ec", script)...).Exits(0)
	h.FitsSchema("result", out.Out)
	files := harness.Decode[changedFiles](out).Files
	out.Expect(files.Changed != nil, "want files.changed")
	changed := map[string]string{}
	for _, c := range files.Changed {
		changed[strings.TrimPrefix(c.Path, h.Path("w")+"/")] = c.Change
	}
	return changed, files.Omitted
}

func TestAnOverlaysChangesAreListedAndTheHostStaysAsItIs(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		asUser(h, "mkdir -p w/old/in w/again; cd w; echo one | tee edited gone same mode old/in/f again/a again/b")
		before := hostTree(h)
		h.Env = append(h.Env, "TOKEN=hunter2hunter2")
		changed, _ := runForChanges(h, "--overlay w -C w --secret TOKEN", `echo two > edited; rm gone; echo one > same
			chmod +x mode; mv old new; rm -r again; mkdir again; echo one > again/a; mkfifo pipe; touch "$TOKEN"`)
		want := map[string]string{
			"edited": "modified", "mode": "modified", "gone": "deleted", "again/b": "deleted", "pipe": "added",
			"old": "deleted", "old/in": "deleted", "old/in/f": "deleted", "new": "added", "new/in": "added", "new/in/f": "added",
			"[masked:TOKEN]": "added",
		}
		if !maps.Equal(changed, want) {
			h.Errorf("got %v, want %v", changed, want)
		}
		expectTree(h, before)
		if changed, _ := runForChanges(h, "--overlay w -C w", "true"); len(changed) > 0 {
			h.Errorf("an idle command changed %v", changed)
		}
	})
}

func TestTheListOfChangesIsBoundedAndHasTheHostsPaths(t *testing.T) {
	h := harness.New(t)
	h.Write("w/file", "")
	changed, omitted := runForChanges(h, "--mount w:/src:overlay -C /src", "seq 1000 2004 | xargs touch")
	if len(changed) != 1000 || omitted != 5 || changed["1000"] != "added" {
		t.Errorf("got %d changes and %d omitted, and 1000 was %q", len(changed), omitted, changed["1000"])
	}
}

func TestChangesToAToolchainsCacheAreNotListed(t *testing.T) {
	h := harness.New(t)
	h.Write("w/file", "")
	cached := h.Write("home/.npm/_cacache/earlier", "")
	h.Must(os.Chmod(h.Write("node/bin/node", "#!/bin/sh\n"), 0o755))
	h.Write("node/lib/node_modules/npm/package.json", "{}")
	h.Env = append(h.Env, "HOME="+h.Path("home"), "PATH="+h.Path("node/bin")+":/usr/bin:/bin")
	changed, _ := runForChanges(h, keepOverlay+" --with node", "touch added; rm "+cached)
	if !maps.Equal(changed, map[string]string{"added": "added"}) {
		t.Errorf("got %v", changed)
	}
	h.Postern("apply", "kept").Exits(0).Expect(h.Exists(cached), "the cache has changed")
}

func TestUnreadableFoldersAndOddNamesAreKept(t *testing.T) {
	const script = `mkdir -p shut/in; echo x > shut/in/f; chmod 0 shut/in/f shut/in shut; echo y > "$(printf 'a\nb\377 "\\')"
		ln -s "$(printf '/\376')" link; chmod u+w ro; echo z > ro/f; chmod u-w ro; rm -r d; mkdir d; chmod 0 d .`
	harness.EachCaller(t, func(h *harness.Host) {
		asUser(h, "mkdir -p w/ro w/d/e; chmod 555 w/ro; cp -a w twin; cd twin; "+script)
		h.Sh(keepOverlay, script).Ends("exited", 0)
		h.Postern("diff", "kept").Exits(0)
		h.Postern("apply", "kept").Exits(0)
		h.User = nil
		expectTree(h, h.Exec("sh", "-ec", "cd twin; "+printTree).Out)
	})
}

func TestChangesAreKeptAfterAFailureOrATimeout(t *testing.T) {
	h := harness.New(t)
	h.Write("w/file", "")
	h.Sh(keepOverlay, "echo one > a; exit 3").Ends("exited", 3)
	h.Postern("diff", "kept").Says("+one")
	h.Sh("--overlay w -C w --keep-changes late --timeout 3s", "echo two > a; sleep 100").Ends("timeout", 124)
	h.Postern("diff", "late").Says("+two")
}

func TestChangesThatCannotBeKeptFailTheRun(t *testing.T) {
	for name, script := range map[string]string{
		"a deep tree":        `for n in $(seq 30); do d=$(printf %0200d 0); mkdir $d; cd -P $d; done`,
		"a huge sparse file": "truncate -s 1P huge",
	} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			h.Write("w/file", "")
			h.Sh(keepOverlay, "echo x > a; "+script).Ends("failed", 125).Says("not all changes were kept")
			h.Postern("diff", "kept").Says("+x", "could not keep")
			h.Postern("apply", "kept").Exits(125).Expect(!h.Exists("w/a"), "a part was applied")
		})
	}
}

func TestTheKeptFolderIsEmptyUnseenAndTheCallers(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	asUser(h, "mkdir w full r; touch full/f; ln -s ../r w/link")
	h.Must(os.Mkdir(h.Path("roots"), 0o755))
	h.Run("--keep-changes kept", "true").Refused("REQUIRED")
	for flags, why := range map[string]string{
		"full": "not empty", "w/kept": "visible", "r/kept --mount r:/r": "visible", "kept -w kept/sub": "visible",
		"roots": "permission denied", "roots/kept": "permission denied", "w/link/kept": "link",
	} {
		h.Run("--overlay w --keep-changes "+flags, "true").Refused("INVALID_VALUE").Says(why)
	}
	h.Sh(keepOverlay, "echo x > a").Ends("exited", 0)
	h.Postern("apply", "kept").Exits(0)
	h.Exec("find", "kept", "w", "!", "-uid", "4242").Prints("")
	h.Env = nil
	h.Postern("apply", "kept").Exits(1).Says("belongs to user 4242")
}

func TestUnderSudoChangesAreKeptAndAppliedWithTheCallersAccess(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	asUser(h, "mkdir -p w/d w/e")
	h.Must(os.WriteFile(h.Path("w/d/roots"), []byte("for root alone"), 0o600))
	h.Sh(keepOverlay, "echo x > a; mv d renamed").Ends("failed", 125).Says("permission denied")
	h.Exec("grep", "-r", "for root alone", "kept").Exits(1)

	h.Sh("--overlay w -C w --keep-changes second", "echo x | tee a e/b").Ends("exited", 0)
	h.Must(os.Chown(h.Path("w/e"), 0, 0))
	before := hostTree(h)
	h.Postern("apply", "second").Exits(125).Says("permission denied")
	expectTree(h, before)
}

func TestGitAndPatchAcceptTheDiff(t *testing.T) {
	const script = `sed -i s/^5$/five/ edited; rm gone empty; printf 'no newline' > 'd/a b'; touch blank; chmod +x mode
		echo é > é; rm link; ln -s edited link; printf 'a\r\n' >> crlf`
	for _, tool := range []string{"git apply", "patch -p1"} {
		h := harness.New(t)
		asUser(h, `mkdir -p w/d; cd w; seq 20 | tee edited gone mode link; touch empty; printf 'b\r\n' > crlf`)
		seen := h.Sh(keepOverlay, script+"; "+printTree).Ends("exited", 0).Stdout.Text
		h.Write("changes.patch", h.Postern("diff", "kept").Exits(0).Out)
		h.Postern("diff", "kept", "--json").Says(`"base":"`+h.Path("w"), `"change":"deleted"`, "+five")
		asUser(h, "cd w; "+tool+" < ../changes.patch")
		expectTree(h, seen)
	}
}

func TestApplyRefusesWhatTheHostHasChanged(t *testing.T) {
	const script = "echo new > added; echo two > edited; rm -r tree; echo x > d/f; chmod 700 mode"
	for _, theirs := range []string{
		"echo owt > edited", "touch -r edited ../time; echo eno > edited; touch -r ../time edited", "rm edited", "echo x > added",
		"echo x > tree/more", "echo x >> tree/leaf", "mv d ../elsewhere; ln -s ../elsewhere d", "chmod 750 mode",
		"cd ..; mv w moved; cp -a moved w",
	} {
		h := harness.New(t)
		asUser(h, "mkdir -p w/tree w/d w/mode; cd w; echo one | tee edited tree/leaf")
		h.Sh(keepOverlay, script).Ends("exited", 0)
		asUser(h, "cd w; "+theirs)
		before := hostTree(h)
		h.Postern("apply", "kept", "--json").Exits(1).Says("CONFLICT").Expect(!h.Exists("elsewhere/f"), "a link was followed")
		expectTree(h, before)
	}
}

func TestWhatTheHostChangesDuringTheRunIsAConflict(t *testing.T) {
	for theirs, status := range map[string]int{"echo theirs > w/edited": 1, "rm w/edited": 1, "touch w/other": 0} {
		harness.EachCaller(t, func(h *harness.Host) {
			asUser(h, "mkdir w; echo one > w/edited")
			live := h.Start(keepOverlay, "sh", "-c", "echo two >> edited; echo ready; cat")
			asUser(h, theirs)
			live.Wait().Ends("exited", 0)
			h.Postern("apply", "kept").Exits(status)
		})
	}
}

func TestWhatWouldRunCodeIsLeftOutWithoutAll(t *testing.T) {
	h := harness.New(t)
	asUser(h, "git init -q w; mkdir w/sub")
	risky := []string{
		".git/hooks/pre-commit", ".git/config", ".git/modules/m/config", "sub/.git", "up/.GIT/Hooks/x", "bare/config", ".envrc",
	}
	plain := []string{"config", "src/hooks/use.js", ".git/refs/heads/config", "bare/HEAD", "bare/objects/x"}
	var script strings.Builder
	for _, name := range append(plain, risky...) {
		fmt.Fprintf(&script, "mkdir -p %s; echo planted >> %s\n", filepath.Dir(name), name)
	}
	seen := h.Sh(keepOverlay, script.String()+printTree).Ends("exited", 0).Stdout.Text
	h.Postern("diff", "kept").Says("pre-commit would run code")
	out := h.Postern("apply", "kept").Exits(0)
	for _, name := range risky {
		out.Says("left out " + h.Path("w/"+name))
	}
	planted := strings.Fields(h.Exec("grep", "-rl", "planted", "w").Out)
	out.Expect(len(planted) == len(plain), "want only %q, got %q", plain, planted)
	h.Postern("apply", "kept", "--all").Exits(0)
	expectTree(h, seen)
	h.Postern("apply", "kept", "--all").Prints("")
}

func TestApplyMakesNoSetuidFileAndKeepsOwners(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	asUser(h, "mkdir w; echo one > w/edited")
	h.Sh(keepOverlay, "echo x > s; chmod 6755 s").Ends("exited", 0)
	h.Postern("apply", "kept").Exits(0)
	h.Exec("stat", "-c", "%a", "w/s").Prints("755")

	h.Env = nil
	h.Sh("--overlay w -C w --keep-changes roots --user 4242", "echo two | tee edited added").Ends("exited", 0)
	h.Postern("apply", "roots").Exits(0)
	h.Exec("stat", "-c", "%u", "w/edited", "w/added").Prints("4242\n4242")
}
