package policy

import (
	"fmt"
	"slices"

	"github.com/postern/postern/internal/code"
)

// maxBoxes bounds the work of [Network.Spans]. Many ports on a wide range cut
// up each narrow range inside it, so the count can be the product of the two.
const maxBoxes = 1 << 17

// checkSize applies the limits that no single entry can break.
func (d *draft) checkSize() {
	grants := addressEntries(d.grants)
	d.checkList(d.grants, grants)
	d.checkList(d.deny, withLocalNAT64(addressEntries(d.deny), grants))
}

// checkList takes a list as written, and the entries that a filter gets for it.
func (d *draft) checkList(list []placed, filtered []Entry) {
	if len(list) > maxEntries {
		p := tooManyEntries()
		d.refuse(list[maxEntries].at, p.Code, p.Message, p.Hint)
	} else if tooFragmented(addresses(filtered)) {
		d.refuse(list[0].at, code.TooLarge,
			fmt.Sprintf("the addresses and ports of this list make more than %d separate ranges", maxBoxes),
			"join single ports into ranges, or avoid address ranges that contain one another")
	}
}

func addressEntries(list []placed) (entries []Entry) {
	for _, e := range list {
		if e.Name == "" {
			entries = append(entries, e.Entry)
		}
	}
	return entries
}

func tooFragmented(all []*Entry) bool {
	// Private grants are laid out a second time, without the wider ones.
	inner := slices.DeleteFunc(slices.Clone(all), func(e *Entry) bool { return !e.reaches(private) })
	for _, entries := range [...][]*Entry{all, inner} {
		count := 0
		for range boxes(entries) {
			count++
			if count > maxBoxes {
				return true
			}
		}
	}
	return false
}

func entriesOf(list []placed) []Entry {
	entries := make([]Entry, len(list))
	for i, e := range list {
		entries[i] = e.Entry
	}
	return entries
}

// network indexes the draft's entries, with the ceilings' deny entries added.
func (d *draft) network(ceilings []*Network) *Network {
	deny := entriesOf(d.deny)
	for _, e := range deny {
		d.firstMention("deny", e.meaning())
	}
	for _, ceiling := range ceilings {
		for _, e := range ceiling.deny.entries {
			if !d.firstMention("deny", e.meaning()) {
				continue
			}
			// An id is unique within its own file, and must be so in the whole.
			if d.ids[e.ID] != nil || !d.firstMention("id", e.ID) {
				e.ID = ""
			}
			deny = append(deny, e)
		}
	}
	n := &Network{
		grants:       newIndex(entriesOf(d.grants)),
		deny:         newIndex(deny),
		unrestricted: d.unrestricted != nil,
		ceilings:     ceilings,
	}
	n.hasRules = slices.ContainsFunc(n.grants.entries, Entry.hasRules) || slices.ContainsFunc(deny, Entry.hasRules)
	if d.learn != nil {
		n.learning, n.unrestricted = new(*n), true
	}
	for _, host := range d.learnRequests {
		n.learnRequests = append(n.learnRequests, host.host())
	}
	return n
}

// meaning is the same for two deny entries only if they deny the same.
func (e Entry) meaning() string {
	if !e.hasRules() {
		return e.String()
	}
	e.ID = ""
	return string(e.JSON())
}
