package seccomp

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The listener continues watched calls and no others, so the two kinds must not mix.
func TestListenerGetsOnlyRefusedCallsOrOnlyAllowedOnes(t *testing.T) {
	eachABI(t, func(t *testing.T, _ string, a *abi, numbers map[string]uint32) {
		silent := Options{NoSetID: true, NoChown: true}
		notifying, watching := silent, silent
		notifying.Notify = true
		watching.Notify, watching.Watch = true, strings.Join(slices.Collect(maps.Keys(numbers)), " ")
		base := interpret(t, compile(a, silent))
		for replaced, o := range map[uint32]Options{eperm: notifying, allow: watching} {
			run := interpret(t, compile(a, o))
			for name, n := range numbers {
				for _, v := range []uint64{0, 1, unix.O_CREAT | 0o6755, unix.CLONE_NEWUSER, minusOne} {
					in := args{v, v, v, v, v, v}
					want := base(a.audit, n, in)
					if name == "seccomp" && v&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 {
						want = eperm
					}
					if want == replaced {
						want = notify
					}
					if got := run(a.audit, n, in); got != want {
						t.Fatalf("%s with arguments %#x: got %#x, want %#x", name, v, got, want)
					}
				}
			}
		}
	})
}

func TestPermits(t *testing.T) {
	const emptyMountNamespace, treeAsNamespace = 0x100000, 2
	nested, perf := Options{UserNamespaces: true}, Options{Perf: true}
	kept := Options{UserNamespaces: true, KeepMounts: true, CgroupNamespaces: true}
	mapped := Options{UID: 7, GID: 8, Notify: true}
	cases := []struct {
		options Options
		call    string
		args    args
		want    uint32
	}{
		{nested, "clone", args{unix.CLONE_NEWUSER | unix.CLONE_NEWNET}, allow},
		{nested, "clone", args{unix.CLONE_NEWCGROUP}, eperm},
		{nested, "unshare", args{unix.CLONE_NEWCGROUP}, eperm},
		{nested, "clone3", args{}, enosys},
		{nested, "pivot_root", args{}, allow},
		{nested, "perf_event_open", args{}, eperm},
		{kept, "unshare", args{unix.CLONE_NEWCGROUP | unix.CLONE_NEWNS}, allow},
		{kept, "unshare", args{emptyMountNamespace}, eperm},
		{kept, "pivot_root", args{}, eperm},
		{kept, "open_tree", args{0, 0, unix.OPEN_TREE_CLONE | unix.AT_RECURSIVE}, allow},
		{kept, "open_tree", args{0, 0, treeAsNamespace}, eperm},
		{kept, "fsmount", args{0, treeAsNamespace}, eperm},
		{perf, "perf_event_open", args{0, 0, minusOne}, allow},
		{perf, "perf_event_open", args{0, minusOne}, eperm},
		{perf, "perf_event_open", args{0, 3, 0, 0, unix.PERF_FLAG_PID_CGROUP}, eperm},
		{perf, "unshare", args{unix.CLONE_NEWUSER}, eperm},
		{mapped, "fchown", args{3, 7, 8}, allow},
		{mapped, "fchownat", args{3, 3, minusOne, 7}, eperm},
		{mapped, "setresuid", args{7, minusOne, 7}, allow},
		{mapped, "setresgid", args{8, 8, 7}, eperm},
	}
	eachABI(t, func(t *testing.T, _ string, a *abi, numbers map[string]uint32) {
		for _, c := range cases {
			if got := interpret(t, compile(a, c.options))(a.audit, numbers[c.call], c.args); got != c.want {
				t.Errorf("%s%#x with %+v: got %#x, want %#x", c.call, c.args, c.options, got, c.want)
			}
		}
	})
}
