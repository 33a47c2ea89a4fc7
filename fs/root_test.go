package fs

import (
	iofs "io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/postern/postern/policy"
)

func rootWith(entries ...string) *Root {
	return &Root{Files: linkFree{filesWith(entries...)}, Dir: "/cache/image"}
}

// linkFree fails where the real root does: for a name that passes through a link.
type linkFree struct{ fstest.MapFS }

func (l linkFree) Lstat(name string) (iofs.FileInfo, error) {
	for at, file := range l.MapFS {
		if file.Mode&iofs.ModeSymlink != 0 && strings.HasPrefix(name, at+"/") {
			return nil, iofs.ErrInvalid
		}
	}
	return l.MapFS.Lstat(name)
}

func planRoot(host, root, pairs []string) (*Layout, []policy.Problem) {
	req := request(pairs...)
	req.Root = rootWith(root...)
	return Plan(hostWith(host...), req)
}

// mountsOf describes the steps that are mounts, less the one that every layout has.
func mountsOf(layout *Layout) []string {
	return describe(slices.DeleteFunc(slices.Clone(layout.Steps), func(step Step) bool {
		return step.InRoot || step.Kind == Link || step.Path == "/dev/shm"
	}))
}

func TestMountsInARoot(t *testing.T) {
	for name, c := range map[string]struct{ host, root, request, want, pins []string }{
		"no system folder": {host: []string{"var/lib/dpkg/", "opt/"}},
		"a target behind a link": {
			nil, []string{"lib -> usr/lib", "usr/lib/"}, []string{"r /w at /lib/w"}, []string{"named /usr/lib/w"}, []string{"/usr", "/usr/lib"},
		},
		"a link cannot leave the root": {nil, []string{"work -> ../../srv"}, []string{"w /w at /work"}, []string{"named /srv rw"}, nil},
		"restrictions follow a link": {
			nil, []string{"w -> /app"}, []string{"w /w", "r /w/.git/hooks", "hide /w/.env"},
			[]string{"named /app rw", "hidden /app/.env", "pinned /app/.git rw", "named /app/.git/hooks"}, nil,
		},
		"a pattern and a protected file follow a link": {
			[]string{"w/a.key", "w/p.yaml"}, []string{"w -> app"}, []string{"w /w", "hide /**/*.key", "protect /w/p.yaml"},
			[]string{"named /app rw", "hidden /app/a.key", "pinned /app/p.yaml"}, nil,
		},
		"a path is hidden by any name inside": {
			nil, []string{"code -> work"}, []string{"r /w at /work", "hide /code/.env"}, []string{"named /work", "hidden /work/.env"}, nil,
		},
		"a link under a mount does not count": {
			nil, []string{"work/.git -> /etc"}, []string{"r /w at /work", "w /home/me at /work/.git"},
			[]string{"named /work", "named /work/.git rw"}, nil,
		},
		"a host's link is not recreated": {nil, []string{"bin/"}, []string{"r /bin/sh"}, []string{"named /bin/sh"}, []string{"/bin"}},
		"a link in a named folder leads to its target": {
			[]string{"w/data -> /mnt/data", "mnt/data/"}, nil, []string{"r /w", "r /w/data"}, []string{"named /mnt/data", "named /w"}, []string{"/mnt"},
		},
		"the root's file is hidden": {
			nil, []string{"lib -> usr/lib", "usr/lib/key"}, []string{"hide /lib/key", "hide /etc/passwd"},
			[]string{"hidden /usr/lib/key"}, []string{"/usr", "/usr/lib"},
		},
		"a hidden home is empty": {
			nil, []string{"home/me/key"}, []string{"hide ~", "hide ~/key"}, []string{"home /home/me rw"}, []string{"/home"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			layout, problems := planRoot(c.host, c.root, c.request)
			if problems != nil {
				t.Fatal(problems)
			}
			if diff := cmp.Diff(c.want, mountsOf(layout)) + cmp.Diff(c.pins, layout.Pins); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRefusalsInARoot(t *testing.T) {
	for want, c := range map[string]struct{ root, request []string }{
		"the sandbox has a fresh one":      {[]string{"work -> /proc/1"}, []string{"r /w at /work"}},
		"a root folder of its own":         {[]string{"w -> .."}, []string{"w /w"}},
		"too many levels":                  {[]string{"work -> work"}, []string{"r /w at /work"}},
		"where the root has a file":        {[]string{"work"}, []string{"r /w at /work"}},
		"both /w and /home/me":             {[]string{"a -> b"}, []string{"r /w at /a", "r /home/me at /b"}},
		"the host has no folder /w/new":    {[]string{"a -> /w/new"}, []string{"w /w", "r /home/me at /a"}},
		"a link that a mount covers":       {[]string{"work -> x/l", "x/l -> /x"}, []string{"w /w at /work"}},
		"the working folder /usr does not": {nil, []string{"C /usr"}},
	} {
		if _, problems := planRoot(nil, c.root, c.request); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("got %v, want %q", problems, want)
		}
	}
}

func TestRootfsOnTheHost(t *testing.T) {
	plan := func(name string, pairs ...string) (*Layout, []policy.Problem) {
		req := request(pairs...)
		req.Root = rootWith("var/store", "key")
		req.Root.Dir, req.Root.Named.Name = "/srv/root", name
		return Plan(hostWith("srv/root/var/store", "srv/root/key", "w/root -> /srv/root"), req)
	}
	layout, problems := plan("/w/root", "conceal /srv/root/var/store", "hide /srv/root/key")
	if problems != nil {
		t.Fatal(problems)
	}
	if diff := cmp.Diff([]string{"hidden /key", "hidden /var/store"}, mountsOf(layout)); diff != "" {
		t.Error(diff)
	}
	for pair, want := range map[string]string{"w /w": "an earlier command could have made", "conceal /srv": "belongs to postern"} {
		if _, problems := plan("/w/root", pair); len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%s: got %v, want %q", pair, problems, want)
		}
	}
}

func TestWorkdirInARoot(t *testing.T) {
	for _, c := range []struct {
		image   string
		request []string
		want    string
	}{
		{"", nil, "/home/me"},
		{"", []string{"r /w"}, "/w"},
		{"", []string{"r /w at /work"}, "/work"},
		{"new", []string{"r /w"}, "/new"},
		{"/new", []string{"C /app"}, "/app"},
		{"/new", []string{"r /w at /work", "C /w"}, "/work"},
		{"/new", []string{"r /w at /work", "C /work/.git"}, "/work/.git"},
	} {
		req := request(c.request...)
		req.Root = rootWith("app/")
		req.Root.Workdir = c.image
		layout, problems := Plan(hostWith(), req)
		if problems != nil {
			t.Fatal(c, problems)
		}
		if _, exists := layout.Resolve(layout.Workdir); layout.Workdir != c.want || !exists {
			t.Errorf("%v: got %s, which exists: %v", c, layout.Workdir, exists)
		}
	}
}

func TestTheCallersStepsFollowARootsLinks(t *testing.T) {
	req := request()
	req.Root, req.Extra = rootWith("state -> /etc/x"), []Step{{Kind: Home, Path: "/state", Writable: true}}
	layout, problems := Plan(hostWith(), req)
	if problems != nil || layout.Extra[0].Path != "/etc/x" || !slices.Equal(layout.Pins, []string{"/etc"}) {
		t.Errorf("got %+v, %v", layout, problems)
	}
}
