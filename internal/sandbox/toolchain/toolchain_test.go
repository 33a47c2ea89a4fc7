package toolchain

import (
	iofs "io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const home = "/home/u"

// machine builds a host from "PATH", "PATH -> TARGET" and "PATH: TEXT". A leading ~ is home.
func machine(entries ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, entry := range append(entries, "/usr/bin/python3", "/usr/bin/git", "~/.ssh/id_rsa", "~/project/file") {
		entry = strings.ReplaceAll(entry, "~", home)[1:]
		if name, target, isLink := strings.Cut(entry, " -> "); isLink {
			files[name] = &fstest.MapFile{Mode: iofs.ModeSymlink, Data: []byte(target)}
			continue
		}
		name, text, _ := strings.Cut(entry, ": ")
		files[name] = &fstest.MapFile{Mode: 0o755, Data: []byte(text)}
	}
	return files
}

func find(t *testing.T, files fstest.MapFS, name, searchPath string) Needs {
	t.Helper()
	environ := []string{"PATH=" + strings.ReplaceAll(searchPath, "~", home)}
	needs, problems := Find(files, Caller{Home: home, Dir: home + "/project", Environ: environ, Sudo: true}, []string{name})
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return needs
}

// shown returns the outermost of the paths that become visible.
func shown(needs Needs) string {
	var all, outermost []string
	for _, place := range needs.Read {
		all = append(all, place.Real)
	}
	for _, cache := range needs.Caches {
		all = append(all, cache.Real)
	}
	for _, name := range slices.Sorted(slices.Values(all)) {
		if name != "" && !inSystem(name) && !within(name, outermost...) {
			outermost = append(outermost, name)
		}
	}
	return strings.ReplaceAll(strings.Join(outermost, " "), home, "~")
}

func TestWhatIsShown(t *testing.T) {
	node := func(prefix string) []string { return []string{prefix + "/bin/node", prefix + "/include/node/node.h"} }
	python := []string{"~/py/bin/python3", "~/py/lib/python3.12/os.py"}
	nvm := slices.Concat(node("~/.nvm/versions/node/v20.9.0"), node("~/.nvm/versions/node/v20.10.0"), node("~/.nvm/versions/node/v22.0.0"))
	for _, c := range []struct {
		what, name, path, want string
		files                  []string
		unrecognised           bool
	}{
		{what: "PATH decides", name: "node", path: "~/.nvm/versions/node/v20.9.0/bin", files: nvm, want: "~/.nvm/versions/node/v20.9.0"},
		{what: "nvm's default", name: "node", path: "/usr/bin", files: append(nvm, "~/.nvm/alias/default: 20\n"),
			want: "~/.nvm/versions/node/v20.10.0"},
		{what: "a link to a tarball", name: "node", path: "~/bin", files: append(node("~/n"), "~/bin/node -> ../n/bin/node"), want: "~/n"},
		{what: "home is no prefix", name: "node", path: "~/bin", files: node("~"), unrecognised: true},
		{what: "nor is .local", name: "node", path: "~/.local/bin", files: node("~/.local"), unrecognised: true},
		{what: "nor is the working folder", name: "node", path: "~/project/bin", files: node("~/project"), unrecognised: true},
		{what: "another toolchain", name: "node", path: "~/project/bin", unrecognised: true,
			files: append(python, "~/project/bin/node -> ~/py/bin/python3")},
		{what: "a venv and its base", name: "python", path: "~/v/bin", want: "~/py ~/v",
			files: append(python, "~/v/pyvenv.cfg", "~/v/bin/python3 -> ~/py/bin/python3")},
		{what: "a venv of copies", name: "python", path: "~/v/bin", want: "~/py ~/v",
			files: append(python, "~/v/pyvenv.cfg: home = ~/py/bin", "~/v/bin/python3")},
		{what: "a false pyvenv.cfg", name: "python", path: "~/v/bin", want: "~/v",
			files: []string{"~/v/pyvenv.cfg: home = ~/private/bin", "~/v/bin/python3", "~/private/bin/python3"}},
		{what: "a venv that is a link", name: "python", path: "~/project/v/bin", unrecognised: true,
			files: []string{"~/project/v -> .", "~/project/pyvenv.cfg", "~/project/bin/python3"}},
		{what: "a planted link to another project", name: "python", path: "~/project/v/bin", unrecognised: true,
			files: []string{"~/project/v -> ../other", "~/other/pyvenv.cfg", "~/other/bin/python3 -> /usr/bin/python3"}},
		{what: "a venv on another disk", name: "python", path: "~/v/bin", want: "/d/v",
			files: []string{"~/v -> /d/v", "/d/v/pyvenv.cfg", "/d/v/bin/python3 -> /usr/bin/python3"}},
		{what: "a cache behind a planted link", name: "python", path: "/usr/bin", files: []string{"~/.cache/pip -> ~/mail", "~/mail/a"}},
		{what: "a cache on another disk", name: "python", path: "/usr/bin", want: "/d/c/pip",
			files: []string{"~/.cache -> /d/c", "/d/c/pip/a"}},
		{what: "home before the system", name: "go", path: "/usr/bin", want: "~/sdk/go1",
			files: []string{"/usr/local/go/bin/go", "~/sdk/go1/bin/go", "~/sdk/go1/pkg/tool/a"}},
		{what: "rustup", name: "rust", path: "/usr/bin", want: "~/.cargo/bin ~/.cargo/registry ~/.rustup", files: []string{
			"~/.cargo/bin/rustup", "~/.cargo/bin/cargo -> rustup", "~/.cargo/registry/a", "~/.cargo/credentials.toml",
			"~/.rustup/settings.toml", "~/.rustup/toolchains/planted -> ~/project",
		}},
	} {
		t.Run(c.what, func(t *testing.T) {
			needs := find(t, machine(c.files...), c.name, c.path)
			if got := shown(needs); got != c.want || len(needs.Unrecognised) > 0 != c.unrecognised {
				t.Errorf("want %q, got %q and the unrecognised %v", c.want, got, needs.Unrecognised)
			}
		})
	}
}

func TestSettingsLoseTheirCredentials(t *testing.T) {
	for _, c := range []struct{ name, file, want string }{
		{"git", "~/.gitconfig: [User] name = \"A; B\" # SECRET\n[credential]\nhelper = SECRET", "[User]\nname=\"A; B\"\n"},
		{"node", "~/.npmrc: @a:registry = https://SECRET@x/@a/\n//x/:_authToken=SECRET\n_auth=SECRET", "@a:registry=https://x/@a/\n"},
		{"python", "~/.pip/pip.conf: [global]\nindex-url: https://a:SEC/R@ET@x/s?t=SECRET\n" +
			"extra-index-url =\n  https://SECRET@y\n  https://z",
			"[global]\nindex-url=https://x/s\nextra-index-url=https://y https://z\n"},
		{"rust", "~/.cargo/config: [registries]\na = { index = \"sparse+https://x/\", token = \"SECRET\" }",
			"[registries]\na.index=\"sparse+https://x/\"\n"},
		{"go", "~/.config/go/env: GOPROXY=https://a:SECRET@x,https://SECRET@y|direct\nGOAUTH=SECRET", "https://x,https://y|direct"},
		{"go", "~/.config/go/env: GOPROXY=a:SECRET@x/go,https://y|SECRET@z:8080,off", "x/go,https://y|z:8080,off"},
		{"java", "~/.m2/settings.xml: <settings><servers><server><password>SECRET</password></server></servers>" +
			"<mirrors><mirror><url>https://a:SECRET@x</url></mirror></mirrors></settings>", "<url>https://x</url>"},
	} {
		name, text, _ := strings.Cut(c.file, ": ")
		for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			files := machine(name+": "+text, "/usr/bin/node", "/usr/bin/cargo", "/usr/bin/go", "/usr/bin/java")
			needs := find(t, files, c.name, "/usr/bin")
			got := strings.Join(slices.AppendSeq(slices.Collect(maps.Values(needs.Files)), maps.Values(needs.Env)), "")
			if !strings.Contains(got, c.want) || strings.Contains(got, "SEC") {
				t.Errorf("%q: want %q, got %q", text, c.want, got)
			}
		}
	}
}

func TestCondasCredentialsAreCovered(t *testing.T) {
	names := strings.Fields(`.condarc condarc .mambarc condarc.d/a.yml pkgs/urls pkgs/urls.txt
		conda-meta/state envs/e/conda-meta/state`)
	entries := []string{"~/conda/bin/python"}
	for _, name := range names {
		entries = append(entries, "~/conda/"+name+": SECRET")
	}
	covers := find(t, machine(entries...), "python", "~/conda/bin").Covers
	for _, name := range names {
		if text, covered := covers[home+"/conda/"+name]; !covered || strings.Contains(text, "SECRET") {
			t.Errorf("%s is shown", name)
		}
	}
}

func TestAWorktreeMustBeKnownToItsRepository(t *testing.T) {
	const own = "~/main/.git/worktrees/w"
	files := machine("~/main/.git/HEAD", "~/main/.git/objects/a", "~/main/.git/refs -> ~/.ssh", own+"/commondir: ../..\n",
		own+"/gitdir: ~/w/.git\n", "~/w/.git: gitdir: "+own+"\n", "~/w/deep/a", "~/project/.git: gitdir: "+own+"\n")
	w, _ := FindWorktree(files, home+"/w/deep")
	if want := []string{home + own[1:], home + "/main/.git/objects"}; !slices.Equal(w.Write, want) {
		t.Errorf("want %q writable, got %q", want, w.Write)
	}
	if w, found := FindWorktree(files, home+"/project"); found {
		t.Errorf("a false .git leads to %s", w.Repository)
	}
}

func TestOwner(t *testing.T) {
	files := machine("~/n/bin/node", "~/n/lib/node_modules/npm/bin/cli", "~/n/bin/npm -> ../lib/node_modules/npm/bin/cli",
		"~/zig/bin/zig", "~/.local/bin/tool", "~/tool")
	for file, want := range map[string]string{
		"/n/bin/npm": "node /n", "/zig/bin/zig": " /zig", "/.local/bin/tool": " /.local/bin", "/tool": " /tool",
	} {
		if name, prefix := Owner(files, home, home+file); name+" "+strings.TrimPrefix(prefix, home) != want {
			t.Errorf("%s: want %q, got %q and %q", file, want, name, prefix)
		}
	}
}

func TestHoldsCredentials(t *testing.T) {
	for name, want := range map[string]bool{
		"/": true, home: true, home + "/.cargo": true, home + "/.ssh/config": true, "/srv/app/.env.local": true, "/root/.aws/config": true,
		home + "/.cargo/registry": false, home + "/project": false, home + "/project/.env/bin": false,
	} {
		if HoldsCredentials(home, name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

func TestIndexFiles(t *testing.T) {
	files := machine("~/.npmrc: fund=false", "~/.pip/pip.conf: [global]\nindex-url=https://x", "~/.config/go/env: GOPROXY=https://x",
		"~/.cargo/config.toml: [source.crates-io]\nreplace-with='x'",
		"~/.m2/settings.xml: <settings><mirrors><mirror/></mirrors></settings>")
	for preset, want := range map[string]int{"npm": 0, "pypi": 1, "go": 1, "crates": 1, "maven": 1, "apt": 0} {
		if got := IndexFiles(files, Caller{Home: home}, preset); len(got) != want {
			t.Errorf("%s: want %d files, got %q", preset, want, got)
		}
	}
}
