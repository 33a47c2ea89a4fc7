package policy

import (
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// Preset is the download hosts of one ecosystem.
type Preset struct {
	Name string `json:"name"`
	// Grants are hosts, for TCP 80 and 443.
	Grants []string `json:"grants"`
}

// Presets returns them all. None has a shared object store, such as
// storage.googleapis.com, where anyone can own a bucket and receive uploads.
func Presets() []Preset {
	return []Preset{
		{"npm", []string{"registry.npmjs.org", "registry.yarnpkg.com"}},
		{"pypi", []string{"pypi.org", "files.pythonhosted.org"}},
		{"go", []string{"proxy.golang.org", "sum.golang.org"}},
		{"crates", []string{"index.crates.io", "static.crates.io"}},
		{"maven", []string{"repo.maven.apache.org", "repo1.maven.org"}},
		// apt follows the SRV records of Debian's mirrors, which name its CDN.
		{"apt", []string{
			"deb.debian.org", "security.debian.org", "debian.map.fastlydns.net",
			"archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com",
		}},
		{"github", []string{"github.com", "codeload.github.com", "raw.githubusercontent.com", "release-assets.githubusercontent.com"}},
	}
}

// readItem adds one item of the grants or the deny entries: an entry, or a preset's entries.
func (r *reader) readItem(n *document.Node, deny bool) {
	fields, isPreset := r.presetIn(n)
	if !isPreset {
		r.readEntry(n, deny)
		return
	}
	var names []string
	for _, preset := range Presets() {
		names = append(names, preset.Name)
	}
	at := slices.Index(names, r.Choice(fields["preset"], names...))
	shared, before := destination{Entry: Entry{deny: deny}}, len(r.Problems)
	r.readRules(fields, &shared)
	if at < 0 || len(r.Problems) > before {
		return
	}
	for _, host := range Presets()[at].Grants {
		d := shared
		d.Name = host
		r.add(d, n)
	}
}

// presetIn returns the fields of "preset:NAME" or {preset: NAME, http: RULES}.
func (r *reader) presetIn(n *document.Node) (fields map[string]*document.Node, found bool) {
	isKey := func(key string) bool { return strings.EqualFold(strings.TrimSpace(key), "preset") }
	if n.Kind == document.Map && slices.ContainsFunc(n.Children, func(field *document.Node) bool { return isKey(field.Key) }) {
		return r.Fields(n, "preset", "http"), true
	}
	key, text, _ := strings.Cut(n.Text, ":")
	text = strings.TrimSpace(text)
	// "preset:8080" is a host and a port.
	if n.Kind != document.String || !isKey(key) || text == "" || strings.ContainsAny(text[:1], "0123456789*") {
		return nil, false
	}
	return map[string]*document.Node{"preset": withText(n, text)}, true
}

// withText returns a string that has n's place in the file.
func withText(n *document.Node, text string) *document.Node {
	replaced := *n
	replaced.Kind, replaced.Text, replaced.Children = document.String, text, nil
	return &replaced
}
