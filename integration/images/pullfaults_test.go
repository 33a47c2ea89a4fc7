//go:build integration

package images

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// eachPull gives test a pull into an empty cache, from a registry that needs a login.
func eachPull(t *testing.T, test func(*harness.Host, harness.Trial)) {
	outer := harness.New(t)
	registry, image := outer.Registry(oci.Token), fewFiles
	image.Gzip = true
	ref := registry.Add(outer.Layout(image), "app:v1")
	login := filepath.Dir(registry.Login(oci.Password))
	harness.EachCaller(t, func(h *harness.Host) {
		h.Env = append(h.Env, "DOCKER_CONFIG="+login)
		h.TrustOnlyTheLab()
		cache, owner := h.UseImages(), 0
		if h.User != nil {
			owner = harness.Someone
		}
		// Each pull syncs the cache's whole file system, which is slow on a disk that others write to.
		h.Must(unix.Mount("cache", filepath.Dir(cache), "tmpfs", 0, fmt.Sprint("mode=755,uid=", owner)))
		h.Cleanup(func() { h.Must(unix.Unmount(filepath.Dir(cache), 0)) })
		test(h, func(decide harness.Decider) (harness.Outcome, bool) {
			h.Must(os.RemoveAll(cache))
			out := h.Intercepted([]string{harness.Lab.Postern, "image", "pull", ref}, decide)
			out.Expect(!strings.Contains(out.Err, "\ngoroutine ") && !strings.Contains(out.Out+out.Err, oci.Password), "no crash and no password")
			expectWhole(h, cache)
			done := len(imageCommand(h, "list")) == 1
			h.Postern("image", "pull", ref).Exits(0)
			expectWhole(h, cache)
			expectOnDisk(h, cache, 1)
			return out, done
		})
	})
}

func TestAnySystemCallOfAPullMayFail(t *testing.T) {
	eachPull(t, func(h *harness.Host, pull harness.Trial) { h.FailEachCall(15, pull) })
}

func TestKilledAtAnyMomentOfAPull(t *testing.T) {
	eachPull(t, func(h *harness.Host, pull harness.Trial) { h.KillAtRandom(harness.Size(2, 100), pull) })
}
