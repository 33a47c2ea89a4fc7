package policy

import "github.com/postern/postern/internal/text/document"

// ParseEntry reads one grant, or one deny entry, in the short form
// [SCHEME://]HOST[:PORTS], by the same rules as [Admit]. hasPorts is false if
// the text names no port, itself or by its scheme, so that e has the default
// ones. An error is a [Problem] without a place.
func ParseEntry(text string, deny bool) (e Entry, hasPorts bool, err error) {
	var r reader
	r.draft = &draft{}
	d, ok := r.readDestination(&document.Node{Kind: document.String, Text: text}, deny)
	if !ok {
		p := r.Problems[0]
		return Entry{}, false, Problem{Code: p.Code, Message: p.Message, Hint: p.Hint}
	}
	hasPorts = d.Ports != nil
	d.fillDefaults()
	return d.Entry, hasPorts, nil
}
