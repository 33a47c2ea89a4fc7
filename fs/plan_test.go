package fs

import (
	"fmt"
	iofs "io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/policy"
)

// hostWith adds to a small host.
func hostWith(entries ...string) fstest.MapFS {
	return filesWith(append(entries, "usr/bin/sh", "etc/passwd", "bin -> usr/bin", "home/me/", "w/.git/hooks/x", "w/.env")...)
}

// filesWith takes entries that are "file", "folder/" or "link -> target".
func filesWith(entries ...string) fstest.MapFS {
	host := fstest.MapFS{}
	for _, entry := range entries {
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			host[name] = &fstest.MapFile{Mode: iofs.ModeSymlink, Data: []byte(target)}
		} else if name, ok := strings.CutSuffix(entry, "/"); ok {
			host[name] = &fstest.MapFile{Mode: iofs.ModeDir}
		} else {
			host[entry] = &fstest.MapFile{}
		}
	}
	return host
}

// request reads pairs such as "w /srv": write, read, hide, workdir (C), protect, conceal.
func request(pairs ...string) Request {
	req := Request{User: "me", Home: "/home/me", Dir: "/w"}
	for _, pair := range pairs {
		kind, name, _ := strings.Cut(pair, " ")
		named := policy.Path{Name: name, At: policy.Place{Path: pair}}
		named.Name, named.Target, _ = strings.Cut(name, " at ")
		kind, named.Optional = strings.CutSuffix(kind, "?")
		switch files := &req.Filesystem; kind {
		case "w":
			files.Write = append(files.Write, named)
		case "r":
			files.Read = append(files.Read, named)
		case "o":
			files.Overlay = append(files.Overlay, named)
		case "default-r":
			req.Defaults.Read = append(req.Defaults.Read, named)
		case "default-o":
			req.Defaults.Overlay = append(req.Defaults.Overlay, named)
		case "hide":
			files.Hide = append(files.Hide, named)
		case "C":
			files.Workdir = named
		case "protect":
			req.Protect = append(req.Protect, name)
		case "conceal":
			req.Conceal = append(req.Conceal, name)
		case "program":
			req.Program = name
		case "home":
			req.Home = name
		}
	}
	return req
}

func describe(steps []Step) (lines []string) {
	for _, step := range steps {
		line := fmt.Sprint(step.Kind, " ", step.Path)
		if step.Kind == Link {
			line += " -> " + step.Source
		}
		if step.Writable {
			line += " rw"
		}
		if step.Create {
			line += " create"
		}
		lines = append(lines, line)
	}
	return lines
}

func TestDefaultLayout(t *testing.T) {
	layout, problems := Plan(hostWith(), request())
	if problems != nil {
		t.Fatal(problems)
	}
	want := []string{
		"link /bin -> usr/bin", "scratch /dev/shm rw", "system /etc", "home /home/me rw", "scratch /run rw",
		"scratch /tmp rw", "system /usr", "link /var/run -> /run", "scratch /var/tmp rw",
	}
	if diff := cmp.Diff(want, describe(layout.Steps)); diff != "" {
		t.Error(diff)
	}
	for name, want := range map[string]bool{"/bin/sh": true, "/usr": true, "/w": false, "/home/me": false, "/usr/none": false} {
		if layout.Shows(name) != want {
			t.Errorf("Shows(%s) is not %v", name, want)
		}
	}
}

func TestStepsBeyondTheDefault(t *testing.T) {
	for name, c := range map[string]struct{ host, request, want []string }{
		"parents of a restriction are pinned": {
			nil, []string{"w /w", "r /w/.git/hooks", "hide /w/.env"},
			[]string{"named /w rw", "hidden /w/.env", "pinned /w/.git rw", "named /w/.git/hooks"},
		},
		"an overlay's parents are pinned": {
			nil, []string{"w /w", "o /w/.git/hooks"}, []string{"named /w rw", "pinned /w/.git rw", "overlay /w/.git/hooks rw"},
		},
		"restrictions follow a moved path": {
			[]string{"w/p.yaml", "w/store"}, []string{"w /w at /work", "r /w/.git/hooks", "hide /w/.env", "protect /w/p.yaml", "conceal /w/store"},
			[]string{
				"named /w/.git/hooks", "named /work rw", "hidden /work/.env", "pinned /work/.git rw", "pinned /work/.git/hooks",
				"pinned /work/p.yaml", "hidden /work/store",
			},
		},
		"a hidden path is not shown elsewhere": {nil, []string{"r /w at /work", "hide /w"}, nil},
		"a moved path inside another": {
			[]string{"c/"}, []string{"w /c at /work/.git", "r /w at /work"}, []string{"named /work", "named /work/.git rw"},
		},
		"optional paths": {nil, []string{"w? /none", "r? /w/.env/x", "o? /none at /x", "r? /w"}, []string{"named /w"}},
		"patterns": {
			[]string{"w/a.key", "w/x/y/b.key", "w/x/c.txt", "w/[id]", "usr/lib.key", "o/d.key", "w/l.key -> x/c.txt"},
			[]string{"r /w", "r /o at /p", "hide /**/*.key", "hide /w/[id]"},
			[]string{"named /p", "hidden /p/d.key", "named /w", "hidden /w/[id]", "hidden /w/a.key", "hidden /w/x/c.txt", "hidden /w/x/y/b.key"},
		},
		"a read pattern only narrows": {
			[]string{"w/a.lock", "w/x/b.lock", "w/h/c.lock", "w/l.lock -> /secret", "secret", "link -> w"},
			[]string{"w /w", "hide /w/h", "r /link/*.lock", "r /w/h/*"},
			[]string{"named /w rw", "pinned /w/a.lock", "hidden /w/h", "pinned /w/l.lock"},
		},
		"defaults give way to the policy": {
			[]string{"c/", "t/"}, []string{"w /w", "default-o /w/.git", "default-o /c", "default-r /t", "default-r /usr/bin"},
			[]string{"overlay /c rw", "named /t", "named /w rw"},
		},
		"the narrower of two wins": {nil, []string{"r /w", "w /w"}, []string{"named /w"}},
		"visible inside hidden": {
			nil, []string{"r /w", "hide /w/.git", "r /w/.git/hooks"}, []string{"named /w", "hidden /w/.git", "named /w/.git/hooks"},
		},
		"hides that do nothing":   {nil, []string{"hide /w/.env", "hide /nowhere", "hide /tmp", "hide ~"}, nil},
		"missing folder and home": {nil, []string{"w ~/.cache/go"}, []string{"named /home/me/.cache/go rw create"}},
		"links are recreated": {
			[]string{"a -> b/c", "b -> /w/..", "c/f"}, []string{"r /a/f"}, []string{"link /a -> b/c", "link /b -> /w/..", "named /c/f"},
		},
		"link to a named path": {
			[]string{"w/out -> /data/out", "data/out/"}, []string{"w /w", "w /data", "w /w/out"},
			[]string{"named /data rw", "named /data/out rw", "named /w rw"},
		},
		"link to a hidden file is pinned": {
			[]string{"w/key -> .env"}, []string{"w /w", "hide /w/key"}, []string{"named /w rw", "hidden /w/.env", "pinned /w/key"},
		},
		"dots are followed as the kernel does": {
			[]string{"hooks -> w/.git/hooks"}, []string{"r /w", "hide /hooks/../../.env"}, []string{"named /w", "hidden /w/.env"},
		},
		"policies": {
			[]string{"w/ci/p.yaml", "etc/c.yaml"}, []string{"w /w", "protect /w/ci/p.yaml", "protect /etc/c.yaml"},
			[]string{"hidden /etc/c.yaml", "named /w rw", "pinned /w/ci rw", "pinned /w/ci/p.yaml"},
		},
		"policy named as writable":   {nil, []string{"w /w/.env", "protect /w/.env"}, []string{"named /w/.env"}},
		"program in a system folder": {nil, []string{"program /usr/bin/sh"}, nil},
		"program in the workspace": {
			[]string{"w/postern"}, []string{"w /w", "program /w/postern"}, []string{"named /w rw", "pinned /w/postern"},
		},
		"runtime folder": {[]string{"run/postern/"}, []string{"r /run", "conceal /run/postern"}, []string{"named /run", "hidden /run/postern"}},
		"no usable home": {nil, []string{"home /bin"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			host := hostWith(c.host...)
			usual, _ := Plan(host, request())
			layout, problems := Plan(host, request(c.request...))
			if problems != nil {
				t.Fatal(problems)
			}
			var added []Step
			for _, step := range layout.Steps {
				if usual.tree[step.Path] != step {
					added = append(added, step)
				}
			}
			if diff := cmp.Diff(c.want, describe(added)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	host := hostWith("w/up -> /etc", "w/env -> .env", "w/data -> /data", "data/", "loop -> loop", "run/postern/runs/", "sys/fs/")
	for _, c := range []struct {
		request []string // the last one is at fault
		want    string
	}{
		{[]string{"r /absent"}, "does not exist"},
		{[]string{"r /loop"}, "too many levels"},
		{[]string{"w /"}, "root folder of its own"},
		{[]string{"r /proc"}, "does not exist"},
		{[]string{"w /proc/sys"}, "fresh one"},
		{[]string{"w /sys/fs"}, "cannot be writable"},
		{[]string{"w /w", "r /w/up/passwd"}, "through the link /w/up"},
		{[]string{"w /w", "hide /w/up"}, "through the link /w/up"},
		{[]string{"w /w", "hide /w/.env", "r /w/env"}, "through the link /w/env"},
		{[]string{"w /w", "r /data", "w /w/data"}, "through the link /w/data"},
		{[]string{"conceal /run/postern", "w /run/postern/runs"}, "belongs to postern"},
		{[]string{"conceal /run/postern", "r /run/postern/runs at /x"}, "belongs to postern"},
		{[]string{"w /w", "r /w/data at /x"}, "through the link /w/data"},
		{[]string{"w /w/a:/workspace"}, "does not exist"},
		{[]string{"o /w/.env"}, "not a folder"},
		{[]string{"o /absent"}, "does not exist"},
		{[]string{"r /data/*.csv"}, "inside no named path"},
		{[]string{"r /data at /proc/x"}, "fresh one"},
		{[]string{"r /data at /bin/x"}, "behind a link"},
		{[]string{"r /data at /etc/new"}, "no folder /etc/new"},
		{[]string{"r /data at /etc/passwd"}, "no folder /etc/passwd"},
		{[]string{"w /w", "r /data at /w/up"}, "no folder /w/up"},
		{[]string{"w /w at /x", "r /data at /x"}, "both /w and /data"},
		{[]string{"C /data"}, "not visible"},
		{[]string{"C /absent"}, "does not exist"},
	} {
		_, problems := Plan(host, request(c.request...))
		if len(problems) != 1 || !strings.Contains(problems[0].Message, c.want) || problems[0].Path != c.request[len(c.request)-1] {
			t.Errorf("%q: want one problem with %q, got %#v", c.request, c.want, problems)
		}
	}
}

func TestWorkdir(t *testing.T) {
	for want, requests := range map[string][][]string{
		"/home/me": {{}, {"r /w/.git"}, {"r /w", "C ~"}},
		"/w":       {{"r /w"}, {"r /w/.git", "C /w"}},
		"/w/new":   {{"w /w/new", "C /w/new"}},
		"/x":       {{"r /w at /x"}, {"r /w at /x", "C /w"}},
		"/x/.git":  {{"r /w at /x", "C /x/.git"}},
		"/tmp":     {{"C /tmp"}},
	} {
		for _, pairs := range requests {
			if layout, problems := Plan(hostWith(), request(pairs...)); problems != nil || layout.Workdir != want {
				t.Errorf("%q: want %s, got %+v, %v", pairs, want, layout, problems)
			}
		}
	}
}

func TestOutputRefusesOnlyPlantedLinks(t *testing.T) {
	host := hostWith("w/result.json -> /etc/passwd", "ws -> w")
	for _, req := range []*Request{new(request("w /w")), nil} {
		if name, _, err := Output(host, req, "/w/result.json"); err == nil {
			t.Errorf("would write %s", name)
		}
		if name, exposed, err := Output(host, req, "/ws/new.json"); err != nil || name != "/w/new.json" || !exposed {
			t.Errorf("got %q, %v, %v", name, exposed, err)
		}
	}
	if name, exposed, err := Output(host, new(request()), "/w/result.json"); err != nil || name != "/etc/passwd" || exposed {
		t.Errorf("with nothing writable, got %q, %v, %v", name, exposed, err)
	}
}
