//go:build integration

package images

import (
	"archive/tar"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// markSource leaves a file whose name says whether PID 1 ran it. It needs no relocation, as a loader gets none.
const markSource = `#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
__attribute__((constructor)) static void mark(void) {
	syscall(SYS_openat, AT_FDCWD, syscall(SYS_getpid) == 1 ? "/marks/init" : "/marks/command", O_CREAT, 0644);
}
void _start(void) { mark(), syscall(SYS_exit, 0); }
`

func TestPID1RunsNoCodeOfTheImage(t *testing.T) {
	build := harness.New(t)
	build.Write("mark.c", markSource)
	build.Exec("sh", "-ec", "gcc -nostartfiles -static-pie -o static mark.c; gcc -shared -fPIC -o mark.so mark.c").Exits(0)
	postern := build.DynamicPostern()
	loader := build.Loader(postern)
	libc := build.Exec("sh", "-c", `ldd "$0" | awk '$1 == "libc.so.6" { printf "%s", $3 }'`, postern).Exits(0).Out
	base := build.Static().With(oci.Folder("marks"), oci.Copy("dynamic", "/bin/true"))
	base.Gzip = false
	harness.EachCaller(t, func(h *harness.Host) {
		for _, layer := range []oci.Layer{
			{oci.Copy(loader[1:], build.Path("static")), oci.Copy(libc[1:], build.Path("mark.so"))},
			{
				oci.Copy(loader[1:], loader), oci.Copy(libc[1:], libc),
				oci.Copy("mark.so", build.Path("mark.so")), oci.File("etc/ld.so.preload", "/mark.so\n"),
			},
		} {
			// The command's own mark shows that a dynamically linked program does run that code.
			argv := harness.RunArgv(h.Image(base.With(layer...)), []string{"sh", "-ec", "ls /marks; /dynamic || true; ls /marks"})
			h.Exec(append([]string{postern}, argv[1:]...)...).Exits(0).Prints("command\n")
		}
	})
}

func TestPID1IsNotMisledByTheImagesFiles(t *testing.T) {
	fifo := func(name string) oci.Entry {
		return oci.Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeFifo, Mode: 0o644}}
	}
	harness.EachCaller(t, func(h *harness.Host) {
		for _, layer := range []oci.Layer{
			{oci.Script("fake/self/exe", "#!/bin/sh\nexit 1\n"), oci.Symlink("proc", "/fake"), oci.Symlink("dev", "/fake")},
			{oci.Script("proc/self/exe", "#!/bin/sh\nexit 1\n"), oci.Symlink("dev/pts", "/proc"), oci.File("dev/null", "text")},
			{oci.File("proc", ""), fifo("etc/passwd"), fifo("etc/group"), fifo("etc/ld.so.preload"), fifo("etc/ld.so.cache")},
		} {
			h.Sh(h.Image(h.Static().With(layer...)), "cat /proc/1/comm /dev/null /proc/keys; test -c /dev/ptmx").
				Exits(0).Prints("postern-init\n")
		}
	})
}

func TestPID1KeepsNothingOfTheBootRoot(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		image := h.Image(h.Static())
		h.Sh(image, `awk '/^Cap/ { print $2 }' /proc/1/status /proc/self/status | uniq`).Exits(0).Prints("0000000000000000\n")
		h.Sh(image, `test ! -e /../usr/lib; test ! -e /../sandbox; ! cat /proc/1/maps && ! ls /proc/1/root/ && ! touch /dev/new`).Exits(0)
		h.Sh(image, `awk '$5 == "/" || $5 == "/usr" { print $5 }' /proc/self/mountinfo`).Exits(0).Prints("/\n")
	})
}

func TestEachKindOfCLibraryRuns(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Run("--allow web.example "+h.Image(h.Musl()), "fetch", "web.example").Exits(0).Says("hello from web.example")
		h.Run(h.Image(h.Static()), "echo", "static").Exits(0).Prints("static\n")
		h.Run(h.Debian(), "perl", "-e", "print 'glibc'").Exits(0).Prints("glibc")
	})
}
