// Package document reads a YAML or JSON file into a small tree whose nodes know
// where they were written, and helps to walk it with located problems.
package document

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/code"
)

// The limits hold with aliases expanded.
const (
	MaxSize   = 8 << 20
	MaxDepth  = 32
	MaxValues = 500_000 // field names count too
)

// Kind is the type of a node.
type Kind uint8

// The kinds are those of JSON.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

// Position counts lines and characters from 1.
type Position struct{ Line, Column int }

// Node is one value. A nil *Node is a field that is absent.
type Node struct {
	Kind Kind
	Position
	// Text is a scalar as it was written, without its quotes and escapes.
	Text string
	// Key and KeyAt are set on the children of a map.
	Key   string
	KeyAt Position
	// Children are in the order of the file.
	Children []*Node

	parent *Node
	index  int
}

// Pointer returns the node's JSON Pointer.
func (n *Node) Pointer() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.Kind == List:
		return n.parent.Pointer() + "/" + strconv.Itoa(n.index)
	}
	return n.parent.Pointer() + "/" + strings.ReplaceAll(strings.ReplaceAll(n.Key, "~", "~0"), "/", "~1")
}

// Problem is something wrong with a document.
type Problem struct {
	Pointer string
	Position
	Code, Message, Hint string
}

// Parse reads one document, as [Text] decodes it. An empty one is a Null node.
// The root is nil when there is nothing to walk. After duplicate keys there is
// a root, without the repeats, so that other problems can be reported as well.
func Parse(data []byte) (*Node, []Problem) {
	var b builder
	root := &Node{Position: Position{1, 1}}
	if len(data) > MaxSize {
		b.exceed(root.Position, "is larger than 8 MiB")
		return nil, b.problems
	}
	text := Text(data)
	b.checkCharacters(text)
	if !b.stopped && json.Valid(text) {
		(&jsonReader{builder: &b, text: text, at: root.Position}).read(root, 1)
	} else if !b.stopped {
		b.readYAML(root, text)
	}
	if b.stopped {
		return nil, b.problems
	}
	return root, b.problems
}

// builder holds what YAML and JSON share: the limits and the rule on duplicates.
type builder struct {
	problems     []Problem
	stopped      bool
	values, size int
}

func (b *builder) stop(at Position, code, message, hint string) {
	if !b.stopped {
		b.problems = append(b.problems, Problem{Position: at, Code: code, Message: message, Hint: hint})
	}
	b.stopped = true
}

func (b *builder) exceed(at Position, how string) {
	b.stop(at, code.TooLarge, "the document "+how, "")
}

func (b *builder) tooManyValues(at Position) {
	b.exceed(at, fmt.Sprintf("holds more than %d values", MaxValues))
}

func (b *builder) tooDeep(at Position) {
	b.exceed(at, fmt.Sprintf("is nested more than %d levels deep", MaxDepth))
}

// charge counts one value against the limits, and reports whether to go on.
func (b *builder) charge(at Position, text string, depth int) bool {
	b.values++
	b.size += len(text)
	switch {
	case depth > MaxDepth:
		b.tooDeep(at)
	case b.values > MaxValues:
		b.tooManyValues(at)
	case b.size > MaxSize:
		b.exceed(at, "is larger than 8 MiB once its aliases are expanded")
	}
	return !b.stopped
}

func (n *Node) add(key string, at Position) *Node {
	child := &Node{Key: key, KeyAt: at, parent: n, index: len(n.Children)}
	n.Children = append(n.Children, child)
	return child
}

// dropDuplicates reports the repeated keys of a map and keeps the first of each.
func (b *builder) dropDuplicates(n *Node) {
	// A pointer can be as long as the file, so their number must be bounded.
	const mostProblems = 20
	first := make(map[string]*Node)
	n.Children = slices.DeleteFunc(n.Children, func(child *Node) bool {
		earlier := first[child.Key]
		if earlier == nil {
			first[child.Key] = child
		} else if len(b.problems) < mostProblems {
			b.problems = append(b.problems, duplicate(child, earlier))
		}
		return earlier != nil
	})
}

func duplicate(n, earlier *Node) Problem {
	return Problem{
		Pointer: n.Pointer(), Position: n.KeyAt, Code: code.Syntax,
		Message: fmt.Sprintf("duplicate key %s, first given on line %d", Quote(n.Key), earlier.KeyAt.Line),
		Hint:    "merge the two into one",
	}
}

func (p *Position) advance(text []byte) {
	for _, c := range text {
		if c == '\n' {
			*p = Position{p.Line + 1, 1}
		} else if utf8.RuneStart(c) {
			p.Column++
		}
	}
}
