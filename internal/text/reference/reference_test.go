package reference

import (
	"regexp"
	"strings"
	"testing"
)

const digest = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

var fullForms = map[string]string{
	"python":                            "docker.io/library/python:latest",
	" python:3.13\r\n":                  "docker.io/library/python:3.13", //nolint:gocritic // as pasted
	"acme/tool":                         "docker.io/acme/tool:latest",
	"index.docker.io/python":            "docker.io/library/python:latest",
	"localhost:5000":                    "docker.io/library/localhost:5000",
	"localhost/app":                     "localhost/app:latest",
	"builder:5000/app":                  "builder:5000/app:latest",
	"Registry.Example/a/b__c/d--e.f:V1": "registry.example/a/b__c/d--e.f:V1",
	"[::1]:05000/app":                   "[::1]:5000/app:latest",
	"python:3.13@" + digest:             "docker.io/library/python@" + digest,
	"oci:build/image":                   "oci:build/image",
	"oci:dir:v1@" + digest:              "oci:dir@" + digest,
	"docker-archive:a.tar@" + digest:    "docker-archive:a.tar@" + digest,
}

var mistakes = map[string]string{
	"":                                "empty",
	"oci:":                            "path is empty",
	"oci:dir:":                        "tag after the colon",
	"docker-archive:":                 "path is empty",
	"oci:a\nb":                        "control character",
	"Python":                          "lower case",
	"python:":                         "a tag is",
	"python:-1":                       "a tag is",
	"a:" + strings.Repeat("1", 129):   "a tag is",
	strings.Repeat("a", 256):          "longer than 255",
	strings.Repeat("a", 5000):         "longer than 4096",
	"python 3":                        "each part",
	"registry.example/":               "each part",
	"registry.example/a/../b":         "each part",
	"registry.example/a?b":            "each part",
	"a___b":                           "each part",
	"python@sha256:abc":               "64 lower-case",
	"oci:dir@sha256:abc":              "64 lower-case",
	digest:                            "needs a name",
	"registry.example:70000/a":        "port",
	"regis_try.example/a":             "not a host name",
	"https://registry.example/a":      "not a URL",
	"./image.tar":                     "needs oci: or docker-archive:",
	"oci-archive:a.tar":               "write docker-archive:",
	"docker-daemon:python":            "save the image",
	"me:hunter2@registry.example/app": "docker login",
}

func TestShortNamesAreCompletedAsByDocker(t *testing.T) {
	for text, want := range fullForms {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
}

func TestWhereALocalPathEnds(t *testing.T) {
	for text, want := range map[string]Reference{
		"oci:my dir:acme/app:v1":         {Kind: Layout, Path: "my dir", Tag: "acme/app:v1"},
		"oci:/home/me@corp/image":        {Kind: Layout, Path: "/home/me@corp/image"},
		"docker-archive:python:3.13.tar": {Kind: Archive, Path: "python:3.13.tar"},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
}

func TestAMalformedReferenceIsExplained(t *testing.T) {
	for text, want := range mistakes {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzReference(f *testing.F) {
	// From the OCI distribution specification.
	const part = `[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*`
	grammar := regexp.MustCompile(`^([a-z0-9.-]+|\[[0-9a-f:.]+\])(:\d+)?(/` + part + `)+(:\w[\w.-]{0,127}|@sha256:[0-9a-f]{64})$`)
	for _, seeds := range []map[string]string{fullForms, mistakes} {
		for text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(ref.String()); err != nil || again != ref {
			t.Errorf("%#v reads back as %#v, %v", ref, again, err)
		}
		if !ref.IsLocal() && !grammar.MatchString(ref.String()) {
			t.Errorf("%q is outside the grammar", ref)
		}
	})
}
