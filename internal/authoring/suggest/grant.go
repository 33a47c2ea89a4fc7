package suggest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/policy"
)

// Grant is one entry to add.
type Grant struct {
	Host     string          `json:"host"`
	Protocol policy.Protocol `json:"protocol"`
	Ports    []uint16        `json:"ports,omitempty"`
	Binary   string          `json:"binary,omitempty"`
	// Guessed says that only a look-up was seen, which has no port.
	Guessed bool `json:"guessed"`

	comment string
}

// String returns the short form, which has no room for Binary.
func (g Grant) String() string {
	host := g.Host
	if g.Protocol == policy.ICMP {
		return "icmp://" + host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if g.Protocol == policy.UDP {
		host = "udp://" + host
	}
	var ranges []string
	for ports := g.Ports; len(ports) > 0; {
		n := 1
		for n < len(ports) && ports[n] == ports[n-1]+1 {
			n++
		}
		text := strconv.Itoa(int(ports[0]))
		if n > 1 {
			text += "-" + strconv.Itoa(int(ports[n-1]))
		}
		ranges, ports = append(ranges, text), ports[n:]
	}
	return host + ":" + strings.Join(ranges, ",")
}

// asJSON returns the entry in a form that is also YAML, in any context.
func (g Grant) asJSON() string {
	if g.Binary == "" {
		return quote(g.String())
	}
	return `{"host": ` + quote(g.String()) + `, "binary": ` + quote(g.Binary) + "}"
}

// asYAML returns the entry as an item of a block list.
func (g Grant) asYAML() string {
	switch {
	case g.Binary != "":
		return "{host: " + quote(g.String()) + ", binary: " + quote(g.Binary) + "}"
	case strings.Contains(g.Host, ":"):
		return g.asJSON()
	}
	return g.String()
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always can be
	return string(quoted)
}

// policyOf returns a policy file that has only these grants.
func policyOf(grants []Grant) *policy.Source {
	var items []string
	for _, g := range grants {
		items = append(items, g.asJSON())
	}
	return &policy.Source{Name: "the suggestion", Data: []byte(`{"network": {"grants": [` + strings.Join(items, ",") + "]}}")}
}

// merge makes one grant of the needs that differ only in their port, and sorts
// them so that the order of a job's connections does not show in a diff.
func merge(needs []need) []Grant {
	open := map[target]bool{}
	for _, n := range needs {
		open[n.target] = true
	}
	merged := map[target]Grant{}
	for _, n := range needs {
		if n.binary != "" && open[target{n.host, n.protocol, n.port, ""}] {
			continue
		}
		key, g := target{n.host, n.protocol, 0, n.binary}, n.grant()
		if earlier, ok := merged[key]; ok {
			g.Ports = append(earlier.Ports, g.Ports...)
			if g.comment = earlier.comment; !strings.Contains(g.comment, n.comment) {
				g.comment += "; " + n.comment
			}
		}
		merged[key] = g
	}
	grants := slices.AppendSeq([]Grant{}, maps.Values(merged))
	for i := range grants {
		slices.Sort(grants[i].Ports)
		grants[i].Ports = slices.Compact(grants[i].Ports)
	}
	slices.SortFunc(grants, func(a, b Grant) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Binary, b.Binary))
	})
	return grants
}
