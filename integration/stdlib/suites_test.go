//go:build integration

package stdlib

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestGo(t *testing.T) {
	// Go may be installed in a home folder that the tests' user cannot enter. /run is the lab's own.
	const goroot = "/run/go"
	h := harness.New(t)
	h.Must(os.Mkdir(goroot, 0o755))
	h.Must(syscall.Mount(h.Build(h.Dir, "go env GOROOT"), goroot, "", syscall.MS_BIND, ""))
	t.Cleanup(func() {
		h.Must(syscall.Unmount(goroot, syscall.MNT_DETACH))
		h.Must(os.Remove(goroot))
	})
	// Some tests build programs. With one cache, their dependencies are compiled once.
	cache := ownFolder(h)

	for _, name := range []string{"os", "os/exec", "os/signal", "syscall", "net"} {
		t.Run(strings.ReplaceAll(name, "/", "_"), func(t *testing.T) {
			h := harness.New(t)
			program := h.Path("package.test")
			h.Build(h.Dir, `go test -trimpath -vet off -c -o "$@"`, program, name)
			compare(h, suite{
				name: name,
				// Short mode leaves out every test that needs the internet.
				argv: []string{program, "-test.short", "-test.v=test2json"},
				dir:  goroot + "/src/" + name,
				env: []string{
					"GOROOT=" + goroot, "GOCACHE=" + cache, "GOFLAGS=-trimpath", "GOPROXY=off", "GOTOOLCHAIN=local",
					"PATH=" + goroot + "/bin:/usr/bin:/bin",
				},
				flags: []string{"--read", goroot, "--read", h.Dir, "--write", cache},
			})
		})
	}
}

func TestPython(t *testing.T) {
	const modules = `
		os posix stat fcntl fileio file mmap glob pathlib posixpath shutil tempfile
		subprocess popen fork1 wait3 wait4 signal pty openpty resource
		socket select selectors poll epoll`
	for name := range strings.FieldsSeq(modules) {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			script := h.Write("run_module.py", h.Read(h.Checkout("integration/stdlib/testdata/run_module.py")))
			compare(h, suite{
				name:  "test_" + name,
				argv:  []string{"/usr/bin/python3.11", script, "test_" + name},
				env:   []string{"PATH=/usr/bin:/bin"},
				flags: []string{"--read", h.Dir},
			})
		})
	}
}
