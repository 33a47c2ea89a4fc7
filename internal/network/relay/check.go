package relay

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/network/wire"
	"github.com/postern/postern/policy"
)

// Check returns a [policy.Problem] if this relay could not honour a grant.
func (r *Relay) Check(network *policy.Network) error {
	if r.config.HTTP == nil && network.HasRules() {
		return policy.Problem{
			Code: code.HostUnsupported,
			Message: "cannot add rules for requests: the run started with no rule and no credential, " +
				"so its command trusts no certificate authority of postern's",
			Hint: "start a new run with these rules, or with any one rule if you will add more later",
		}
	}
	pings := false
	for _, grant := range network.Grants() {
		var cause, hint string
		switch {
		case grant.Prefix.IsSingleIP() && grant.Prefix.Addr().IsLoopback():
			if !r.listensOn(grant.Ports) {
				cause, hint = "localhost ports are opened only when a run starts", "start a new run with this grant"
			}
		case r.proxy != nil && grant.Protocol != policy.TCP:
			cause, hint = "an HTTP proxy carries only TCP", "remove the grant, or run without --upstream-proxy"
		case grant.Protocol == policy.ICMP && !pings:
			pings = canPing()
			if !pings {
				cause = "this user may not send pings"
				hint = "add one of the user's groups to the sysctl net.ipv4.ping_group_range, or run postern with sudo"
			}
		}
		if cause != "" {
			return policy.Problem{Code: code.HostUnsupported, Message: fmt.Sprintf("cannot grant %s: %s", grant, cause), Hint: hint}
		}
	}
	return nil
}

func (r *Relay) listensOn(ranges []policy.PortRange) bool {
	for _, ports := range ranges {
		for port := int(ports.From); port <= int(ports.To); port++ {
			if !slices.Contains(r.loopbackPorts, uint16(port)) {
				return false
			}
		}
	}
	return true
}

func canPing() bool {
	fd, _, err := openPing(wire.Loopback4())
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

func (r *Relay) warnOfDescriptors() {
	r.warn("connections were refused because postern has too few descriptors, of which each takes two",
		"raise the limit on open files: ulimit -n; or lower a server's --max-calls")
}

func (r *Relay) warn(message, hint string) {
	if r.ctx.Err() == nil {
		r.config.Warnings.Add(policy.Problem{Code: code.HostUnsupported, Message: message, Hint: hint})
	}
}
