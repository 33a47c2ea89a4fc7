package importer

import (
	"bytes"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
)

// frontMatter keeps the opening ---, which YAML reads as the start of a document.
func frontMatter(data []byte) ([]byte, []document.Problem) {
	data = document.UTF8(data)
	end, open := 0, false
	for line := range bytes.Lines(data) {
		text := string(bytes.TrimRight(line, " \t\r\n"))
		if text == "---" && open {
			return data[:end], nil
		}
		open = open || text == "---"
		if !open && text != "" {
			break
		}
		end += len(line)
	}
	return nil, []document.Problem{{
		Position: document.Position{Line: 1, Column: 1}, Code: code.Syntax,
		Message: "the file does not start with front matter", Hint: "put the settings between two lines of ---, in a UTF-8 file",
	}}
}

// factorQ reads only the sandbox field. The others describe the agent.
func (c *converter) factorQ(root *document.Node) {
	agent, _ := c.fields(root, "sandbox")
	if agent["sandbox"] == nil {
		c.warn(root, "the agent has no sandbox field, so nothing is granted", "")
	}
	f, others := c.fields(agent["sandbox"], "fs_read", "fs_write", "exec_cwd", "env", "network")
	c.write = c.agentPaths(f["fs_write"])
	for i, l := range c.agentPaths(f["exec_cwd"]) {
		if i == 0 {
			c.workdir = l.name
		}
		if !l.inside(c.write) {
			c.write = append(c.write, l)
			c.warn(l.node, document.Quote(l.name)+" is writable, as commands write into exec_cwd",
				"if they need not, move it to filesystem.read")
		}
	}
	c.addReads(c.agentPaths(f["fs_read"]))
	for _, n := range document.Items(f["env"]) {
		name, ok := c.Text(n)
		if ok && !new(document.Walker).Variable(n, name) {
			c.Fail(n, code.InvalidValue, "expected the name of one variable", "use letters, digits and underscores")
		} else if ok && c.isNew(n, "variables", len(c.env), name) {
			c.env = append(c.env, name)
		}
	}
	for _, n := range document.Items(f["network"]) {
		if destination, ok := c.Text(n); ok {
			c.allow(n, destination)
		}
	}
	if c.unknown(others, "nothing is granted") {
		c.closeNetwork(f["network"])
		c.retract(f["fs_read"], f["fs_write"], f["exec_cwd"])
		c.read, c.write, c.env, c.workdir = nil, nil, nil, ""
	}
}

func (c *converter) agentPaths(list *document.Node) []location {
	var all []location
	for _, n := range document.Items(list) {
		text, ok := c.Text(n)
		rest, bound := strings.CutPrefix(text, "${workspace}")
		switch {
		case !ok:
			continue
		case strings.Contains(rest, "${"), bound && rest != "" && rest[0] != '/':
			c.Fail(n, code.InvalidValue, "the only variable is ${workspace}, as the first part of a path", "write the path in full")
			continue
		case bound && c.Workdir == "":
			c.Fail(n, code.Required, "${workspace} is not bound", "import with --workdir PATH")
			continue
		case bound:
			text = "." + rest
		}
		if l, ok := c.location(setting{n, text}); ok {
			all = append(all, l)
		}
	}
	return c.grantable(all)
}
