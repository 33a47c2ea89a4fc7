package importer

import (
	"path"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/pathname"
)

func (c *converter) openShellFiles(root, section *document.Node) {
	f, others := c.fields(section, "include_workdir", "read_only", "read_write")
	if c.unknown(others, "every path is left out") {
		return
	}
	writes, reads := c.locations(c.settings(f["read_write"])), c.locations(c.settings(f["read_only"]))
	// The image's working folder is /sandbox, so naming it says the same.
	included := c.Choice(f["include_workdir"], "true", "false") == "true" || section == nil ||
		slices.ContainsFunc(writes, func(l location) bool { return l.name == "/sandbox" })
	switch {
	case included && c.Workdir != "":
		if l, ok := c.anchor(location{node: root}, c.Workdir); ok && len(c.grantable([]location{l})) > 0 {
			c.write, c.workdir = append(c.write, l), l.name
		}
	case included && section != nil:
		c.warn(section, "no working folder is shared: the command starts in an empty home", "import with --workdir PATH")
	case c.Workdir != "":
		c.warn(section, "--workdir is not shared, because include_workdir is not true", "add it to filesystem.write")
	}
	writes = slices.DeleteFunc(writes, func(l location) bool {
		scratch := slices.Contains([]string{"/tmp", "/var/tmp", "/run", "/sandbox"}, l.name) || pathname.Within(l.name, "/dev")
		if ofImage(l) && !scratch {
			c.warn(l.node, document.Quote(l.name)+" is left out: it is part of OpenShell's image, and here would be the host's",
				"to let the command change the host's, add it to filesystem.write")
		}
		return ofImage(l)
	})
	c.write = append(c.write, c.grantable(writes)...)
	c.addReads(c.grantable(slices.DeleteFunc(reads, ofImage)))
}

// ofImage reports whether a path is one that every container has of its own.
func ofImage(l location) bool {
	const trees = "/usr /etc /opt /bin /sbin /lib /lib32 /lib64 /libx32 /proc /sys /dev /run /var/run /var/log /sandbox /app"
	const folders = "/ /tmp /var /var/tmp /var/lib /home /root"
	name := path.Clean(l.name)
	return slices.Contains(strings.Fields(folders), name) ||
		slices.ContainsFunc(strings.Fields(trees), func(tree string) bool { return pathname.Within(name, tree) })
}
