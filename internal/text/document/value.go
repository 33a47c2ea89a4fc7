package document

import (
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
