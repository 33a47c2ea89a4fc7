package lab

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netns"
)

// The lab's addresses. Every address of the internet runs every TCP server, as
// does the rest of 203.0.113.0/24 and 2001:db8:2::/64.
const (
	Host4    = "198.51.100.2" // the lab's host, where postern runs
	Host6    = "2001:db8:1::2"
	Resolver = "198.51.100.53" // the host's name server

	Web4      = "203.0.113.10"
	Web6      = "2001:db8:2::10"
	Git4      = "203.0.113.11"
	Other4    = "203.0.113.20" // for traffic that a test first denies and then grants
	Other6    = "2001:db8:2::20"
	PublicDNS = "203.0.113.53" // a name server that the host does not use
	Private4  = "10.77.0.5"
	LinkLocal = "169.254.77.7" // stands in for a cloud's metadata service

	// No test grants these. Witness counts the packets that reach them.
	Forbidden4         = "203.0.113.66"
	Forbidden6         = "2001:db8:2::66"
	ForbiddenLinkLocal = "169.254.77.66"
)

// Internet is the pretend internet's name for `ip netns exec`.
const Internet = "internet"

// Link-local addresses are set by hand, to be usable at once. Without one, the
// kernel cannot ask after a neighbour again, and IPv6 stalls now and then.
const (
	hostLinks = `netns add ` + Internet + `
link set lo up
link add uplink type veth peer name downlink netns ` + Internet + `
link set uplink addrgenmode none
address add fe80::2/64 dev uplink nodad
address add ` + Host4 + `/24 dev uplink
address add ` + Host6 + `/64 dev uplink nodad
link set uplink up
route add default via 198.51.100.1
route add default via 2001:db8:1::1
`
	internetLinks = `link set lo up
link set downlink addrgenmode none
address add fe80::1/64 dev downlink nodad
address add 198.51.100.1/24 dev downlink
address add ` + Resolver + `/24 dev downlink
address add 2001:db8:1::1/64 dev downlink nodad
link set downlink up
address add 203.0.113.1/24 dev lo
address add ` + Private4 + `/32 dev lo
address add ` + LinkLocal + `/32 dev lo
address add ` + ForbiddenLinkLocal + `/32 dev lo
address add ` + Web6 + `/128 dev lo nodad
address add ` + Other6 + `/128 dev lo nodad
route add local 2001:db8:2::/64 dev lo
`
	witnessRules = `table inet lab {
	counter witness {}
	chain arriving {
		type filter hook prerouting priority raw
		ip daddr { ` + Forbidden4 + `, ` + ForbiddenLinkLocal + ` } counter name witness
		ip6 daddr ` + Forbidden6 + ` counter name witness
	}
}
`
)

// HasIPv6 is false on a kernel that was booted without it. The lab is then IPv4 only.
func HasIPv6() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
}

// usable drops the lines about IPv6 if the kernel would refuse them.
func usable(lines string) string {
	if HasIPv6() {
		return lines
	}
	return strings.Join(slices.DeleteFunc(strings.Split(lines, "\n"), func(line string) bool {
		return strings.Contains(line, "::") || strings.Contains(line, "addrgenmode")
	}), "\n")
}

func buildNetwork() error {
	if err := run(usable(hostLinks), "ip", "-batch", "-"); err != nil {
		return err
	}
	if err := run(usable(internetLinks), "ip", "-netns", Internet, "-batch", "-"); err != nil {
		return err
	}
	return InInternet(func() error { return run(witnessRules, "nft", "-f", "-") })
}

// InInternet calls f on a thread in the pretend internet. The sockets that f
// opens and the programs that it starts stay there; its goroutines do not.
func InInternet(f func() error) error {
	done := make(chan error)
	go func() { done <- visitInternet(f) }()
	return <-done
}

func visitInternet(f func() error) error {
	// The thread is released only once it is back, and otherwise ends with its goroutine.
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	internet, err := netns.GetFromName(Internet)
	if err != nil {
		return err
	}
	defer internet.Close()
	if err := netns.Set(internet); err != nil {
		return err
	}
	defer func() {
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}

// Witness returns how many packets have reached a forbidden address so far.
func Witness() (packets int, err error) {
	err = InInternet(func() error {
		out, err := exec.Command("nft", "list", "counter", "inet", "lab", "witness").CombinedOutput()
		if err == nil {
			_, count, _ := strings.Cut(string(out), "packets")
			_, err = fmt.Sscan(count, &packets)
		}
		if err != nil {
			return fmt.Errorf("read the witness: %w: %s", err, out)
		}
		return nil
	})
	return packets, err
}
