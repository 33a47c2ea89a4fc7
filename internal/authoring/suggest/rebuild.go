package suggest

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// rebuild adds grants through the YAML library, which keeps comments and order
// but not spacing. It writes aliases out, so that a list which is shared with
// another field grows alone. It returns text as it is if the library fails.
func rebuild(text string, grants []Grant) string {
	var file, added yaml.Node
	lines := (&editor{grants: grants}).block(0)
	if yaml.Unmarshal([]byte(text), &file) != nil || yaml.Unmarshal([]byte(strings.Join(lines, "\n")), &added) != nil || len(file.Content) == 0 {
		return text
	}
	root := expand(&file)
	list := field(field(root.Content[0], "network"), "grants")
	if list.Kind != yaml.SequenceNode {
		single := *list
		if *list = (yaml.Node{Kind: yaml.SequenceNode}); single.ShortTag() != "!!null" {
			list.Content = []*yaml.Node{&single}
		}
	}
	list.Style, list.Content = 0, append(list.Content, added.Content[0].Content...)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if encoder.Encode(root) != nil || encoder.Close() != nil {
		return text
	}
	return strings.ReplaceAll(out.String(), "\n", lineEnd(text))
}

// expand copies a tree without its anchors. Admission has bounded its size.
func expand(n *yaml.Node) *yaml.Node {
	copied := *n
	if n.Kind == yaml.AliasNode {
		copied = *n.Alias
		copied.HeadComment, copied.LineComment, copied.FootComment = n.HeadComment, n.LineComment, n.FootComment
	}
	copied.Anchor, copied.Content = "", slices.Clone(copied.Content)
	for i, child := range copied.Content {
		copied.Content[i] = expand(child)
	}
	return &copied
}

// field returns the value of key in a map, and adds it if it is missing.
func field(n *yaml.Node, key string) *yaml.Node {
	value := find(n, key)
	if value == nil {
		value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
		n.Kind, n.Tag, n.Value = yaml.MappingNode, "", ""
		n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	}
	return value
}

// find looks for key in a map, and then in what the map merges with "<<".
func find(n *yaml.Node, key string) *yaml.Node {
	merged := n.Content
	if n.Kind == yaml.MappingNode {
		merged = nil
		for pair := range slices.Chunk(n.Content, 2) {
			switch pair[0].Value {
			case key:
				return pair[1]
			case "<<":
				merged = append(merged, pair[1])
			}
		}
	}
	for _, source := range merged {
		if value := find(source, key); value != nil {
			return value
		}
	}
	return nil
}
