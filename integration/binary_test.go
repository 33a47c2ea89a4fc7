//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// deniedTo checks that a denial names the file behind path.
func (r result) deniedTo(path string) result {
	r.t.Helper()
	exe, err := filepath.EvalSymlinks(path)
	r.fails().expect(err == nil && slices.ContainsFunc(r.Network.Denied, func(d denial) bool { return d.Reason == "binary-not-granted" && d.Binary == exe }),
		"a denial of %s (%v), got %+v", exe, err, r.Network.Denied)
	return r
}

func TestBinaryGrant(t *testing.T) {
	h := newHost(t)
	for _, site := range []string{"web.example", "v6.example"} {
		r := h.curl(h.onlyFor("/usr/bin/curl"), site)
		r.prints("hello from "+site).expect(len(r.Network.Allowed) == 1 && r.Network.Allowed[0].Binary == "/usr/bin/curl", "curl in %+v", r.Network.Allowed)
		// The verdict comes while the SYN waits, so connect itself fails.
		h.python(h.onlyFor("/usr/bin/curl"), `socket.create_connection((sys.argv[1], 80))`, site).
			deniedTo("/usr/bin/python3").says("ConnectionRefusedError")
	}
}

func TestBinaryGrantGoesByTheFileNotItsName(t *testing.T) {
	h := newHost(t)
	h.must(os.Symlink("/usr/bin/curl", h.path("link")))
	h.exec("cp", "/usr/bin/curl", "curl").exits(0)
	h.curl(h.onlyFor(h.path("link")), "web.example").exits(0)
	h.run(h.onlyFor("/usr/bin/curl"), "./link", "-fsS", "web.example").exits(0)
	h.run(h.onlyFor("/usr/bin/git"), "./link", "-fsS", "web.example").deniedTo("/usr/bin/curl")
	h.run(h.onlyFor("/usr/bin/curl"), "bash", "-c", "exec -a /usr/bin/curl ./curl -fsS web.example").deniedTo(h.path("curl"))
}

func TestBinaryOfAScriptIsItsInterpreter(t *testing.T) {
	h := newHost(t)
	script := h.write("tool", "#!/usr/bin/python3\nimport socket\nsocket.create_connection(('web.example', 80))\n")
	h.must(os.Chmod(script, 0o755))
	h.run(h.onlyFor("/usr/bin/python3"), script).exits(0)
	h.run(h.onlyFor(script), script).deniedTo("/usr/bin/python3")
}

func TestBinaryGrantCoversChildrenOnly(t *testing.T) {
	h := newHost(t)
	h.sh(h.onlyFor("/usr/bin/git"), "git clone -q https://git.example/repo.git /tmp/repo").exits(0)
	h.run(h.onlyFor("/usr/bin/timeout"), "timeout", "20", "sh", "-c", "curl -fsS web.example; exit").exits(0)
	h.sh(h.onlyFor("/usr/bin/sleep"), "sleep 20 & curl -fsS web.example").deniedTo("/usr/bin/curl")
	h.curl(h.onlyFor(world.Postern), "web.example").deniedTo("/usr/bin/curl")
}
