// Package policyfile writes and extends policy files, for people to read and edit.
package policyfile

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// String returns a scalar that is read back as this text, quoted if need be.
func String(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// Plain returns a scalar that YAML may read as a number.
func Plain(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

// Entry returns a normalised entry as a list item of one line.
func Entry(e policy.Entry) *yaml.Node {
	form, _ := document.Parse(e.JSON())
	// With ports, TCP is the default.
	form.Children = slices.DeleteFunc(form.Children, func(field *document.Node) bool {
		return field.Key == "protocol" && e.Protocol == policy.TCP
	})
	return fromJSON(form, String)
}

func fromJSON(n *document.Node, scalar func(string) *yaml.Node) *yaml.Node {
	y := &yaml.Node{Style: yaml.FlowStyle}
	switch n.Kind {
	case document.List:
		y.Kind = yaml.SequenceNode
		if n.Key == "ports" {
			scalar = Plain
		}
		for _, item := range n.Children {
			y.Content = append(y.Content, fromJSON(item, scalar))
		}
	case document.Map:
		y.Kind = yaml.MappingNode
		for _, field := range n.Children {
			y.Content = append(y.Content, Plain(field.Key), fromJSON(field, scalar))
		}
	case document.Bool:
		return Plain(n.Text)
	default:
		return scalar(n.Text)
	}
	return y
}

// Field returns the value that keys lead to from the map n, and adds the maps
// and the value that are missing. Each of them gets the block style, which has
// room for comments.
func Field(n *yaml.Node, keys ...string) *yaml.Node {
	for _, name := range keys {
		key, value := find(n, name)
		if value == nil {
			key, value = Plain(name), Plain("")
			n.Kind, n.Tag, n.Value = yaml.MappingNode, "", ""
			n.Content = append(n.Content, key, value)
		}
		n.Style &^= yaml.FlowStyle
		// The library does not write the line comment of a block, but does write that of its key.
		if key.LineComment == "" {
			key.LineComment, value.LineComment = value.LineComment, ""
		}
		n = value
	}
	return n
}

// find looks for a field in a map, and then in what the map merges with "<<".
func find(n *yaml.Node, name string) (key, value *yaml.Node) {
	merged := n.Content
	if n.Kind == yaml.MappingNode {
		merged = nil
		for pair := range slices.Chunk(n.Content, 2) {
			if isField(pair[0].Value, name) {
				return pair[0], pair[1]
			} else if pair[0].Value == "<<" {
				merged = append(merged, pair[1])
			}
		}
	}
	for _, source := range merged {
		if key, value := find(source, name); value != nil {
			return key, value
		}
	}
	return nil, nil
}

// isField compares a key with a field's name as admission does.
func isField(key, name string) bool { return strings.EqualFold(strings.TrimSpace(key), name) }

// Encode writes documents as YAML.
func Encode(documents ...*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	var err error
	for _, doc := range documents {
		err = errors.Join(err, encoder.Encode(doc))
	}
	err = errors.Join(err, encoder.Close())
	return out.Bytes(), err
}
