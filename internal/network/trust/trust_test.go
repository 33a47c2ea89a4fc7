package trust

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestALeafIsForOneHostOnly(t *testing.T) {
	a := must(NewAuthority())
	roots := x509.NewCertPool()
	roots.AddCert(a.Root())
	hosts := []string{"a.example", "b.a.example", "under_score.example", "192.0.2.1", "2001:db8::1", strings.Repeat("long.", 40) + "example"}
	for _, host := range hosts {
		leaf := must(a.Certificate(host)).Leaf
		for _, other := range hosts {
			_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: other, CurrentTime: time.Now().Add(-time.Hour)})
			if (err == nil) != (other == host) {
				t.Errorf("the leaf of %s, verified for %s an hour ago: %v", host, other, err)
			}
		}
		if leaf.IsCA || len(leaf.AuthorityKeyId) == 0 || !bytes.Equal(leaf.AuthorityKeyId, a.Root().SubjectKeyId) {
			t.Errorf("the leaf of %s is an authority, or does not name its issuer's key", host)
		}
	}
}

func TestLeavesAreCachedWithinABoundAndRenewed(t *testing.T) {
	a := must(NewAuthority())
	first := must(a.Certificate("a.example"))
	if must(a.Certificate("a.example")) != first {
		t.Error("a leaf was made twice")
	}
	for _, later := range []time.Duration{leafLife - time.Hour, 400 * day, 0} {
		now := time.Now().Add(later)
		a.now = func() time.Time { return now }
		leaf := must(a.Certificate("a.example")).Leaf
		if leaf.NotBefore.After(now) || leaf.NotAfter.Before(now.Add(day)) {
			t.Errorf("at %v the leaf is valid from %v to %v", now, leaf.NotBefore, leaf.NotAfter)
		}
	}
	for n := range maxLeaves + 1 {
		must(a.Certificate(fmt.Sprint(n, ".example")))
	}
	if len(a.leaves) > maxLeaves {
		t.Errorf("%d leaves are kept", len(a.leaves))
	}
}

func TestParseReadsFilesAsPeopleSaveThem(t *testing.T) {
	root := must(NewAuthority()).Root()
	one := string(Encode(root))
	two := one + one
	for name, text := range map[string]string{
		"plain":        two,
		"Windows":      "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"),
		"UTF-16":       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(two)),
		"indented":     "  " + strings.ReplaceAll(two, "\n", " \n  "),
		"one line":     strings.ReplaceAll(two, "\n", " "),
		"joined":       strings.TrimSpace(one) + strings.TrimSpace(one),
		"with a key":   one + "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n" + one,
		"with remarks": "# Société\nsubject=CN=x\n" + one + "\n\nissuer\n" + one,
	} {
		got, err := Parse([]byte(text))
		if err != nil || len(got) != 2 || !got[0].Equal(root) || !got[1].Equal(root) {
			t.Errorf("%s: got %d certificates, %v", name, len(got), err)
		}
	}
	next := fmt.Sprint("line ", strings.Count(one, "\n")+1, " is damaged")
	for text, want := range map[string]string{
		"":                                      "has no line -----BEGIN",
		string(root.Raw):                        "has no line -----BEGIN",
		one + one[:99] + "\n" + one:             next,
		one + strings.Replace(one, "M", "!", 1): next,
		beginCertificate + "AAAA" + endCertificate: "line 1 is damaged",
		one + strings.Repeat(" ", MaxFileSize):     "larger than 4 MiB",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: want %q, got %v", text, want, err)
		}
	}
}

// image is a root folder, whose links are absolute and name files.
type image fstest.MapFS

func (i image) Resolve(name string) (string, bool) {
	name = path.Join("/", name)
	file, ok := i[name[1:]]
	if ok && file.Mode == fs.ModeSymlink {
		return i.Resolve(string(file.Data))
	}
	return name, ok
}

func (i image) Read(resolved string) ([]byte, bool) { return i[resolved[1:]].Data, true }

func (image) Glob(string) []string { return nil }

func file(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
func link(to string) *fstest.MapFile   { return &fstest.MapFile{Data: []byte(to), Mode: fs.ModeSymlink} }

func TestPlanCoversEachDistributionsBundle(t *testing.T) {
	root := must(NewAuthority()).Root()
	for name, resolved := range map[string]string{
		"/etc/ssl/certs/ca-certificates.crt": "/nix/store/x/ca-bundle.crt",
		"/etc/pki/tls/certs/ca-bundle.crt":   "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/ca-bundle.pem":             "/var/lib/ca-certificates/ca-bundle.pem",
		"/etc/ssl/cert.pem":                  "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
	} {
		s := Plan(root, image{name[1:]: link(resolved), resolved[1:]: file("roots")}, nil)
		if len(s.Covers) != 1 || string(s.Covers[resolved]) != "roots\n"+string(Encode(root)) || s.NoRoots {
			t.Errorf("%s: got the covers %q", name, s.Covers)
		}
		if s.Env["SSL_CERT_FILE"] != name || !bytes.Equal(s.New[s.Env["NODE_EXTRA_CA_CERTS"]], Encode(root)) {
			t.Errorf("%s: got the variables %q", name, s.Env)
		}
	}
	if s := Plan(root, image{}, nil); !s.NoRoots || !bytes.Equal(s.New[s.Env["SSL_CERT_FILE"]], Encode(root)) {
		t.Errorf("without a bundle, got %+v", s)
	}
}

func TestPlanKeepsTheUsersVariablesInForce(t *testing.T) {
	root := must(NewAuthority()).Root()
	const bundle = "/etc/ssl/cert.pem"
	s := Plan(root, image{bundle[1:]: file("roots"), "mine.pem": file("mine")},
		map[string]string{"REQUESTS_CA_BUNDLE": "/mine.pem", "GIT_SSL_CAINFO": bundle, "DENO_CERT": "/none"})
	if got := string(s.New[s.Env["REQUESTS_CA_BUNDLE"]]); got != "mine\n"+string(Encode(root)) {
		t.Errorf("the user's file became %q", got)
	}
	for _, name := range []string{"PIP_CERT", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "DENO_CERT", "npm_config_cafile"} {
		if value, set := s.Env[name]; set {
			t.Errorf("%s is set to %s", name, value)
		}
	}
	if !slices.Equal(s.Unreadable, []string{"DENO_CERT"}) || len(s.Covers) != 1 {
		t.Errorf("unreadable: %q, covered: %q", s.Unreadable, slices.Collect(maps.Keys(s.Covers)))
	}
}

func TestADamagedJavaStoreIsLeftAlone(t *testing.T) {
	root := must(NewAuthority()).Root()
	for _, store := range []string{"", "text", "\xfe\xed\xfe\xed\x00\x00\x00\x02\x00", "\x30\x03\x02\x01\x03"} {
		if s := Plan(root, image{"etc/pki/java/cacerts": file(store)}, nil); len(s.Covers) > 0 {
			t.Errorf("%q is covered", store)
		}
	}
}
