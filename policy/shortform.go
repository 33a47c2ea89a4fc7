package policy

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// destination is a grant or a deny entry as it was written: the protocol and
// the ports are empty where none was given, and the ports are not merged.
type destination struct {
	Entry
	// schemePorts is the port of a scheme such as https.
	schemePorts []PortRange
}

// invalid returns a problem that has no place yet.
func invalid(hint, format string, args ...any) *Problem {
	return &Problem{Code: code.InvalidValue, Message: fmt.Sprintf(format, args...), Hint: hint}
}

// parse reads [SCHEME://]HOST[:PORTS] or [METHOD[,METHOD…] ]URL.
func (d *destination) parse(text string) *Problem {
	if strings.HasPrefix(text, "{") {
		return invalid("write it in a policy file, without quotes, or use a short form such as example.com:443 or preset:npm",
			"the long form, with fields, cannot be given as text")
	}
	if start, rest, ok := strings.Cut(text, "://"); ok {
		space := strings.LastIndexAny(start, " \t") + 1
		methods, scheme := start[:space], strings.ToLower(start[space:])
		if p := d.parseScheme(scheme); p != nil {
			return p
		}
		if scheme == "http" || scheme == "https" {
			return d.parseURL(methods, rest)
		}
		if methods != "" {
			return ruleWithoutURL()
		}
		text = rest
	}
	p := d.parseAuthority(text)
	first, _, spaced := strings.Cut(text, " ")
	if p != nil && spaced && isUpper(rune(text[0])) && first == strings.ToUpper(first) && !strings.ContainsAny(first, ".:") {
		return ruleWithoutURL()
	}
	return p
}

func ruleWithoutURL() *Problem {
	return invalid(`write it like "GET https://api.example/repos/**"`, "a method or a path needs a URL with http:// or https://")
}

// parseURL reads what follows the scheme.
func (d *destination) parseURL(methods, text string) *Problem {
	bracket := 0
	if strings.HasPrefix(text, "[") {
		bracket = strings.Index(text, "]") + 1
	}
	host, path := text, ""
	if i := strings.IndexAny(text[bracket:], "/?#"); i >= 0 {
		host, path = text[:bracket+i], text[bracket+i:]
	}
	if methods == "" && (path == "" || path == "/" || isCIDR(host, path)) {
		return d.parseAuthority(text)
	}
	if p := d.parseAuthority(host); p != nil {
		return p
	}
	// Without a path it is unclear whether all of them are meant, so take the meaning that allows less.
	switch {
	case path == "" && d.deny:
		path = "/**"
	case path == "":
		path = "/"
	}
	rule, p := parseHTTPRule(methods, path)
	d.HTTP = []HTTPRule{rule}
	return p
}

// isCIDR reports whether what looks like a path is the length of a CIDR range, perhaps with ports.
func isCIDR(host, path string) bool {
	length, _, _ := strings.Cut(strings.TrimSuffix(path[1:], "/"), ":")
	_, err := netip.ParseAddr(host)
	return err == nil && path[0] == '/' && isDigits(strings.TrimSpace(length))
}

// parseAuthority reads HOST[:PORTS].
func (d *destination) parseAuthority(text string) *Problem {
	text, p := authority(text)
	if p != nil {
		return p
	}
	host, ports, hasPorts := cutPorts(text)
	if p := d.parseHost(strings.TrimSpace(host)); p != nil {
		return p
	}
	if hasPorts {
		d.Ports, p = parsePorts(ports)
	}
	return p
}

func (d *destination) parseScheme(scheme string) *Problem {
	var port uint16
	switch scheme {
	case "tcp", "udp", "icmp":
		d.Protocol = Protocol(scheme)
		return nil
	case "http":
		port = 80
	case "https":
		port = 443
	case "ssh":
		port = 22
	case "ws", "wss":
		return invalid(`write it like "WEBSOCKET https://api.example/socket", or name only the host`,
			"unknown scheme %s", document.Quote(scheme))
	default:
		return invalid("use tcp, udp, icmp, http, https or ssh, or write HOST:PORT", "unknown scheme %s", document.Quote(scheme))
	}
	d.Protocol, d.schemePorts = TCP, []PortRange{{port, port}}
	return nil
}

// authority refuses the parts of a URL that nothing would enforce. Its messages
// do not repeat them, as they may hold a password or a token.
func authority(text string) (string, *Problem) {
	text = strings.TrimSuffix(text, "/")
	end := len(text)
	if i := strings.IndexAny(text, "/?#"); i >= 0 {
		end = i
	}
	if strings.Contains(text[:end], "@") {
		return "", invalid("leave out everything up to the @; for git over SSH, write ssh://HOST",
			"a destination cannot name a user, because users are not enforced")
	}
	if end == len(text) {
		return text, nil
	}
	_, err := netip.ParseAddr(strings.TrimPrefix(text[:end], "["))
	if length := text[end+1:]; err == nil && text[end] == '/' && length != "" && isDigit(rune(length[0])) {
		return text, nil
	}
	if text[end] != '/' {
		return "", queryInRule()
	}
	return "", ruleWithoutURL()
}

func cutPorts(text string) (host, ports string, found bool) {
	if strings.HasPrefix(text, "[") {
		host, ports, found = strings.Cut(text, "]:")
		if found {
			return host + "]", ports, true
		}
	}
	if strings.Count(text, ":") > 1 {
		return text, "", false
	}
	return strings.Cut(text, ":")
}

func (d *destination) parseHost(host string) *Problem {
	if strings.ContainsAny(host, ":/[") || strings.Trim(host, "0123456789.") == "" && strings.Contains(host, ".") {
		return d.parseAddress(host)
	}
	const wider = "for every public destination, use --unrestricted or access: unrestricted"
	stars, rest := cutWildcard(host)
	name, flaw := normalizeName(rest)
	switch {
	case host == "":
		return invalid("write it like example.com or example.com:8080", "the host is missing")
	case strings.Trim(host, "*.") == "", stars != "" && flaw == "" && !d.deny && !strings.Contains(name, "."):
		return invalid(wider, "the wildcard %s is too wide: that is nearly unrestricted", document.Quote(host))
	case strings.Contains(rest, "*"):
		return invalid(`write "*.d.example" for one label or "**.d.example" for any number`,
			"%s has a * that is not the whole first label", document.Quote(host))
	case isDigits(host):
		return invalid(`in a [list], quote a destination that has several ports: "example.com:22,443"`,
			"%s is a number, not a host", document.Quote(host))
	case flaw != "":
		return invalid("", "%s is not a host name: %s", document.Quote(host), flaw)
	case stars == "" && name == localhostName:
		d.Prefix = single(localhost())
	default:
		d.Name = stars + name
	}
	return nil
}

func (d *destination) parseAddress(host string) *Problem {
	bare := strings.TrimSuffix(host, ".")
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		bare = host[1 : len(host)-1]
	}
	prefix, err := netip.ParsePrefix(bare)
	if addr, addrErr := netip.ParseAddr(bare); addrErr == nil && addr.Zone() == "" {
		prefix, err = single(addr), nil
	}
	switch {
	case strings.ContainsAny(host, " \t\n"):
		return invalid("make it a list, with one destination in each item", "%s has a space in it", document.Quote(host))
	case err != nil:
		return invalid("write it like 203.0.113.7, 203.0.113.0/24:443 or [2001:db8::1]:443, with no zone and no leading zeros",
			"%s is not an address or a CIDR range", document.Quote(host))
	case prefix != prefix.Masked():
		return invalid(fmt.Sprintf("write %s for the range, or %s for the one address", prefix.Masked(), prefix.Addr()),
			"%s has bits set beyond its prefix length", prefix)
	}
	d.Prefix = normalizePrefix(prefix)
	return nil
}

// parsePorts reads 443, 8000-8100, 22,443 or *.
func parsePorts(text string) ([]PortRange, *Problem) {
	var ranges []PortRange
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "*" {
			ranges = append(ranges, everyPort()...)
			continue
		}
		first, last, isRange := strings.Cut(part, "-")
		if !isRange {
			last = first
		}
		from, fromOK := parsePort(first)
		to, toOK := parsePort(last)
		if !fromOK || !toOK {
			return nil, notPort(part)
		}
		if from > to {
			return nil, reversed(from, to)
		}
		ranges = append(ranges, PortRange{from, to})
	}
	return ranges, nil
}

func parsePort(text string) (uint16, bool) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	return uint16(port), err == nil && port > 0
}

func notPort(text string) *Problem {
	return invalid("ports go from 1 to 65535; write them like 443, 8000-8100, 22,443 or *", "%s is not a port", document.Quote(text))
}

func reversed(from, to uint16) *Problem {
	return &Problem{
		Code:    code.InvalidRange,
		Message: fmt.Sprintf("the port range %d-%d ends before it starts", from, to),
		Hint:    "put the lower port first",
	}
}
