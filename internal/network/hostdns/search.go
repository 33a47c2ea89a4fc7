package hostdns

import (
	"fmt"
	"net/netip"
	"strings"
)

// SearchMarker is the first search domain of a sandbox whose host has ndots
// above 1. There "api.dev" is to be completed and "api.dev." is not, yet both
// give the same query. With the marker, a client's first query tells them apart.
const SearchMarker = "search.postern.internal"

// UsesMarker reports whether the sandbox's search list has [SearchMarker].
func (c *Config) UsesMarker() bool { return c.Ndots > 1 && len(c.Search) > 0 }

// ResolvConf returns a resolv.conf that names only server, and has clients
// search in the host's order.
func (c *Config) ResolvConf(server netip.Addr) []byte {
	text := "nameserver " + server.String() + "\n"
	if c.UsesMarker() {
		text += "search " + SearchMarker + " " + strings.Join(c.Search, " ") + "\n"
	} else if len(c.Search) > 0 {
		text += "search " + strings.Join(c.Search, " ") + "\n"
	}
	return fmt.Appendf(nil, "%soptions ndots:%d edns0\n", text, c.Ndots)
}

// Candidates returns the names that the host tries for name, in order.
func (c *Config) Candidates(name string) []string {
	var completed []string
	for _, suffix := range c.Search {
		completed = append(completed, name+"."+suffix)
	}
	if strings.Count(name, ".") < c.Ndots {
		return append(completed, name)
	}
	return append([]string{name}, completed...)
}
