//go:build integration

package server

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// python is Debian's, which has the packages that build a wheel.
const python = "/usr/bin/python3"

// copyPythonClient keeps what Python generates out of the checkout.
func copyPythonClient(h *harness.Host) string {
	dir := h.Folder()
	h.Must(os.CopyFS(dir, os.DirFS(h.Checkout("clients/python"))))
	return dir
}

// installPythonClient builds the wheel with no index, and has the next programs import from it.
func installPythonClient(h *harness.Host) {
	wheels, site := h.Folder(), h.Folder()
	h.Build(copyPythonClient(h), python+` -m pip wheel -q --no-index --no-build-isolation --no-cache-dir -w "$1" .
		`+python+` -m zipfile -e "$1"/postern-*-py3-none-any.whl "$2"`, wheels, site)
	if built, _ := filepath.Glob(wheels + "/*"); len(built) != 1 || !h.Exists(site+"/postern/py.typed") {
		h.Fatalf("want one wheel, with py.typed; got %v", built)
	}
	h.Env = append(h.Env, "PYTHONPATH="+site, "PYTHONDONTWRITEBYTECODE=1")
}

func TestThePythonClient(t *testing.T) {
	h := harness.New(t)
	installPythonClient(h)
	h.UseStore()
	h.Install("mounts: {work: {at: /work, access: read}}")
	h.Env = append(h.Env, "POSTERN="+harness.Lab.Postern, "POSTERN_SOCKET="+h.Server().Socket)
	for _, cases := range []string{"ThroughBinary", "ThroughServer"} {
		t.Run(cases, func(t *testing.T) {
			each := harness.New(t)
			each.Env = append(slices.Clone(h.Env), "PYTHONWARNINGS=error")
			out := each.Build(each.Dir, python+` -m unittest discover -s "$1" -k "$2" 2>&1`, h.Checkout("clients/python/tests"), cases)
			if strings.Contains(out, "Ran 0 tests") || strings.Contains(out, "Traceback") {
				t.Errorf("want tests to run, with no exception in a thread or a finaliser:\n%s", out)
			}
		})
	}
}

// The release group runs this example through the binary.
func TestThePythonControllerUsesTheServer(t *testing.T) {
	h := harness.New(t)
	server := h.Server("--ceiling", h.Write("ceiling.yaml", "network: {grants: [web.example]}"))
	h.Env = append(h.Env, "PYTHONPATH="+copyPythonClient(h), "POSTERN_SOCKET="+server.Socket)
	call := func(grant string) harness.Outcome {
		return h.Exec(python, h.Checkout("examples/controller/controller.py"), grant, "curl", "-fsS", "https://web.example")
	}
	call("web.example").Exits(0).Says(`event allowed "web.example"`, `result exited "hello from web.example`)
	call("other.example").Exits(125).Says("error OUTSIDE_CEILING")
}
