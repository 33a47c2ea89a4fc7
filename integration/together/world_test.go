//go:build integration

package together

import (
	"os"
	"slices"
	"strings"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

// world is what all combinations share.
type world struct {
	probe, job string            // their paths
	unconfined map[string]string // the outcome of the probe's tries with no sandbox
	registry   harness.Registry
	image      string
	rootfs     map[int]string // by owner, as it has to be the caller's
	proxy      string
	proxyLog   func() string
}

func newWorld(h *harness.Host) *world {
	w := &world{probe: h.Path("probe"), job: h.Checkout("integration/together/testdata/job.sh"), rootfs: map[int]string{}}
	w.unconfined = h.ProbeOutside(tries(nil)...)
	w.proxy, w.proxyLog = h.UpstreamProxy()

	programs := strings.Fields(h.Exec("sh", "-ec", `echo /usr/bin/env "$(git --exec-path)/git-remote-https"
		for name in cat curl dd git grep gzip id sed sh sleep tar; do command -v $name; done`).Exits(0).Out)
	base, err := oci.Programs(append(programs, "/bin/sh")...)
	h.Must(err)
	base = base.With(oci.File(lab.CABundle[1:], h.Read(lab.CABundle)))

	layout := h.Layout(base.With(oci.File("origin", string(inImage))))
	w.registry = h.Registry(oci.Open)
	w.registry.Add(layout, "agent:v1")
	w.image = w.registry.Name + "/agent@" + layout.Manifest.Digest

	for _, owner := range []int{0, harness.Someone} {
		dir := h.Folder()
		h.Must(os.Chown(dir, owner, owner))
		for _, layer := range layout.Layers {
			h.Exec("tar", "-xf", layout.Blob(layer), "-C", dir).Exits(0)
		}
		h.Write(dir+"/origin", string(inRootfs))
		h.Exec("chown", "-R", "--reference", dir, dir).Exits(0)
		w.rootfs[owner] = dir
	}
	return w
}

// tries are those of the probe that c has to stop, besides its usual ones.
func tries(c combination) []string {
	all := append(slices.Clone(harness.SystemTries), "connect:other.example", "read:"+harness.Lab.Postern)
	return slices.DeleteFunc(all, c.permits)
}

// permits reports whether a try is no escape for c: a root of the command's own is writable.
func (c combination) permits(try string) bool {
	return (c.has(inImage) || c.has(inRootfs)) && slices.Contains([]string{"mount:/", "mount:/usr", "mount:/etc"}, try)
}
