//go:build integration

package images

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

// servePyPI gives the lab an index with one package, greeter.
func servePyPI(h *harness.Host) {
	h.Records("pypi.org A "+lab.Web4, "files.pythonhosted.org A "+lab.Web4)
	routePyPI()
}

var routePyPI = sync.OnceFunc(func() {
	const wheel = "files.pythonhosted.org/greeter-1-py3-none-any.whl"
	harness.Lab.Web.HandleFunc("pypi.org/simple/greeter/", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(out, `<!DOCTYPE html><a href="https://%s">greeter</a>`, wheel)
	})
	harness.Lab.Web.HandleFunc(wheel, func(out http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(out)
		defer archive.Close()
		for name, text := range map[string]string{
			"greeter.py":                   "greeting = 'hello'\n",
			"greeter-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n",
			"greeter-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"greeter-1.dist-info/RECORD":   "",
		} {
			if file, err := archive.Create(name); err == nil {
				_, _ = io.WriteString(file, text) // pip notices a failure.
			}
		}
	})
})

const projectsTests = `import os, socket, subprocess, pytest

def test_a_package_is_installed_into_the_image():
    subprocess.run(["pip", "install", "--no-compile", "greeter"], check=True)
    where = subprocess.check_output(["python3", "-c", "import greeter; print(greeter.__file__)"])
    assert where.startswith(b"/usr/local/lib/")

def test_the_root_is_the_images():
    assert os.getcwd() == "/work" and not os.path.exists("/usr/bin/git")

def test_other_hosts_are_denied():
    with pytest.raises(socket.gaierror):
        socket.getaddrinfo("other.example", 443)
`

func TestTheManualsFirstExampleRuns(t *testing.T) {
	h := harness.New(t)
	servePyPI(h)
	registry := h.Registry(oci.AnonymousToken)
	registry.Add(h.DebianLayout(), "python:3.13")
	_, rest, _ := strings.Cut(h.Read(h.Checkout("docs/images.md")), "\n    postern ")
	line, _, _ := strings.Cut(rest, "\n")
	args := strings.Fields(strings.Replace(line, "registry.example", registry.Name, 1))

	harness.EachCaller(t, func(h *harness.Host) {
		h.ShareImages()
		h.Write("test_project.py", projectsTests)
		h.Postern(args...).Exits(0).Says("3 passed", "denied other.example")
		h.Exec("ls", "-A").Prints("test_project.py")

		before := len(registry.Requests())
		h.Run("--image "+registry.Name+"/python:3.13", "python3", "-c", "import greeter").Fails().Says("No module named").
			Expect(len(registry.Requests()) == before, "no request for a cached image, got %q", registry.Requests()[before:])
	})
}
