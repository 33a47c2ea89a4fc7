package changes

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern/postern/internal/text/pathname"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// snapshot describes all that is in a folder.
func snapshot(t *testing.T, dir string) string {
	var text strings.Builder
	must(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		fmt.Fprintln(&text, name, info.Mode())
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice) != 0 {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
		if info.IsDir() {
			return os.Chmod(name, info.Mode()|0o700)
		} else if info.Mode().IsRegular() {
			data, _ := os.ReadFile(name)
			text.Write(data)
		}
		return nil
	}))
	return text.String()
}

// scene is an overlay's folder with a link that leads out of it, and a kept folder for it.
type scene struct{ top, overlay, outside, kept string }

// newScene replaces $W in its arguments with the overlay's path, $OLD with the entry
// for its file "old", $DIR with that for its folder "dir", and $NEW with that for a kept file.
func newScene(t *testing.T, entries, journal string) scene {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	s := scene{top, top + "/a/b/w", top + "/a/b/outside", top + "/kept"}
	for _, dir := range []string{s.overlay + "/dir", s.outside, s.kept} {
		must(t, os.MkdirAll(dir, 0o755))
	}
	must(t, os.Symlink("../outside", s.overlay+"/link"))
	for _, name := range []string{s.overlay + "/old", s.outside + "/old", s.kept + "/" + contentFile} {
		must(t, os.WriteFile(name, []byte("text\n"), 0o644))
	}
	stat := func(name string) *Old {
		old, err := host.stat(s.overlay + name)
		must(t, err)
		return old
	}
	describe := func(o *Old) string {
		return fmt.Sprintf(`"old":{"kind":%q,"mode":%d,"inode":%d,"size":%d,"mtime":%d,"ctime":%d}`,
			o.Kind, o.Mode, o.Inode, o.Size, o.Mtime, o.Ctime)
	}
	expand := strings.NewReplacer("$W", s.overlay, "$OLD", describe(stat("/old")), "$DIR", describe(stat("/dir")),
		"$NEW", fmt.Sprintf(`"new":{"kind":"file","size":5,"sha256":"%x","mode":420}`, sha256.Sum256([]byte("text\n")))).Replace
	index := fmt.Sprintf(`{"version":1,"changes":[%s],"overlays":[{"path":"$W","inode":%d}]}`, entries, stat("").Inode)
	must(t, os.WriteFile(s.kept+"/"+indexFile, []byte(expand(index)), 0o600))
	if journal != "" {
		must(t, os.WriteFile(s.kept+"/"+journalFile, []byte(expand(journal)), 0o600))
	}
	return s
}

// apply checks what holds for any kept folder, and returns apply's error.
func (s scene) apply(t *testing.T) error {
	kept, err := Open(s.kept, os.Geteuid(), true)
	if err != nil {
		return err
	}
	defer kept.Close()
	if len(kept.Overlays) != 1 || string(kept.Overlays[0].Path) != s.overlay {
		return nil // the input names another folder, which a test must not write in
	}
	for _, c := range kept.Changes {
		if !pathname.Within(filepath.Clean(c.path()), s.overlay) {
			t.Fatalf("%s was accepted", c.Path)
		}
	}
	outside, before, interrupted := snapshot(t, s.outside), snapshot(t, s.overlay), kept.journal.Phase != idle
	_, _ = kept.Review()
	_, _, err = kept.Apply(true)
	if after := snapshot(t, s.overlay); err != nil && !interrupted && after != before {
		t.Errorf("apply failed with %v, and left\n%s", err, after)
	}
	if siblings, _ := os.ReadDir(filepath.Dir(s.overlay)); snapshot(t, s.outside) != outside || len(siblings) != 2 {
		t.Error("apply wrote outside the overlay")
	}
	return err
}

const validEntries = `{"path":"$W/old",$OLD,$NEW},{"path":"$W/dir",$DIR},{"path":"$W/d","new":{"kind":"folder","mode":365}},
	{"path":"$W/d/\\xff",$NEW},{"path":"$W/l","new":{"kind":"link","target":"../outside"}}`

func hostileFolders() map[string][2]string {
	return map[string][2]string{
		"dot-dot":            {`{"path":"$W/../outside/x",$NEW}`},
		"the host's link":    {`{"path":"$W/link/x",$NEW}`},
		"its own link":       {`{"path":"$W/l","new":{"kind":"link","target":"../outside"}},{"path":"$W/l/x",$NEW}`},
		"below its own link": {`{"path":"$W/l","new":{"kind":"link","target":".."}},{"path":"$W/l/outside/x",$NEW}`},
		"the overlay itself": {`{"path":"$W",$DIR}`},
		"setuid":             {`{"path":"$W/p","new":{"kind":"fifo","mode":2541}}`},
		"a device":           {`{"path":"$W/p","new":{"kind":"other"}}`},
		"twice":              {`{"path":"$W/x",$NEW},{"path":"$W/x",$NEW}`},
		"other content":      {`{"path":"$W/a",$NEW},{"path":"$W/x","new":{"kind":"file","size":4,"sha256":"00"}}`},
		"past the content":   {`{"path":"$W/x","new":{"kind":"file","offset":9223372036854775807,"size":1}}`},
		"neither side":       {`{"path":"$W/x"}`},
		"a journal's id":     {validEntries, `{"phase":"staging","id":"/../../outside/x","applying":[0]}`},
		"a journal's index":  {validEntries, `{"phase":"swapping","applying":[9]}`},
		"a journal's folder": {validEntries, `{"phase":"finishing","unlocked":{"$W/../outside":511}}`},
	}
}

func TestAHostileFolderIsRefused(t *testing.T) {
	valid := newScene(t, validEntries, "")
	must(t, valid.apply(t))
	_, err := os.Stat(valid.overlay + "/d/\xff")
	must(t, err)
	for name, folder := range hostileFolders() {
		t.Run(name, func(t *testing.T) {
			if newScene(t, folder[0], folder[1]).apply(t) == nil {
				t.Error("it was applied")
			}
		})
	}
}

func FuzzApply(f *testing.F) {
	f.Add(validEntries, "")
	f.Add(validEntries, `{"phase":"swapping","id":"x","applied":[0],"applying":[1,2,3],"unlocked":{"$W/link":511}}`)
	for _, folder := range hostileFolders() {
		f.Add(folder[0], folder[1])
	}
	f.Fuzz(func(t *testing.T, entries, journal string) { _ = newScene(t, entries, journal).apply(t) })
}
