package suggest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/postern/postern/policy"
)

func source(text string) *policy.Source {
	return &policy.Source{Name: "f", Dir: "/", Data: []byte(text)}
}

func suggestion(t *testing.T, in Input, denied, allowed string) Suggestion {
	t.Helper()
	var err error
	in.Runs, err = Read(*source(`{"version": 1, "status": "exited", "network": {"denied": [` + denied + `],` +
		` "allowed": [` + allowed + `]}}`))
	if err != nil {
		t.Fatal(err)
	}
	s, err := Make(in)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// entries turns "PROTOCOL,HOST,ADDRESS,PORT,REASON,BINARY" words into JSON.
func entries(words string) string {
	var list []string
	for word := range strings.FieldsSeq(words) {
		f := strings.Split(word+",,,,,", ",")
		list = append(list, fmt.Sprintf(`{"protocol":"%s","host":"%s","address":"%s","port":%s,"reason":"%s","binary":"%s"}`,
			f[0], f[1], f[2], max(f[3], "0"), f[4], f[5]))
	}
	return strings.Join(list, ",")
}

func TestWhatIsAddedAndLeftOut(t *testing.T) {
	const forGit = "network: {grants: [{host: a.test, binary: /bin/git}]}"
	for name, c := range map[string]struct{ policy, ceiling, denied, allowed, added, leftOut string }{
		"ports merge": {denied: "dns,a.test tcp,a.test,,81 tcp,A.test,,80 tcp,a.test,,22 udp,a.test,,7 icmp,a.test",
			added: "icmp://a.test a.test:22,80-81 udp://a.test:7"},
		"addresses": {denied: "tcp,,2001:db8::1,7 icmp,,203.0.113.1 dns,1.113.0.203.in-addr.arpa",
			added: "[2001:db8::1]:7 icmp://203.0.113.1"},
		"guess": {denied: "dns,a.test dns,_ldap._tcp.a.test", added: "a.test:80,443?"},
		"narrowed guess": {ceiling: "network: {grants: [a.test:443, b.test:22]}",
			denied: "dns,a.test dns,b.test dns,c.test", added: "a.test:443? b.test:22?", leftOut: "ceiling"},
		"ceiling": {ceiling: "network: {grants: [a.test]}", denied: "tcp,a.test,,80 tcp,a.test,,81",
			added: "a.test:80", leftOut: "ceiling"},
		"deny": {policy: "network: {deny: [a.test, b.test:80]}", denied: "dns,a.test dns,b.test",
			added: "b.test:443?", leftOut: "deny entry"},
		"already allowed": {policy: "network: {grants: ['*.a.test']}", denied: "dns,x.a.test tcp,x.a.test,,443"},
		"guarded": {denied: "dns,a.test dns,a.test,10.0.0.1,,guarded-address tcp,,::ffff:169.254.7.7,80 " +
			"tcp,localhost,,80", leftOut: "guarded"},
		"binary": {policy: forGit, denied: "tcp,a.test,,80,binary-not-granted,/bin/curl", added: "a.test:80/bin/curl"},
		"bound host": {policy: forGit,
			denied: "tcp,a.test,,22,port-not-granted,/bin/git tcp,a.test,,23,port-not-granted " +
				"udp,a.test,,7,port-not-granted tcp,b.test,,22,not-granted", added: "a.test:22/bin/git b.test:22", leftOut: "certain programs"},
		"partly bound": {policy: "network: {grants: [{host: a.test, binary: /bin/git}, a.test:7]}",
			denied: "tcp,a.test,,22,port-not-granted", added: "a.test:22"},
		"bound in a run": {allowed: "tcp,a.test,,443,,/bin/git", denied: "tcp,a.test,,22,port-not-granted",
			added: "a.test:443/bin/git", leftOut: "certain programs"},
		"unknown binary": {policy: forGit, denied: `tcp,a.test,,80 tcp,a.test,,80,binary-not-granted,/x\ny`, leftOut: "certain programs"},
		"hostile names": {denied: `dns,*.a.test dns,a.test\n-b.test tcp,a.test#,,80 dns,0.0.0.0/0 dns,a.test:*`,
			leftOut: "valid host name"},
		"masked":      {denied: "dns,[masked:KEY].a.test", leftOut: "secret"},
		"limit":       {denied: "tcp,a.test,,80,limit", leftOut: "limit"},
		"used grants": {allowed: "tcp,a.test,,443 tcp,b.test,,22,,/bin/git", added: "a.test:443 b.test:22/bin/git"},
		"name of a range": {policy: "network: {grants: ['203.0.113.0/24:7']}", denied: "dns,a.test",
			allowed: "tcp,a.test,203.0.113.1,7", added: "a.test:7"},
	} {
		t.Run(name, func(t *testing.T) {
			var in Input
			if c.policy != "" {
				in.Policy = source(c.policy)
			}
			if c.ceiling != "" {
				in.Ceilings = []policy.Source{*source(c.ceiling)}
			}
			s := suggestion(t, in, entries(c.denied), entries(c.allowed))
			var added []string
			for _, g := range s.Added {
				added = append(added, g.String()+g.Binary+map[bool]string{true: "?"}[g.Guessed])
			}
			if strings.Join(added, " ") != c.added || (c.leftOut == "") != (len(s.LeftOut) == 0) ||
				!strings.Contains(fmt.Sprint(s.LeftOut), c.leftOut) {
				t.Errorf("added %q and left out %q", added, s.LeftOut)
			}
		})
	}
}

func extended(t *testing.T, old string) Suggestion {
	t.Helper()
	return suggestion(t, Input{Policy: source(old)}, entries("tcp,n.test,,7"), "")
}

func TestExtendingKeepsCommentsAndOrder(t *testing.T) {
	expand := strings.NewReplacer("@", "    - n.test:7 # seen in a run\n", "%", "network:\n  grants:\n").Replace
	for _, c := range [][2]string{
		{"", "%@"},
		{"# only\n\n# comments\n", "# only\n\n# comments\n%@"},
		{"# é\nenv: [A] # b", "# é\nenv: [A] # b\n%@"},
		{"network:\nenv: A\n", "%@env: A\n"},
		{"network: ~ # c\n", "network: # c\n  grants:\n@"},
		{"Network:\n deny: a.b\n\t\n", "Network:\n  deny: a.b\n  grants:\n@"},
		{"network:\n  grants: &g\n  - a.b # c\n\n  # d\n  deny: c.d\n", "network:\n  grants: &g\n    - a.b # c\n@  # d\n  deny: c.d\n"},
		{"\ufeffnetwork:\r\n  grants:\r\n    - a.b\r\n", "%    - a.b\n@"},
		{"\xff\xfe#\x00a\x00", "#a\n%@"},
		{"network:\n  grants: a.b:1,2 # c\nenv: A\n", "network:\n  grants: # c\n    - a.b:1,2\n@env: A\n"},
		{"network:\n  grants:\n    host: a.b\n    ports: 1\n", "%    - host: a.b\n      ports: 1\n@"},
		{"network: {grants: [a.b, '[::1]:1']} # ]", "network: # ]\n  grants:\n    - a.b\n    - '[::1]:1'\n@"},
		{"network:\n  grants: [\n    a.b # c\n  ]\n", "%    - a.b # c\n@"},
		{"filesystem: {read: &r [/a], <<: {hide: *r}}", "filesystem: {read: &r [/a], <<: {hide: *r}}\n%@"},
	} {
		if got := extended(t, c[0]).Text; got != expand(c[1]) {
			t.Errorf("%q became\n%q, want\n%q", c[0], got, expand(c[1]))
		}
	}
}

func TestNoCommentIsLost(t *testing.T) {
	for _, old := range []string{
		"#1\n---\n#2\nnetwork: #3\n  #4\n  grants: #5\n    #6\n    - a.b #7\n    #8\n  #9\n#10\n---\n#11\n",
		"---\n#1\n---\nenv: A #2\n",
		"{ #1\n network: { #2\n  grants: [ #3\n   a.b, #4\n   #5\n  ] #6\n } #7\n} #8\n#9",
		"network: #1\n  grants: #2\n    [] #3\nenv: [ #4\n A, #5\n #6\n]\n",
		"network:\n  grants:\n    #1\n  deny: #2\n#3\n",
		"#1\n--- #2\n#3\n",
		"network:\n  grants: &g #1\n    - a.b #2\n  deny: *g #3\n",
	} {
		got := extended(t, old).Text
		for n := 1; n <= strings.Count(old, "#"); n++ {
			if !regexp.MustCompile(fmt.Sprintf(`#%d\b`, n)).MatchString(got) {
				t.Errorf("%q became %q, without #%d", old, got, n)
			}
		}
	}
}

func TestJSONStaysJSON(t *testing.T) {
	for old, want := range map[string]string{
		`{}`:                             `{"network":{"grants":["n.test:7"]}}`,
		`{"network": null}`:              `{"network":{"grants":["n.test:7"]}}`,
		`{"network": {"grants": []}}`:    `{"network":{"grants":["n.test:7"]}}`,
		`{"network": {"grants": "a.b"}}`: `{"network":{"grants":["a.b","n.test:7"]}}`,
		"{\n\t\"version\": 1.0, \"env\": [\"A=<\\ud83d\\ude00\"]\n}\n": `{"version":1.0,"env":["A=<😀"],"network":{"grants":["n.test:7"]}}`,
	} {
		if got := extended(t, old).Text; strings.Join(strings.Fields(got), "") != want {
			t.Errorf("%q became\n%s, want\n%s", old, got, want)
		}
	}
}

func TestASharedListGrowsAlone(t *testing.T) {
	for _, old := range []string{"# c\nnetwork:\n  grants: &g [a.b]\n  deny: *g\n", "# c\nnetwork:\n  deny: &g [a.b]\n  grants: *g\n"} {
		s := extended(t, old)
		p, _ := policy.Admit(policy.Input{File: source(s.Text)})
		if len(p.Network.Grants()) != 2 || len(p.Network.Deny()) != 1 || !strings.HasPrefix(s.Text, "# c\n") || len(s.Warnings) != 1 {
			t.Errorf("%q became %+v", old, s)
		}
	}
}

func TestOnlyResultsAreRead(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "network: {}": "not JSON", `{"version": 1`: "not JSON", "[]": "lacks", `{"network": {}}`: "lacks",
		`{"version": 2, "status": "exited", "network": {}}`: "version is 2",
		`{"network": {"denied": [{"port": 70000}]}}`:        "port cannot be",
	} {
		if _, err := Read(*source(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnIncompleteRunIsNoted(t *testing.T) {
	runs, err := Read(*source(`{"version": 1, "status": "timeout", "network": {"omitted": 3}}`))
	if err != nil || len(runs[0].gaps()) != 2 {
		t.Errorf("got %v, %v", runs, err)
	}
}
