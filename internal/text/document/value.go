package document

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// Value returns the node as encoding/json would have decoded it into an any.
func (n *Node) Value() any {
	if n == nil {
		return nil
	}
	switch n.Kind {
	case Null:
		return nil
	case Bool:
		return strings.EqualFold(n.Text, "true")
	case Number:
		if number, err := strconv.ParseFloat(n.Text, 64); err == nil && number-number == 0 {
			return number
		}
	case List:
		list := make([]any, len(n.Children))
		for i, child := range n.Children {
			list[i] = child.Value()
		}
		return list
	case Map:
		fields := make(map[string]any, len(n.Children))
		for _, child := range n.Children {
			fields[child.Key] = child.Value()
		}
		return fields
	case String:
	}
	return n.Text
}

// MarshalJSON writes a tree that was read from JSON, with its fields in their order.
func (n *Node) MarshalJSON() ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	var write func(n *Node)
	write = func(n *Node) {
		switch n.Kind {
		case Null:
			out.WriteString("null")
		case Bool, Number:
			out.WriteString(n.Text)
		case String:
			_ = encoder.Encode(n.Text) // a string always encodes
		case List, Map:
			brackets := map[Kind]string{List: "[]", Map: "{}"}[n.Kind]
			out.WriteByte(brackets[0])
			for i, child := range n.Children {
				if i > 0 {
					out.WriteByte(',')
				}
				if n.Kind == Map {
					_ = encoder.Encode(child.Key)
					out.WriteByte(':')
				}
				write(child)
			}
			out.WriteByte(brackets[1])
		}
	}
	write(n)
	return out.Bytes(), nil
}
