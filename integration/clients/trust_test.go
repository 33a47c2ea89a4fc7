//go:build integration

package clients

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/internal/network/trust"
)

const (
	ruledSite, plainSite = "https://web.example/", "https://other.example/"
	bothPages            = "hello from web.example\nhello from other.example"
)

// withRules returns flags that decrypt ruled, and grant other.example as it is.
func withRules(h *harness.Host, ruled ...string) string {
	var grants string
	for _, host := range ruled {
		grants += fmt.Sprintf("{host: %s, http: read-only}, ", host)
	}
	return "-p " + h.Write("rules.yaml", "network: {grants: ["+grants+"other.example]}")
}

// decrypted checks that postern read requests for these hosts, and for no other.
func decrypted(r harness.Result, hosts ...string) harness.Result {
	var got []string
	for _, flow := range r.Network.Allowed {
		if flow.Requests > 0 && !slices.Contains(got, flow.Host) {
			got = append(got, flow.Host)
		}
	}
	slices.Sort(got)
	r.Expect(slices.Equal(got, hosts), "requests to be read for %q, got %q", hosts, got)
	return r
}

// fetchBoth runs client on a host with a rule and then on one without, in one run.
func fetchBoth(h *harness.Host, flags string, client ...string) harness.Result {
	h.Helper()
	const script = `for site in ` + ruledSite + " " + plainSite + `; do "$@" "$site"; done`
	r := h.Run(withRules(h, "web.example")+" "+flags, append([]string{"sh", "-ec", script, "sh"}, client...)...)
	r.Exits(0).Says("hello from web.example", "hello from other.example")
	return decrypted(r, "web.example")
}

func TestCurlTrustsTheAuthorityForEveryCaller(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		before := h.Read(lab.CABundle)
		r := fetchBoth(h, "", "curl", "-fsS")
		r.Prints(bothPages).Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
		fetchBoth(h, "", "env", "-i", "curl", "-fsS") // The system's bundle is enough.
		r.Expect(h.Read(lab.CABundle) == before, "the host's bundle to be unchanged")
	})
}

func TestRuntimesTrustTheAuthority(t *testing.T) {
	const strict = `import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode())`
	const fetch = `fetch(process.argv[1]).then(r => r.text()).then(console.log)`
	for name, test := range map[string]func(*harness.Host){
		"strict Python": func(h *harness.Host) { fetchBoth(h, "", harness.PythonArgv(strict)...) },
		"requests": func(h *harness.Host) {
			fetchBoth(h, "", "/usr/bin/python3", "-c", "import requests, sys; print(requests.get(sys.argv[1]).text)")
		},
		"go": func(h *harness.Host) { fetchBoth(h, "--read .", fetcher(h, "go")...) },
		"java": func(h *harness.Host) {
			// The lab's Java has to trust the lab's servers. The mount is in the lab's own namespace.
			const store = "/etc/ssl/certs/java/cacerts"
			h.Exec("keytool", "-importcert", "-noprompt", "-file", lab.CABundle, "-keystore", "own.jks",
				"-storetype", "JKS", "-storepass", "changeit").Exits(0)
			h.Must(syscall.Mount(h.Path("own.jks"), store, "", syscall.MS_BIND, ""))
			h.Cleanup(func() { h.Must(syscall.Unmount(store, syscall.MNT_DETACH)) })
			r := fetchBoth(h, "--read .", fetcher(h, "java")...)
			r.Expect(r.Err == "", "nothing on stderr")
			// With a password, keytool verifies the checksum.
			h.Run(withRules(h, "web.example"), "keytool", "-list", "-cacerts", "-storepass", "changeit").Exits(0).Says("2 entries")
		},
		"node": func(h *harness.Host) {
			decrypted(h.Run(withRules(h, "web.example"), "node", "-e", fetch, ruledSite), "web.example").Prints("hello from web.example")
			// Node may have its own roots, which lack the lab's.
			fetchBoth(h, nodeTrust, "node", "-e", fetch)
		},
	} {
		t.Run(name, func(t *testing.T) { test(harness.New(t)) })
	}
}

func TestChromiumTrustsTheAuthority(t *testing.T) {
	h := harness.New(t)
	browser := []string{"chromium", "--headless", "--no-sandbox", "--dump-dom"}
	r := h.Run(withRules(h, "web.example"), append(browser, ruledSite)...)
	decrypted(r, "web.example").Exits(0).Says("hello from web.example")
	r.Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)

	undo, err := harness.Lab.Web.TrustInChromium()
	h.Must(err)
	t.Cleanup(func() { h.Must(undo()) })
	fetchBoth(h, "", browser...)
}

func TestPackageManagersAndGitTrustTheAuthority(t *testing.T) {
	h := harness.New(t)
	h.Write("package/package.json", `{"name": "trusting", "version": "1.0.0"}`)
	h.Write("package/index.js", `console.log("from npm")`)
	h.Write("trusting.py", `print("from pip")`)
	h.Write("trusting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: trusting\nVersion: 1\n")
	h.Write("trusting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
	h.Write("trusting-1.dist-info/RECORD", "")
	h.Exec("/usr/bin/python3", "-m", "zipfile", "-c", "wheel", "trusting.py", "trusting-1.dist-info").Exits(0)
	// The index has a rule, and the host of the files has none.
	const tarball, wheel = "downloads.example/trusting.tgz", "downloads.example/trusting-1-py3-none-any.whl"
	publish(h, map[string]string{
		tarball: h.Exec("tar", "-cz", "package").Exits(0).Out, wheel: h.Read("wheel"),
		"packages.example/trusting": `{"name": "trusting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "trusting", "version": "1.0.0", "dist": {"tarball": "https://` + tarball + `"}}}}`,
		"packages.example/simple/trusting/": `<!DOCTYPE html><a href="https://` + wheel + `">trusting</a>`,
	})
	index := withRules(h, "packages.example") + " -a downloads.example "

	const npm = `cd; npm install --silent --no-audit --fetch-retries 0 --registry https://packages.example trusting; node -r trusting -e 0`
	decrypted(h.Sh(index+nodeTrust, npm), "packages.example").Prints("from npm")
	decrypted(h.Sh(index, "npm view --registry https://packages.example trusting version"), "packages.example").Prints("1.0.0")

	const pip = `cd; /usr/bin/python3 -m pip -q install --retries 0 -t . -i https://packages.example/simple trusting
		/usr/bin/python3 -m trusting`
	decrypted(h.Sh(index, pip), "packages.example").Prints("from pip")

	rule := h.Write("git.yaml", "network: {grants: [{host: git.example, git: [{repo: repo}]}, other.example]}")
	const git = "cd; for host in git other; do git clone -q https://$host.example/repo.git $host; done; cmp */README; cat git/README"
	decrypted(h.Sh("-p "+rule, git), "git.example").Prints(lab.Readme)
}

func TestAUsersOwnRootsStillCount(t *testing.T) {
	h := harness.New(t)
	// Only the user's file has the lab's authority. The system trusts a stranger.
	roots := strings.TrimSpace(h.Read(lab.CABundle))
	h.Write("roots.pem", roots)
	h.Replace(lab.CABundle, stranger(h))
	const flags = "--upstream-ca roots.pem --write . "
	for _, variable := range []string{"SSL_CERT_FILE=roots.pem", "CURL_CA_BUNDLE=" + h.Path("roots.pem")} {
		fetchBoth(h, flags+"-e "+variable, "curl", "-fsS")
	}
	h.Curl(flags+withRules(h, "web.example"), plainSite).Fails().Says("certificate")
	h.Sh(withRules(h, "web.example")+" --write . -e SSL_CERT_FILE=roots.pem", "cat roots.pem").Prints(roots)

	// No copy shows what the policy hides.
	r := h.Sh(withRules(h, "web.example")+" --read . --hide roots.pem -e SSL_CERT_FILE="+h.Path("roots.pem"), "ls /.postern")
	r.Warns("PATH_NOT_FOUND", "SSL_CERT_FILE names no file").Prints("ca.pem")
	h.Must(os.Chmod(h.Path("roots.pem"), 0o600))
	r = h.Sh(withRules(h, "web.example")+" --read . --user nobody -e SSL_CERT_FILE="+h.Path("roots.pem"), "ls /.postern")
	r.Warns("PATH_NOT_FOUND", "SSL_CERT_FILE names no file").Prints("ca.pem")
}

// stranger returns an authority that has signed nothing.
func stranger(h *harness.Host) string {
	authority, err := trust.NewAuthority()
	h.Must(err)
	return string(trust.Encode(authority.Root()))
}

func TestUpstreamCA(t *testing.T) {
	h := harness.New(t)
	roots := h.Read(lab.CABundle)
	h.Write("lab.pem", "\ufeffThe lab\r\n"+strings.ReplaceAll(roots, "\n", "\r\n"))
	h.Replace(lab.CABundle, h.Read(h.Write("other.pem", stranger(h))))
	h.Env = append(h.Env, "SSL_CERT_DIR="+h.Folder())
	rules := withRules(h, "web.example")

	h.Curl(rules+" --upstream-ca other.pem", "-f", ruledSite).Denied("web.example", "server-not-verified").Fails()
	h.Curl(rules+" --upstream-ca lab.pem --upstream-ca other.pem", ruledSite).Prints("hello from web.example")
	h.Run("-a web.example --upstream-ca lab.pem", "true").Warns("NOT_ENFORCED", "--upstream-ca has no effect").Exits(0)

	h.Write("empty.pem", "")
	h.Write("cut.pem", roots+roots[:100])
	h.Run(rules+" --upstream-ca empty.pem", "true").Refused("INVALID_VALUE")
	h.Postern("run", "--upstream-ca", "cut.pem", "--", "true").Exits(125).Says("cut.pem", "the certificate at line")
	h.Postern("run", "--upstream-ca", "none.pem", "--", "true").Exits(125).Says("none.pem")

	before := h.Read("lab.pem")
	h.Sh(rules+" --write . --upstream-ca lab.pem", "touch new; echo >>lab.pem || rm lab.pem || mv new lab.pem").Fails()
	r := h.Run(rules+" --upstream-ca lab.pem --result lab.pem", "true").Refused("INVALID_VALUE")
	r.Expect(h.Exists("new") && h.Read("lab.pem") == before, "the folder to be writable, and the file unchanged")
}

func TestAClientThatPinsIsToldWhy(t *testing.T) {
	h := harness.New(t)
	h.Write("pinned.pem", h.Read(lab.CABundle))
	const python = `import ssl, urllib.request
print(urllib.request.urlopen(sys.argv[1], context=ssl.create_default_context(cafile="pinned.pem")).read().decode())`
	flags := withRules(h, "web.example") + " --read ."
	for _, client := range [][]string{
		{"curl", "-fsS", "--cacert", "pinned.pem"},
		harness.PythonArgv(python),
		{"node", "-e", `require("https").get(process.argv[1], {ca: require("fs").readFileSync("pinned.pem")}, r => r.pipe(process.stdout))`},
	} {
		h.Run(flags, append(client, plainSite)...).Prints("hello from other.example")
		h.Run(flags, append(client, ruledSite)...).Denied("web.example", "certificate-rejected").Fails()
		h.Postern(slices.Concat([]string{"run"}, strings.Fields(flags), []string{"--"}, client, []string{ruledSite})...).
			Fails().Says("denied web.example", "pins certificates")
	}
}

func TestARunWithoutRulesHasNoAuthority(t *testing.T) {
	h := harness.New(t)
	const look = "cat " + lab.CABundle + "; find / ~ -maxdepth 1 -name '.p*'; env | sed -n '/CERT\\|_CA/p'"
	h.Sh("-a web.example", look).Prints(h.Read(lab.CABundle))

	// postern would read its roots from this file, and the kernel reports each open.
	roots := h.Write("roots.pem", h.Read(lab.CABundle))
	h.Env = append(h.Env, "SSL_CERT_FILE="+roots)
	watch, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	h.Must(err)
	defer syscall.Close(watch)
	_, err = syscall.InotifyAddWatch(watch, roots, syscall.IN_OPEN)
	h.Must(err)
	for _, c := range []struct {
		flags string
		loads bool
	}{{"-a web.example", false}, {withRules(h, "web.example"), true}} {
		r := h.Curl(c.flags, ruledSite).Prints("hello from web.example")
		n, _ := syscall.Read(watch, make([]byte, 4096))
		r.Expect(n > 0 == c.loads, "the roots to be loaded: %t", c.loads)
	}
}

func TestTheAuthoritysKeyIsNotInside(t *testing.T) {
	h := harness.New(t)
	const script = `cmp /.postern/ca.pem "$NODE_EXTRA_CA_CERTS"; cat /.postern/* "$SSL_CERT_FILE" | grep -e -----BEGIN | sort -u`
	h.Sh(withRules(h, "web.example"), script).Prints("-----BEGIN CERTIFICATE-----")
	first, second := h.Sh(withRules(h, "web.example"), "cat /.postern/ca.pem"), h.Sh(withRules(h, "web.example"), "cat /.postern/ca.pem")
	first.Exits(0).Expect(first.Out != second.Out, "each run to have its own authority")
}
