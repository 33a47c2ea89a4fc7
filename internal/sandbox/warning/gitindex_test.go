package warning

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// indexFromGit returns the index of a new repository in which script has run, and the names in it.
func indexFromGit(t testing.TB, hash, script string) (index []byte, names []string) {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `
		git init -q --object-format=`+hash+`
		long=$(printf %0200d 0); mkdir -p a/$long b
		touch a/$long/$long a/x 'b/two words' b/é c cc ccc cccc ccccc cccccc ccccccc cccccccc
		git add -A; `+script+`
		git -c core.quotePath=false ls-files -v | sed -n 's/^H //p'`)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	out, err := cmd.Output()
	if err == nil {
		index, err = os.ReadFile(filepath.Join(dir, ".git/index"))
	}
	if err != nil {
		t.Fatal(err)
	}
	return index, strings.Split(strings.TrimSpace(string(out)), "\n")
}

func namesIn(index []byte, hashSize int) (names []string, fits bool) {
	fits = readIndex(bytes.NewReader(index), hashSize, func(name string) bool {
		names = append(names, name)
		return true
	})
	return names, fits
}

func TestTheIndexIsReadAsGitReadsIt(t *testing.T) {
	const marks = "git update-index --skip-worktree a/x; git update-index --assume-unchanged cc"
	for hash, size := range map[string]int{"sha1": sha1Size, "sha256": sha256Size} {
		for _, script := range []string{"true", marks, marks + "; git update-index --index-version 4"} {
			index, want := indexFromGit(t, hash, script)
			if got, fits := namesIn(index, size); !fits || !slices.Equal(got, want) {
				t.Errorf("%s after %q: got %q (%v), want %q", hash, script, got, fits, want)
			}
			if _, fits := namesIn(index, sha1Size+sha256Size-size); fits {
				t.Errorf("%s after %q: the other hash fits too", hash, script)
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	for _, version := range []string{"2", "4"} {
		index, _ := indexFromGit(f, "sha1", "git update-index --index-version "+version)
		f.Add(index)
	}
	f.Fuzz(func(t *testing.T, index []byte) {
		names, _ := namesIn(index, sha1Size)
		if len(names) > len(index)/statSize || slices.ContainsFunc(names, func(name string) bool { return len(name) > maxNameSize }) {
			t.Errorf("%d bytes gave %q", len(index), names)
		}
	})
}
