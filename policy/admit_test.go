package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const example = `version: 1
network:
  access: restricted
  grants:
    - github.com
    - id: wheels
      host: "*.pkgs.example"
      ports: [443, 8440-8449, {from: 9000, to: 9010}]
      protocol: tcp
      binary: /usr/bin/python3.11
  deny: [uploads.pkgs.example]
filesystem: {read: [~/.rustup, .git/hooks], write: [., ~/.cargo], hide: [.env]}
env: [CI, LANG=C.UTF-8]
secrets: [GH_TOKEN]
limits: {timeout: 10m, memory: 2GiB}
`

func file(text string) *Source { return &Source{Name: "p.yaml", Data: []byte(text), Dir: "/project"} }

// flags reads "allow=a.example learn".
func flags(text string) []Flag {
	var all []Flag
	for word := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(word, "=")
		all = append(all, Flag{name, value})
	}
	return all
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func admit(t failer, in Input) *Policy {
	t.Helper()
	p, report := Admit(in)
	if !report.Valid {
		t.Fatalf("refused: %#v", report.Errors)
	}
	return p
}

func marshal(t failer, p *Policy) string {
	t.Helper()
	text, err := p.MarshalJSON()
	if err != nil {
		t.Fatalf("marshal: %v", err)
	}
	return string(text)
}

func summary(problems []Problem) string {
	var parts []string
	for _, p := range problems {
		parts = append(parts, p.Code+" "+p.Path+p.Flag)
	}
	return strings.Join(parts, "; ")
}

func TestExample(t *testing.T) {
	const want = `{"version":1,"network":{"access":"restricted","grants":["github.com",` +
		`{"id":"wheels","host":"*.pkgs.example","protocol":"tcp","ports":["443","8440-8449","9000-9010"],` +
		`"binary":"/usr/bin/python3.11"}],` +
		`"deny":["uploads.pkgs.example"]},` +
		`"filesystem":{"read":["~/.rustup","/project/.git/hooks"],"write":["/project","~/.cargo"],"hide":["/project/.env"]},` +
		`"env":["CI","LANG=C.UTF-8"],"secrets":["GH_TOKEN"],"limits":{"timeout":"10m0s","grace":"2s","memory":"2GiB","scratch":"1GiB"}}`
	p := admit(t, Input{File: file(example)})
	if diff := cmp.Diff(want, marshal(t, p)); diff != "" {
		t.Error(diff)
	}
	if got, want := p.Filesystem.Hide[0].At, (Place{Path: "/filesystem/hide/0", File: "p.yaml", Line: 12, Column: 74}); got != want {
		t.Errorf("place: got %+v, want %+v", got, want)
	}
}

func TestFlagsAddAndReplace(t *testing.T) {
	p := admit(t, Input{File: file(example), Dir: "/here", Flags: flags(
		"allow=b.example write=out write=/project workdir=out env=LANG=de secret=GH_TOKEN user=a:b " +
			"timeout=5s grace=0 memory=1G cpus=1.5 pids=9 max-output=1KiB scratch=2MiB")})
	if want := (Limits{5 * time.Second, 0, 1 << 30, 1.5, 9, 1 << 10, 2 << 20}); p.Limits != want {
		t.Errorf("limits: got %+v, want %+v", p.Limits, want)
	}
	got := fmt.Sprint(len(p.Network.Grants()), pathForms(p.Filesystem.Write), p.Env, p.Secrets, p.User)
	if want := "3 [/project ~/.cargo /here/out] [CI LANG=de] [GH_TOKEN]a:b"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if want := (Path{Name: "/here/out", At: Place{Flag: "--workdir"}}); p.Filesystem.Workdir != want {
		t.Errorf("workdir: got %+v", p.Filesystem.Workdir)
	}
}

func TestSpellingDoesNotChangeTheDigest(t *testing.T) {
	want := admit(t, Input{Flags: flags("allow=a.example:443")}).Digest()
	for _, text := range []string{
		"network: {grants: a.example:443}",
		"Network:\n  Access: RESTRICTED\n  Grants:\n  -\n  - ' HTTPS://A.Example./ '\nenv:\n",
		`{"network": {"grants": [{"host": "a.example", "ports": "443", "protocol": "TCP"}, null]}}`,
		"network: {grants: {host: 'https://a.example/'}}",
	} {
		if got := admit(t, Input{File: file(text)}).Digest(); got != want {
			t.Errorf("%q has another digest", text)
		}
	}
	if admit(t, Input{Flags: flags("allow=a.example:444")}).Digest() == want {
		t.Error("another port has the same digest")
	}
}

func grant(text string) string { return "network: {grants: [" + text + "]}" }

func invalidFiles() map[string]string {
	const first = " /network/grants/0"
	return map[string]string{
		grant("{id: a, host: a.test, ports: [{from: 65535, to: 1}]}, {id: a, host: a.test, ports: []}, " +
			"{host: -a..test, binary: /usr/../bin/x}"): "" +
			"INVALID_RANGE" + first + "/ports/0/to; DUPLICATE_ID /network/grants/1/id; MIN_ITEMS /network/grants/1/ports; " +
			"INVALID_VALUE /network/grants/2/host; INVALID_VALUE /network/grants/2/binary",
		grant("{id: A_b}"): "REQUIRED" + first + "/host; INVALID_VALUE" + first + "/id",
		grant("{host: a.test, ports: null, binary: ''}"): "MIN_ITEMS" + first + "/ports; INVALID_VALUE" + first + "/binary",
		grant("{host: a.test, ports: [0, 9-1, {from: 1}]}"): "INVALID_VALUE" + first + "/ports/0; " +
			"INVALID_RANGE" + first + "/ports/1; REQUIRED" + first + "/ports/2/to",
		grant("{host: a.test, protocol: udp}"):              "REQUIRED" + first + "/ports",
		grant("{host: a.test, protocol: icmp, ports: 1}"):   "INVALID_VALUE" + first + "/ports",
		grant("{host: 'udp://a.test:1', binary: /bin/x}"):   "INVALID_VALUE" + first + "/binary",
		grant("{host: 'ssh://a.test', protocol: udp}"):      "INVALID_VALUE" + first + "/protocol",
		grant("{host: 'a.test:1', ports: 2}"):               "INVALID_VALUE" + first + "/ports",
		grant("{a.test: 443}"):                              "INVALID_VALUE" + first,
		grant("a.test:22,443"):                              "INVALID_VALUE /network/grants/1",
		grant(strings.Repeat("a.test,", maxEntries+1)):      "TOO_LARGE /network/grants",
		"network: {deny: [{host: a.test, binary: /bin/x}]}": "UNKNOWN_FIELD /network/deny/0/binary",
		"network: {access: open, grnats: []}":               "INVALID_VALUE /network/access; UNKNOWN_FIELD /network/grnats",
		"version: 2\nuser: 'a:'\nuser: b\nnetwork: [a.test]": "INVALID_VALUE /version; INVALID_VALUE /user; " +
			"SYNTAX /user; INVALID_VALUE /network",
		"filesystem: {hide: [~], read: ~bob/x, write: ~/../x}": "INVALID_VALUE /filesystem/hide/0; " +
			"INVALID_VALUE /filesystem/read; INVALID_VALUE /filesystem/write",
		"env: [=x, a b, {A: b}]\nsecrets: [T=hunter2]": "INVALID_VALUE /env/0; INVALID_VALUE /env/1; " +
			"INVALID_VALUE /env/2; INVALID_VALUE /secrets/0",
		"env: [T=hunter2]\nsecrets: [T]": "INVALID_VALUE /env/0",
		"limits: {timeout: 30, cpus: NaN, pids: 0, memory: 0}": "INVALID_VALUE /limits/timeout; " +
			"INVALID_VALUE /limits/cpus; INVALID_VALUE /limits/pids; INVALID_VALUE /limits/memory",
		"just some words": "INVALID_VALUE ",
	}
}

func TestProblems(t *testing.T) {
	for text, want := range invalidFiles() {
		p, report := Admit(Input{File: file(text)})
		if got := summary(report.Errors); got != want || p != nil || report.Valid {
			t.Errorf("%.200s:\n got %s\nwant %s", text, got, want)
		}
		for _, problem := range report.Errors {
			if problem.File != "p.yaml" || problem.Line == 0 || problem.Column == 0 || strings.Contains(problem.Message, "hunter2") {
				t.Errorf("%.200s: %#v", text, problem)
			}
		}
	}
	_, report := Admit(Input{Flags: flags("deny= read=relative timeout=0 learn=maybe nonsense")})
	const want = "INVALID_VALUE --deny; INVALID_VALUE --read; INVALID_VALUE --timeout; INVALID_VALUE --learn; UNKNOWN_FIELD --nonsense"
	if got := summary(report.Errors); got != want {
		t.Errorf("flags: got %s", got)
	}
}

func TestWarnings(t *testing.T) {
	_, report := Admit(Input{
		File:  file(grant("a.test:53, 169.254.0.0/16, {host: a.test, binary: /bin/x}, a.test:50-60, 169.254.77.7")),
		Flags: flags("unrestricted"),
	})
	const want = "NOT_ENFORCED /network/grants/0; NOT_ENFORCED /network/grants/1; NOT_ENFORCED /network/grants/2"
	if got := summary(report.Warnings); got != want || !report.Valid {
		t.Errorf("got %s, errors %v", got, report.Errors)
	}
}

func TestSizeCountsFlagsAndFragments(t *testing.T) {
	full := file(grant(strings.Repeat("a.test,", maxEntries)))
	admit(t, Input{File: full})
	var grid []Flag
	for i := range 400 {
		grid = append(grid, flags(fmt.Sprintf("allow=10.0.0.0/8:%d allow=10.%d.%d.1:*", 100+2*i, i/256, i%256))...)
	}
	for _, in := range []Input{{File: full, Flags: flags("allow=b.test")}, {Flags: grid}} {
		if _, report := Admit(in); summary(report.Errors) != "TOO_LARGE --allow" {
			t.Errorf("got %s", summary(report.Errors))
		}
	}
}

// readsBack checks that the normalised file means what the policy does.
func readsBack(t *testing.T, p *Policy) {
	t.Helper()
	text := marshal(t, p)
	again := admit(t, Input{File: file(text)})
	same := func(a, b Entry) bool { return fmt.Sprintf("%#v", a) == fmt.Sprintf("%#v", b) }
	if again.Digest() != p.Digest() || again.Limits != p.Limits ||
		!slices.EqualFunc(again.Network.Grants(), p.Network.Grants(), same) ||
		!slices.EqualFunc(again.Network.Deny(), p.Network.Deny(), same) {
		t.Errorf("%s\nreads back as\n%s", text, marshal(t, again))
	}
}

func FuzzAdmit(f *testing.F) {
	f.Add(example)
	f.Add(`{"filesystem": {"workdir": "a /"}, "limits": {"cpus": 0.5, "pids": 3, "maxOutput": 1001}, "user": "0"}`)
	f.Add("network: {access: unrestricted, grants: [&a {host: a.test}, {<<: *a, id: b, protocol: icmp}], deny: [{id: c, host: '::/0'}]}")
	for text := range invalidFiles() {
		f.Add(text[:min(len(text), 500)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, report := Admit(Input{File: file(text)})
		if report.Valid != (p != nil) || report.Valid != (len(report.Errors) == 0) {
			t.Fatalf("policy %v with report %+v", p, report)
		}
		if p != nil {
			readsBack(t, p)
		}
	})
}

func BenchmarkAdmit(b *testing.B) {
	repeat := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format, i)
		}
		return strings.TrimSuffix(text.String(), ",")
	}
	long := `{"id": "g%[1]d", "host": "h%[1]d.example", "ports": [443, {"from": 1, "to": 2}], "protocol": "tcp", "binary": "/bin/x"},`
	block := "  - id: g%[1]d\n    host: h%[1]d.example\n    ports:\n    - 443\n    - from: 1\n      to: 2\n" +
		"    protocol: tcp\n    binary: /bin/x\n"
	for name, in := range map[string]Input{
		"3 flags":     {Flags: flags(repeat(3, "allow=h%d.example "))},
		"1000 flags":  {Flags: flags(repeat(1000, "allow=h%d.example "))},
		"1000 YAML":   {File: file("network:\n  grants:\n" + repeat(1000, "  - h%d.example\n"))},
		"1000 JSON":   {File: file(`{"network": {"grants": [` + repeat(1000, `"h%d.example",`) + "]}}")},
		"16384 block": {File: file("network:\n  grants:\n" + repeat(maxEntries, block))},
		"16384 flow":  {File: file(grant(repeat(maxEntries, long)))},
		"16384 JSON":  {File: file(`{"network": {"grants": [` + repeat(maxEntries, long) + "]}}")},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				admit(b, in)
			}
		})
	}
}
