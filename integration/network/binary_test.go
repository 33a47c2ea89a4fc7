//go:build integration

package network

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// expectDeniedTo checks that a denial names the file behind path.
func expectDeniedTo(r harness.Result, path string) harness.Result {
	r.T.Helper()
	exe, err := filepath.EvalSymlinks(path)
	r.Fails().Expect(err == nil && slices.ContainsFunc(r.Network.Denied,
		func(d harness.Denial) bool { return d.Reason == "binary-not-granted" && d.Binary == exe }),
		"a denial of %s (%v), got %+v", exe, err, r.Network.Denied)
	return r
}

func TestBinaryGrant(t *testing.T) {
	h := harness.New(t)
	for _, site := range []string{"web.example", "v6.example"} {
		r := h.Curl(h.OnlyFor("/usr/bin/curl"), site)
		r.Prints("hello from "+site).Expect(len(r.Network.Allowed) == 1 && r.Network.Allowed[0].Binary == "/usr/bin/curl",
			"curl in %+v", r.Network.Allowed)
		// The verdict comes while the SYN waits, so connect itself fails.
		expectDeniedTo(h.Python(h.OnlyFor("/usr/bin/curl"), `socket.create_connection((sys.argv[1], 80))`, site), "/usr/bin/python3").
			Says("ConnectionRefusedError")
	}
}

func TestBinaryGrantGoesByTheFileNotItsName(t *testing.T) {
	h := harness.New(t)
	h.Must(os.Symlink("/usr/bin/curl", h.Path("link")))
	h.Exec("cp", "/usr/bin/curl", "curl").Exits(0)
	h.Curl(h.OnlyFor(h.Path("link")), "web.example").Exits(0)
	h.Run(h.OnlyFor("/usr/bin/curl"), "./link", "-fsS", "web.example").Exits(0)
	expectDeniedTo(h.Run(h.OnlyFor("/usr/bin/git"), "./link", "-fsS", "web.example"), "/usr/bin/curl")
	expectDeniedTo(h.Run(h.OnlyFor("/usr/bin/curl"), "bash", "-c", "exec -a /usr/bin/curl ./curl -fsS web.example"), h.Path("curl"))
}

func TestBinaryOfAScriptIsItsInterpreter(t *testing.T) {
	h := harness.New(t)
	script := h.Write("tool", "#!/usr/bin/python3\nimport socket\nsocket.create_connection(('web.example', 80))\n")
	h.Must(os.Chmod(script, 0o755))
	h.Run(h.OnlyFor("/usr/bin/python3"), script).Exits(0)
	expectDeniedTo(h.Run(h.OnlyFor(script), script), "/usr/bin/python3")
}

func TestBinaryGrantCoversChildrenOnly(t *testing.T) {
	h := harness.New(t)
	h.Sh(h.OnlyFor("/usr/bin/git"), "git clone -q https://git.example/repo.git /tmp/repo").Exits(0)
	h.Run(h.OnlyFor("/usr/bin/timeout"), "timeout", "20", "sh", "-c", "curl -fsS web.example; exit").Exits(0)
	expectDeniedTo(h.Sh(h.OnlyFor("/usr/bin/sleep"), "sleep 20 & curl -fsS web.example"), "/usr/bin/curl")
	expectDeniedTo(h.Curl(h.OnlyFor(harness.Lab.Postern), "web.example"), "/usr/bin/curl")
}

func TestBinaryPattern(t *testing.T) {
	h := harness.New(t)
	h.Exec("sh", "-c", "mkdir -p tools/v1/bin && cp /usr/bin/curl tools/v1/bin && ln -s tools current").Exits(0)
	fetch := func(pattern, program string) harness.Result {
		return h.Run(h.OnlyFor(pattern), program, "-fsS", "web.example")
	}
	fetch("/usr/bin/cu*", "curl").Exits(0)
	fetch(h.Path("current")+"/**", "tools/v1/bin/curl").Exits(0)
	fetch(h.Path("tools")+"/*/bin/curl", "tools/v1/bin/curl").Exits(0)
	expectDeniedTo(fetch(h.Path("tools")+"/*/curl", "tools/v1/bin/curl"), h.Path("tools/v1/bin/curl"))
	expectDeniedTo(fetch(h.Path("tools")+"/**", "curl"), "/usr/bin/curl")
}

func TestBinaryGrantSurvivesTheRenamingOfAScratchFolder(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec("sh", "-c", "mkdir tool && cp /usr/bin/curl tool/fetch").Exits(0)
		const forge = `mv /tmp/a /tmp/moved; mkdir -p /tmp/a/tool; %s /usr/bin/curl /tmp/a/tool/%s; /tmp/a/tool/%[2]s -fsS web.example`
		for _, binary := range []string{"/tmp/a/tool/fetch", "/tmp/a/tool/*"} {
			flags := h.OnlyFor(binary) + " --mount tool:/tmp/a/tool"
			h.Sh(flags, "/tmp/a/tool/fetch -fsS web.example").Exits(0)
			h.Sh(flags, fmt.Sprintf(forge, "cp", "fetch")).Denied("web.example", "binary-not-granted").Fails()
			h.Sh(flags, fmt.Sprintf(forge, "ln -s", "fetch")).Denied("web.example", "binary-not-granted").Fails()
		}
		h.Sh(h.OnlyFor("/tmp/a/tool/absent")+" --mount tool:/tmp/a/tool", fmt.Sprintf(forge, "cp", "absent")).
			Denied("web.example", "binary-not-granted").Fails()
	})
}

func TestBinaryThatTheCommandInstallsIsGranted(t *testing.T) {
	h := harness.New(t)
	h.Sh(h.OnlyFor("/tmp/new/bin/fetch"), "mkdir -p /tmp/new/bin; ln -s /usr/bin/curl /tmp/new/bin/fetch; curl -fsS web.example").Exits(0)
}
