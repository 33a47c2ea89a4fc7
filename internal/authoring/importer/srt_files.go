package importer

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/pathname"
)

// srtFiles settles the overlaps itself, because there a denial covers all that
// is under it, while here the most specific path wins.
func (c *converter) srtFiles(section *document.Node) {
	f, others := c.fields(section, "denyRead", "allowRead", "allowWrite", "denyWrite", "allowGitConfig", "disabled")
	denyRead, denyWrite := c.srtDenials(f["denyRead"]), c.srtDenials(f["denyWrite"])
	allowRead, allowWrite := c.grantable(c.locations(f["allowRead"])), c.grantable(c.locations(f["allowWrite"]))
	if section == nil || c.tooLarge {
		return
	}
	if n := f["disabled"]; given(n) {
		c.warn(n, "disabled is not applied: postern always limits files, here by the lists beside it", "")
	}
	if c.unknown(others, "every allowed path is left out") {
		allowRead, allowWrite = nil, nil
	}
	c.warn(section, "reads are closed: only the system folders and the paths named are visible",
		"add what else the command reads to filesystem.read")

	// An allowRead reopens a denied folder, unless a pattern may match inside it.
	unreadable := func(l location) bool {
		innermost := ""
		for _, open := range allowRead {
			if len(open.real) > len(innermost) && pathname.Within(l.real, open.real) {
				innermost = open.real
			}
		}
		return slices.ContainsFunc(denyRead, func(denied location) bool {
			return pathname.Within(l.real, denied.real) && (denied.glob || !pathname.Within(innermost, denied.real))
		})
	}
	var readOnly []location
	for _, l := range allowWrite {
		switch {
		case unreadable(l):
			c.warn(l.node, document.Quote(l.name)+" is left out: denyRead covers it, and a writable path is readable",
				"to allow both, add it to filesystem.write")
		case l.inside(denyWrite):
			c.warn(l.node, document.Quote(l.name)+" is read-only: denyWrite covers it", "to allow writing, move it to filesystem.write")
			readOnly = append(readOnly, l)
		case l.name != "/tmp": // the sandbox has a writable one of its own
			c.write = append(c.write, l)
		}
	}
	for _, l := range allowRead {
		switch {
		case unreadable(l):
			c.warn(l.node, document.Quote(l.name)+" is left out: a denyRead pattern may match inside it", "replace the pattern with paths")
		case !l.inside(c.write) || l.inside(denyRead):
			readOnly = append(readOnly, l)
		}
	}
	for _, l := range append(denyWrite, c.srtProtected(f["allowWrite"], given(f["allowGitConfig"]))...) {
		if l.inside(c.write) && !unreadable(l) {
			readOnly = append(readOnly, l)
		}
	}
	for _, l := range readOnly {
		if !slices.ContainsFunc(c.write, func(w location) bool { return w.real == l.real }) {
			c.addRead(l)
		}
	}
	for _, l := range denyRead {
		if fresh(l.real) {
			c.warn(l.node, document.Quote(l.name)+" cannot be hidden: the system folders and a fresh /proc and /dev stay visible",
				"add single paths to filesystem.hide")
		} else if unreadable(l) {
			c.hide = append(c.hide, l)
		}
	}
	if c.Workdir == "" {
		return
	}
	if l, ok := c.anchor(location{node: section}, "."); ok && (l.inside(c.write) || l.inside(c.read)) && !unreadable(l) {
		c.workdir = l.name
	}
}

func (c *converter) srtDenials(list *document.Node) []location {
	all := c.locations(list)
	for _, l := range all {
		if l.glob {
			c.warn(l.node, "the pattern "+document.Quote(l.node.Text)+" is applied to all of "+document.Quote(l.name),
				"to cover only the files that match at the start, put the pattern in that folder's place")
		}
	}
	return all
}

// srtProtected returns the files that srt keeps read-only by default, because
// programs outside the sandbox run what they say.
func (c *converter) srtProtected(allowWrite *document.Node, gitConfig bool) []location {
	if len(c.write) == 0 {
		return nil
	}
	c.warn(allowWrite, "srt also protects shell, git and editor settings: only those now at the top of a writable path stay read-only",
		"add any others to filesystem.read")
	protected := strings.Fields(".bashrc .bash_profile .zshrc .zprofile .profile .gitconfig .gitmodules .ripgreprc .mcp.json" +
		" .vscode .idea .claude/commands .claude/agents .git/hooks")
	if !gitConfig {
		protected = append(protected, ".git/config")
	}
	var all []location
	for _, folder := range c.write {
		for _, name := range protected {
			if l, ok := c.anchor(location{node: folder.node}, folder.name+"/"+name); ok && l.exists {
				all = append(all, l)
			}
		}
	}
	return all
}
