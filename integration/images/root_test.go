//go:build integration

package images

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
	"github.com/postern/postern/integration/internal/oci"
)

// makeRootfs makes the folder "root" with busybox, runs script in it, and gives all to the owner of the current folder.
func makeRootfs(h *harness.Host, script string) {
	h.Helper()
	h.Exec("sh", "-ec", `mkdir -p root/bin; cd root; cp /bin/busybox bin
		for name in sh cat ls id mv touch stat; do ln -s busybox bin/$name; done
		`+script+"\nchown -Rh --reference=.. .").Exits(0)
}

// giveAway gives a folder and its files to the owner of the current folder.
func giveAway(h *harness.Host, name string) {
	h.Helper()
	h.Must(exec.Command("chown", "-R", "--reference", h.Dir, h.Path(name)).Run())
}

func TestTheRootIsTheUsersAndStaysUnchanged(t *testing.T) {
	const script = `test "$(stat -c %u:%g /data/file)" = "$(id -u):$(id -g)" && cat /data/file && echo new >/data/file && touch /bin/new /new`
	harness.EachCaller(t, func(h *harness.Host) {
		makeRootfs(h, "mkdir -m 700 data; echo old >data/file; chmod 600 data/file; chmod 555 .")
		roots := []string{"--rootfs root", h.Image(h.Static().With(oci.File("data/file", "old\n")))}
		if h.User == nil {
			roots = append(roots, roots[0]+" --user 77", roots[1]+" --user 77", roots[0]+" --user root", roots[1]+" --user root")
		}
		for _, root := range append(roots, roots[1]) {
			h.Sh(root, script).Exits(0).Prints("old\n")
		}
		h.Exec("ls", "root").Prints("bin\ndata\n")
		h.Sh(roots[1], "! ls -d /usr /opt /etc/os-release").Prints("")
	})
}

func TestRootfsShowsNoMoreThanTheCallerCanRead(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	makeRootfs(h, "echo mine >mine; echo secret >roots; echo secret >others; chmod 600 mine roots others; mkdir below")
	h.Must(os.Chown(h.Path("root/roots"), 0, 0))
	h.Must(os.Chown(h.Path("root/others"), 77, 77))
	for _, user := range []string{"", " --user root", " --user 77"} {
		h.Sh("--rootfs root"+user, "! cat /mine /roots /others").Prints("mine\n")
	}
	h.PosternAfter("mount -t tmpfs none root/below", "run", "--rootfs", "root", "--", "id").Exits(125).Says("is mounted below it")
	h.Must(os.Chown(h.Path("root"), 0, 0))
	h.Run("--rootfs root", "cat", "/roots").Refused("INVALID_VALUE")
	h.Must(os.Chmod(h.Path("root"), 0o700))
	h.Run("--rootfs root", "cat", "/roots").Refused("PATH_NOT_FOUND")
}

func TestARootWithoutIdmappedMountsIsRefused(t *testing.T) {
	h := harness.New(t)
	makeRootfs(h, "mkdir ../ram")
	h.PosternAfter("mount -t ramfs none ram; cp -a root ram", "run", "--rootfs", "ram/root", "--", "id").Exits(125).Says("idmapped mounts")
}

func TestARootfsWithAnotherUsersFolderSaysWhatToDo(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	makeRootfs(h, "mkdir etc")
	h.Must(os.Chown(h.Path("root/etc"), 0, 0))
	h.Postern("run", "--rootfs", "root", "--", "id").Exits(125).Says("/etc/", "chown -R")
}

func TestAnImageWhoseEtcIsNoFolderIsRefused(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		for _, image := range []string{
			h.Image(h.Static().With(oci.File("etc", "text"))),
			h.Image(h.Static().With(oci.File("file", "text"), oci.Symlink("etc", "file"))),
			h.Image(h.Static().With(oci.Symlink("etc", "etc"))),
		} {
			h.Run(image, "id").Refused("INVALID_VALUE").Says("/etc is not a folder in this root")
		}
	})
}

func TestAPathThatCannotBeHiddenInARootfsIsRefused(t *testing.T) {
	h := harness.New(t)
	h.WithoutRoot()
	makeRootfs(h, "mkdir closed; echo secret >closed/key")
	h.Must(os.Chmod(h.Path("root/closed"), 0))
	h.Run("--rootfs root --hide /closed/key", "id").Refused("PATH_NOT_FOUND")
	h.Sh("--rootfs root --hide /closed", "! cat /closed/key").Prints("")
}

func TestTheRootsLinksStayInside(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		outside := h.Write("outside/file", "the host's\n")
		h.Write("w/.env", "secret\n")
		h.Write("w/kept", "kept\n")
		giveAway(h, "w")
		giveAway(h, "outside")
		image := h.Image(h.Static().With(
			oci.Symlink("etc/resolv.conf", outside), oci.Symlink("etc/passwd", outside), oci.Symlink("etc/hosts", "/run/none/hosts"),
			oci.Symlink("work", "../../opt"), oci.Symlink("tmp", "/scratch"), oci.Symlink("dev", h.Path("outside")),
			oci.Symlink("sys", "/etc"), oci.Symlink("proc", "/etc"), oci.Symlink("run", "/var/run"), oci.Folder("var/run"),
		))
		h.Sh(image+" --mount w:/work:rw --read w/kept --hide /work/.env", `set -e
			grep -q nameserver /etc/resolv.conf; grep -q localhost /etc/hosts; test "$(id -un)" = "$USER"
			touch /tmp/a /run/a /var/run/a /work/made ~/a /dev/shm/a; test -c /dev/null; test -d /proc/1
			cat /work/.env || echo hidden; echo >/work/kept || echo read-only; cat /etc/passwd | grep -c host || true`,
		).Exits(0).Prints("hidden\nread-only\n0\n")
		h.Exec("sh", "-c", "ls outside w; cat outside/file").Prints("outside:\nfile\n\nw:\nkept\nmade\nthe host's\n")
	})
}

// The first mount covers the link that led to it, so the second would land on sub/conf.
func TestAnImagesLinksCannotSeparateNestedMounts(t *testing.T) {
	h := harness.New(t)
	h.Write("w/conf/file", "kept\n")
	h.Write("w/sub/conf/file", "")
	const mounts, script = " --mount w:/work:rw --mount w/conf:/work/conf", "! echo changed >/x/conf/file; cat /x/conf/file"
	h.Sh(h.Image(h.Static().With(oci.Symlink("work", "/x")))+mounts, script).Prints("kept\n")
	image := h.Image(h.Static().With(oci.Symlink("work", "/x/sub"), oci.Symlink("x/sub", "/x")))
	h.Run(image+mounts, "sh", "-c", script).Refused("INVALID_VALUE")
}

func TestARootfsInAWritablePathStaysUnchanged(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		makeRootfs(h, "")
		h.Sh("--rootfs root --mount .:/work:rw -C /work", "touch beside /new; ! touch root/new; ! mv root moved; ls root").Prints("bin\n")
	})
}

func TestRenamesInTheRootDefeatNothing(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.Write("tool/run", "real\n")
		image := h.Image(h.Static().With(oci.File("srv/keys/key", "secret\n")))
		h.Sh(image+" --mount tool:/new/tools/a --hide /srv/keys/key", `
			for name in /new /new/tools /new/tools/a /srv/keys/key; do mv $name /moved && echo moved $name; done
			rm -rf /srv || cat /srv/keys/key /new/tools/a/run || true
			mkdir /free && touch /free/f && mv /free /new/free && ln /new/free/f /tmp/f && echo free`).Prints("real\nfree\n")
		h.Sh(image, "cat /srv/keys/key").Prints("secret\n")
	})
}

func TestANestedSandboxCannotUncoverTheRootsFile(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	flags := h.Image(h.Static().With(oci.File("key", "secret\n"))) + " --permit user-namespaces"
	const script = `unshare -Urm sh -ec 'mkdir /n; mount -t tmpfs none /n; echo nested; mkdir /n/old; pivot_root /n /n/old; echo pivoted'`
	h.Sh(flags, script).Exits(0).Prints("nested\npivoted\n")
	h.Sh(flags+" --hide /key", "! "+script).Warns("SYSCALL_REFUSED", "/key").Prints("nested\n")
}

func TestTheImageGivesTheDefaults(t *testing.T) {
	h := harness.New(t)
	h.Env = append(h.Env, "LANG=de_DE.UTF-8", "LC_ALL=de_DE.UTF-8")
	image := h.Static().With(oci.File("root/.rc", "home\n"), oci.File("run/app/a", "run\n"), oci.File("tmp/a", "tmp\n"))
	image.Config = oci.Config{
		Env: []string{"PATH=/bin", "A=image", "B=image", "HOME=/other"}, WorkingDir: "/app", User: "77",
		Entrypoint: []string{"sh", "-c"}, Cmd: []string{"echo $PATH $A $B $LANG $LC_ALL $PWD $(id -u); cat ~/.rc /run/app/a /tmp/a"},
	}
	h.Env = append(h.Env, "HOME=/root")
	flag := h.Image(image)
	h.Run(flag + " --env B=call --log log").Exits(0).Prints("/bin image call C.UTF-8 /app 0\nhome\nrun\ntmp\n")
	if line := h.Read("log"); !strings.Contains(line, `"command":["sh","-c","echo`) {
		t.Errorf("the log lacks the command: %s", line)
	}
	h.Run(flag+" -C /bin", "pwd").Prints("/bin\n")
	image.Config = oci.Config{}
	h.Run(h.Image(image)).Refused("REQUIRED")
}

func TestUsersCanBeAddedInTheRoot(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		image := h.Image(h.Static().With(oci.File("etc/passwd", "node:x:4242:4242::/home/node:/bin/sh")))
		h.Sh(image, `set -e; test "$(id -un)" = "$USER"; id -u node
			cp /etc/passwd /etc/passwd+; echo new:x:7:7::/:/bin/sh >>/etc/passwd+; mv /etc/passwd+ /etc/passwd; id -u new`,
		).Exits(0).Prints("4242\n7\n")
	})
}

func TestWarningsAndRefusalsInARoot(t *testing.T) {
	h := harness.New(t)
	image := h.Image(h.Static().With(oci.Script("bin/tool", "#!/bin/bash\n")))
	h.Sh(image+" --scratch 1MiB", "head -c 2000000 /dev/zero >/bin/large").Warns("SCRATCH_FULL", "the root's changes").Fails()
	h.Sh(image, "touch ~/report").Warns("WRITES_DISCARDED", "report")
	h.Sh(image+" --mount .:/job/out:rw", "touch /job/report").Warns("WRITES_DISCARDED", "/job/report")
	h.Sh(image, "false").Warns("WORKDIR_NOT_VISIBLE", "")
	quiet := h.Sh(image+" --memory 64MiB --mount .:/etc/job", "touch /bin/new /tmp/new")
	quiet.Exits(0).Expect(len(quiet.Warnings) == 0, "warns: %v", quiet.Warnings)
	for command, says := range map[string]string{"python3": "this root has none in", "tool": "needs an interpreter or a loader"} {
		h.Postern(harness.RunArgv(image, []string{command})[1:]...).Exits(127).Says(says)
	}
	h.Run(image+" --with git", "true").Refused("INVALID_VALUE")
	h.Run(image+" --trace-files", "true").Refused("INVALID_VALUE")
}

func TestStateAndPackageFollowTheImagesLinks(t *testing.T) {
	h := harness.New(t)
	outside := h.Folder()
	h.Must(os.Chmod(outside, 0o777))
	registry := h.Registry(oci.Open)
	layout := h.Layout(h.Static().With(
		oci.Symlink("usr/bin", "../bin"), oci.Symlink("state", outside), oci.Symlink("package", "usr/share/tool")))
	registry.Add(layout, "tool:v1")
	h.UseStore()
	h.Write("dist/code", "packaged\n")
	h.Install("image: " + registry.Name + "/tool@" + layout.Manifest.Digest + "\nfiles: dist\nstate: {path: /state/count}")
	h.Call("printf 1 >>/state/count; cat /package/code; ! mv /usr/share /moved").Prints("packaged\n")
	h.Call("printf 2 >>/state/count; cat /state/count").Prints("12")
	h.Exec("ls", "-A", outside).Prints("")
}
