package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// Grant is a normalised grant to add, with the comment for its line.
type Grant struct {
	policy.Entry
	Comment string
}

// Extend adds grants after those of a valid policy. It keeps comments and
// order, and JSON stays JSON. If an alias shares the list of grants, the other
// field grows too unless expandAliases is set, so admit the result and check it.
func Extend(file []byte, grants []Grant, expandAliases bool) ([]byte, error) {
	text := document.Text(file)
	if json.Valid(text) {
		return extendJSON(text, grants)
	}
	documents, err := decodeYAML(text)
	if err != nil {
		return nil, err
	}
	// Admission allows empty documents beside the one with the policy.
	i := max(0, slices.IndexFunc(documents, func(doc *yaml.Node) bool { return doc.Content[0].Kind == yaml.MappingNode }))
	documents[i] = clone(documents[i], expandAliases)
	list := Field(documents[i].Content[0], "network", "grants")
	if list.Kind != yaml.SequenceNode {
		single := *list
		*list = yaml.Node{Kind: yaml.SequenceNode}
		if single.ShortTag() != "!!null" {
			list.Content = []*yaml.Node{&single}
		}
	}
	list.Style = 0
	for _, g := range grants {
		item := Entry(g.Entry)
		if item.Kind == yaml.ScalarNode {
			item.Value = g.StringWithPorts()
		}
		item.LineComment = g.Comment
		list.Content = append(list.Content, item)
	}
	extended, err := Encode(documents...)
	return appendLostComments(extended, text), err
}

// decodeYAML returns at least one document.
func decodeYAML(text []byte) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		doc := new(yaml.Node)
		err := decoder.Decode(doc)
		switch {
		case err == nil:
			documents = append(documents, doc)
		case !errors.Is(err, io.EOF):
			return nil, err
		case len(documents) == 0:
			// The library returns nothing for a file that has only comments.
			root := &yaml.Node{HeadComment: string(bytes.TrimSpace(text))}
			return []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}}, nil
		default:
			return documents, nil
		}
	}
}

// clone copies a tree. Admission has bounded its size with the aliases expanded.
func clone(n *yaml.Node, expandAliases bool) *yaml.Node {
	copied := *n
	if expandAliases {
		if n.Kind == yaml.AliasNode {
			copied = *n.Alias
			copied.HeadComment, copied.LineComment, copied.FootComment = n.HeadComment, n.LineComment, n.FootComment
		}
		copied.Anchor = ""
	}
	if copied.Tag == "!!merge" {
		copied.Tag = "" // or the library writes the tag before "<<"
	}
	copied.Content = slices.Clone(copied.Content)
	for i, child := range copied.Content {
		copied.Content[i] = clone(child, expandAliases)
	}
	return &copied
}

// appendLostComments puts at the end of extended the comments of old that the
// library dropped, as it does with one that follows an opening bracket.
func appendLostComments(extended, old []byte) []byte {
	comment := regexp.MustCompile(`(?m)(?:^|[ \t])(#.*\S)`)
	written := map[string]bool{}
	for _, match := range comment.FindAllSubmatch(extended, -1) {
		written[string(match[1])] = true
	}
	for _, match := range comment.FindAllSubmatch(old, -1) {
		if !written[string(match[1])] {
			extended = append(append(extended, match[1]...), '\n')
		}
	}
	return extended
}

func extendJSON(text []byte, grants []Grant) ([]byte, error) {
	root, _ := document.Parse(text)
	list := root
	for _, name := range []string{"network", "grants"} {
		i := slices.IndexFunc(list.Children, func(field *document.Node) bool { return isField(field.Key, name) })
		if i < 0 {
			i = len(list.Children)
			list.Kind, list.Children = document.Map, append(list.Children, &document.Node{Key: name})
		}
		list = list.Children[i]
	}
	old := *list
	list.Kind, list.Children = document.List, document.Items(&old)
	for _, g := range grants {
		item, _ := document.Parse(g.JSON())
		if item.Kind == document.String {
			item.Text = g.StringWithPorts()
		}
		list.Children = append(list.Children, item)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(root)
	return out.Bytes(), err
}
