//go:build integration

package images

import (
	"archive/tar"
	"crypto/sha1"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

// oneDecrypted grants a host with a rule, and one without.
func oneDecrypted(h *harness.Host) string {
	return " --policy " + h.Write("rules.yaml", "network: {grants: ['GET https://web.example/', other.example]}")
}

const apiToken = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"

var routeAPI = sync.OnceFunc(func() {
	harness.Lab.Web.HandleFunc("api.example/user", func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(out, r.Header.Get("Authorization") == "Bearer "+apiToken)
	})
})

func TestRulesAndCredentialsHoldInAnImage(t *testing.T) {
	routeAPI()
	harness.EachCaller(t, func(h *harness.Host) {
		flags := h.Debian() + oneDecrypted(h)
		r := h.Sh(flags, `curl -fsS https://web.example https://other.example
			env -i curl -fsS https://web.example
			python3 -c 'import urllib.request as u; print(u.urlopen("https://web.example").status)'`)
		r.Prints("hello from web.example\nhello from other.example\nhello from web.example\n200").
			Expect(len(r.Warnings) == 0, "no warning, got %+v", r.Warnings)
		h.Curl(flags, "https://web.example/bytes/1").Denied("web.example", "request-not-granted").Fails().Says("403")

		h.Records("api.example A " + lab.Web4)
		h.Env = append(h.Env, "TOKEN="+apiToken)
		h.Sh(h.Debian()+" -a api.example --secret TOKEN@api.example",
			`curl -fsS -H "Authorization: Bearer $TOKEN" https://api.example/user; echo $TOKEN | cut -c -11`).Prints("true\nghp_postern")
	})
}

func TestTheAuthorityOutlastsUpdateCACertificates(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Sh(h.Debian()+oneDecrypted(h), `update-ca-certificates --fresh >&2; curl -fsS https://web.example https://other.example`).
			Prints("hello from web.example\nhello from other.example")
	})
}

const (
	usualBundle  = "etc/ssl/certs/ca-certificates.crt"
	authorityEnd = "-----END CERTIFICATE-----"
)

// showRoots prints the file that a variable names, with only the last line of each certificate.
func showRoots(h *harness.Host, image oci.Image, flags, variable string) harness.Result {
	h.Helper()
	return h.Sh(h.Image(image)+oneDecrypted(h)+flags, `grep -e roots -e END "$`+variable+`"`)
}

func TestTheAuthorityIsAddedToTheImagesOwnRoots(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		static := h.Static()
		showRoots(h, static.With(oci.File(usualBundle, "own roots")), "", "SSL_CERT_FILE").Prints("own roots\n" + authorityEnd)
		showRoots(h, static.With(oci.Symlink("etc/ssl", "/opt/ssl"), oci.Symlink("opt/ssl/cert.pem", "../../../../pem"),
			oci.File("pem", "linked roots")), "", "SSL_CERT_FILE").Prints("linked roots\n" + authorityEnd)

		named := static.With(oci.File("opt/ca.pem", "named roots"))
		named.Env = []string{"PATH=/bin", "PIP_CERT=/opt/ca.pem"}
		showRoots(h, named, "", "PIP_CERT").Prints("named roots\n" + authorityEnd)
		hosts := h.Write("certs/ca.pem", "mounted roots")
		showRoots(h, static, " --mount certs:/certs --env PIP_CERT=/certs/ca.pem", "PIP_CERT").Prints("mounted roots\n" + authorityEnd)
		showRoots(h, static, " --mount certs/ca.pem:/"+usualBundle, "SSL_CERT_FILE").Prints("mounted roots\n"+authorityEnd).
			Expect(h.Read(hosts) == "mounted roots", "the host's file to stay as it was")
	})
}

func TestAnOddBundleCountsAsNone(t *testing.T) {
	h := harness.New(t)
	static, hosts := h.Static(), h.Write("certs/ca.pem", "the host's roots")
	for _, entry := range []oci.Entry{
		oci.File("empty", ""), oci.File("etc/ssl", ""), oci.Folder(usualBundle), oci.Symlink(usualBundle, "ca-certificates.crt"),
		oci.Symlink(usualBundle, hosts), oci.Symlink(usualBundle, strings.Repeat("../", 20)+hosts), oci.Symlink("etc/ssl/certs", h.Dir),
		oci.Symlink(usualBundle, "/proc/self/environ"), oci.Symlink("usr/local", "/dev"), oci.Symlink(".postern", h.Dir),
		{Header: tar.Header{Name: usualBundle, Typeflag: tar.TypeFifo, Mode: 0o644}},
	} {
		showRoots(h, static.With(entry), "", "SSL_CERT_FILE").Warns("HOST_UNSUPPORTED", "no bundle").Prints(authorityEnd).
			Expect(h.Read(hosts) == "the host's roots" && !h.Exists("ca.pem"), "no change on the host by %s -> %s", entry.Name, entry.Linkname)
	}
	h.Exec("ls", "-A").Prints("certs\nrules.yaml")
}

func TestTheHostsRootsAreNotShownThroughAnImagesLink(t *testing.T) {
	h := harness.New(t)
	private := h.Write("private.pem", "the host's text")
	image := h.Static().With(oci.Symlink("ca.pem", private))
	image.Env = []string{"PATH=/bin", "SSL_CERT_FILE=/ca.pem", "PIP_CERT=" + private}
	const search = `grep -rs "host's text" /.postern /etc /ca.pem | wc -l`
	h.Sh(h.Image(image)+oneDecrypted(h), search).Warns("PATH_NOT_FOUND", "SSL_CERT_FILE").Warns("PATH_NOT_FOUND", "PIP_CERT").Prints("0")
	h.Sh(h.Image(image)+oneDecrypted(h)+" --read private.pem", search).Prints("3")
}

func TestAnImageWithNoBundleCanGetOne(t *testing.T) {
	h := harness.New(t)
	h.Sh(h.Debian()+oneDecrypted(h)+" --hide /"+usualBundle, "curl -fsS https://web.example").Warns("HOST_UNSUPPORTED", "no bundle").Exits(0)
	// As installing ca-certificates does, this writes the bundle from the folders of certificates.
	h.Sh(h.Image(h.Static())+oneDecrypted(h), `{ echo installed; cat /usr/local/share/ca-certificates/*.crt; } >/new; mv /new /`+usualBundle+`
		grep -e installed -e END $SSL_CERT_FILE`).Prints("installed\n" + authorityEnd)
}

func TestTheAuthorityIsAddedToAnImagesJavaStore(t *testing.T) {
	h := harness.New(t)
	const head = "\xfe\xed\xfe\xed\x00\x00\x00\x02\x00\x00\x00\x00"
	const salt = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"
	sum := sha1.Sum([]byte(salt + head))
	store := head + string(sum[:])
	image := h.Static().With(oci.File("usr/lib/jvm/17/lib/security/cacerts", store), oci.File("jdk/lib/security/cacerts", store))
	image.Env = []string{"PATH=/bin", "JAVA_HOME=/jdk"}
	const search = "grep -l X.509 /usr/lib/jvm/17/lib/security/cacerts /jdk/lib/security/cacerts | wc -l"
	flag := h.Image(image)
	h.Sh(flag, search).Prints("0")
	h.Sh(flag+oneDecrypted(h), search).Prints("2")
}

func TestAnImagesStoresOfCertificatesAreBounded(t *testing.T) {
	h := harness.New(t)
	// Each Java that PATH leads to has its store read.
	image := h.Static().With(oci.File("jdk/bin/java", ""), oci.File("jdk/lib/security/cacerts", strings.Repeat("x", 4<<20)),
		oci.File(usualBundle, "own roots"))
	flags := " --env PATH=/bin" + strings.Repeat(":/jdk/bin", 7)
	showRoots(h, image, flags, "SSL_CERT_FILE").Prints("own roots\n" + authorityEnd)
	showRoots(h, image, flags+":/jdk/bin", "SSL_CERT_FILE").Warns("HOST_UNSUPPORTED", "no bundle").Prints(authorityEnd)
}
