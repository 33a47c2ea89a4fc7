// Package hostdns resolves names as the host would: from its hosts file, then
// through the servers in its resolv.conf. It knows nothing of policy.
package hostdns

import (
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// maxServers is the number of name servers that the C libraries use.
const maxServers = 3

// Config is the host's resolver configuration.
type Config struct {
	Servers []netip.AddrPort
	// Search holds suffixes in lower case, without a trailing dot.
	Search []string
	// Ndots is the number of dots that a name needs to count as complete.
	Ndots int
	// HostsFile is read at the first look-up.
	HostsFile string
}

// ReadConfig reads the host's configuration. A missing or unreadable
// resolv.conf gives one without servers.
func ReadConfig() *Config {
	text, _ := os.ReadFile("/etc/resolv.conf")
	config := parseResolvConf(string(text))
	config.HostsFile = "/etc/hosts"
	return config
}

func parseResolvConf(text string) *Config {
	config := &Config{Ndots: 1}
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
			config.Search = nil
			for _, suffix := range words[1:] {
				if suffix = canonical(suffix); suffix != "" && !slices.Contains(config.Search, suffix) {
					config.Search = append(config.Search, suffix)
				}
			}
		case "options":
			for _, option := range words[1:] {
				if value, ok := strings.CutPrefix(option, "ndots:"); ok {
					dots, _ := strconv.Atoi(value)
					config.Ndots = max(dots, 1)
				}
			}
		}
	}
	return config
}

// ResolvConf returns a resolv.conf that names only server. It keeps the search
// list, but with ndots:1, so that a full name is first asked as it is.
func (c *Config) ResolvConf(server netip.Addr) []byte {
	text := "nameserver " + server.String() + "\n"
	if len(c.Search) > 0 {
		text += "search " + strings.Join(c.Search, " ") + "\n"
	}
	return []byte(text + "options ndots:1 edns0\n")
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
			if name = canonical(name); !slices.Contains(hosts[name], addr) {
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
