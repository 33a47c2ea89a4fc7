package authority

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

func TestFilesThatChangeWhileTheyAreAddedAreRefused(t *testing.T) {
	f := newFixture(t)
	manifest := policy.Source{Data: []byte(eligible + "files: dist"), Dir: f.dir}
	for _, later := range []string{"modified", "short"} {
		f.write("dist/data", "original")
		upload := ReadPackage(manifest, account.Account{UID: os.Geteuid()})
		f.write("dist/data", later)
		f.refused(errorOf(f.AddPackage("root", upload, false)), "PATH_NOT_FOUND /files")
	}
	if packages := must(f.Packages()); len(packages) != 0 {
		t.Error(packages)
	}
}

func TestALiveRunKeepsItsFiles(t *testing.T) {
	f := newFixture(t)
	f.write("dist/a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/data", "original")
	f.install(eligible+"files: dist", Change{})
	live := must(f.start())
	defer live.Close()
	mounted := must(os.OpenRoot(live.Files))
	defer mounted.Close()

	must(0, os.RemoveAll(f.beside("seals")))
	// These are enough for the store, but not for a walk of those folders.
	var limit syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	few := syscall.Rlimit{Cur: uint64(len(must(os.ReadDir("/proc/self/fd"))) + 8), Max: limit.Max}
	must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &few))
	_, err := f.start()
	must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if folders := must(os.ReadDir(filepath.Dir(live.Files))); !errors.Is(err, syscall.EMFILE) || len(folders) != 1 {
		t.Errorf("%v, leaving %v", err, folders)
	}

	must(0, mounted.WriteFile("extra", nil, 0o644))
	must(f.start()).Close()
	if _, err := os.Stat(live.Files + "/extra"); err == nil {
		t.Error("the next call got the changed files")
	}
	if _, err := mounted.Stat("a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/data"); err != nil {
		t.Error(err)
	}
}

// A manifest of 8 MiB can be six times that as JSON, and the entry for adding it again has it twice.
func TestTheLargestAuditEntryFits(t *testing.T) {
	f := newFileFixture(t)
	text := strings.Repeat("<", document.MaxSize)
	must(0, f.change(&act{before: text, after: text}, func(tx) error { return nil }))
}
