package policy

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// String returns the short form, which has no room for ID and Binary, nor for
// rules unless there is one HTTP rule and one port. It leaves out the ports of
// a grant that has the default ones.
func (e Entry) String() string {
	if e.Protocol == TCP && !e.deny && !e.isLocalhost() && slices.Equal(e.Ports, webPorts()) {
		return e.host()
	}
	return e.StringWithPorts()
}

// StringWithPorts is [Entry.String], but it also names the default ports of a grant.
func (e Entry) StringWithPorts() string {
	host := e.host()
	switch {
	case e.isURL():
		return e.url()
	case e.Protocol == "":
		return host
	case e.Protocol == ICMP:
		return "icmp://" + host
	case strings.Contains(host, ":"):
		host = "[" + host + "]"
	}
	if e.Protocol == UDP {
		host = "udp://" + host
	}
	return host + ":" + strings.Join(e.portTexts(), ",")
}

// isURL reports whether the form [METHOD[,METHOD…] ]URL can hold the host, the ports and the rules.
func (e Entry) isURL() bool {
	if len(e.HTTP) != 1 || len(e.Git) > 0 || len(e.Ports) != 1 || e.Ports[0].From != e.Ports[0].To {
		return false
	}
	rule := e.HTTP[0]
	meansWholePort := len(rule.Methods) == 0 && (len(rule.Path) <= 1 || isCIDR(e.host(), rule.Path))
	return !meansWholePort && (e.Name != "" || e.Prefix.IsSingleIP())
}

func (e Entry) url() string {
	rule, host := e.HTTP[0], e.host()
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	switch port := e.Ports[0].From; port {
	case 80:
		rule.Path = "http://" + host + rule.Path
	case 443:
		rule.Path = "https://" + host + rule.Path
	default:
		rule.Path = "https://" + host + ":" + strconv.Itoa(int(port)) + rule.Path
	}
	return rule.String()
}

// JSON returns all of a normalised entry, as [Policy.MarshalJSON] writes it: a
// string in the short form if that leaves nothing out, or else the long form.
func (e Entry) JSON() json.RawMessage { return encode(e.shortestForm()) }

// LongJSON returns all of an entry in the long form, with each range of ports
// as {"from": N, "to": M} and each HTTP rule as {"methods": […], "path": P}.
func (e Entry) LongJSON() json.RawMessage {
	type portRange struct {
		From uint16 `json:"from"`
		To   uint16 `json:"to"`
	}
	long := e.longForm()
	if e.hasPorts() {
		ranges := []portRange{}
		for _, r := range e.writtenPorts() {
			ranges = append(ranges, portRange(r))
		}
		long.Ports = ranges
	}
	for i, rule := range e.HTTP {
		long.HTTP[i] = httpForm(rule)
	}
	return encode(long)
}

// longForm is an entry as a map in a policy file. [reader.readLongForm] reads it.
type longForm struct {
	ID       string    `json:"id,omitempty"`
	Host     string    `json:"host"`
	Protocol Protocol  `json:"protocol,omitempty"`
	Ports    any       `json:"ports,omitempty"`
	Binary   string    `json:"binary,omitempty"`
	HTTP     []any     `json:"http,omitzero"`
	Git      []gitForm `json:"git,omitzero"`
}

type httpForm struct {
	Methods []string `json:"methods,omitempty"`
	Path    string   `json:"path"`
}

type gitForm struct {
	Repo   string   `json:"repo"`
	Push   []string `json:"push,omitempty"`
	Delete bool     `json:"delete,omitempty"`
}

// longForm fills in every field but the ports, which have two spellings. It keeps
// an empty list of rules apart from none, so that the reader can refuse it.
func (e Entry) longForm() longForm {
	long := longForm{ID: e.ID, Host: e.host(), Protocol: e.Protocol, Binary: e.Binary}
	if e.HTTP != nil {
		long.HTTP = []any{}
	}
	if e.Git != nil {
		long.Git = []gitForm{}
	}
	for _, rule := range e.HTTP {
		long.HTTP = append(long.HTTP, rule.String())
	}
	for _, rule := range e.Git {
		long.Git = append(long.Git, gitForm(rule))
	}
	return long
}

func (e Entry) shortestForm() any {
	if e.ID == "" && e.Binary == "" && (!e.hasRules() || e.isURL()) {
		return e.String()
	}
	long := e.longForm()
	if e.hasPorts() {
		long.Ports = e.portTexts()
	}
	return long
}

// hasPorts is false if the ports were left out, or are those of an entry that cannot have any.
func (e Entry) hasPorts() bool {
	portless := e.Protocol == ICMP || e.Protocol == "" && e.deny
	return e.Ports != nil && (!portless || !slices.Equal(e.Ports, noPorts()))
}

// encode leaves the escaping of HTML to the encoder that embeds the result.
func encode(form any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(form) // strings and integers always encode
	return bytes.TrimSpace(text.Bytes())
}

// writtenPorts splits the ranges of a grant of localhost: it may name only
// single ports, but adjacent ones are merged when it is read.
func (e Entry) writtenPorts() (ranges []PortRange) {
	if e.deny || e.Name != localhostName && !e.isLocalhost() {
		return e.Ports
	}
	for _, r := range e.Ports {
		for ; r.From < r.To; r.From++ {
			ranges = append(ranges, PortRange{r.From, r.From})
		}
		ranges = append(ranges, r)
	}
	return ranges
}

func (e Entry) portTexts() []string {
	var texts []string
	for _, r := range e.writtenPorts() {
		from, to := int(r.From), int(r.To)
		switch {
		case from == to:
			texts = append(texts, strconv.Itoa(from))
		case from <= 1 && to == maxPort:
			texts = append(texts, "*")
		default:
			texts = append(texts, strconv.Itoa(from)+"-"+strconv.Itoa(to))
		}
	}
	return texts
}
