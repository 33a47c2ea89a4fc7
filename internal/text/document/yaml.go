package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/code"
)

func (b *builder) readYAML(root *Node, text []byte) {
	// The library builds the whole tree in memory before the limits can be applied.
	if estimateValues(text) > MaxValues {
		b.tooManyValues(root.Position)
		return
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for !b.stopped {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			b.syntaxError(err)
		case doc.Content[0].ShortTag() == "!!null":
			// An empty document, as after a final "---", is ignored.
			b.charge(position(&doc), "", 0)
		case root.Kind != Null:
			b.stop(position(&doc), code.Syntax, "a second YAML document starts here", `remove the "---" and merge the two`)
		default:
			b.convert(root, doc.Content[0], 1)
		}
	}
}

// estimateValues counts the punctuation that can start a value.
func estimateValues(text []byte) int {
	count := 0
	for line := range bytes.Lines(text) {
		// With a quote in it, what looks like a comment may be the end of a string.
		if bytes.HasPrefix(bytes.TrimLeft(line, " \t"), []byte("#")) && !bytes.ContainsAny(line, "\"'\u0085\u2028\u2029") {
			continue
		}
		for i, c := range line {
			switch c {
			case ',', '[', '{':
				count++
			case ':', '-', '?':
				if i+1 == len(line) || line[i+1] <= ' ' || line[i+1] == '"' {
					count++
				}
			}
		}
	}
	return count
}

func position(y *yaml.Node) Position { return Position{y.Line, y.Column} }

func resolve(y *yaml.Node) *yaml.Node {
	if y.Kind == yaml.AliasNode {
		return y.Alias
	}
	return y
}

// convert copies y into n. An alias that contains itself ends at the depth limit.
func (b *builder) convert(n *Node, y *yaml.Node, depth int) {
	n.Position = position(y)
	y = resolve(y)
	if y.Kind == yaml.ScalarNode {
		depth = 0
	}
	if !b.charge(n.Position, y.Value, depth) {
		return
	}
	switch tag := y.ShortTag(); {
	case !strings.HasPrefix(tag, "!!") || tag == "!!binary":
		b.stop(n.Position, code.Syntax, "YAML reads "+Quote(tag)+" as a tag, and tags are not supported", "put the value in quotes")
	case y.Kind == yaml.SequenceNode:
		n.Kind = List
		for _, item := range y.Content {
			b.convert(n.add("", position(item)), item, depth+1)
		}
	case y.Kind == yaml.MappingNode:
		b.convertMap(n, y, depth)
	case tag == "!!null":
		n.Text = y.Value
	case tag == "!!bool":
		n.Kind, n.Text = Bool, y.Value
	case tag == "!!int", tag == "!!float":
		n.Kind, n.Text = Number, y.Value
	default:
		n.Kind, n.Text = String, y.Value
	}
}

func (b *builder) convertMap(n *Node, y *yaml.Node, depth int) {
	n.Kind = Map
	var merged []*Node
	for pair := range slices.Chunk(y.Content, 2) {
		key, at := resolve(pair[0]), position(pair[0])
		switch {
		case !b.charge(at, key.Value, 0):
			return
		case key.Kind != yaml.ScalarNode:
			b.stop(at, code.Syntax, "a key must be a plain name", "put a value that starts with [ or { in quotes")
		case key.ShortTag() == "!!merge":
			source := &Node{Key: key.Value, parent: n}
			b.convert(source, pair[1], depth+1)
			merged = append(merged, Items(source)...)
		default:
			b.convert(n.add(key.Value, at), pair[1], depth+1)
		}
	}
	b.dropDuplicates(n)
	if merged != nil {
		b.merge(n, merged)
	}
}

// merge gives n the fields of "<<" that it does not set itself.
func (b *builder) merge(n *Node, sources []*Node) {
	has := make(map[string]bool)
	for _, child := range n.Children {
		has[child.Key] = true
	}
	for _, source := range sources {
		if source.Kind != Map {
			b.stop(source.Position, code.Syntax, `"<<" can merge only fields`, "")
			return
		}
		for _, child := range source.Children {
			if !has[child.Key] {
				has[child.Key], child.parent = true, n
				n.Children = append(n.Children, child)
			}
		}
	}
}

// syntaxError reports the library's error. That has no column, and its line, if
// it has one, may be where the enclosing block began.
func (b *builder) syntaxError(err error) {
	message, at := strings.TrimPrefix(err.Error(), "yaml: "), Position{1, 1}
	if _, err := fmt.Sscanf(message, "line %d:", &at.Line); err == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	if strings.HasPrefix(message, "exceeded max depth") {
		b.tooDeep(at)
		return
	}
	b.stop(at, code.Syntax, "not valid YAML or JSON: "+shorten(message),
		`from this line on, check the brackets, indent with spaces, and quote a value that starts with * or [, as in "*.d.example"`)
}
