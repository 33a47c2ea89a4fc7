package importer

import (
	"fmt"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// A source's lists multiply: hosts by ports by binaries, or allowed by denied
// paths. These limits keep a small file from taking minutes to translate.
const (
	mostEntries = 16384 // of grants or of deny entries, which is all that a policy holds
	mostText    = 16 << 20
	mostPaths   = 2048
	mostPairs   = 1 << 24 // of OpenShell endpoints or binaries that are compared
	longestName = 256     // of an OpenShell entry, which each of its problems repeats
)

// exceeds reports whether count is over its limit, or an earlier one was. The
// import then fails with one error, and the caller should stop.
func (c *converter) exceeds(n *document.Node, count, limit int, what string) bool {
	if count > limit && !c.tooLarge {
		c.tooLarge = true
		c.Fail(n, code.TooLarge, fmt.Sprintf("the source has more than %d %s", limit, what),
			"remove what the command does not need")
	}
	return c.tooLarge
}

// compare counts one comparison of two endpoints or binaries, and reports whether to go on.
func (c *converter) compare(n *document.Node) bool {
	c.pairs++
	return !c.exceeds(n, c.pairs, mostPairs, "pairs of endpoints or binaries to compare")
}

// charge counts text that the translation makes, repeats included, and reports whether to go on.
func (c *converter) charge(n *document.Node, text string) bool {
	c.text += len(text)
	return !c.exceeds(n, c.text, mostText, "bytes of entries and warnings, once its lists are multiplied out")
}
