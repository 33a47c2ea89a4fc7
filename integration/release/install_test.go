//go:build integration

package release

import (
	"debug/buildinfo"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const releaseTag = "v0.42.0-rc.1"

// expectInstalled checks an installed binary's version, and does a coding agent's whole job with it.
func expectInstalled(h *harness.Host, binary string) {
	h.Helper()
	h.Exec(binary, "version").Exits(0).Says("postern " + releaseTag + " (")
	h.TellStory(binary)
}

// expectLicences checks the copyright file against the modules that the binary says it has.
func expectLicences(h *harness.Host, prefix string) {
	h.Helper()
	docs := prefix + "/share/doc/postern/"
	h.Exec("cat", docs+"LICENSE").Says("Apache License")
	copyright := h.Exec("cat", docs+"copyright").Says("the postern authors", "The Go Authors", ": NOTICE", ": PATENTS")
	built, err := buildinfo.ReadFile(prefix + "/bin/postern")
	h.Must(err)
	for _, module := range built.Deps {
		copyright.Says("==== " + module.Path + " " + module.Version)
	}
	// No module's top folder has the terms of these.
	copyright.Says("==== SQLite", "==== The Public Suffix List", "Mozilla Public License Version 2.0", "==== Moby's seccomp profile",
		": zstd/internal/xxhash/LICENSE.txt", "Miki Tebeka", "==== The GNU C Library, glibc 2.", "GNU LESSER GENERAL PUBLIC LICENSE")
}

// expectShared checks what is installed beside the binary.
func expectShared(h *harness.Host, prefix, zshFolder string) {
	h.Helper()
	share := prefix + "/share/"
	expectLicences(h, prefix)
	h.Exec("zcat", share+"doc/postern/changelog.gz").Says("postern (0.42.0~rc.1) ")
	for _, manager := range []string{"system", "user"} {
		units := prefix + "/lib/systemd/" + manager
		h.Exec("cat", units+"/postern.socket", units+"/postern.service").Says("SocketMode=0600", "ExecStart=postern serve")
	}
	h.Exec("cat", share+"zsh/"+zshFolder+"/_postern").Says("#compdef postern")
	h.Exec("cat", share+"fish/vendor_completions.d/postern.fish").Says("complete -c postern")
	h.Exec("bash", "-ec", `. "$0"; complete -p postern`, share+"bash-completion/completions/postern").Exits(0)

	h.Exec("sh", "-ec", `for page in "$0"/*; do zcat "$page" | groff -k -man -ww -z -Tutf8 2>&1; done`, share+"man/man1").Prints("")
	page := func(name string) harness.Outcome {
		return h.Exec("sh", "-c", `zcat "$0" | groff -k -man -Tascii -P-cbou`, share+"man/man1/"+name+".1.gz")
	}
	page("postern").Says("postern-run(1)")
	page("postern-installation-show").Says("postern installation show")
	flags := regexp.MustCompile(`--[a-z-]+`).FindAllString(h.Exec(prefix+"/bin/postern", "run", "--help").Out, -1)
	page("postern-run").Says("NETWORK", "LIMITS", "-a, --allow DEST").Says(flags...)
}

func TestInstallFromDist(t *testing.T) {
	h := harness.New(t)
	source := h.Release(releaseTag)
	h.Build(source, `make dist; mv dist/* "$1"`, h.Dir)
	h.Exec(source+"/bin/postern", "version").Says("postern " + releaseTag + " (")
	h.Must(os.RemoveAll(source))
	h.Exec("sha256sum", "--check", "--strict", "SHA256SUMS").Exits(0).Says(".tar.gz: OK", ".deb: OK", ".whl: OK")
	tarball, deb := h.Build(h.Dir, `ls "$PWD"/*.tar.gz`), h.Build(h.Dir, `ls "$PWD"/*.deb`)

	t.Run("tarball", func(t *testing.T) {
		h := harness.New(t)
		prefix := h.Folder()
		h.Exec("tar", "-xf", tarball, "--strip-components", "1", "-C", prefix).Exits(0)
		h.Exec("chroot", prefix, "/bin/postern", "version").Exits(0) // where there is no library
		expectInstalled(h, prefix+"/bin/postern")
		expectShared(h, prefix, "site-functions")
	})

	wheel := h.Path("postern-0.42.0rc1-py3-none-any.whl")
	t.Run("wheel", func(t *testing.T) {
		h := harness.New(t)
		prefix, site := h.Folder(), h.Folder()
		h.Exec("tar", "-xf", tarball, "--strip-components", "1", "-C", prefix).Exits(0)
		h.Build(h.Dir, `/usr/bin/python3 -m pip install --quiet --no-index --no-cache-dir --target "$1" "$2"`, site, wheel)
		h.Exec("cat", site+"/postern/py.typed", site+"/postern-0.42.0rc1.dist-info/METADATA").Exits(0).Says("Version: 0.42.0rc1\n")
		h.Exec("grep", "-r", "Apache License", site).Exits(0)
		h.Env = []string{"PYTHONPATH=" + site, "PATH=" + prefix + "/bin:" + os.Getenv("PATH")}
		h.Exec(harness.PythonArgv(`import postern
call = postern.Call(["curl", "-fsS", "https://web.example"], {"network": {"grants": ["web.example"]}})
print(postern.Binary().run(call).stdout.decode())`)...).Prints("hello from web.example")
	})

	// The parser is a fake, since a host has only one version of it.
	for name, parser := range map[string]string{"deb with AppArmor 4": "/bin/true", "deb with an older AppArmor": "/bin/false"} {
		t.Run(name, func(t *testing.T) {
			h := harness.New(t)
			root, tools := h.Folder(), h.Folder()
			h.Must(os.Symlink(parser, tools+"/apparmor_parser"))
			h.Env = []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
			h.Write(root+"/var/lib/dpkg/status", "") // The package depends on no other.
			dpkg := func(args ...string) harness.Outcome {
				return h.Exec(append([]string{"dpkg", "--root", root, "--log", root + "/log", "--force-script-chrootless"}, args...)...)
			}
			profile := root + "/etc/apparmor.d/postern"

			dpkg("--install", deb).Exits(0).Expect(h.Exists(profile) == (parser == "/bin/true"), "a profile only where it parses")
			dpkg("--status", "postern").Says("Version: 0.42.0~rc.1\n", "Built-Using: glibc (= 2.")
			expectInstalled(h, root+"/usr/bin/postern")
			expectShared(h, root+"/usr", "vendor-completions")
			dpkg("--remove", "postern").Exits(0).Expect(!h.Exists(profile) && !h.Exists(root+"/usr/bin/postern"), "nothing left")

			// The profile comes once AppArmor can parse it, but not after the admin has deleted it.
			h.Must(errors.Join(os.Remove(tools+"/apparmor_parser"), os.Symlink("/bin/true", tools+"/apparmor_parser")))
			dpkg("--install", deb).Exits(0).Expect(h.Exists(profile), "a profile")
			h.Must(os.Remove(profile))
			dpkg("--install", deb).Exits(0).Says("stays deleted").Expect(!h.Exists(profile), "no profile")

			h.Write(profile, "the admin's own")
			dpkg("--install", deb).Exits(0)
			dpkg("--purge", "postern").Exits(0)
			h.Exec("cat", profile).Prints("the admin's own")
		})
	}
}

func TestInstallWithGo(t *testing.T) {
	const module = "github.com/postern/postern"
	h := harness.New(t)
	source, home := h.Release(releaseTag), h.Folder()
	// postern comes through git. Its dependencies come from the real module cache, which is only read.
	h.Env = []string{
		"GOPROXY=file://" + h.Build(h.Dir, "go env GOMODCACHE") + "/cache/download", "GONOPROXY=" + module, "GOSUMDB=off",
		"GOMODCACHE=" + home + "/modules", "GOBIN=" + home + "/bin",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + source + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	h.Build(h.Dir, `go install -trimpath "$1"`, module+"/cmd/postern@"+releaseTag)
	expectInstalled(h, home+"/bin/postern")
}

func TestInstallVersionFollowsGit(t *testing.T) {
	h := harness.New(t)
	h.Dir = h.Release("v1.2.3")
	commit := strings.TrimSpace(h.Exec("git", "rev-parse", "--short", "HEAD").Out)
	h.Exec("scripts/version").Prints("v1.2.3")
	h.Write("README.md", "changed")
	h.Exec("scripts/version").Prints("v1.2.3-dirty")
	h.Exec("git", "tag", "--delete", "v1.2.3").Exits(0)
	h.Exec("scripts/version").Prints(commit + "-dirty")
	h.Must(os.RemoveAll(h.Path(".git")))
	h.Exec("scripts/version").Prints("devel")
}
