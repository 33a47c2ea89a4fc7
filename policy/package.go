package policy

import (
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// readPackage reads the policy in a manifest, and then the additions to it.
func (d *draft) readPackage(manifest Source, additions *Source) {
	d.inPackage = true
	defer func() { d.inPackage = false }()
	r := reader{draft: d, origin: origin{file: manifest.Name}}
	var root *document.Node
	root, r.Problems = document.Parse(manifest.Data)
	if root != nil {
		for _, field := range root.Children {
			if strings.EqualFold(strings.TrimSpace(field.Key), "policy") {
				r.readSections(field, "version", "network", "limits")
			}
		}
	}
	const hint = "a workspace's admin decides that for each installation"
	if d.unrestricted != nil {
		r.check(d.unrestricted.node, invalid(hint+"; set workspaceAdminMayAllowUnrestricted to be eligible",
			"a package cannot make itself unrestricted"))
		d.unrestricted = nil
	}
	for n := range d.grants {
		e := &d.grants[n]
		e.packaged, e.inManifest = true, true
		if !strings.Contains(e.Name, ".") {
			r.check(e.at.node, invalid(hint+", as an addition",
				"a package can grant itself only public names, and not %s", e.host()))
		}
	}
	r.finish()
	if additions != nil {
		// The admin cannot know the ids of a package's next version.
		clear(d.ids)
		d.onlyGrants = true
		d.readFile(*additions, "version", "network")
	}
}
