//go:build integration

package integration

import (
	"debug/buildinfo"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/lab"
)

const releaseTag = "v0.42.0-rc.1"

// expectInstalled checks an installed binary's version, and does the main job with it.
func (h *host) expectInstalled(binary string) {
	h.Helper()
	h.exec(binary, "version").exits(0).says("postern " + releaseTag + " (")
	clone := func(grant string) outcome {
		return h.exec(binary, "run", "--allow", grant, "--write", ".", "--", "git", "clone", "https://git.example/repo.git")
	}
	clone("web.example").fails().says("denied git.example")
	clone("git.example").exits(0)
	h.exec("cat", "repo/README").prints(lab.Readme)
}

// expectShared checks what is installed beside the binary.
func (h *host) expectShared(prefix, zshFolder string) {
	h.Helper()
	share := prefix + "/share/"
	h.exec("cat", share+"doc/postern/LICENSE").says("Apache License")
	h.exec("zcat", share+"doc/postern/changelog.gz").says("postern (0.42.0~rc.1) ")
	copyright := h.exec("cat", share+"doc/postern/copyright").says("the postern authors", "The Go Authors", ": NOTICE")
	built, err := buildinfo.ReadFile(prefix + "/bin/postern")
	h.must(err)
	for _, module := range built.Deps {
		copyright.says("==== " + module.Path + " " + module.Version)
	}
	h.exec("cat", share+"zsh/"+zshFolder+"/_postern").says("#compdef postern")
	h.exec("cat", share+"fish/vendor_completions.d/postern.fish").says("complete -c postern")
	h.exec("bash", "-ec", `. "$0"; complete -p postern`, share+"bash-completion/completions/postern").exits(0)

	h.exec("sh", "-ec", `for page in "$0"/*; do zcat "$page" | groff -k -man -ww -z -Tutf8 2>&1; done`, share+"man/man1").prints("")
	page := func(name string) outcome {
		return h.exec("sh", "-c", `zcat "$0" | groff -k -man -Tascii -P-cbou`, share+"man/man1/"+name+".1.gz")
	}
	page("postern").says("postern-run(1)")
	page("postern-installation-show").says("postern installation show")
	flags := regexp.MustCompile(`--[a-z-]+`).FindAllString(h.exec(prefix+"/bin/postern", "run", "--help").stdout, -1)
	page("postern-run").says("NETWORK", "LIMITS", "-a, --allow DEST").says(flags...)
}

func TestInstallFromDist(t *testing.T) {
	h := newHost(t)
	source := h.release(releaseTag)
	h.build(source, `make dist; mv dist/* "$1"`, h.dir)
	h.exec(source+"/bin/postern", "version").says("postern " + releaseTag + " (")
	h.must(os.RemoveAll(source))
	h.exec("sha256sum", "--check", "--strict", "SHA256SUMS").exits(0).says(".tar.gz: OK", ".deb: OK")
	tarball, deb := h.build(h.dir, `ls "$PWD"/*.tar.gz`), h.build(h.dir, `ls "$PWD"/*.deb`)

	t.Run("tarball", func(t *testing.T) {
		h := newHost(t)
		prefix := h.folder()
		h.exec("tar", "-xf", tarball, "--strip-components", "1", "-C", prefix).exits(0)
		h.expectInstalled(prefix + "/bin/postern")
		h.expectShared(prefix, "site-functions")
	})

	// The parser is a stand-in, since a host has only one version of it.
	for name, parser := range map[string]string{"deb with AppArmor 4": "/bin/true", "deb with an older AppArmor": "/bin/false"} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			root, tools := h.folder(), h.folder()
			h.must(os.Symlink(parser, tools+"/apparmor_parser"))
			h.env = []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
			// This root has the host's libc6 on record, so the dependency is checked.
			h.write(root+"/var/lib/dpkg/status", h.exec("dpkg-query", "--status", "libc6").exits(0).stdout)
			dpkg := func(args ...string) outcome {
				return h.exec(append([]string{"dpkg", "--root", root, "--log", root + "/log", "--force-script-chrootless"}, args...)...)
			}
			profile := root + "/etc/apparmor.d/postern"

			dpkg("--install", deb).exits(0).expect(h.exists(profile) == (parser == "/bin/true"), "a profile only where it parses")
			dpkg("--status", "postern").says("Version: 0.42.0~rc.1\n")
			h.expectInstalled(root + "/usr/bin/postern")
			h.expectShared(root+"/usr", "vendor-completions")
			dpkg("--remove", "postern").exits(0).expect(!h.exists(profile) && !h.exists(root+"/usr/bin/postern"), "nothing left")

			// The profile comes once AppArmor can parse it, but not after the admin has deleted it.
			h.must(errors.Join(os.Remove(tools+"/apparmor_parser"), os.Symlink("/bin/true", tools+"/apparmor_parser")))
			dpkg("--install", deb).exits(0).expect(h.exists(profile), "a profile")
			h.must(os.Remove(profile))
			dpkg("--install", deb).exits(0).says("stays deleted").expect(!h.exists(profile), "no profile")

			h.write(profile, "the admin's own")
			dpkg("--install", deb).exits(0)
			dpkg("--purge", "postern").exits(0)
			h.exec("cat", profile).prints("the admin's own")
		})
	}
}

func TestInstallWithGo(t *testing.T) {
	const module = "github.com/postern/postern"
	h := newHost(t)
	source, home := h.release(releaseTag), h.folder()
	// postern comes through git. Its dependencies come from the real module cache, which is only read.
	h.env = []string{
		"GOPROXY=file://" + h.build(h.dir, "go env GOMODCACHE") + "/cache/download", "GONOPROXY=" + module, "GOSUMDB=off",
		"GOMODCACHE=" + home + "/modules", "GOBIN=" + home + "/bin",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + source + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	h.build(h.dir, `go install -trimpath "$1"`, module+"/cmd/postern@"+releaseTag)
	h.expectInstalled(home + "/bin/postern")
}

func TestInstallVersionFollowsGit(t *testing.T) {
	h := newHost(t)
	h.dir = h.release("v1.2.3")
	commit := strings.TrimSpace(h.exec("git", "rev-parse", "--short", "HEAD").stdout)
	h.exec("scripts/version").prints("v1.2.3")
	h.write("README.md", "changed")
	h.exec("scripts/version").prints("v1.2.3-dirty")
	h.exec("git", "tag", "--delete", "v1.2.3").exits(0)
	h.exec("scripts/version").prints(commit + "-dirty")
	h.must(os.RemoveAll(h.path(".git")))
	h.exec("scripts/version").prints("devel")
}
