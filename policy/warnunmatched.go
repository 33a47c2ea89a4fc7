package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// knownMethods are those of HTTP, of WebDAV and of common caches.
const knownMethods = `GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY WEBSOCKET PURGE BAN TRACK
	ACL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH
	PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF`

// warnUnmatched points out rules that probably match no request. Such a deny rule would protect nothing.
func (d *draft) warnUnmatched(entries []placed, areGrants bool) {
	for i := range entries {
		e := &entries[i]
		if !e.hasRules() {
			continue
		}
		// The hosts of a preset follow each other, with the same rules.
		message, hint := unmatched(&e.Entry, areGrants)
		repeats := func(p Problem) bool { return p.Message == message && p.Place == e.at.place() }
		if all := d.report.Warnings; message != "" && (len(all) == 0 || !repeats(all[len(all)-1])) {
			d.addWarning(e.at, code.NotEnforced, message, hint)
		}
	}
}

func unmatched(e *Entry, isGrant bool) (message, hint string) {
	if len(e.Git) > 0 && slices.Equal(e.Ports, []PortRange{{22, 22}}) {
		return "git rules cannot read SSH, so this grant allows no SSH connection", "use an https:// remote, on port 443"
	}
	for _, rule := range e.HTTP {
		for _, method := range rule.Methods {
			switch {
			case method == methodConnect && isGrant:
				return "no rule allows CONNECT, as a tunnel would hide its requests", "grant the port without rules"
			case !slices.Contains(strings.Fields(knownMethods), method):
				return method + " is not a known method, so the rule may match no request", "check its spelling"
			}
		}
		for segment := range strings.SplitSeq(rule.pattern(), "/") {
			if isParameter(segment) {
				return document.Quote(segment) + " in a path matches only that very text", "write * for any one segment"
			}
		}
	}
	return "", ""
}

// isParameter reports whether a segment is written as an API's manual writes a variable: {owner}, <owner> or :owner.
func isParameter(segment string) bool {
	name := strings.TrimRight(strings.TrimLeft(segment, "{<:"), "}>")
	stray := func(c rune) bool { return !isLower(c) && !isUpper(c) && c != '_' && c != '-' }
	return name != "" && !strings.HasPrefix(segment, name) && !strings.ContainsFunc(name, stray)
}
