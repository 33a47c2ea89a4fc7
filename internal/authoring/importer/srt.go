package importer

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// srt reads sandbox-runtime settings.
func (c *converter) srt(root *document.Node) {
	// All but the first three loosen srt, or tell it where its own programs are.
	f, others := c.fields(root, "network", "filesystem", "credentials", "$schema", "ignoreViolations", "ripgrep", "seccomp", "allowPty",
		"enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "mandatoryDenySearchDepth", "bwrapPath", "socatPath")
	c.unknown(others, "it is not applied")
	c.srtNetwork(f["network"])
	c.srtFiles(f["filesystem"])
	if n := f["credentials"]; given(n) {
		c.warn(n, "every path is left out: postern cannot apply credentials", "list its files under denyRead, remove it and import again")
		c.read, c.write, c.workdir = nil, nil, ""
	}
}

func (c *converter) srtNetwork(section *document.Node) {
	proxies := []string{"httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy"}
	sockets := []string{"allowUnixSockets", "allowAllUnixSockets"}
	f, others := c.fields(section, slices.Concat(proxies, sockets,
		[]string{"allowedDomains", "deniedDomains", "deniedResolvedAddresses", "allowLocalBinding", "allowMachLookup",
			"strictAllowlist", "deniedDomainReasons", "tlsTerminate"})...)
	if n := f["tlsTerminate"]; n != nil {
		c.warn(n, "tlsTerminate is not applied: postern does not decrypt TLS", "")
	}
	for _, n := range document.Items(f["allowedDomains"]) {
		if host, port, ok := c.srtDestination(n); ok && port == "" {
			c.allow(n, host+":*")
		} else if ok {
			c.allow(n, host+port)
		}
	}
	closed := c.unknown(others, "every destination is left out")
	for _, n := range document.Items(f["deniedDomains"]) {
		switch host, port, ok := c.srtDestination(n); {
		case !ok:
		case host != "*":
			c.forbid(n, host+port)
		case port == "":
			closed = true
		default:
			c.forbid(n, "0.0.0.0/0"+port)
			c.forbid(n, "[::/0]"+port)
		}
	}
	for _, n := range document.Items(f["deniedResolvedAddresses"]) {
		text, ok := c.Text(n)
		if p, isAddress := prefixOf(text); isAddress {
			c.forbid(n, p.String())
		} else if ok {
			c.Fail(n, code.InvalidValue, document.Quote(text)+" is not an address or a CIDR range", "")
		}
	}
	for _, name := range proxies {
		if given(f[name]) {
			closed = true
			c.warn(f[name], "every destination is left out: the proxy of "+name+" may filter, and a policy cannot name one",
				"remove it, import again and run with --upstream-proxy")
		}
	}
	for _, name := range sockets {
		if given(f[name]) {
			c.warn(f[name], name+" is left out", "add each socket that the command needs to filesystem.read")
		}
	}
	if closed {
		c.closeNetwork()
	}
}

// srtDestination splits HOST[:PORT]. The port keeps its colon.
func (c *converter) srtDestination(n *document.Node) (host, port string, ok bool) {
	host, ok = c.Text(n)
	if !ok || c.foreignWildcard(n, host) {
		return "", "", false
	}
	if strings.Contains(host, "/") {
		c.Fail(n, code.InvalidValue, "expected a host, with no scheme, path or prefix length", "write it like example.com:443")
		return "", "", false
	}
	_, isAddress := prefixOf(host)
	if i := strings.LastIndexByte(host, ':'); i >= 0 && !isAddress {
		host, port = host[:i], host[i:]
		if _, ok := c.port(n, port[1:]); !ok {
			return "", "", false
		}
	}
	host, ok = c.host(n, host)
	return anyDepth(host), port, ok
}
