package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

type args [6]uint64

// interpret returns a function that runs the program as the kernel would.
func interpret(t *testing.T, program code) func(audit, number uint32, a args) uint32 {
	t.Helper()
	var decoded []bpf.Instruction
	for _, i := range program {
		decoded = append(decoded, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
	}
	vm, err := bpf.NewVM(decoded)
	if err != nil {
		t.Fatal(err)
	}
	return func(audit, number uint32, a args) uint32 {
		// The interpreter loads big-endian words; seccomp_data has little-endian ones, low half first.
		words := []uint32{number, audit, 0, 0}
		for _, v := range a {
			words = append(words, uint32(v), uint32(v>>32))
		}
		var data []byte
		for _, w := range words {
			data = binary.BigEndian.AppendUint32(data, w)
		}
		action, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(action)
	}
}

func eachABI(t *testing.T, test func(t *testing.T, arch string, a *abi, numbers map[string]uint32)) {
	for arch, a := range map[string]*abi{"amd64": &amd64, "arm64": &arm64} {
		t.Run(arch, func(t *testing.T) { test(t, arch, a, callNumbers(t, arch)) })
	}
}

// profileVerdict evaluates one call's rules the slow and obvious way.
func profileVerdict(t *testing.T, rules []*moby.Syscall, a args) uint32 {
	fails := func(c specs.LinuxSeccompArg) bool {
		switch v := a[c.Index]; c.Op {
		case specs.OpEqualTo:
			return v != c.Value
		case specs.OpMaskedEqual:
			return v&c.Value != c.ValueTwo
		case specs.OpLessThan:
			return v >= c.Value
		}
		t.Fatalf("the profile uses the unknown comparison %s", c.Op)
		return true
	}
	for _, rule := range rules {
		if slices.ContainsFunc(rule.Args, fails) {
			continue
		}
		if rule.Action == specs.ActAllow {
			return allow
		}
		return unix.SECCOMP_RET_ERRNO | uint32(*rule.ErrnoRet)
	}
	return eperm
}

func TestProgramAgreesWithProfile(t *testing.T) {
	values := []uint64{0x20008, 0xffffffff}
	for i := range 48 {
		values = append(values, uint64(i), 1<<(i%32))
	}
	aimedAtAProcess := []string{"prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler", "setpriority"}
	families := []uint64{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}
	eachABI(t, func(t *testing.T, arch string, a *abi, numbers map[string]uint32) {
		rules, newest := profile(arch, numbers)
		run := interpret(t, compile(a, Options{}))
		for n := range newest + 50 {
			for _, v := range values {
				in := args{v, v, v, v, v, v}
				want := profileVerdict(t, rules[n], in)
				if n > newest {
					want = enosys
				}
				if (n == numbers["socket"] || n == numbers["socketpair"]) && !slices.Contains(families, v) {
					want = eperm
				}
				if n == numbers["personality"] && v == personaNoRandom {
					want = allow
				}
				if v == 1 && slices.ContainsFunc(aimedAtAProcess, func(name string) bool { return n == numbers[name] }) {
					want = eperm
				}
				if got := run(a.audit, n, in); got != want {
					t.Fatalf("call %d with arguments %#x: got %#x, want %#x", n, v, got, want)
				}
			}
		}
	})
}

func TestArgumentRules(t *testing.T) {
	const high = 1 << 32
	cases := []struct {
		call           string
		args           args
		plain, noSetID uint32
	}{
		{"ioctl", args{0, unix.TCGETS}, allow, allow},
		{"ioctl", args{0, unix.TIOCSTI}, eperm, eperm},
		{"ioctl", args{0, high | unix.TIOCSTI}, eperm, eperm},
		{"ioctl", args{0, high | unix.TIOCLINUX}, eperm, eperm},
		{"socket", args{high | unix.AF_VSOCK}, eperm, eperm},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SMC}, eperm, eperm},
		{"socket", args{unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_TCP}, allow, allow},
		{"prlimit64", args{high | 1}, eperm, eperm},
		{"prlimit64", args{0, 1}, allow, allow},
		{"setpriority", args{unix.PRIO_PGRP, 0}, allow, allow},
		{"setpriority", args{unix.PRIO_PROCESS, 1}, eperm, eperm},
		{"clone", args{high | unix.CLONE_NEWUSER}, eperm, eperm},
		{"chmod", args{0, 0o4755}, allow, eperm},
		{"chmod", args{0o6000, 0o1777}, allow, allow},
		{"fchmod", args{0, 0o2755}, allow, eperm},
		{"creat", args{0, 0o4755}, allow, eperm},
		{"mknod", args{0, unix.S_IFREG | 0o4755}, allow, eperm},
		{"mknodat", args{0, 0, unix.S_IFREG | 0o2755}, allow, eperm},
		{"mknodat", args{0, 0o6000, unix.S_IFIFO | 0o644}, allow, allow},
		{"fchmodat", args{0, 0, 0o4755}, allow, eperm},
		{"fchmodat2", args{0, 0, 0o4755}, allow, eperm},
		{"open", args{0, unix.O_CREAT, 0o4755}, allow, eperm},
		{"open", args{0, unix.O_RDONLY, 0o4755}, allow, allow},
		{"openat", args{0, 0, unix.O_CREAT, 0o2755}, allow, eperm},
		{"openat", args{0, 0, unix.O_TMPFILE, 0o4755}, allow, eperm},
		{"openat", args{0, 0, unix.O_CREAT, 0o755}, allow, allow},
		{"openat", args{0, 0, unix.O_DIRECTORY, 0o4755}, allow, allow},
		{"openat2", args{}, allow, enosys},
	}
	eachABI(t, func(t *testing.T, arch string, a *abi, numbers map[string]uint32) {
		plain, noSetID := interpret(t, compile(a, Options{})), interpret(t, compile(a, Options{NoSetID: true}))
		for _, c := range cases {
			n, ok := numbers[c.call]
			if !ok && arch == "arm64" {
				continue // it has only the *at forms
			}
			if p, s := plain(a.audit, n, c.args), noSetID(a.audit, n, c.args); p != c.plain || s != c.noSetID {
				t.Errorf("%s%#x: got %#x and, with NoSetID, %#x; want %#x and %#x", c.call, c.args, p, s, c.plain, c.noSetID)
			}
		}
	})
}

func TestForeignABIsAreKilled(t *testing.T) {
	eachABI(t, func(t *testing.T, arch string, a *abi, numbers map[string]uint32) {
		run := interpret(t, compile(a, Options{}))
		for _, audit := range []uint32{unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_ARM} {
			if got := run(audit, numbers["read"], args{}); got != kill {
				t.Errorf("architecture %#x: got %#x, want a kill", audit, got)
			}
		}
		if got := run(a.audit, x32Bit|numbers["read"], args{}); arch == "amd64" && got != kill {
			t.Errorf("x32: got %#x, want a kill", got)
		}
		if got := run(a.audit, 1<<32-1, args{}); got != enosys {
			t.Errorf("call -1: got %#x, want ENOSYS", got)
		}
	})
}
