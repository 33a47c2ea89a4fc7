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

// Addition is a value to add to a policy.
type Addition struct {
	// field leads to a list, or with single to a field that has no value yet.
	field  []string
	single bool
	yaml   *yaml.Node
	json   *document.Node
}

// Grant returns the addition of a normalised grant, with the comment for its line.
func Grant(e policy.Entry, comment string) Addition {
	a := Addition{field: []string{"network", "grants"}, yaml: Entry(e)}
	a.json, _ = document.Parse(e.JSON())
	if a.json.Kind == document.String {
		a.json.Text, a.yaml.Value = e.StringWithPorts(), e.StringWithPorts()
	}
	a.yaml.LineComment = comment
	return a
}

// Path returns the addition of a path to a field of "filesystem".
func Path(field string, p policy.Path, comment string) Addition {
	var file struct {
		Filesystem struct{ Read []json.RawMessage }
	}
	// The policy package decides how a path is written. That cannot fail.
	text, _ := (&policy.Policy{Filesystem: policy.Filesystem{Read: []policy.Path{p}}}).MarshalJSON()
	_ = json.Unmarshal(text, &file)
	a := Addition{field: []string{"filesystem", field}, single: field == "workdir"}
	a.json, _ = document.Parse(file.Filesystem.Read[0])
	a.yaml = fromJSON(a.json, String)
	a.yaml.LineComment = comment
	return a
}

// Toolchain returns the addition of a name to "with".
func Toolchain(name string) Addition {
	return Addition{field: []string{"with"}, yaml: String(name), json: &document.Node{Kind: document.String, Text: name}}
}

// Extend adds values after those of a valid policy. It keeps comments and
// order, and JSON stays JSON. If an alias shares one of the lists, the other
// field grows too unless expandAliases is set, so admit the result and check it.
func Extend(file []byte, additions []Addition, expandAliases bool) ([]byte, error) {
	text := document.Text(file)
	if json.Valid(text) {
		return extendJSON(text, additions)
	}
	documents, err := decodeYAML(text)
	if err != nil {
		return nil, err
	}
	// Admission allows empty documents beside the one with the policy.
	i := max(0, slices.IndexFunc(documents, func(doc *yaml.Node) bool { return doc.Content[0].Kind == yaml.MappingNode }))
	documents[i] = clone(documents[i], expandAliases)
	for _, a := range additions {
		a.addTo(Field(documents[i].Content[0], a.field...))
	}
	extended, err := Encode(documents...)
	return appendLostComments(extended, text), err
}

func (a Addition) addTo(field *yaml.Node) {
	if a.single {
		*field = *a.yaml
		return
	}
	if field.Kind != yaml.SequenceNode {
		old := *field
		*field = yaml.Node{Kind: yaml.SequenceNode}
		if old.ShortTag() != "!!null" {
			field.Content = []*yaml.Node{&old}
		}
	}
	field.Style, field.Content = 0, append(field.Content, a.yaml)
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

// jsonField is Field for JSON.
func jsonField(n *document.Node, keys []string) *document.Node {
	for _, name := range keys {
		i := slices.IndexFunc(n.Children, func(field *document.Node) bool { return isField(field.Key, name) })
		if i < 0 {
			i = len(n.Children)
			n.Kind, n.Children = document.Map, append(n.Children, &document.Node{Key: name})
		}
		n = n.Children[i]
	}
	return n
}

func extendJSON(text []byte, additions []Addition) ([]byte, error) {
	root, _ := document.Parse(text)
	for _, a := range additions {
		field := jsonField(root, a.field)
		switch old := *field; {
		case a.single:
			field.Kind, field.Text = a.json.Kind, a.json.Text
		case field.Kind == document.List:
			field.Children = append(field.Children, a.json)
		default:
			field.Kind, field.Children = document.List, append(document.Items(&old), a.json)
		}
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(root)
	return out.Bytes(), err
}
