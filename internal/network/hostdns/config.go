// Package hostdns resolves names as the host would: from its hosts file, then
// through the servers in its resolv.conf. It knows nothing of policy.
package hostdns

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These are the C libraries' limits.
const (
	maxServers = 3
	maxNdots   = 15
)

// Config is the host's resolver configuration.
type Config struct {
	Servers []netip.AddrPort
	// Defaulted says that resolv.conf names no server, so Servers has the host itself.
	Defaulted bool
	// Timeout is the wait for one server. Zero leaves it to the client.
	Timeout time.Duration
	OnlyTCP bool
	// Search holds suffixes in lower case, without a trailing dot.
	Search []string
	// Ndots is the number of dots that a name needs to be tried first as it is.
	Ndots int
	// HostsFile is read at the first look-up.
	HostsFile string
}

// ReadConfig reads the host's configuration, as resolv.conf(5) describes it.
func ReadConfig() *Config {
	// There are defaults for what cannot be read.
	text, _ := os.ReadFile("/etc/resolv.conf")
	hostname, _ := os.Hostname()
	config := parseResolvConf(string(text), hostname, os.LookupEnv)
	config.HostsFile = "/etc/hosts"
	return config
}

func parseResolvConf(text, hostname string, lookupEnv func(string) (string, bool)) *Config {
	config := &Config{Ndots: 1}
	_, domain, _ := strings.Cut(hostname, ".")
	config.setSearch(strings.Fields(domain))
	for line := range strings.Lines(text) {
		words := fields(line, "#;")
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(words[1]); err == nil && len(config.Servers) < maxServers {
				config.Servers = append(config.Servers, netip.AddrPortFrom(addr, 53))
			}
		case "search", "domain":
			config.setSearch(words[1:])
		case "options":
			config.setOptions(words[1:])
		}
	}
	if domains, ok := lookupEnv("LOCALDOMAIN"); ok {
		config.setSearch(strings.Fields(domains))
	}
	options, _ := lookupEnv("RES_OPTIONS")
	config.setOptions(strings.Fields(options))
	if len(config.Servers) == 0 {
		config.Servers, config.Defaulted = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}, true
	}
	return config
}

func (c *Config) setSearch(suffixes []string) {
	c.Search = nil
	for _, suffix := range suffixes {
		suffix = canonical(suffix)
		if suffix != "" && !slices.Contains(c.Search, suffix) {
			c.Search = append(c.Search, suffix)
		}
	}
}

func (c *Config) setOptions(options []string) {
	for _, option := range options {
		name, value, _ := strings.Cut(option, ":")
		number, _ := strconv.ParseUint(value, 10, 16) // As in the C library, an invalid number counts as 0.
		switch name {
		case "ndots":
			c.Ndots = min(int(number), maxNdots)
		case "timeout":
			c.Timeout = time.Duration(max(number, 1)) * time.Second
		case "use-vc":
			c.OnlyTCP = true
		}
	}
}

func parseHosts(text string) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	for line := range strings.Lines(text) {
		words := fields(line, "#")
		if len(words) < 2 {
			continue
		}
		addr, err := netip.ParseAddr(words[0])
		if err != nil {
			continue
		}
		addr = addr.WithZone("").Unmap()
		for _, name := range words[1:] {
			name = canonical(name)
			if !slices.Contains(hosts[name], addr) {
				hosts[name] = append(hosts[name], addr)
			}
		}
	}
	return hosts
}

func fields(line, commentMarks string) []string {
	if comment := strings.IndexAny(line, commentMarks); comment >= 0 {
		line = line[:comment]
	}
	return strings.Fields(line)
}

func canonical(name string) string { return strings.ToLower(strings.Trim(name, ".")) }
