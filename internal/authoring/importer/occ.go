package importer

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

const mostOCCRanges = 16

// occ reads OpenClaw Enterprise additions, or a ceiling. The format is closed,
// so an unknown field is an error.
func (c *converter) occ(root *document.Node) {
	list := root
	if root.Kind != document.List {
		list = c.required(root, "additions")["additions"]
	}
	if c.exceeds(list, len(document.Items(list)), mostEntries, "grants") {
		return
	}
	ids := map[string]bool{}
	for _, n := range document.Items(list) {
		before := len(c.Problems)
		f := c.required(n, "id", "binary", "host", "ports")
		id, ok := c.Text(f["id"])
		if ok && c.checkField(f["id"], "id", policy.Entry{ID: id}) && ids[id] {
			c.Fail(f["id"], code.DuplicateID, fmt.Sprintf("the id %q is already used", id), "give each entry its own id")
		}
		ids[id] = true
		binary, ok := c.Text(f["binary"])
		if ok {
			c.checkField(f["binary"], "binary", policy.Entry{Binary: binary})
		}
		ports := c.occPorts(f["ports"])
		host, ok := c.Text(f["host"])
		if !ok || c.foreignWildcard(f["host"], host) {
			continue
		}
		host, ok = c.host(f["host"], host)
		if !ok {
			continue
		}
		if len(c.Problems) > before {
			ports = "443" // the host is still checked, so that all is reported at once
		}
		if e, ok := c.parseGrant(f["host"], host+":"+ports); ok && !c.ownLoopback(f["host"], e) {
			e.ID, e.Binary = id, binary
			c.grants = append(c.grants, e)
		}
	}
}

func (c *converter) required(n *document.Node, names ...string) map[string]*document.Node {
	fields := c.Fields(n, names...)
	for _, name := range names {
		if fields != nil && fields[name] == nil {
			c.Missing(n, name, "")
		}
	}
	return fields
}

func (c *converter) occPorts(list *document.Node) string {
	items := document.Items(list)
	if list != nil && len(items) == 0 {
		c.Fail(list, code.MinItems, "the list of ports is empty", `give a range like {"from": 443, "to": 443}`)
	} else if len(items) > mostOCCRanges {
		c.Fail(list, code.TooLarge, fmt.Sprintf("a grant has at most %d port ranges", mostOCCRanges), "split it in two")
	}
	var ranges []string
	for _, n := range items {
		f := c.required(n, "from", "to")
		var ends [2]int
		for i, end := range [...]*document.Node{f["from"], f["to"]} {
			if text, ok := c.Text(end); ok {
				ends[i], _ = c.port(end, text)
			}
		}
		text := fmt.Sprintf("%d-%d", ends[0], ends[1])
		if ends[1] != 0 && ends[0] > ends[1] {
			c.Fail(f["to"], code.InvalidRange, "the port range "+text+" ends before it starts", "put the lower port first")
		}
		ranges = append(ranges, text)
	}
	return strings.Join(ranges, ",")
}
