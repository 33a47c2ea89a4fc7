//go:build integration && vm

package vm

import (
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

// Runtimes read a limit at the top of the mount, or under the path in /proc/self/cgroup.
const readLimits = `cd /sys/fs/cgroup; own=.$(sed -n 's/^0:://p' /proc/self/cgroup); echo $(cat memory.max $own/memory.max)`

func TestLoginSeesItsLimits(t *testing.T) {
	eachLogin(t, func(h *harness.Host, _ string) {
		r := h.Sh("--memory 256MiB", readLimits+`; stat -fc %T .; grep -ow cpu cgroup.controllers
			grep -q . $own/memory.current; ! echo max >memory.max`)
		r.Prints("268435456 268435456\ncgroup2fs\ncpu")
		if left := harness.Cgroups(r.ID); len(left) > 0 {
			h.Errorf("%v is left", left)
		}
	})
}

func TestLoginSeesInheritedLimits(t *testing.T) {
	eachLogin(t, func(h *harness.Host, own string) {
		h.Write(own+"/memory.max", "1073741824")
		h.Cleanup(func() { h.Write(own+"/memory.max", "max") })
		h.Sh("", readLimits+"; ! test -e cgroup.procs").Prints("1073741824 1073741824")
		h.Sh("--pids 50", readLimits).Prints("1073741824 1073741824")
	})
}

func TestLoginsRuntimesSeeTheLimit(t *testing.T) {
	h := harness.New(t)
	h.UnderSudo()
	h.Run("--memory 256MiB", "node", "-p", "process.constrainedMemory()").Prints("268435456")
	h.Sh("--memory 256MiB", "java -XX:MaxRAMPercentage=50 -Xlog:gc+init -version").Says("Heap Max Capacity: 128M")
}
