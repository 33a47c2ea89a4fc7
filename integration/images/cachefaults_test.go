//go:build integration

package images

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// fewFiles takes few system calls to unpack, so that most of a pull's are the cache's own.
var fewFiles = oci.Image{Layers: []oci.Layer{{oci.File("a/one", "1"), oci.File("a/two", "2")}, {oci.File("b/three", "3")}}}

// touchesCache reports whether a call is on a descriptor in the cache.
func touchesCache(call harness.SystemCall) bool { return strings.Contains(call.File(), cacheFormat) }

// atCall runs `postern image ARGS`, gives its nth call in the cache to act, and returns how many there were.
func atCall(h *harness.Host, nth int, act func(*os.Process) syscall.Errno, args ...string) (_ harness.Outcome, calls int) {
	argv := append([]string{harness.Lab.Postern, "image"}, args...)
	return h.Intercepted(argv, func(postern *os.Process, call harness.SystemCall) syscall.Errno {
		if !touchesCache(call) {
			return 0
		}
		if calls++; calls == nth {
			return act(postern)
		}
		return 0
	}), calls
}

// expectWhole checks that each image in the cache is all of fewFiles.
func expectWhole(h *harness.Host, cache string) {
	h.Helper()
	h.Exec("sh", "-c", `for d in "$0"/images/*; do [ ! -e "$d" ] || cat "$d"/root/a/* "$d"/root/b/* | grep -qx 123 || exit 1; done`,
		cache+cacheFormat).Exits(0)
}

func TestTheCacheSurvivesKillsAndErrors(t *testing.T) {
	faults := []func(*os.Process) syscall.Errno{
		func(postern *os.Process) syscall.Errno { _ = postern.Kill(); return syscall.EIO },
		func(*os.Process) syscall.Errno { return syscall.ENOSPC },
	}
	harness.EachCaller(t, func(h *harness.Host) {
		cache := h.UseImages()
		ref := h.Layout(fewFiles).Ref()
		_, pulling := atCall(h, 0, nil, "pull", ref)
		_, pruning := atCall(h, 0, nil, "prune")
		for n := range 8 {
			pullAt, pruneAt := 1+rand.IntN(pulling), 1+rand.IntN(pruning)
			h.Logf("fault %d at call %d of the pull, and %d of the prune", n%2, pullAt, pruneAt)
			atCall(h, pullAt, faults[n%2], "pull", ref)
			expectWhole(h, cache)
			h.Postern("image", "pull", ref).Exits(0)
			expectWhole(h, cache)
			expectOnDisk(h, cache, 1)
			atCall(h, pruneAt, faults[n%2], "prune")
			expectWhole(h, cache)
			imageCommand(h, "prune")
			expectOnDisk(h, cache, 0)
		}
	})
}

func TestAnImageIsOnTheDiskBeforeItIsPublished(t *testing.T) {
	h := harness.New(t)
	h.UseImages()
	var order []string
	argv := []string{harness.Lab.Postern, "image", "pull", h.Layout(fewFiles).Ref()}
	h.Intercepted(argv, func(_ *os.Process, call harness.SystemCall) syscall.Errno {
		names := map[int32]string{unix.SYS_WRITE: "write", unix.SYS_SYNCFS: "syncfs", unix.SYS_FSYNC: "sync", unix.SYS_RENAMEAT: "rename"}
		if name := names[call.Number]; name != "" && touchesCache(call) {
			order = append(order, name)
		}
		return 0
	}).Exits(0)
	// First the image, and then its name.
	if got := strings.Join(slices.Compact(order), " "); got != "write sync syncfs rename sync write sync rename sync" {
		t.Errorf("the order is %s", got)
	}
}

func TestAPruneAtAnyMomentOfAStartDoesNotHarmIt(t *testing.T) {
	h := harness.New(t)
	h.UseImages()
	ref := h.Layout(saying(h, "whole")).Ref()
	for nth, calls := 1, 1; nth <= calls; nth++ {
		h.Postern("image", "pull", ref).Exits(0)
		calls = 0
		h.Intercepted(harness.RunArgv("--image "+ref, []string{"cat", "/which"}), func(_ *os.Process, call harness.SystemCall) syscall.Errno {
			locks := call.Number == unix.SYS_FCNTL && strings.HasSuffix(call.File(), "/locks")
			if (locks || call.Number == unix.SYS_OPENAT) && touchesCache(call) && calls <= nth {
				if calls++; calls == nth {
					imageCommand(h, "prune")
				}
			}
			return 0
		}).Prints("whole")
	}
}

func TestAFullDiskLeavesNothingInTheCache(t *testing.T) {
	h := harness.New(t)
	disk := h.Folder()
	h.Must(unix.Mount("small", disk, "tmpfs", 0, "size=6m"))
	t.Cleanup(func() { h.Must(unix.Unmount(disk, 0)) })
	h.Env = append(h.Env, "POSTERN_IMAGES="+disk)
	large := h.Image(h.Static().With(oci.File("large", strings.Repeat("x", 8<<20))))
	h.Run(large, "true").Refused("HOST_UNSUPPORTED").Says(disk+" has no room", "postern image prune")
	expectOnDisk(h, disk, 0)
	h.Run(h.Image(h.Static()), "true").Exits(0)

	// A prune needs no room.
	h.Exec("dd", "if=/dev/zero", "of="+disk+"/filler", "bs=4k", "count=2000").Fails()
	imageCommand(h, "prune")
	expectOnDisk(h, disk, 0)
}

func TestAPartlyDeletedImageIsPulledAgain(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	flag := h.Image(saying(h, "whole"))
	h.Run(flag, "true").Exits(0)
	for _, damage := range []string{"rm -r images/*/root", "rm -r images", "truncate -s 9 images/*/image.json", "truncate -s 9 names/*"} {
		h.Exec("sh", "-c", "cd "+cache+cacheFormat+" && "+damage).Exits(0)
		h.Run(flag, "cat", "/which").Prints("whole")
	}
	expectOnDisk(h, cache, 1)
}

// slowImage serves an image whose last layer does not come until release is called. arrived gets each request for that.
func slowImage(h *harness.Host) (ref string, arrived <-chan struct{}, release func()) {
	registry, layout := h.Registry(oci.Open), h.Layout(saying(h, "slow"))
	registry.Add(layout, "app:v1")
	requests, released := make(chan struct{}, 16), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, layout.Layers[1].Digest) {
			requests <- struct{}{}
			select {
			case <-released:
			case <-r.Context().Done():
				return
			}
		}
		registry.ServeHTTP(w, r)
	}))
	release = sync.OnceFunc(func() { close(released) })
	h.Cleanup(func() { release(); server.Close() })
	return strings.TrimPrefix(server.URL, "http://") + "/app:v1", requests, release
}

// beginProgram starts a program, and returns it with a function that waits for its end.
func beginProgram(h *harness.Host, argv ...string) (*exec.Cmd, func() harness.Outcome) {
	var stdout, stderr strings.Builder
	cmd := h.Command(argv...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	h.Must(cmd.Start())
	return cmd, func() harness.Outcome {
		status := h.Status(cmd, cmd.Wait())
		return h.Outcome(cmd, status, stdout.String(), stderr.String())
	}
}

func TestAPullAndTheWaitForOneCanBeEnded(t *testing.T) {
	h := harness.New(t)
	cache := h.UseImages()
	ref, arrived, release := slowImage(h)
	run := func() (id string, _ *exec.Cmd, end func() harness.Outcome) {
		id = harness.NewID()
		cmd, end := beginProgram(h, harness.RunArgv("--json --name "+id+" --image "+ref, []string{"cat", "/which"})...)
		h.Eventually(func() error {
			if out := h.Postern("inspect", id).Out; !strings.Contains(out, "waiting") {
				return fmt.Errorf("not waiting: %s", out)
			}
			return nil
		})
		return id, cmd, end
	}
	pull, end := beginProgram(h, harness.Lab.Postern, "image", "pull", "--json", ref)
	h.Await(arrived, "the pull")
	h.Must(pull.Process.Signal(unix.SIGINT))
	end().Exits(125).Says("CANCELLED")
	expectOnDisk(h, cache, 0)

	puller, _, endPuller := run()
	h.Await(arrived, "the run's pull")
	_, waiter, endWaiter := run()
	h.Must(waiter.Process.Signal(unix.SIGTERM))
	endWaiter().Exits(125).Says("CANCELLED", "get the image")
	_, _, endHeir := run()
	imageCommand(h, "prune")
	h.Postern("stop", puller).Exits(0)
	endPuller().Exits(125).Says("CANCELLED")
	h.Await(arrived, "the next run to take the pull over")
	imageCommand(h, "prune")
	release()
	endHeir().Exits(0).Says("slow")
	expectOnDisk(h, cache, 1)
}

func TestATerminalShowsAPullsProgress(t *testing.T) {
	h := harness.New(t)
	h.UseImages()
	ref, _, release := slowImage(h)
	term := h.Terminal().Types("$P run --image " + ref + " -- cat /which\n").Sees("postern: pulling " + ref)
	time.Sleep(200 * time.Millisecond) // Lines come at most ten times a second.
	release()
	term.Sees("MiB of "+ref, "\r\x1b[K", "slow")
	out := h.Postern("image", "pull", ref).Exits(0)
	out.Expect(out.Err == "", "no progress in a pipe")
}
