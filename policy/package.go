package policy

import (
	"strings"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/reference"
)

// readPackage reads the policy in a manifest, and then the additions to it.
func (d *draft) readPackage(manifest Source, additions *Source) {
	r := reader{draft: d, origin: origin{file: manifest.Name}}
	var root *document.Node
	root, r.Problems = document.Parse(manifest.Data)
	if root != nil {
		for _, field := range root.Children {
			switch key := strings.TrimSpace(field.Key); {
			case strings.EqualFold(key, "policy"):
				r.readSections(field, "version", "network", "limits")
			case strings.EqualFold(key, "auth"):
				r.readAuth(field)
			case strings.EqualFold(key, "image"):
				r.readPackageImage(field)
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

// readPackageImage takes only an image that cannot change, so that the package's ref covers it.
func (r *reader) readPackageImage(n *document.Node) {
	text, ok := r.Text(n)
	if !ok {
		return
	}
	const hint = "write REGISTRY/NAME@sha256:…, as `postern image pull` prints it"
	switch image, err := reference.Parse(text); {
	case err != nil:
		r.check(n, invalid(hint, "%v", err))
	case image.IsLocal():
		r.check(n, invalid(hint, "a package's image must be in a registry"))
	case image.Digest == "":
		r.check(n, invalid(hint, "a package must give its image by digest, as a tag can move"))
	default:
		r.policy.Image = image.String()
	}
}

// readAuth reads a manifest's credentials that stay outside. The manifest's own reader checks the rest.
func (r *reader) readAuth(n *document.Node) {
	for _, item := range document.Items(n) {
		var quiet document.Walker
		fields := quiet.Fields(item, "name", "hosts", "headers")
		if _, named := quiet.Secret(fields["name"]); named && quiet.Problems == nil {
			r.readSecret(item)
		}
	}
}
