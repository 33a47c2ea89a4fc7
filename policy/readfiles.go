package policy

import (
	"fmt"
	"path"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

func (r *reader) readFilesystem(n *document.Node) {
	for field, value := range r.Fields(n, "read", "write", "overlay", "hide", "workdir") {
		// Skipping a bare ~ could leave the home folder unhidden, and taking it
		// for that folder could share it.
		for _, item := range append([]*document.Node{value}, value.Children...) {
			if item.Kind == document.Null && item.Text == "~" {
				r.check(item, invalid(`write "~" in quotes for the home folder`, "YAML reads an unquoted ~ as no value"))
			}
		}
		if field == "workdir" && value.Kind != document.Null {
			r.readPath(field, value)
			continue
		}
		for _, item := range document.Items(value) {
			r.readPath(field, item)
		}
	}
}

// readPath reads an item of a field: a path, or for a visible one {path, at, optional}.
func (r *reader) readPath(field string, n *document.Node) {
	named, source, target := Path{At: r.lazyPlace(n).place()}, n, (*document.Node)(nil)
	if n.Kind == document.Map && field != "hide" && field != "workdir" {
		fields := r.Fields(n, "path", "at", "optional")
		source, target, named.Optional = fields["path"], fields["at"], r.Choice(fields["optional"], "true", "false") == "true"
		if source == nil {
			r.Missing(n, "path", "write it like {path: src, at: /work}")
		}
	}
	r.addPath(field, named, source, target)
}

// readMount reads SRC:DST[:ro|rw|overlay]. It splits from the right, so SRC may have a colon.
func (r *reader) readMount(n *document.Node) {
	const hint = "write it like .:/work, or add :rw or :overlay"
	rest, field := n.Text, "read"
	for suffix, named := range map[string]string{":ro": "read", ":rw": "write", ":overlay": "overlay"} {
		if cut, found := strings.CutSuffix(n.Text, suffix); found {
			rest, field = cut, named
		}
	}
	colon := strings.LastIndexByte(rest, ':')
	if colon <= 0 || !isAbsolute(rest[colon+1:]) {
		r.check(n, invalid(hint, "%s is not SRC:DST[:ro|rw|overlay], with an absolute DST", document.Quote(n.Text)))
		return
	}
	r.addPath(field, Path{At: r.lazyPlace(n).place()}, withText(n, rest[:colon]), withText(n, rest[colon+1:]))
}

func isAbsolute(name string) bool {
	return path.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/")
}

func (r *reader) addPath(field string, named Path, source, target *document.Node) {
	var ok bool
	if named.Name, ok = r.pathIn(source, field); !ok {
		return
	}
	if target != nil {
		if named.Target, ok = r.pathIn(target, "at"); !ok {
			return
		}
		named.Target = path.Clean(named.Target)
	}
	files := &r.policy.Filesystem
	list := map[string]*[]Path{"read": &files.Read, "write": &files.Write, "overlay": &files.Overlay, "hide": &files.Hide}[field]
	if list == nil {
		files.Workdir = named
	} else if r.firstMention(field, fmt.Sprintf("%q %q %t", named.Name, named.Target, named.Optional)) {
		*list = append(*list, named)
	}
}

func (r *reader) pathIn(n *document.Node, field string) (string, bool) {
	name, ok := r.Text(n)
	if !ok {
		return "", false
	}
	if r.flag != "" {
		name = n.Text // spaces around a flag's value are deliberate, so keep them
	}
	switch {
	case field == "at" && !isAbsolute(name):
		return "", r.check(n, invalid("write it like /work", "%s is not an absolute path", document.Quote(name)))
	case (field == "read" || field == "hide") && strings.HasPrefix(name, "**/"):
		name = "/" + name // It matches in every named path, wherever that is.
	}
	return r.Path(n, name, r.dir)
}
