package firewall

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/postern/postern/policy"
)

// String returns the ruleset in the syntax that nft -f reads.
func (r *Ruleset) String() string {
	var counters []Counter
	for _, name := range counterNames() {
		counters = append(counters, Counter{Name: name})
	}
	return r.print(nil, counters)
}

// print adds what only a live ruleset has.
func (r *Ruleset) print(resolved additions, counters []Counter) string {
	var blocks []string
	for _, c := range counters {
		blocks = append(blocks, block("counter "+c.Name, fmt.Sprintf("packets %d bytes %d", c.Packets, c.Bytes)))
	}
	for i, s := range r.sets {
		blocks = append(blocks, block("set "+s.name(r.generation), s.with(resolved[i]).lines()...))
	}
	for _, c := range r.chains() {
		var lines []string
		if c.name == prerouting {
			lines = append(lines, "type filter hook prerouting priority mangle; policy drop;")
		}
		for _, rule := range c.rules {
			lines = append(lines, rule.String())
		}
		blocks = append(blocks, block("chain "+c.name, lines...))
	}
	return "table inet " + tableName + " {\n" + strings.Join(blocks, "\n") + "}\n"
}

func block(title string, lines ...string) string {
	return "\t" + title + " {\n\t\t" + strings.Join(lines, "\n\t\t") + "\n\t}\n"
}

func (r rule) String() string {
	var b strings.Builder
	for _, t := range r.terms {
		b.WriteString(t.text + " ")
	}
	return b.String() + `comment "` + r.comment + `"`
}

func (s set) lines() []string {
	lines := []string{"type " + s.keyType().Name}
	if s.hasRanges() {
		lines = append(lines, "flags interval")
	}
	if len(s.elements) == 0 {
		return lines
	}
	lines = append(lines, "elements = {")
	for _, span := range s.elements {
		text := addresses(span.First, span.Last)
		if s.hasPorts() {
			text += " . " + ports(span.Ports)
		}
		if c := comment(span.Entries); c != "" {
			text += ` comment "` + c + `"`
		}
		lines = append(lines, "\t"+text+",")
	}
	return append(lines, "}")
}

// addresses writes a range in its shortest form.
func addresses(first, last netip.Addr) string {
	if first == last {
		return first.String()
	}
	for bits := first.BitLen() - 1; bits >= 0; bits-- {
		prefix := netip.PrefixFrom(first, bits)
		if !prefix.Contains(last) {
			continue
		}
		if prefix == prefix.Masked() && !prefix.Contains(last.Next()) {
			return prefix.String()
		}
		break
	}
	return first.String() + "-" + last.String()
}

func ports(p policy.PortRange) string {
	if p.From == p.To {
		return fmt.Sprint(p.From)
	}
	return fmt.Sprintf("%d-%d", p.From, p.To)
}
