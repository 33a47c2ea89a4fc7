package manifest

import (
	"path"
	"strings"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/pathname"
)

const mostMounts = 16

// The kinds of access to a mount.
const (
	AccessRead    = "read"
	AccessWrite   = "write"
	AccessOverlay = "overlay"
)

// Mount is a place in the sandbox for a folder that each call chooses.
type Mount struct {
	At     string `json:"at"`
	Access string `json:"access"`
}

// mounts sets m.Mounts and m.Workdir. It needs m.State.
func (r *reader) mounts(m *Manifest, n *document.Node) {
	switch {
	case n == nil || n.Kind == document.Null:
		return
	case n.Kind != document.Map:
		r.invalid(n, "write it like {workspace: {at: /workspace, access: write}}", "expected a name for each mount")
		return
	case len(n.Children) > mostMounts:
		r.Fail(n, code.TooLarge, "a package can have at most 16 mounts", "")
		return
	}
	var taken []string
	if m.State != nil {
		taken = append(taken, path.Dir(m.State.Path))
	}
	m.Mounts = map[string]Mount{}
	for _, named := range n.Children {
		if !ValidName(named.Key) {
			r.invalid(named, NameRule, "%s cannot be a mount's name", document.Quote(named.Key))
		}
		mount := r.mount(named, taken)
		if mount.At != "" {
			taken = append(taken, mount.At)
		}
		if m.Workdir == "" {
			m.Workdir = mount.At
		}
		m.Mounts[named.Key] = mount
	}
}

// mount leaves At empty if it is not valid.
func (r *reader) mount(n *document.Node, taken []string) Mount {
	const hint = "choose a folder of its own, such as /workspace"
	fields := r.Fields(n, "at", "access")
	mount := Mount{Access: r.Choice(fields["access"], AccessRead, AccessWrite, AccessOverlay)}
	if fields["access"] == nil {
		r.Missing(n, "access", "write read, write or overlay")
	}
	if fields["at"] == nil {
		r.Missing(n, "at", hint)
	}
	at, ok := r.Text(fields["at"])
	if !ok {
		return mount
	}
	at = path.Clean(at)
	// The names with a dot are for postern's own folders, and the two stores hold some hosts' programs.
	if !inOwnFolder(at+"/file") || strings.HasPrefix(at, "/.") || pathname.Within(at, "/nix") || pathname.Within(at, "/gnu") {
		r.invalid(fields["at"], hint, "%s is not an absolute path outside the system's folders and %s", document.Quote(at), Folder)
		return mount
	}
	for _, other := range taken {
		if pathname.Within(at, other) || pathname.Within(other, at) {
			r.invalid(fields["at"], hint, "%s overlaps %s, which is the state's folder or another mount",
				document.Quote(at), document.Quote(other))
			return mount
		}
	}
	mount.At = at
	return mount
}
