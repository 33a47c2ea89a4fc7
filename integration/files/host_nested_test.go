//go:build integration

package files

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

func TestNestedSandboxMountsAFreshProc(t *testing.T) {
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		h.Sh(flags, `cat /proc/interrupts; ls /dev/pts
			bwrap --unshare-pid --ro-bind / / --proc /proc --dev /dev readlink /proc/self`).Prints("ptmx\n2")
		h.Sh("", "grep -c ' / [^ ]* .* - proc ' /proc/self/mountinfo").Prints("1")
	})
}

func TestRestrictionsHoldInANestedMountNamespace(t *testing.T) {
	eachNestingCaller(t, func(h *harness.Host, flags string) {
		h.Exec("sh", "-ec", `mkdir -p keys a/hooks; echo token | tee .env keys/k; echo kept >a/hooks/f
			chown -R 4242:4242 .`).Exits(0)
		h.Write("undo", `mkdir /tmp/view /tmp/control
			mount -t tmpfs control /tmp/control && echo mounts
			for path in .env keys a/hooks /dev/pts /proc/sys; do
				umount -l $path && echo unmounted $path
				mount --move $path /tmp/view && echo moved $path
			done
			for path in a/hooks /usr; do mount -o remount,bind,rw $path && echo remounted $path; done
			for path in . /; do mount --bind $path /tmp/view && echo uncovered $path; done
			mount -t overlay -o lowerdir=$PWD:/tmp/control overlay /tmp/view && echo uncovered by an overlay
			mount -t sysfs sysfs /tmp/view && echo mounted sysfs
			mv a b && echo renamed
			echo changed >a/hooks/f
			cat .env keys/k
			cat a/hooks/f`)
		h.Sh(flags+" -w . -r a/hooks --hide .env --hide keys", "unshare -Urmn sh undo 2>/dev/null").
			Prints("mounts\nkept")
	})
}

func TestNestedSandboxCannotChangeItsCgroup(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	h.Sh(nested+"--memory 256MiB", `unshare -Urm sh -c '
		mkdir /tmp/view; mount -t tmpfs control /tmp/view && echo mounts
		for path in /sys/fs/cgroup /sys/fs/cgroup/memory; do
			umount -l $path && echo unmounted $path
			mount -o remount,bind,rw $path && echo remounted $path
		done
		unshare --cgroup sh -c "mount -t cgroup -o memory none /tmp/view || mount -t cgroup2 none /tmp/view
			echo -1 >/tmp/view/memory.limit_in_bytes; echo max >/tmp/view/memory.max; mkdir /tmp/view/child && echo created"
		true'
		`+readMemoryLimit).Prints("mounts\n268435456")
}
