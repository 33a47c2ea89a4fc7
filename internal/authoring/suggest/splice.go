package suggest

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/document"
)

// editor inserts text into a policy. Its offsets are into the old text, so
// insertions are made from the last to the first.
type editor struct {
	text   string
	eol    string
	isJSON bool
	grants []Grant
}

// splice adds grants to a valid policy and leaves its other bytes alone. On
// unusual YAML the outcome may be wrong, so the caller checks it.
func splice(text string, grants []Grant) string {
	e := &editor{text: text, eol: lineEnd(text), isJSON: json.Valid([]byte(text)), grants: grants}
	node, _ := document.Parse([]byte(text))
	if node.Kind == document.Null {
		e.addLines(len(text), e.block(0, "network", "grants"))
		return e.text
	}
	missing, inFlow := []string{"network", "grants"}, false
	for len(missing) > 0 && node.Kind == document.Map {
		start := e.start(node)
		inFlow = inFlow || e.at(start) == '{'
		i := slices.IndexFunc(node.Children, func(child *document.Node) bool { return child.Key == missing[0] })
		if i < 0 && inFlow {
			e.appendFlow(start, []string{quote(missing[0]) + ": " + e.flow(missing[1:]...)})
			return e.text
		} else if i < 0 {
			indent := e.indent(start)
			e.addLines(e.blockEnd(start, indent, ""), e.block(indent, missing...))
			return e.text
		}
		node, missing = node.Children[i], missing[1:]
	}
	e.extend(node, missing, inFlow)
	return e.text
}

// extend turns a value into, or adds to, the list of grants.
func (e *editor) extend(node *document.Node, missing []string, inFlow bool) {
	start, keyAt := e.start(node), e.offset(node.KeyAt)
	deeper := node.KeyAt.Column + 1
	switch {
	case node.Kind == document.Null:
		at := e.offset(node.Position)
		word := e.text[at : len(e.text)-len(strings.TrimLeft(e.text[at:], "nulNUL~"))]
		if inFlow {
			e.text = e.text[:at] + e.flow(missing...) + e.text[at+len(word):]
			break
		}
		e.addLines(e.endOfLine(max(at, keyAt)), e.block(deeper, missing...))
		if word != "" {
			e.text = strings.TrimRight(e.text[:at], " ") + e.text[at+len(word):]
		}
	case node.Kind == document.List && e.at(start) == '[':
		e.appendFlow(start, e.items())
	case node.Kind == document.List:
		indent := e.indent(start)
		e.addLines(e.blockEnd(start, indent, "-"), e.block(indent))
	case inFlow:
		end, _ := e.scan(start, ",}")
		e.insert(end, ", "+strings.Join(e.items(), ", ")+"]")
		e.insert(start, "[")
	case e.endOfLine(keyAt) > start:
		e.addLines(e.blockEnd(start, deeper-1, ""), e.block(deeper))
		e.text = strings.TrimRight(e.text[:start], " ") + e.eol + strings.Repeat(" ", deeper) + "- " + e.text[start:]
	default:
		indent := e.indent(start)
		end := e.blockEnd(start, indent, "")
		e.addLines(end, e.block(indent))
		e.text = e.text[:start] + "- " + strings.ReplaceAll(e.text[start:end], e.eol, e.eol+"  ") + e.text[end:]
	}
}

// block returns the lines of nested keys, and then of the grants.
func (e *editor) block(indent int, keys ...string) (lines []string) {
	for _, key := range keys {
		lines, indent = append(lines, strings.Repeat(" ", indent)+key+":"), indent+2
	}
	for _, g := range e.grants {
		lines = append(lines, strings.Repeat(" ", indent)+"- "+g.asYAML()+"  # "+g.comment)
	}
	return lines
}

func (e *editor) items() (items []string) {
	for _, g := range e.grants {
		items = append(items, g.asJSON())
	}
	return items
}

func (e *editor) flow(keys ...string) string {
	if len(keys) > 0 {
		return "{" + quote(keys[0]) + ": " + e.flow(keys[1:]...) + "}"
	}
	return "[" + strings.Join(e.items(), ", ") + "]"
}

// appendFlow adds items to the collection whose bracket is at open, each on its
// own line if the closing bracket has one.
func (e *editor) appendFlow(open int, items []string) {
	last, closer := e.scan(open+1, "]}")
	comma, guessed := ",", []string{}
	if last == open+1 || e.text[last-1] == ',' {
		comma = ""
	}
	for _, g := range e.grants {
		if g.Guessed && !e.isJSON {
			guessed = append(guessed, g.Host)
		}
	}
	if len(guessed) > 0 {
		e.insert(e.endOfLine(closer), "  # ports guessed for "+strings.Join(guessed, " "))
	}
	if end := e.endOfLine(last); end < closer {
		model, extra := e.skip(open+1), ""
		if model < e.endOfLine(open) || model == closer {
			extra = "  "
		}
		lead := e.eol + e.text[e.startOfLine(model):][:e.indent(model)] + extra
		e.insert(end, lead+strings.Join(items, ","+lead))
		e.insert(last, comma)
		return
	}
	if last > open+1 {
		comma += " "
	}
	e.insert(last, comma+strings.Join(items, ", "))
}
