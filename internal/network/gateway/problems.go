package gateway

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/policy"
)

const (
	maxWarnings = 8 // For each code.
)

// Check returns a [policy.Problem] if this gateway could not honour a grant.
func (g *Gateway) Check(network *policy.Network) error {
	pings := false
	for _, grant := range network.Grants() {
		var cause, hint string
		switch {
		case grant.Prefix.IsSingleIP() && grant.Prefix.Addr().IsLoopback():
			if !g.listensOn(grant.Ports) {
				cause, hint = "localhost ports are opened only when a run starts", "start a new run with this grant"
			}
		case g.proxy != nil && grant.Protocol != policy.TCP:
			cause, hint = "an HTTP proxy carries only TCP", "remove the grant, or run without --upstream-proxy"
		case grant.Protocol == policy.ICMP && !pings:
			if pings = canPing(); !pings {
				cause, hint = "this user may not send pings", "add one of the user's groups to the sysctl net.ipv4.ping_group_range, or run postern with sudo"
			}
		}
		if cause != "" {
			return policy.Problem{Code: code.HostUnsupported, Message: fmt.Sprintf("cannot grant %s: %s", grant, cause), Hint: hint}
		}
	}
	return nil
}

func (g *Gateway) listensOn(ranges []policy.PortRange) bool {
	for _, ports := range ranges {
		for port := int(ports.From); port <= int(ports.To); port++ {
			if !slices.Contains(g.loopbackPorts, uint16(port)) {
				return false
			}
		}
	}
	return true
}

func canPing() bool {
	fd, _, err := openPing(loopback4())
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

func (g *Gateway) initialWarnings() []policy.Problem {
	network := g.config.Network
	named := func(e policy.Entry) bool { return e.Name != "" }
	if g.proxy == nil || !network.Unrestricted() && !slices.ContainsFunc(network.Grants(), named) {
		return nil
	}
	return []policy.Problem{{
		Code:    code.NotEnforced,
		Message: "the upstream proxy resolves names, so the guard on private addresses and deny entries for addresses cannot see what a name resolves to",
		Hint:    "have the proxy refuse those addresses",
	}}
}

// Warnings returns what has gone wrong on the host's side since [New], such as
// a silent DNS server or a proxy that wants credentials. The command sees only
// a failed look-up or connection.
func (g *Gateway) Warnings() []policy.Problem {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.warnings)
}

func (g *Gateway) warnOfDescriptors() {
	g.warn("connections were refused because postern has too few descriptors, of which each takes two", "raise the limit on open files: ulimit -n")
}

func (g *Gateway) warn(message, hint string) {
	if g.ctx.Err() == nil {
		g.addWarning(policy.Problem{Code: code.HostUnsupported, Message: message, Hint: hint})
	}
}

func (g *Gateway) addWarning(problem policy.Problem) {
	g.mu.Lock()
	defer g.mu.Unlock()
	alike := 0
	for _, earlier := range g.warnings {
		if earlier.Code == problem.Code {
			alike++
		}
	}
	if alike < maxWarnings && !slices.Contains(g.warnings, problem) {
		g.warnings = append(g.warnings, problem)
	}
}
