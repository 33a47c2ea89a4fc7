package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// code is a piece of program in which every path ends in a verdict.
type code = []unix.SockFilter

const (
	allow  = unix.SECCOMP_RET_ALLOW
	notify = unix.SECCOMP_RET_USER_NOTIF
	kill   = unix.SECCOMP_RET_KILL_PROCESS
	eperm  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	enosys = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)

	// Offsets into struct seccomp_data.
	numberAt = 0
	archAt   = 4
	argsAt   = 16

	x32Bit = 1 << 30
)

// segment decides the numbers from first up to the next segment's first.
type segment struct {
	first uint32
	code  code
}

func compile(a *abi, o Options) code {
	return slices.Concat(
		code{load(archAt), jump(unix.BPF_JEQ, a.audit, 1, 0)},
		verdict(kill),
		code{load(numberAt)},
		search(segments(a, o)),
	)
}

// segments covers every call number, joining neighbours that are decided alike.
func segments(a *abi, o Options) []segment {
	rules := make([]code, a.newest+1)
	allowed, refused := verdict(allow), verdict(eperm)
	for _, s := range a.allowed {
		for n := s.first; n <= s.last; n++ {
			rules[n] = allowed
		}
	}
	for _, s := range a.special {
		if rule := s.call.rule(o); rule != nil {
			rules[s.number] = rule
		}
	}

	var all []segment
	for n, name := range a.calls {
		rule := rules[n]
		if rule == nil {
			rule = refused
		}
		rule = o.adjust(name, rule)
		if n == 0 || !slices.Equal(rule, all[len(all)-1].code) {
			all = append(all, segment{n, rule})
		}
	}
	all = append(all, segment{a.newest + 1, verdict(enosys)})
	if a.x32 {
		// Negative numbers are no ABI: a debugger skips a call by making it -1.
		all = append(all, segment{x32Bit, verdict(kill)}, segment{1 << 31, verdict(enosys)})
	}
	return all
}

// search finds the loaded number's segment by halving. At every start the
// kernel runs the program once for each call number to fill its cache, so
// short paths matter even for calls that are never made.
func search(all []segment) code {
	if len(all) == 1 {
		return all[0].code
	}
	mid := len(all) / 2
	below := search(all[:mid])
	// A conditional jump has 8 bits for its distance, and an unconditional one 32.
	skip := code{jump(unix.BPF_JGE, all[mid].first, 0, 1), {Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(below))}}
	if len(below) <= 255 {
		skip = code{jump(unix.BPF_JGE, all[mid].first, len(below), 0)}
	}
	return slices.Concat(skip, below, search(all[mid:]))
}

// oneOf gives match when the argument is one of values, and otherwise other.
func oneOf(arg, match, other uint32, values ...uint32) code {
	c := code{loadArg(arg)}
	for i, v := range values {
		c = append(c, jump(unix.BPF_JEQ, v, len(values)-i, 0))
	}
	return slices.Concat(c, verdict(other), verdict(match))
}

// refuseValue refuses the call if the argument has that value, and otherwise runs rest.
func refuseValue(arg, value uint32, rest code) code {
	return slices.Concat(code{loadArg(arg), jump(unix.BPF_JEQ, value, 0, 1)}, verdict(eperm), rest)
}

// whenBits runs then if the argument has any of bits, and otherwise allows.
func whenBits(arg, bits uint32, then code) code {
	return slices.Concat(code{loadArg(arg), jump(unix.BPF_JSET, bits, 1, 0)}, verdict(allow), then)
}

func refuseBits(arg, bits uint32) code { return whenBits(arg, bits, verdict(eperm)) }

// loadArg loads an argument's low half. The kernel ignores the high half of
// every argument that we check, so that half must not change a verdict.
func loadArg(arg uint32) unix.SockFilter { return load(argsAt + 8*arg) }

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, k uint32, ifTrue, ifFalse int) unix.SockFilter {
	if max(ifTrue, ifFalse) > 255 {
		panic("seccomp: the tables have outgrown BPF's 8-bit jumps")
	}
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
}

func verdict(action uint32) code { return code{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
