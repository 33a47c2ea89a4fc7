package suggest

import (
	"strings"
	"unicode/utf8"

	"github.com/postern/postern/internal/text/document"
)

// scan reads flow syntax up to one of stops outside brackets, quotes and
// comments. It returns the end of the last token, and the offset of the stop.
func (e *editor) scan(from int, stops string) (last, stop int) {
	depth, previous := 0, byte(',')
	for last = from; ; last = stop + 1 {
		stop = e.skip(last)
		c := e.at(stop)
		switch {
		case c == 0, depth == 0 && strings.IndexByte(stops, c) >= 0:
			return min(last, len(e.text)), stop
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		case (c == '"' || c == '\'') && (previous == c || strings.IndexByte("[{,:", previous) >= 0):
			for stop++; stop < len(e.text) && e.text[stop] != c; stop++ {
				if c == '"' && e.text[stop] == '\\' {
					stop++
				}
			}
		}
		previous = c
	}
}

// blockEnd returns the end of the last line of the block that holds start. At
// the block's own indentation, its lines begin with prefix.
func (e *editor) blockEnd(start, indent int, prefix string) int {
	for end := e.endOfLine(start); ; {
		next := e.skip(end)
		rest, depth := e.text[next:], e.indent(next)
		closes := e.at(next) == ']' || e.at(next) == '}'
		if rest == "" || strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...") ||
			!closes && (depth < indent || depth == indent && !strings.HasPrefix(rest, prefix)) {
			return end
		}
		end = e.endOfLine(next)
	}
}

// addLines puts lines after the line that ends at end.
func (e *editor) addLines(end int, lines []string) {
	text := strings.Join(lines, e.eol)
	if end == e.startOfLine(end) {
		e.insert(end, text+e.eol)
	} else {
		e.insert(end, e.eol+text)
	}
}

func (e *editor) insert(at int, text string) { e.text = e.text[:at] + text + e.text[at:] }

func (e *editor) at(offset int) byte {
	if offset >= len(e.text) {
		return 0
	}
	return e.text[offset]
}

// skip passes over white space and comments.
func (e *editor) skip(at int) int {
	const space = " \t\r\n"
	for ; at < len(e.text); at++ {
		if e.text[at] == '#' && (at == 0 || strings.IndexByte(space, e.text[at-1]) >= 0) {
			at = e.endOfLine(at) - 1
		} else if strings.IndexByte(space, e.text[at]) < 0 {
			return at
		}
	}
	return len(e.text)
}

// start returns where a value begins, past its anchor.
func (e *editor) start(node *document.Node) int {
	at := e.offset(node.Position)
	if e.at(at) == '&' {
		at = e.skip(at + max(0, strings.IndexAny(e.text[at:], " \t\r\n")))
	}
	return at
}

func (e *editor) offset(p document.Position) int {
	at := 0
	for range p.Line - 1 {
		if at = e.endOfLine(at); strings.HasPrefix(e.text[at:], "\r\n") {
			at++
		}
		at = min(at+1, len(e.text))
	}
	for range p.Column - 1 {
		_, size := utf8.DecodeRuneInString(e.text[at:])
		at += size
	}
	return at
}

func (e *editor) startOfLine(at int) int { return strings.LastIndexAny(e.text[:at], "\r\n") + 1 }

func (e *editor) endOfLine(at int) int {
	if i := strings.IndexAny(e.text[at:], "\r\n"); i >= 0 {
		return at + i
	}
	return len(e.text)
}

// indent returns the indentation of the line that holds at.
func (e *editor) indent(at int) int {
	line := e.text[e.startOfLine(at):]
	return len(line) - len(strings.TrimLeft(line, " \t"))
}

func lineEnd(text string) string {
	if strings.Contains(text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}
