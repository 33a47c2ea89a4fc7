package importer

import (
	"path"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// claudeCode reads Claude Code's settings. Its sandbox is srt, to which it adds
// the working folder and the permission rules for WebFetch, Read and Edit.
// The other fields describe the agent.
func (c *converter) claudeCode(root *document.Node) {
	top, others := c.fields(root, "sandbox", "permissions")
	for _, n := range others {
		if n.Key == "network" || n.Key == "filesystem" {
			c.warn(n, n.Key+" is not applied: Claude Code reads it only inside sandbox", "move it there and import again")
		}
	}
	f := c.srtFields(top["sandbox"])
	if !given(f["enabled"]) {
		c.warn(root, "sandbox.enabled is not true here: the policy is what these settings allow once it is", "")
	}
	lists := srtLists{
		allowWrite: []setting{{root, "."}},
		protected:  ".claude/settings.json .claude/settings.local.json .claude/skills .claude/hooks",
	}
	// A user's own settings count their paths from the folder that they are in.
	file := c.file
	if !path.IsAbs(file) {
		file = path.Join(c.Dir, file)
	}
	if c.Home != "" && path.Dir(file) == path.Join(c.Home, ".claude") {
		lists.base = "~/.claude"
	}
	c.claudePermissions(top["permissions"], &lists)
	c.srtSections(root, f, lists)
}

func (c *converter) claudePermissions(section *document.Node, lists *srtLists) {
	f, _ := c.fields(section, "allow", "deny", "additionalDirectories")
	lists.allowWrite = append(lists.allowWrite, c.settings(f["additionalDirectories"])...)
	for _, rule := range c.settings(f["allow"]) {
		if domain, ok := rule.argument("WebFetch(domain:"); ok {
			lists.allowedDomains = append(lists.allowedDomains, domain)
		} else if file, ok := rule.argument("Edit("); ok {
			lists.allowWrite = append(lists.allowWrite, file.rulePath(lists.base))
		}
	}
	for _, rule := range c.settings(f["deny"]) {
		if domain, ok := rule.argument("WebFetch(domain:"); ok {
			lists.deniedDomains = append(lists.deniedDomains, domain)
		} else if file, ok := rule.argument("Edit("); ok {
			lists.denyWrite = append(lists.denyWrite, file.atAnyDepth().rulePath(lists.base))
		} else if file, ok := rule.argument("Read("); ok {
			lists.denyRead = append(lists.denyRead, file.atAnyDepth().rulePath(lists.base))
		} else {
			c.warn(f["deny"], "only rules for a domain of WebFetch or a path of Read or Edit are applied: "+
				"the others limit Claude Code's tools, and not its sandbox", "")
		}
	}
}

// argument returns what a permission rule has between prefix and its closing parenthesis.
func (s setting) argument(prefix string) (setting, bool) {
	rest, opened := strings.CutPrefix(s.text, prefix)
	rest, closed := strings.CutSuffix(rest, ")")
	rest = strings.TrimSpace(rest)
	return setting{s.node, rest}, opened && closed && rest != ""
}

// atAnyDepth gives a bare name the meaning that it has in .gitignore, whose syntax the rules use.
func (s setting) atAnyDepth() setting {
	if !strings.Contains(strings.TrimSuffix(s.text, "/"), "/") && s.text != "~" && s.text != "." && s.text != "/" {
		s.text = "**/" + s.text
	}
	return s
}

// rulePath reads a rule's path, where // starts an absolute one and / starts at base or the working folder.
func (s setting) rulePath(base string) setting {
	switch {
	case strings.HasPrefix(s.text, "//"):
		s.text = s.text[1:]
	case strings.HasPrefix(s.text, "/"):
		s.text = path.Clean(base) + s.text
	}
	return s
}
