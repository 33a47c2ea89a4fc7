//go:build integration

package images

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// withTwoClients has a copy of busybox as wget in each of two folders, and links to the first.
func withTwoClients(h *harness.Host) string {
	return h.Image(h.Static().With(
		oci.Copy("app/good/wget", "/bin/busybox"), oci.Copy("app/other/wget", "/bin/busybox"),
		oci.Symlink("app/current", "good"), oci.Symlink("app/wget", "/app/current/wget"),
	))
}

func grantFor(h *harness.Host, binary string) string {
	return h.Write("binary.yaml", fmt.Sprintf("network: {grants: [{host: web.example, binary: %q}]}", binary))
}

const getPage = " -qO- http://web.example/"

// forgeries each put something else at /app/good/wget, or change that file.
var forgeries = map[string]string{
	"overwrite":         "cat /app/other/wget >/app/good/wget",
	"change in place":   "echo x >>/app/good/wget",
	"restore the times": "cp -p /app/good/wget /tmp/w; cat /tmp/w >/app/good/wget; touch -r /tmp/w /app/good/wget",
	"rename a file":     "mv /app/other/wget /app/good/wget",
	"hard link":         "ln -f /app/other/wget /app/good/wget",
	"link":              "ln -sf /app/other/wget /app/good/wget",
	"rename a folder":   "mv /app/good /app/old; mv /app/other /app/good",
	"link a folder":     "mv /app/good /app/old; ln -s other /app/good",
}

func TestBinaryGrantCannotBeForgedInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		image := withTwoClients(h)
		for _, binary := range []string{"/app/wget", "/app/current/*"} {
			flags := image + " --policy " + grantFor(h, binary)
			h.Sh(flags, "touch /app/good/new; /app/good/wget"+getPage).Exits(0).Says("hello")
			for name, forge := range forgeries {
				h.Sh(flags, fmt.Sprintf("%s; /app/good/wget%s # %s", forge, getPage, name)).Denied("web.example", "binary-not-granted").Fails()
			}
			h.Sh(flags, "ln -sfn other /app/current; /app/wget"+getPage).Denied("web.example", "binary-not-granted").Fails()
		}
		h.Sh(image+" --policy "+grantFor(h, "/app/**"), "mkdir /app/new; cp /bin/busybox /app/new/wget; /app/new/wget"+getPage).
			Denied("web.example", "binary-not-granted").Fails()
	})
}

func TestBinaryGrantOfAMountHoldsInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec("sh", "-ec", "mkdir tool; cp /bin/busybox tool/wget; ln -s /app/good/wget tool/link").Exits(0)
		// Unlike those of the root, a scratch folder that leads to a mount can be renamed.
		image := withTwoClients(h) + " --mount tool:/dev/shm/a/other"
		flags := image + " --policy " + grantFor(h, "/dev/shm/a/other/wget")
		h.Sh(flags, "/dev/shm/a/other/wget"+getPage).Exits(0)
		h.Sh(flags, "cd /dev/shm; mv a old; ln -s /app a; a/other/wget"+getPage).Denied("web.example", "binary-not-granted").Fails()
		flags = image + " --policy " + grantFor(h, "/dev/shm/a/other/link")
		h.Sh(flags, "/app/good/wget"+getPage).Exits(0)
		h.Sh(flags, "echo x >>/app/good/wget; /app/good/wget"+getPage).Denied("web.example", "binary-not-granted").Fails()
	})
}

func TestBinaryGrantOfAnUpdateCannotBeForgedInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		const script = `%s; echo ready; read line; /app/good/wget` + getPage
		for _, forge := range []string{"true", forgeries["link a folder"], forgeries["change in place"]} {
			run := h.Start(withTwoClients(h), "sh", "-ec", fmt.Sprintf(script, forge))
			h.Postern("update", run.ID, "-p", grantFor(h, "/app/good/wget")).Exits(0)
			answer := run.Ask("go")
			if result := run.Wait(); forge == "true" {
				result.Exits(0).Expect(strings.Contains(answer, "hello"), "the page, got %q", answer)
			} else {
				result.Denied("web.example", "binary-not-granted").Fails()
			}
		}
	})
}

func TestBinaryGrantIgnoresAReplacedProcInAnImage(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	// A mount point can be renamed from a namespace that lacks the mount.
	const replace = `unshare -Urm sh -ec 'mount -t tmpfs none /tmp; cp /bin/busybox /tmp; mkdir /tmp/old; cd /app
pivot_root /tmp /tmp/old; /busybox umount -l /old; /busybox mv ../proc ../moved'; test -d /moved/1; `
	flags := withTwoClients(h) + " --permit user-namespaces --policy " + grantFor(h, "/app/good/wget")
	h.Sh(flags, replace+"/app/good/wget"+getPage).Exits(0).Says("hello")
	h.Sh(flags, replace+"/app/other/wget"+getPage).Denied("web.example", "binary-not-granted").Fails()
}
