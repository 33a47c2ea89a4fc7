//go:build integration

package files

import (
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// makeTree runs a script as the caller's user, who then owns what it makes.
func makeTree(h *harness.Host, script string) {
	h.Helper()
	h.Sh("--write .", script).Exits(0)
}

func TestAPathIsShownElsewhere(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeTree(h, "mkdir src; echo old >src/f")
		h.Sh("--mount src:/work", "cat /work/f; test -e "+h.Path("src")+" || echo only there").Prints("old\nonly there")
		h.Sh("--mount src:/work", "echo new >/work/f").Fails()
		h.Sh("--mount src:/work:overlay", "echo new >/work/f; cat /work/f").Prints("new")
		h.Exec("cat", "src/f").Prints("old")
		h.Sh("--mount .:/work:rw", "pwd; echo new >src/f").Prints("/work")
		h.Exec("cat", "src/f").Prints("new")
	})
}

func TestRestrictionsFollowAPathThatIsShownElsewhere(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeTree(h, "mkdir -p a/hooks; echo private >a/.env")
		const script = "cat /work/a/.env || true; touch /work/a/hooks/x && echo wrote; true"
		h.Sh("--mount .:/work:rw --hide a/.env --read a/hooks", script).Prints("")
		h.Sh("--mount .:/work:rw --hide a/.env", "mv /work/a /work/b").Fails()
		h.Sh("--mount .:/work:rw", script).Prints("private\nwrote")
	})
}

func TestNoMountPointIsMadeOnTheHost(t *testing.T) {
	h := harness.New(t)
	h.Write("a/f", "")
	h.Write("b/f", "in b")
	flags := "--write a --mount b:" + h.Path("a/new")
	h.Run(flags, "true").Refused("PATH_NOT_FOUND")
	if h.Exists("a/new") {
		t.Error("a/new was created")
	}
	h.Write("a/new/g", "")
	h.Run(flags, "cat", h.Path("a/new/f")).Prints("in b")
}

func TestAnOptionalPathIsSkipped(t *testing.T) {
	h := harness.New(t)
	h.Write("p.yaml", "filesystem: {write: [{path: out, optional: true}], read: [{path: in, optional: true}]}")
	h.Sh("-p p.yaml", "test -e "+h.Path("out")).Exits(1)
	if h.Exists("out") {
		t.Error("out was created")
	}
	h.Sh("-p p.yaml", "cat "+h.Write("in", "text")+" >"+h.Write("out/copy", "")).Exits(0)
	h.Exec("cat", "out/copy").Prints("text")
}

func TestPatternsHideAndProtect(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeTree(h, `mkdir -p a/b 'c[1]'; echo 1 >top.key; echo 2 >a/b/deep.key; echo 3 >a/plain; echo 4 >'c[1]/f'`)
		const script = `cat top.key a/b/deep.key a/plain 'c[1]/f' || true`
		h.Sh("--read .", script).Prints("1\n2\n3\n4")
		h.Sh("--read . --hide **/*.key", script).Prints("3\n4")
		h.Sh("--read . --hide *.key --hide c[1]", script).Prints("2\n3")
		h.Sh("--mount .:/work --hide **/*.key", script).Prints("3\n4")
		h.Sh("--mount .:/work --hide /work/top.key --hide /work/**/plain", script).Prints("2\n4")
		h.Sh("--read . --hide **/[!t]*.key", script).Prints("1\n3\n4")
		h.Sh("--read . --hide **/{t*.{key,pem},plain}", script).Prints("2\n4")
		h.Sh("--read . --hide {top.key,a/b}", script).Prints("3\n4")
		h.Sh("--write . --read **/*.key", "echo x >a/plain && ! echo x >a/b/deep.key").Exits(0)
	})
}

func TestAMatchingLinkHidesOnlyATargetInsideTheNamedPaths(t *testing.T) {
	h := harness.New(t)
	makeTree(h, "echo 1 >plain; echo 2 >target; ln -s target a.key; ln -s . b.key; ln -s /usr/bin c.key")
	h.Sh("--write . --hide **/*.key", "cat plain target a.key || true").Prints("1")
}

func TestAMistakenPathIsRefusedAndNotCreated(t *testing.T) {
	h := harness.New(t)
	h.Write("src/f", "")
	h.Run("--write *.x", "true").Refused("PATH_NOT_FOUND").Says("take patterns")
	h.Run("--mount .:"+h.Path("w")+" --write w/src", "true").Refused("PATH_NOT_FOUND").Says(h.Path("src"))
	h.Exec("ls").Prints("src")
	h.Run("--hide "+strings.Repeat("{a,b}", 40), "true").Refused("TOO_LARGE")
}

func TestDroppedChangesAreMentioned(t *testing.T) {
	h := harness.New(t)
	h.Postern("run", "--overlay", ".", "--", "touch", "a", "b").Exits(0).Says("dropped 2 changes", "--keep-changes")
	unchanged := h.Postern("run", "--overlay", ".", "--", "true")
	unchanged.Expect(unchanged.Err == "", "nothing on stderr")
}

func TestFilesMoveBetweenTheFoldersAroundAHiddenPath(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeTree(h, "mkdir -p pkg/api; touch f pkg/api/.env")
		h.Python("--write . --hide pkg/api/.env", `os.rename("f", "pkg/api/f")`).Exits(0)
		h.Python("--write . --hide pkg/api/.env", `os.rename("pkg/api", "pkg/moved")`).Fails()
	})
}

func TestVariablesByPrefixAndOptionalSecrets(t *testing.T) {
	h := harness.New(t)
	h.Env = append(h.Env, "CI_JOB=9", "OTHER=1", "TOKEN=opensesame", "EMPTY=")
	h.Sh("--env CI_*", "echo $CI_JOB$OTHER").Prints("9")
	h.Write("p.yaml", "secrets: [{name: TOKEN, optional: true}, {name: EMPTY, optional: true}, {name: UNSET, optional: true}]")
	h.Sh("-p p.yaml", "echo $TOKEN ${EMPTY-none} ${UNSET-none}").Prints("[masked:TOKEN] none none")
	h.Sh("--secret EMPTY", "true").Refused("REQUIRED")
}

func TestPresetsGrantTheirHostsAndNoOthers(t *testing.T) {
	h := harness.New(t)
	listed := harness.Decode[struct {
		Presets []struct {
			Name   string
			Grants []string
		}
	}](h.Postern("presets", "--json")).Presets
	if len(listed) != 7 {
		t.Fatalf("got %v", listed)
	}
	for n, preset := range listed {
		host := preset.Grants[0]
		h.Postern("presets").Says("preset:"+preset.Name, host)
		h.Postern("explain", "-a", "preset:"+preset.Name, host).Exits(0)
		h.Postern("explain", "-a", "preset:"+listed[(n+1)%len(listed)].Name, host).Exits(1)
	}
	h.Write("ceiling.yaml", "network: {grants: ['preset:npm']}")
	h.Run("--ceiling ceiling.yaml -a preset:npm", "true").Exits(0)
	h.Run("--ceiling ceiling.yaml -a preset:pypi", "true").Refused("OUTSIDE_CEILING")
}
