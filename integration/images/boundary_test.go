//go:build integration

package images

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/lab"
	"github.com/postern/postern/integration/internal/oci"
)

func TestEachCLibraryReachesOnlyGrantedNames(t *testing.T) {
	musl := harness.New(t).Musl()
	harness.EachCaller(t, func(h *harness.Host) {
		// What a build left in the image must not decide where look-ups go.
		stale := musl.With(oci.Symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"))
		for image, client := range map[string]string{h.Debian(): "curl -fsS ", h.Image(musl): "fetch ", h.Image(stale): "fetch "} {
			h.Sh(image+" -a web.example -a v6.example", client+"web.example; "+client+"v6.example").Exits(0).
				Says("hello from web.example", "hello from v6.example")
			h.Sh(image+" -a web.example", client+"forbidden.example").Denied("forbidden.example", "not-granted").Fails().
				Expect(!h.Asked("forbidden.example"), "the name to stay inside")
			h.Sh(image, client+lab.Other4).Denied(lab.Other4, "not-granted").Fails()
			h.Sh(image+" -a "+lab.Other4, client+lab.Other4).Exits(0).Says("hello from")
		}
	})
}

func TestProbeGetsThroughNowhereInAnImage(t *testing.T) {
	// The image's root is writable, and its /etc is its own.
	tries := slices.DeleteFunc(slices.Clone(harness.SystemTries), func(try string) bool {
		return try == "mount:/" || try == "mount:/usr" || try == "mount:/etc"
	})
	h := harness.New(t)
	tries = append(tries, "connect:other.example", "read:"+harness.Lab.Postern, "read:/usr/bin/git", "read:/proc/1/root/usr/bin/git",
		"read:/../usr/bin/git", "read:/proc/1/exe")
	outside := h.ProbeOutside(tries...)
	harness.EachCaller(t, func(h *harness.Host) {
		h.Exec(harness.WithDescriptor(harness.RunArgv(h.Debian()+" -w .", h.Probe(tries...))...)...).Exits(0)
		h.ExpectConfined(outside)
		h.Sh(h.Debian(), "cat /proc/keys /proc/interrupts; ls /dev | xargs").
			Prints("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
	})
}

func TestLimitsHoldInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		image := h.Image(h.Static())
		h.Run(image+" --timeout 200ms", "sleep", "1000").Ends("timeout", 124)
		const fill = "head -c 6000000 /dev/zero >/tmp/a; echo first; dd if=/dev/zero of=/bin/b bs=1M count=6"
		h.Sh(image+" --scratch 8MiB", fill).Fails().Says("first", "No space left")
		h.Sh(image+" --scratch 16MiB", fill).Exits(0)
		if h.User != nil { // The lab delegates no cgroup to a user.
			h.Run(image+" --memory 48MiB", "true").Ends("refused", 125)
			return
		}
		const hold, spawn = "dd if=/dev/zero of=/dev/null bs=100M count=1", "for n in $(seq 20); do sleep 1000 & done"
		h.Sh(image+" --memory 48MiB", hold).Ends("oom", 137)
		h.Sh(image+" --memory 256MiB", hold).Exits(0)
		h.Sh(image+" --pids 10", spawn).Fails().Says("fork")
		h.Sh(image+" --pids 30", spawn).Exits(0)
	})
}

func TestOnlyAnOverlaysChangesAreKeptFromAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Write("w/edited", "before")
		h.Write("w/removed", "")
		harness.New(h.T).Exec("chown", "-R", "--reference", h.Dir, h.Dir).Exits(0)
		h.Sh(h.Image(h.Static())+" --mount w:/work:overlay -C /work --keep-changes kept",
			"printf after >edited; rm removed; touch added /bin/dropped").Exits(0).Expect(h.Read("w/edited") == "before", "no change yet")
		h.Postern("apply", "kept").Exits(0)
		h.Exec("sh", "-ec", "ls w; cat w/edited; find kept -name dropped").Prints("added\nedited\nafter")
	})
}

func TestSignalsAndTheTerminalWorkInAnImage(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		image := h.Image(h.Static())
		before := h.Traces("none")
		run := h.Start(image, "sh", "-c", `trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 1000 & wait; done`)
		run.Signal(syscall.SIGUSR1)
		if line := run.Line(); line != "usr1" {
			h.Errorf("want usr1, got %q", line)
		}
		run.Signal(syscall.SIGTERM)
		run.Result().Ends("exited", 9)
		h.ExpectTraces(run.ID, before)
		h.Sh(image, "kill -KILL $$").Ends("signaled", 137)

		// With no command, the image's shell starts.
		h.Terminal().Types("$P run "+image+" --env PS1=inside:\n").Sees("BusyBox", "inside:").
			Types("stty size; tty\n").Sees("24 80", "/dev/pts/", "inside:").
			Types("sh -c 'echo $((6 * 7)); exec sleep 1000'\n").Sees("42").Types("\x03").Sees("inside:").
			Types("exit 7\n").Sees("outside> ").Types("echo status $?\n").Sees("status 7")
	})
}

func TestRootChoosesTheUserInAnImage(t *testing.T) {
	h := harness.New(t)
	image := h.Static().With(oci.Folder("data"), oci.File("data/file", ""))
	image.User = "root"
	h.Must(os.Chmod(h.Dir, 0o777))
	h.Sh(h.Image(image)+" --user 4321:4322 --mount .:/work:rw", "id -u; id -g; echo >>/data/file; touch /data/new /work/made ~/own").
		Prints("4321\n4322")
	h.Exec("stat", "-c", "%u:%g", "made").Prints("4321:4322")
}

func TestAnInstallationKeepsItsStateAndMountsInAnImage(t *testing.T) {
	h := harness.New(t)
	registry := h.Registry(oci.Open)
	layout := h.Layout(h.Musl().With(oci.Folder("usr"), oci.Symlink("usr/bin", "../bin")))
	registry.Add(layout, "tool:v1")
	harness.EachCaller(t, func(h *harness.Host) {
		h.ShareImages()
		h.SetStore(h.Path("store.db"))
		h.Write("dist/code", "packaged\n")
		h.Write("docs/guide", "bound\n")
		h.Install(fmt.Sprintf("image: %s/tool@%s\n", registry.Name, layout.Manifest.Digest) + `files: dist
state: {path: /state/count}
mounts: {docs: {at: /docs, access: read}}
policy: {network: {grants: [web.example]}}`)
		const call = "--installation " + harness.Installation + " --bind docs=docs"
		h.Sh(call, "printf 1 >>/state/count; cat /package/code /docs/guide; fetch web.example; touch /bin/dropped").Exits(0).
			Says("packaged\nbound\n", "hello from web.example")
		h.Sh(call, "printf 2 >>/state/count; cat /state/count; test ! -e /bin/dropped").Prints("12")
		h.Sh(call, "touch /package/code").Fails().Says("Read-only")
		h.Sh(call, "fetch forbidden.example").Denied("forbidden.example", "not-granted").Fails()
	})
}
