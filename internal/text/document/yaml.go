package document

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern/postern/internal/code"
)

func (b *builder) readYAML(root *Node, text []byte) {
	// The library builds its whole tree before we see any of it.
	if estimateValues(text) > MaxValues {
		b.tooManyValues(root.Position)
		return
	}
	text = clearBlankLines(text)
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for !b.stopped {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			b.diagnose(text, err)
		case doc.Content[0].ShortTag() == "!!null":
			// A stray "---" says nothing, so nothing is ambiguous.
			b.charge(position(&doc), "", 0)
		case root.Kind != Null:
			b.stop(position(&doc), code.Syntax, "a second YAML document starts here", `remove the "---" and merge the two`)
		default:
			b.convert(root, doc.Content[0], 1)
		}
	}
}

// clearBlankLines drops tabs that indent nothing, which the library would refuse.
func clearBlankLines(text []byte) []byte {
	if bytes.IndexByte(text, '\t') < 0 {
		return text
	}
	cleared := make([]byte, 0, len(text))
	for line := range bytes.Lines(text) {
		if len(bytes.TrimSpace(line)) == 0 {
			line = []byte{'\n'}
		}
		cleared = append(cleared, line...)
	}
	return cleared
}

// estimateValues counts the punctuation that can bring a value with it.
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

// diagnose names the usual causes of the library's errors. These give no
// column, and often the line where the enclosing block began, so the cause is
// looked for from that line on.
func (b *builder) diagnose(text []byte, err error) {
	message, at := strings.TrimPrefix(err.Error(), "yaml: "), Position{1, 1}
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		number, cause, _ := strings.Cut(rest, ": ")
		if line, err := strconv.Atoi(number); err == nil {
			message, at.Line = cause, line
		}
	}
	has := func(part string) bool { return strings.Contains(message, part) }
	find := func(offset func(line string) int) bool { return locate(text, at.Line, &at, offset) }
	findAnywhere := func(offset func(line string) int) bool { return locate(text, 1, &at, offset) }
	switch {
	case has("exceeded max depth"):
		b.tooDeep(at)
	case (has("alphabetic or numeric") || has("unknown anchor")) && find(bareStar):
		b.stop(at, code.Syntax, "a value that starts with an unquoted * is a YAML alias, and this one names no anchor",
			`put it in quotes, as in "*.d.example"`)
	case (has("tab character") || has("cannot start any token")) && find(leadingTab):
		b.stop(at, code.Syntax, "YAML does not allow a tab as indentation", "indent with spaces")
	case has("did not find expected") && find(bareBracket):
		b.stop(at, code.Syntax, "YAML reads the unquoted brackets of an address as a list", `put it in quotes, as in "[2001:db8::1]:443"`)
	case findAnywhere(startsWith("```")):
		b.stop(at, code.Syntax, "the file has a Markdown code fence", "remove the lines that start with ```")
	case findAnywhere(startsWith("//")), findAnywhere(startsWith("/*")):
		b.stop(at, code.Syntax, "neither YAML nor JSON has comments that start with a slash", "remove the comment, or start it with #")
	case findAnywhere(func(line string) int { return strings.IndexRune(line, '\u00a0') }):
		b.stop(at, code.Syntax, "YAML does not take a no-break space (U+00A0) for a space", "type a plain space in its place")
	default:
		b.stop(at, code.Syntax, "not valid YAML or JSON: "+shorten(message), "check the indentation, quotes and brackets from this line on")
	}
}

// locate moves at to the first place, on firstLine or later, that offset finds.
func locate(text []byte, firstLine int, at *Position, offset func(line string) int) bool {
	number := 0
	for line := range strings.Lines(string(text)) {
		if number++; number < firstLine || strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		if i := offset(line); i >= 0 {
			*at = Position{number, 1}
			at.advance([]byte(line[:i]))
			return true
		}
	}
	return false
}

func startsWith(mark string) func(line string) int {
	return func(line string) int {
		if !strings.HasPrefix(strings.TrimSpace(line), mark) {
			return -1
		}
		return strings.Index(line, mark)
	}
}

func bareStar(line string) int {
	for i := range len(line) {
		if line[i] == '*' && (i == 0 || strings.IndexByte(" \t[,", line[i-1]) >= 0) {
			return i
		}
	}
	return -1
}

func leadingTab(line string) int {
	return strings.IndexByte(line[:len(line)-len(strings.TrimLeft(line, " \t-"))], '\t')
}

func bareBracket(line string) int {
	before, _, found := strings.Cut(line, "]:")
	if !found || strings.ContainsAny(before, `"'`) {
		return -1
	}
	return strings.LastIndexByte(before, '[')
}
