package netns

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// These files belong to the network namespace of the thread that opens them, so
// everything in this file must be called through Do.
const sysctls = "/proc/sys/net/"

func hasIPv6() bool {
	disabled, err := os.ReadFile(sysctls + "ipv6/conf/default/disable_ipv6")
	return err == nil && bytes.HasPrefix(disabled, []byte("0"))
}

// tuneGateway exempts every ICMP type from rate limits. A denied datagram whose
// error was suppressed would leave its sender waiting.
func tuneGateway(ipv6 bool) error {
	if err := set("ipv4/icmp_ratemask", "0"); err != nil || !ipv6 {
		return err
	}
	return set("ipv6/icmp/ratemask", "\n")
}

// tuneSandbox lets a process without capabilities ping, and listen on any port.
func tuneSandbox(bool) error {
	err := set("ipv4/ip_unprivileged_port_start", "0")
	if err != nil {
		return err
	}
	// Both ends of the range must exist in the caller's user namespace: the
	// host's, a container's, or one that maps a single group.
	for _, groups := range []string{"0 2147483647", "0 65535", "0 0"} {
		err = set("ipv4/ping_group_range", groups)
		if !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return err
}

func set(name, value string) error {
	f, err := os.OpenFile(sysctls+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
