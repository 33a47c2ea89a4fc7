package document

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/code"
)

// Walker reads nodes and collects what is wrong with them. Its methods take an
// absent (nil) node without complaint. The zero value is ready for use.
type Walker struct{ Problems []Problem }

// Fail records a problem with the value of n.
func (w *Walker) Fail(n *Node, code, message, hint string) {
	w.Problems = append(w.Problems, Problem{n.Pointer(), n.Position, code, message, hint})
}

// Missing records that the map n lacks a field.
func (w *Walker) Missing(n *Node, field, hint string) {
	w.Fail(&Node{Position: n.Position, Key: field, parent: n}, code.Required, field+" is required", hint)
}

// Fields returns the fields of a map by their known names, whatever their case
// in the file, and reports the others. An empty value is a map with no fields.
func (w *Walker) Fields(n *Node, known ...string) map[string]*Node {
	if n == nil || n.Kind == Null {
		return nil
	}
	if n.Kind != Map {
		w.Fail(n, code.InvalidValue, "expected fields, found "+describe(n), fieldsHint(known))
		return nil
	}
	fields := make(map[string]*Node, len(known))
	for _, child := range n.Children {
		key := strings.TrimSpace(child.Key)
		switch i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, key) }); {
		case i < 0:
			w.unknown(child, known)
		case fields[known[i]] != nil:
			w.Problems = append(w.Problems, duplicate(child, fields[known[i]]))
		default:
			fields[known[i]] = child
		}
	}
	return fields
}

func fieldsHint(known []string) string { return "the fields here are " + strings.Join(known, ", ") }

func (w *Walker) unknown(n *Node, known []string) {
	message := "unknown field " + Quote(n.Key)
	if name := nearest(n.Key, known); name != "" {
		message += fmt.Sprintf(": did you mean %q?", name)
	}
	w.Problems = append(w.Problems, Problem{n.Pointer(), n.KeyAt, code.UnknownField, message, fieldsHint(known)})
}

// Items returns the entries of a list, without the empty ones. Any other value
// counts as a list of one.
func Items(n *Node) []*Node {
	if n == nil {
		return nil
	}
	items := []*Node{n}
	if n.Kind == List {
		items = slices.Clone(n.Children)
	}
	return slices.DeleteFunc(items, (*Node).empty)
}

func (n *Node) empty() bool {
	return n.Kind == Null || n.Kind == String && strings.TrimSpace(n.Text) == ""
}

// Text returns a scalar without the spaces around it. It reports an empty
// value: taking that for an absent one could drop a restriction.
func (w *Walker) Text(n *Node) (string, bool) {
	switch {
	case n == nil:
	case n.empty():
		w.Fail(n, code.InvalidValue, "the value is empty", "give a value, or leave it out altogether")
	case n.Kind == List:
		w.Fail(n, code.InvalidValue, "expected a single value, found a list", "put a value that starts with [ in quotes")
	case n.Kind == Map:
		w.Fail(n, code.InvalidValue, "expected a single value, found fields", `put a value that contains ": " in quotes`)
	case strings.ContainsRune(n.Text, 0):
		w.Fail(n, code.InvalidValue, "the value contains a NUL character", "")
	default:
		return strings.TrimSpace(n.Text), true
	}
	return "", false
}

// Choice returns the one of choices that n names, in any case, or "".
func (w *Walker) Choice(n *Node, choices ...string) string {
	text, ok := w.Text(n)
	if !ok {
		return ""
	}
	for _, choice := range choices {
		if strings.EqualFold(choice, text) {
			return choice
		}
	}
	w.Fail(n, code.InvalidValue, Quote(text)+" is not one of "+strings.Join(choices, ", "), "")
	return ""
}

func describe(n *Node) string {
	if n.Kind == List {
		return "a list"
	}
	return Quote(n.Text)
}

// Quote returns text in quotes for a message, cut short if it is long.
func Quote(text string) string { return strconv.Quote(shorten(text)) }

func shorten(text string) string {
	const most = 120
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// nearest returns the known name that is closest to name, if one is close.
func nearest(name string, known []string) string {
	name = strings.ToLower(shorten(name))
	best, least := "", max(3, len(name)/2)
	for _, candidate := range known {
		if d := distance(name, strings.ToLower(candidate)); d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best
}

// distance is the Levenshtein distance.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
