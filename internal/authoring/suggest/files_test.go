package suggest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/internal/text/pathname"
)

type fakeHost struct{}

func (fakeHost) IsFolder(name string) bool {
	return !strings.Contains(name[strings.LastIndex(name, "/"):], ".")
}

func (fakeHost) Toolchain(name string) string {
	if pathname.Within(name, "/home/u/.cargo") {
		return "rust"
	}
	return ""
}

func (fakeHost) HoldsCredentials(name string) bool {
	return pathname.Within("/home/u", name) || pathname.Within(name, "/home/u/.ssh") || strings.HasSuffix(name, "credentials.toml")
}

func (fakeHost) RunsCode(name string) bool { return strings.Contains(name, "/autostart/") }

func (fakeHost) List(folder string) []string {
	return map[string][]string{"/project": {"/project/credentials.toml", "/project/main.go"}}[folder]
}

// traced makes a suggestion from a run that was denied "ACCESS:PATH" words.
func traced(t *testing.T, old, granted, words string) Suggestion {
	t.Helper()
	var denied []string
	for word := range strings.FieldsSeq(words) {
		access, name, _ := strings.Cut(word, ":")
		denied = append(denied, fmt.Sprintf(`{"path": "%s", "access": "%s"}`, name, access))
	}
	runs, err := Read(*source(fmt.Sprintf(`{"version": 1, "status": "exited", "network": {}, "files": {"granted": {%s}, "denied": [%s]}}`,
		granted, strings.Join(denied, ","))))
	if err != nil {
		t.Fatal(err)
	}
	in := Input{Runs: runs, Host: fakeHost{}}
	if old != "" {
		in.Policy = source(old)
	}
	s, err := Make(in)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestWhichFilesAreAddedAndLeftOut(t *testing.T) {
	for name, c := range map[string]struct{ policy, granted, denied, added, leftOut string }{
		"a file":                   {denied: "read:/data/a.ini", added: "read:/data/a.ini"},
		"a write needs its folder": {denied: "read:/out/a.txt write:/out/a.txt read:/out", added: "write:/out"},
		"a folder covers":          {denied: "read:/data/a.ini read:/data read:/data2/b.ini", added: "read:/data read:/data2/b.ini"},
		"a toolchain":              {denied: "read:/home/u/.cargo/bin/cargo write:/home/u/.cargo/registry", added: "with:rust"},
		"beside a toolchain":       {granted: `"with": ["rust"]`, denied: "read:/home/u/.cargo/x.toml", added: "with:rust read:/home/u/.cargo/x.toml"},
		"credentials": {denied: "read:/home/u/.ssh/id.key read:/home/u write:/home/u/a.txt read:/home/u/.cargo/credentials.toml",
			added: "with:rust", leftOut: "credentials"},
		"credentials in a folder": {denied: "read:/project read:/project/deep/credentials.toml",
			added: "read:/project hide:/project/credentials.toml hide:/project/deep/credentials.toml", leftOut: "credentials"},
		"what runs later": {denied: "write:/home/u/.config/autostart/a.desktop", leftOut: "would run"},
		"the system":      {denied: "write:/usr/lib/a.so read:/run/docker.sock read:/var read:/dev/sda", leftOut: "system"},
		"hidden":          {policy: "filesystem: {hide: [/p/vault, '**/*.key']}", denied: "read:/p/vault/a read:/q/b.key", leftOut: "hides"},
		"hostile paths":   {denied: `read:a read:/a/../b read:/a\nb read:/a/* read:/a\u001b`, leftOut: "plain path"},
		"masked":          {denied: "read:/a/[masked:KEY]", leftOut: "secret"},
		"read-only":       {granted: `"filesystem": {"read": ["/p"]}`, denied: "write:/p/a.txt", added: "read:/p", leftOut: "read-only"},
		"below read-only": {policy: "filesystem: {read: /p}", denied: "write:/p/out/a.txt", added: "write:/p/out"},
		"what the run had": {policy: `{"filesystem": {"write": "/w"}}`, denied: "read:/w/a.txt",
			granted: `"with": ["go"], "filesystem": {"write": ["/w", "/x"], "overlay": [{"path": "/o", "at": "/work", "optional": true}],` +
				` "hide": ["/**/*.key"], "workdir": "/work"}`,
			added: "write:/x overlay:/o hide:/**/*.key workdir:/work with:go"},
	} {
		t.Run(name, func(t *testing.T) {
			s := traced(t, c.policy, c.granted, c.denied)
			var added []string
			for _, g := range s.AddedFiles {
				added = append(added, g.Field+":"+g.Value)
			}
			if got := strings.Join(added, " "); got != c.added {
				t.Errorf("added %q, want %q", got, c.added)
			}
			if (len(s.LeftOut) == 0) != (c.leftOut == "") {
				t.Errorf("left out %v, want %q", s.LeftOut, c.leftOut)
			}
			for _, left := range s.LeftOut {
				if !strings.Contains(left.Why, c.leftOut) {
					t.Errorf("left out %v, want %q", left, c.leftOut)
				}
			}
		})
	}
}

func TestSuggestedFilesAsText(t *testing.T) {
	s := traced(t, "# mine\nfilesystem:\n  read: /a\n",
		`"filesystem": {"overlay": [{"path": "/o", "at": "/work", "optional": true}], "workdir": "/work"}`,
		"read:/b/c.ini read:/home/u/.cargo/bin/cargo")
	const want = `# mine
filesystem:
  read:
    - /a
    - /b/c.ini # the job tried to read here
  overlay:
    - {path: /o, at: /work, optional: true} # the run had this
  workdir: /work # the run had this
with:
  - rust
`
	if s.Text != want {
		t.Errorf("got:\n%s\nwant:\n%s", s.Text, want)
	}
}
