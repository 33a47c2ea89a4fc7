//go:build integration

package integration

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

	"github.com/postern/postern/integration/internal/lab"
)

// published holds the files of packages.example and downloads.example, by host and path.
var published = sync.OnceValue(func() *sync.Map {
	files := new(sync.Map)
	for _, site := range []string{"packages.example/", "downloads.example/"} {
		world.Web.HandleFunc(site, func(w http.ResponseWriter, r *http.Request) {
			if text, ok := files.Load(r.Host + r.URL.Path); ok {
				fmt.Fprint(w, text)
			} else {
				http.NotFound(w, r)
			}
		})
	}
	return files
})

func (h *host) publish(files map[string]string) {
	h.records("packages.example A "+lab.Web4, "downloads.example A "+lab.Other4)
	for url, text := range files {
		published().Store(url, text)
	}
}

func TestNpmInstall(t *testing.T) {
	h := newHost(t)
	const manifest = `"name": "greeter", "version": "1.0.0", "scripts": {"postinstall": "curl -s forbidden.example; echo ran >postinstall"}`
	h.write("package/package.json", "{"+manifest+"}")
	h.write("package/index.js", `console.log("hello from greeter")`)
	tarball := h.exec("tar", "-cz", "package").exits(0).stdout
	sum := sha512.Sum512([]byte(tarball))
	h.publish(map[string]string{
		"downloads.example/greeter.tgz": tarball,
		"packages.example/greeter": fmt.Sprintf(`{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s,
			"dist": {"tarball": "https://downloads.example/greeter.tgz", "integrity": "sha512-%s"}}}}`, manifest, base64.StdEncoding.EncodeToString(sum[:])),
	})

	h.dir = h.folder()
	h.underSudo()
	h.write(".npmrc", "registry=https://packages.example\nfetch-retries=0\nignore-scripts=false\n")
	const flags, install = nodeTrust + " --write . -a packages.example", "npm install --silent greeter; node -e 'require(`greeter`)'; cat node_modules/greeter/postinstall"
	h.sh(flags, install).denied("downloads.example", "not-granted").fails()
	// The package's own script runs, and gets no further than npm does.
	h.sh(flags+" -a downloads.example", install).denied("forbidden.example", "not-granted").prints("hello from greeter\nran")
}

func TestGoModDownloadAndTest(t *testing.T) {
	h := newHost(t)
	const goMod, versions = "module lab.example/greeter\n", "packages.example/lab.example/greeter/@v/"
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for name, text := range map[string]string{"go.mod": goMod, "greeter.go": `package greeter; const Site = "https://other.example"`} {
		file, err := writer.Create("lab.example/greeter@v1.0.0/" + name)
		h.must(err)
		fmt.Fprint(file, text)
	}
	h.must(writer.Close())
	h.publish(map[string]string{versions + "v1.0.0.info": `{"Version": "v1.0.0"}`, versions + "v1.0.0.mod": goMod, versions + "v1.0.0.zip": archive.String()})
	h.write("go.mod", "module app\ngo 1.21\nrequire lab.example/greeter v1.0.0\n")
	h.write("app_test.go", `package app
import ("os/exec"; "testing"; "lab.example/greeter")
func TestSite(t *testing.T) {
	if out, err := exec.Command("curl", "-fsS", greeter.Site).CombinedOutput(); err != nil { t.Fatalf("%s", out) }
}`)

	// The build cache is the host's, as in a CI job. Filling it may take longer than a run is given.
	goRoot, goCache, _ := strings.Cut(strings.TrimSpace(h.exec("go", "env", "GOROOT", "GOCACHE").exits(0).stdout), "\n")
	warm := exec.Command("go", "build", "os/exec", "testing", "testing/internal/testdeps")
	warm.Stderr = os.Stderr
	h.must(warm.Run())

	flags := fmt.Sprintf("--write . --read %s --write %s -e GOCACHE=%[2]s -e GOMODCACHE=%s -e GOPROXY=https://packages.example -e GOSUMDB=off",
		goRoot, goCache, h.path("_modules"))
	download, test := []string{goRoot + "/bin/go", "mod", "download", "lab.example/greeter"}, []string{goRoot + "/bin/go", "test", "-vet=off"}
	h.run(flags+" -a web.example", download...).denied("packages.example", "not-granted").fails()
	h.run(flags+" -a packages.example", download...).exits(0)
	h.run(flags+" -a other.example", test...).exits(0).says("PASS")
	h.run(flags+" -a packages.example", test...).denied("other.example", "not-granted").fails().says("FAIL: TestSite")
}
