package policy

import (
	"unicode/utf8"

	"github.com/postern/postern/internal/text/document"
)

// ParseEntry reads one grant, or one deny entry, in the short form
// [SCHEME://]HOST[:PORTS] or [METHOD[,METHOD…] ]URL, as [Admit] does. hasPorts is false if
// the text names no port, itself or by its scheme, so that e has the default
// ones. An error is a [Problem] without a place.
func ParseEntry(text string, deny bool) (e Entry, hasPorts bool, err error) {
	r := reader{draft: &draft{}}
	d, ok := r.readDestination(&document.Node{Kind: document.String, Text: text}, deny)
	if !ok {
		p := r.Problems[0]
		return Entry{}, false, Problem{Code: p.Code, Message: p.Message, Hint: p.Hint}
	}
	hasPorts = d.Ports != nil
	d.fillDefaults()
	return d.Entry, hasPorts, nil
}

// Normalize checks an entry by the rules of the long form, and returns it as
// [Admit] would, or the zero Entry if it is not valid. Name may be any host as
// a policy file spells it, and an empty Protocol or nil Ports get the defaults.
// The problems have paths such as /binary.
func (e Entry) Normalize() (Entry, Report) {
	report := Report{Errors: []Problem{}, Warnings: []Problem{}}
	d := newDraft(&report)
	d.readTyped(e, "")
	if d.checkRuleCount() {
		d.warn()
	}
	report.Valid = len(report.Errors) == 0
	if !report.Valid {
		return Entry{}, report
	}
	return append(d.grants, d.deny...)[0].Entry, report
}

// readTyped adds an entry by way of its long form, so that it passes the same
// checks as one in a file. The paths of its problems start with pointer.
func (d *draft) readTyped(e Entry, pointer string) {
	r := reader{draft: d, origin: origin{pointer: pointer}}
	defer r.finish()
	n, problems := document.Parse(e.LongJSON())
	if n == nil {
		r.Problems = problems
		return
	}
	clearPositions(n)
	switch {
	case e.Name != "" && e.Prefix.IsValid():
		r.check(n, invalid("make two entries", "an entry has a name or a prefix, not both"))
	case !utf8.ValidString(e.Binary):
		r.check(n, invalid("", "the binary's path is not UTF-8 text"))
	default:
		added := r.readEntry(n, e.deny)
		if added != nil {
			added.packaged = e.packaged
		}
	}
}

// clearPositions drops lines and columns that point into text which no user has seen.
func clearPositions(n *document.Node) {
	n.Position, n.KeyAt = document.Position{}, document.Position{}
	for _, child := range n.Children {
		clearPositions(child)
	}
}
