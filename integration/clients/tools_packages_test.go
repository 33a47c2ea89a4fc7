//go:build integration

package clients

import (
	"archive/zip"
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
)

// published holds the files of packages.example and downloads.example, by host and path.
var published = sync.OnceValue(func() *sync.Map {
	files := new(sync.Map)
	for _, site := range []string{"packages.example/", "downloads.example/"} {
		harness.Lab.Web.HandleFunc(site, func(w http.ResponseWriter, r *http.Request) {
			if text, ok := files.Load(r.Host + r.URL.Path); ok {
				fmt.Fprint(w, text)
			} else {
				http.NotFound(w, r)
			}
		})
	}
	return files
})

func publish(h *harness.Host, files map[string]string) {
	h.Records("packages.example A "+lab.Web4, "downloads.example A "+lab.Other4)
	for url, text := range files {
		published().Store(url, text)
	}
}

func TestNpmInstall(t *testing.T) {
	h := harness.New(t)
	const manifest = `"name": "greeter", "version": "1.0.0", "scripts": {"postinstall": "curl -s forbidden.example; echo ran >postinstall"}`
	h.Write("package/package.json", "{"+manifest+"}")
	h.Write("package/index.js", `console.log("hello from greeter")`)
	tarball := h.Exec("tar", "-cz", "package").Exits(0).Out
	sum := sha512.Sum512([]byte(tarball))
	publish(h, map[string]string{
		"downloads.example/greeter.tgz": tarball,
		"packages.example/greeter": fmt.Sprintf(`{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s,
			"dist": {"tarball": "https://downloads.example/greeter.tgz", "integrity": "sha512-%s"}}}}`, manifest,
			base64.StdEncoding.EncodeToString(sum[:])),
	})

	h.Dir = h.Folder()
	h.UnderSudo()
	h.Write(".npmrc", "registry=https://packages.example\nfetch-retries=0\nignore-scripts=false\n")
	const flags, install = nodeTrust +
		" --write . -a packages.example", "npm install --silent greeter; node -e 'require(`greeter`)'; cat node_modules/greeter/postinstall"
	h.Sh(flags, install).Denied("downloads.example", "not-granted").Fails()
	// The package's own script runs, and gets no further than npm does.
	h.Sh(flags+" -a downloads.example", install).Denied("forbidden.example", "not-granted").Prints("hello from greeter\nran")
}

func TestGoModDownloadAndTest(t *testing.T) {
	h := harness.New(t)
	const goMod, versions = "module lab.example/greeter\n", "packages.example/lab.example/greeter/@v/"
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for name, text := range map[string]string{"go.mod": goMod, "greeter.go": `package greeter; const Site = "https://other.example"`} {
		file, err := writer.Create("lab.example/greeter@v1.0.0/" + name)
		h.Must(err)
		fmt.Fprint(file, text)
	}
	h.Must(writer.Close())
	publish(h, map[string]string{versions + "v1.0.0.info": `{"Version": "v1.0.0"}`, versions + "v1.0.0.mod": goMod,
		versions + "v1.0.0.zip": archive.String()})
	h.Write("go.mod", "module app\ngo 1.21\nrequire lab.example/greeter v1.0.0\n")
	h.Write("app_test.go", `package app
import ("os/exec"; "testing"; "lab.example/greeter")
func TestSite(t *testing.T) {
	if out, err := exec.Command("curl", "-fsS", greeter.Site).CombinedOutput(); err != nil { t.Fatalf("%s", out) }
}`)

	// The build cache is the host's, as in a CI job. Filling it may take longer than a run is given.
	goRoot, goCache, _ := strings.Cut(strings.TrimSpace(h.Exec("go", "env", "GOROOT", "GOCACHE").Exits(0).Out), "\n")
	warm := exec.Command("go", "build", "os/exec", "testing", "testing/internal/testdeps")
	warm.Stderr = os.Stderr
	h.Must(warm.Run())

	flags := fmt.Sprintf("--write . --read %s --write %s -e GOCACHE=%[2]s -e GOMODCACHE=%s "+
		"-e GOPROXY=https://packages.example -e GOSUMDB=off",
		goRoot, goCache, h.Path("_modules"))
	download, test := []string{goRoot + "/bin/go", "mod", "download",
		"lab.example/greeter"}, []string{goRoot + "/bin/go", "test", "-vet=off"}
	h.Run(flags+" -a web.example", download...).Denied("packages.example", "not-granted").Fails()
	h.Run(flags+" -a packages.example", download...).Exits(0)
	h.Run(flags+" -a other.example", test...).Exits(0).Says("PASS")
	h.Run(flags+" -a packages.example", test...).Denied("other.example", "not-granted").Fails().Says("FAIL: TestSite")
}
