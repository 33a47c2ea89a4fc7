package registry

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRegistry(t *testing.T) *Registry {
	return must(OpenAt(filepath.Join(t.TempDir(), "r"), filepath.Join(t.TempDir(), "netns")))
}

func TestANameIsHeldUntilItsLockGoes(t *testing.T) {
	r := newRegistry(t)
	first := must(r.Claim("a"))
	if _, err := r.Claim("a"); !errors.Is(err, ErrInUse) {
		t.Fatalf("second claim: %v", err)
	}
	first.lock.Release()
	if err := must(r.Claim("a")).Release(); err != nil || len(names(r.Runs())) != 0 {
		t.Fatalf("%v, left %v", err, names(r.Runs()))
	}
}

func TestSweepTakesOnlyTheDead(t *testing.T) {
	r := newRegistry(t)
	for _, id := range []string{"live", "dead"} {
		entry := must(r.Claim(id))
		t.Cleanup(func() { entry.lock.Close() })
		if err := entry.LinkNamespace("/nowhere"); err != nil {
			t.Fatal(err)
		}
		if id == "dead" {
			entry.lock.Release()
		}
	}
	r.Sweep()
	if runs, links := names(r.Runs()), names(r.netns); !slices.Equal(runs, []string{"live"}) || !slices.Equal(links, []string{"postern-live"}) {
		t.Error(runs, links)
	}
}

func TestSweepNeverTakesAClaimInProgress(t *testing.T) {
	r := newRegistry(t)
	var runs sync.WaitGroup
	for n := range 8 {
		runs.Go(func() {
			for range 100 {
				entry := must(r.Claim(strconv.Itoa(n)))
				r.Sweep()
				if _, err := os.Stat(entry.Dir); errors.Join(err, entry.Release()) != nil {
					t.Errorf("lost its folder: %v", err)
				}
			}
		})
	}
	runs.Wait()
}

func TestOnlyTheLatestEndedRunsAreKept(t *testing.T) {
	r := newRegistry(t)
	for n := range keptRuns + 5 {
		entry := must(r.Claim("run-" + strconv.Itoa(n%50)))
		if err := errors.Join(entry.SaveRecord([]byte(strconv.Itoa(n))), entry.Release()); err != nil {
			t.Fatal(err)
		}
	}
	if all := r.Ended(""); len(all) != keptRuns || string(all[0]) != "5" {
		t.Errorf("%d records from %s", len(all), all[0])
	}
	if some := r.Ended("run-4"); len(some) != 2 || string(some[1]) != "104" {
		t.Errorf("%q", some)
	}
}

func TestAFolderThatOthersCanChangeIsRefused(t *testing.T) {
	open, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if err := errors.Join(os.Chmod(open, 0o777), os.Symlink(t.TempDir(), link)); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{open, link} {
		if _, err := OpenAt(dir, ""); err == nil {
			t.Errorf("%s was accepted", dir)
		}
	}
}
