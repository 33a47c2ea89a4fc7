package importer

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// openShellBlocks reports whether text is an address or a range that overlaps
// what OpenShell blocks under any policy: loopback, link-local and unspecified.
func openShellBlocks(text string) bool {
	p, ok := prefixOf(strings.TrimSpace(text))
	return ok && slices.ContainsFunc(prefixes("0.0.0.0/32 127.0.0.0/8 169.254.0.0/16 ::/127 fe80::/10 "+
		"::ffff:0.0.0.0/128 ::ffff:127.0.0.0/104 ::ffff:169.254.0.0/112"), p.Overlaps)
}

// openPorts joins the ports that OpenShell does not block for host. It blocks
// those of etcd and Kubernetes, unless the host is a wildcard.
func (c *converter) openPorts(n *document.Node, host string, ports []string) string {
	var open []string
	for _, port := range ports {
		if strings.Contains(host, "*") || !slices.Contains([]string{"2379", "2380", "6443", "10250", "10255"}, port) {
			open = append(open, port)
		} else {
			c.warn(n, "port "+port+" of "+document.Quote(host)+" is left out: OpenShell always blocks it",
				"to allow it here: --allow '"+host+":"+port+"'")
		}
	}
	return strings.Join(open, ",")
}
