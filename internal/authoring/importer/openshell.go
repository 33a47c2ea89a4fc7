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
	requests
	node *document.Node
	// binaries are those of its entry, where "" is any binary.
	binaries []string
	// leftOut says that it grants nothing. Its rules may still bind other endpoints.
	leftOut bool
	// suffix is the host after its last *, for one that is no valid entry here.
	suffix string
	// hostless says that it is one of allowed_ips. Its rules then bind every name on its ports.
	hostless bool
}

func (c *converter) openShell(root *document.Node) {
	f, others := c.fields(root, "version", "filesystem_policy", "landlock", "process", "network_policies",
		"network_middlewares", "preset")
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
		listed := given(fields["binaries"])
		leftOut := c.unknown(others, document.Quote(entry.Key)+" is left out") || len(binaries) == 0
		for _, n := range document.Items(fields["endpoints"]) {
			for _, e := range c.openShellEndpoint(n) {
				e.binaries, e.leftOut = binaries, e.leftOut || leftOut
				if listed {
					all = append(all, e)
				}
			}
			if c.exceeds(n, len(all), mostEntries, "endpoints") {
				return
			}
		}
	}
	c.grantEndpoints(all)
	if n := f["network_middlewares"]; given(n) {
		c.warn(n, "every endpoint is left out: postern cannot run network_middlewares",
			"to go without their checks, remove the field and import again")
		c.closeNetwork(f["network_policies"])
		c.deny = nil
	}
}

func knowingly(e policy.Entry) string {
	return "to allow it without that limit: --allow '" + e.String() + "'"
}

func (c *converter) openShellEndpoint(n *document.Node) []endpoint {
	f, others := c.fields(n, "host", "port", "ports", "protocol", "tls", "enforcement", "access", "rules", "deny_rules",
		"allowed_ips", "allow_encoded_slash", "websocket_credential_rewrite", "request_body_credential_rewrite", "path", "mcp",
		"credential_binding", "allow_uninspected_credentials", "credential_signing", "signing_service", "signing_region",
		"persisted_queries", "graphql_persisted_queries", "graphql_max_body_bytes", "json_rpc")
	requests := c.openShellRequests(f)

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
		e := endpoint{node: n, requests: requests, leftOut: true, hostless: f["host"] == nil}
		host, ok := c.Text(at)
		if ok {
			host, ok = c.host(at, host)
		}
		if ok {
			e.suffix = strings.ToLower(host[strings.LastIndexByte(host, '*')+1:])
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
		case pinned:
			c.warn(f["allowed_ips"], e.String()+" is left out: postern cannot tie one name to allowed_ips", knowingly(e.Entry))
		case c.unknown(others, e.String()+" is left out"):
		default:
			e.leftOut = false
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
