package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// srtLists holds entries that the source has outside the lists of its own sections.
type srtLists struct {
	allowedDomains, deniedDomains   []setting
	allowWrite, denyRead, denyWrite []setting
	// protected names more files to keep read-only at the top of a writable path.
	protected string
	// base, if set, is where the sections' relative paths start.
	base string
}

// srt reads sandbox-runtime settings, by themselves or inside Claude Code's.
func (c *converter) srt(root *document.Node) {
	if slices.ContainsFunc(root.Children, func(n *document.Node) bool { return n.Key == "sandbox" || n.Key == "permissions" }) {
		c.claudeCode(root)
		return
	}
	c.srtSections(root, c.srtFields(root), srtLists{})
}

func (c *converter) srtFields(n *document.Node) map[string]*document.Node {
	// All but the first three loosen the sandbox, turn it on, or say where its own programs are.
	f, others := c.fields(n, "network", "filesystem", "credentials", "$schema", "ignoreViolations", "ripgrep", "seccomp",
		"allowPty", "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "mandatoryDenySearchDepth", "bwrapPath",
		"socatPath", "allowAppleEvents", "enabled", "enabledPlatforms", "failIfUnavailable", "autoAllowBashIfSandboxed",
		"allowUnsandboxedCommands", "excludedCommands")
	c.unknown(others, "it is not applied")
	if n := f["excludedCommands"]; given(n) {
		c.warn(n, "excludedCommands is not applied: every command stays in the sandbox", "run those commands without postern")
	}
	return f
}

func (c *converter) srtSections(root *document.Node, f map[string]*document.Node, more srtLists) {
	c.srtNetwork(f["network"], more)
	c.srtFiles(root, f["filesystem"], f["credentials"], more)
}

func (c *converter) srtNetwork(section *document.Node, more srtLists) {
	proxies := []string{"httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy"}
	sockets := []string{"allowUnixSockets", "allowAllUnixSockets"}
	f, others := c.fields(section, slices.Concat(proxies, sockets,
		[]string{"allowedDomains", "deniedDomains", "deniedResolvedAddresses", "allowLocalBinding", "allowMachLookup",
			"strictAllowlist", "deniedDomainReasons", "tlsTerminate", "allowManagedDomainsOnly"})...)
	if n := f["tlsTerminate"]; n != nil {
		c.warn(n, "tlsTerminate is not applied: postern decrypts only hosts that have a rule or a credential", "")
	}
	for _, s := range append(c.settings(f["allowedDomains"]), more.allowedDomains...) {
		if host, port, ok := c.srtDestination(s); ok {
			c.allow(s.node, host+cmp.Or(port, ":*"))
		}
	}
	closed := c.unknown(others, "every destination is left out")
	for _, s := range append(c.settings(f["deniedDomains"]), more.deniedDomains...) {
		n := s.node
		switch host, port, ok := c.srtDestination(s); {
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
		c.closeNetwork(f["allowedDomains"])
	}
}

// srtDestination splits HOST[:PORT]. The port keeps its colon.
func (c *converter) srtDestination(s setting) (host, port string, ok bool) {
	n, host := s.node, s.text
	if c.foreignWildcard(n, host) {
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
