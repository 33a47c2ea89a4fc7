package suggest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/policy"
)

// Grant describes an added entry in the JSON output.
type Grant struct {
	Host     string          `json:"host"`
	Protocol policy.Protocol `json:"protocol"`
	Ports    []uint16        `json:"ports,omitempty"`
	Binary   string          `json:"binary,omitempty"`
	// Method and Path are set for an HTTP rule. Repo, with or without Push, is set for a git rule.
	Method string   `json:"method,omitempty"`
	Path   string   `json:"path,omitempty"`
	Repo   string   `json:"repo,omitempty"`
	Push   []string `json:"push,omitempty"`
	// Guessed says that only a look-up was seen, which has no port.
	Guessed bool `json:"guessed"`

	comment string
}

// String returns the short form, which has no room for Binary.
func (g Grant) String() string {
	e, _ := g.entry()
	return e.StringWithPorts()
}

// entry returns the grant normalised, if it is valid.
func (g Grant) entry() (policy.Entry, bool) {
	e := policy.Entry{Name: g.Host, Protocol: g.Protocol, Binary: g.Binary}
	for _, port := range g.Ports {
		e.Ports = append(e.Ports, policy.PortRange{From: port, To: port})
	}
	if g.Method != "" {
		e.HTTP = []policy.HTTPRule{{Methods: []string{g.Method}, Path: g.Path}}
	}
	if g.Repo != "" {
		e.Git = []policy.GitRule{{Repo: g.Repo, Push: g.Push}}
	}
	e, report := e.Normalize()
	return e, report.Valid
}

// merge makes one grant of the needs that differ only in their port, adds the grants
// with rules, and sorts all so that the order of a job's connections does not show in a diff.
func merge(needs []need, withRules []Grant) []Grant {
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
			g.comment = earlier.comment
			if !strings.Contains(g.comment, n.comment) {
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
	grants = append(grants, withRules...)
	slices.SortFunc(grants, func(a, b Grant) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Binary, b.Binary),
			slices.Compare(a.Ports, b.Ports), cmp.Compare(a.Repo, b.Repo), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Method, b.Method))
	})
	return grants
}
