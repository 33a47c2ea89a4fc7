package rootfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern/postern/fs"
)

func TestBeyondAddsOnlyWhatCanComeLast(t *testing.T) {
	spec := func(change func(*Spec)) Spec {
		s := Spec{Size: 1 << 20, Files: map[string][]byte{"/etc/ssh/a.conf": []byte("a")}, Steps: []fs.Step{
			{Kind: fs.System, Path: "/etc"}, {Kind: fs.Hidden, Path: "/etc/private"}, {Kind: fs.Home, Path: "/home/u"},
		}}
		change(&s)
		return s
	}
	step := func(kind fs.Kind, path string) func(*Spec) {
		return func(s *Spec) { s.Steps = append(s.Steps, fs.Step{Kind: kind, Path: path}) }
	}
	base := spec(func(*Spec) {})
	for name, c := range map[string]struct {
		change func(*Spec)
		fits   bool
	}{
		"a named path":               {step(fs.Named, "/home/u/work"), true},
		"a name with a same prefix":  {step(fs.Named, "/ho"), true},
		"a hidden system file":       {step(fs.Hidden, "/etc/key"), true},
		"shared memory":              {step(fs.Named, "/dev/shm/x"), true},
		"another cover":              {func(s *Spec) { s.Files["/etc/passwd"] = nil }, true},
		"a path above the base's":    {step(fs.Named, "/home"), false},
		"a path above a cover":       {step(fs.Hidden, "/etc/ssh"), false},
		"a path in a sealed folder":  {step(fs.Named, "/etc/private/x"), false},
		"a device":                   {step(fs.Named, "/dev/kvm"), false},
		"an overlay":                 {step(fs.Overlay, "/work"), false},
		"another home":               {step(fs.Home, "/state"), false},
		"less than the base":         {func(s *Spec) { s.Steps = s.Steps[1:] }, false},
		"a cover with other content": {func(s *Spec) { s.Files["/etc/ssh/a.conf"] = []byte("b") }, false},
		"no cover":                   {func(s *Spec) { s.Files = nil }, false},
		"another size":               {func(s *Spec) { s.Size++ }, false},
		"nested namespaces":          {func(s *Spec) { s.NestedNamespaces = true }, false},
		"another root":               {func(s *Spec) { s.Lower = "/image" }, false},
	} {
		wanted := spec(c.change)
		rest, fits := wanted.Beyond(base)
		if fits != c.fits || fits && (!slices.Equal(rest.Steps, wanted.Steps[3:]) || len(rest.Files) != len(wanted.Files)-1) {
			t.Errorf("%s: fits is %v, with %+v", name, fits, rest)
		}
	}
	if rest, fits := base.Beyond(base); !fits || !rest.IsEmpty() {
		t.Errorf("the base itself: fits is %v, with %+v", fits, rest)
	}
}

func TestWatchNoticesAReplacedFileOrFolder(t *testing.T) {
	for name, c := range map[string]struct {
		change  func() error
		changed bool
	}{
		"a new file in a folder": {func() error { return os.WriteFile("system/new", nil, 0o600) }, false},
		"a covered file":         {func() error { return os.Rename("other", "covered") }, true},
		"a file that was absent": {func() error { return os.Rename("other", "absent") }, true},
		"a folder":               {func() error { return os.Rename("system", "old") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Chdir(dir)
			if err := errors.Join(os.Mkdir("system", 0o700), os.WriteFile("covered", nil, 0o600), os.WriteFile("other", nil, 0o600)); err != nil {
				t.Fatal(err)
			}
			watch, err := WatchHost()
			if err != nil {
				t.Fatal(err)
			}
			defer watch.Close()
			watch.Add(Spec{
				Steps: []fs.Step{{Kind: fs.System, Path: filepath.Join(dir, "system")}},
				Files: map[string][]byte{filepath.Join(dir, "covered"): nil, filepath.Join(dir, "absent"): nil},
			})
			if err := c.change(); err != nil || watch.filesChanged() != c.changed {
				t.Errorf("want changed to be %v (%v)", c.changed, err)
			}
		})
	}
}
