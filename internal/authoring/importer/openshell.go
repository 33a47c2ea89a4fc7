package importer

import (
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// endpoint is one destination of an OpenShell entry.
type endpoint struct {
	policy.Entry
	node *document.Node
	// binaries is empty if the endpoint is left out, and "" in it is any binary.
	binaries []string
	// denies says that it has enforced rules that bind other entries too:
	// deny_rules, or any rules for a path, as the most specific path wins.
	denies bool
}

func (c *converter) openShell(root *document.Node) {
	f, others := c.fields(root, "version", "filesystem_policy", "landlock", "process", "network_policies", "network_middlewares")
	c.unknown(others, "it is not applied")
	if f["version"] != nil {
		c.Choice(f["version"], "1")
	}
	if given(f["process"]) {
		c.warn(f["process"], "process names accounts of OpenShell's image: the command runs as whoever invokes postern",
			"to choose an account, run with --user")
	}
	c.openShellFiles(root, f["filesystem_policy"])

	var all []endpoint
	for _, entry := range c.members(f["network_policies"]) {
		if c.exceeds(f["network_policies"], len(entry.Key), longestName, "bytes in an entry's name") {
			return
		}
		fields, others := c.fields(entry, "name", "description", "endpoints", "binaries")
		binaries := c.openShellBinaries(entry, fields["binaries"])
		if c.unknown(others, document.Quote(entry.Key)+" is left out") {
			binaries = nil
		}
		for _, n := range document.Items(fields["endpoints"]) {
			all = append(all, c.openShellEndpoint(n, binaries)...)
			if c.exceeds(n, len(all), mostEntries, "endpoints") {
				return
			}
		}
	}
	c.grantEndpoints(root, all)
	if n := f["network_middlewares"]; given(n) {
		c.warn(n, "every endpoint is left out: postern cannot run network_middlewares",
			"to go without their checks, remove the field and import again")
		c.closeNetwork()
	}
}

func (c *converter) grantEndpoints(root *document.Node, all []endpoint) {
	denying := slices.DeleteFunc(slices.Clone(all), func(e endpoint) bool { return !e.denies })
	if c.exceeds(root, len(denying), mostDenying, "endpoints with enforced deny_rules or rules for a path") {
		return
	}
	for _, e := range all {
		if len(e.binaries) > 0 && slices.ContainsFunc(denying, e.overlaps) {
			c.warn(e.node, e.String()+" is left out: another endpoint's rules may apply to it", knowingly(e.Entry))
			continue
		}
		for _, binary := range e.binaries {
			e.Binary = binary
			c.addGrant(e.node, e.Entry)
			if c.tooLarge {
				return
			}
		}
	}
}

func knowingly(e policy.Entry) string {
	return "to allow it without that limit: --allow '" + e.String() + "'"
}

// overlaps errs towards yes: it takes every wildcard to have any depth.
func (e endpoint) overlaps(other endpoint) bool {
	covers := func(a, b string) bool {
		suffix := strings.TrimLeft(a, "*")
		return a != "" && (a == b || suffix != a && strings.HasSuffix(b, suffix))
	}
	if other.Ports == nil {
		return true // its destination could not be read
	}
	return (covers(e.Name, other.Name) || covers(other.Name, e.Name) || e.Prefix.Overlaps(other.Prefix)) &&
		sharePort(e.Ports, other.Ports)
}

func (c *converter) openShellBinaries(entry, list *document.Node) []string {
	items := document.Items(list)
	if len(items) == 0 {
		c.warn(entry, document.Quote(entry.Key)+" is left out: it lists no binaries, so it matches no process",
			`list them, or "/**" for any`)
	}
	var binaries []string
	for _, n := range items {
		if n.Kind == document.Map {
			f, others := c.fields(n, "path", "harness")
			if f["path"] == nil {
				c.Missing(n, "path", "")
			}
			n = f["path"]
			if c.unknown(others, "the binary is left out") {
				continue
			}
		}
		switch binary, ok := c.Text(n); {
		case !ok:
		case binary == "/**", binary == "**":
			binaries = append(binaries, "")
		case strings.ContainsAny(binary, globCharacters):
			c.warn(n, "the binary "+document.Quote(binary)+" is left out: postern matches one file, not a pattern",
				"list each executable by itself")
		case c.checkField(n, "binary", policy.Entry{Binary: binary}):
			binaries = append(binaries, binary)
		}
	}
	if slices.Contains(binaries, "") {
		return []string{""}
	}
	return binaries
}

func (c *converter) openShellEndpoint(n *document.Node, binaries []string) []endpoint {
	f, others := c.fields(n, "host", "port", "ports", "protocol", "tls", "enforcement", "access", "rules", "deny_rules", "allowed_ips",
		"allow_encoded_slash", "websocket_credential_rewrite", "request_body_credential_rewrite", "path", "mcp",
		"credential_binding")
	if binding := f["credential_binding"]; given(binding) {
		c.warn(binding, "credential_binding is not applied: postern adds nothing to requests", "pass credentials with --secret")
	}
	enforced := c.Choice(f["enforcement"], "enforce", "audit") == "enforce"
	access, _ := c.Text(f["access"])
	protocol, _ := c.Text(f["protocol"])
	inspected := protocol != "" && protocol != "tcp"
	filtered := given(f["rules"]) || given(f["deny_rules"]) || access != "full" && (access != "" || inspected)

	hosts := document.Items(f["host"])
	pinned := len(hosts) > 0 && given(f["allowed_ips"])
	if len(hosts) == 0 {
		hosts = document.Items(f["allowed_ips"])
	}
	if len(hosts) == 0 && n.Kind == document.Map {
		c.Missing(n, "host", "")
	}
	// One such entry makes OpenShell refuse every connection to the endpoint.
	blocked := slices.ContainsFunc(document.Items(f["allowed_ips"]), func(ip *document.Node) bool {
		return openShellBlocks(ip.Text)
	})
	listed := c.openShellPorts(n, f)
	var all []endpoint
	for _, at := range hosts {
		if c.tooLarge {
			break
		}
		e := endpoint{node: n, denies: enforced && (given(f["deny_rules"]) || filtered && given(f["path"]))}
		host, ok := c.Text(at)
		if ok {
			host, ok = c.host(at, host)
		}
		if ok {
			ports := c.openPorts(at, host, listed)
			if ports == "" {
				continue
			}
			e.Entry, ok = c.parseGrant(at, host+":"+ports)
		}
		switch {
		case !ok, c.ownLoopback(at, e.Entry):
		case blocked, openShellBlocks(e.Prefix.String()):
			c.warn(at, e.String()+" is left out: OpenShell blocks an endpoint with any loopback, link-local or unspecified address",
				"if the command needs it here, grant it yourself")
		case enforced && filtered:
			c.warn(n, e.String()+" is left out: postern cannot limit requests by access, rules or deny_rules", knowingly(e.Entry))
		case pinned:
			c.warn(f["allowed_ips"], e.String()+" is left out: postern cannot tie one name to allowed_ips", knowingly(e.Entry))
		case given(f["path"]), given(f["mcp"]):
			c.warn(n, e.String()+" is left out: postern cannot limit requests by path or mcp", knowingly(e.Entry))
		case c.unknown(others, e.String()+" is left out"):
		default:
			e.binaries = binaries
			if filtered {
				c.warn(n, "every request to "+e.String()+" passes, as in the source, but access and rules are not audited", "")
			}
		}
		all = append(all, e)
	}
	return all
}

func (c *converter) openShellPorts(n *document.Node, f map[string]*document.Node) []string {
	items := document.Items(f["ports"])
	if len(items) == 0 { // OpenShell, too, prefers the list
		items = document.Items(f["port"])
	}
	if len(items) == 0 && n.Kind == document.Map {
		c.Missing(n, "port", "")
	}
	var ports []string
	for _, item := range items {
		if text, ok := c.Text(item); ok {
			if port, ok := c.port(item, text); ok {
				ports = append(ports, strconv.Itoa(port))
			}
		}
	}
	return ports
}
