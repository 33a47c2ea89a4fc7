package document

import (
	"bytes"
	"encoding/json"

	"github.com/postern/postern/internal/code"
)

// jsonReader walks text that is known to be valid JSON. YAML is not quite a
// superset (it has no surrogate pairs), and encoding/json keeps no positions.
type jsonReader struct {
	*builder
	text []byte
	at   Position
}

func (r *jsonReader) take(n int) []byte {
	taken := r.text[:n]
	r.text = r.text[n:]
	r.at.advance(taken)
	return taken
}

// next skips to the next value or closing bracket, and returns its first byte.
func (r *jsonReader) next() byte {
	r.take(len(r.text) - len(bytes.TrimLeft(r.text, " \t\n,:")))
	return r.text[0]
}

func (r *jsonReader) read(n *Node, depth int) {
	first := r.next()
	n.Position = r.at
	switch first {
	case '[', '{':
		r.collection(n, depth)
		return
	case '"':
		n.Kind, n.Text = String, r.quoted()
	case 'n':
		r.word()
	case 't', 'f':
		n.Kind, n.Text = Bool, r.word()
	default:
		n.Kind, n.Text = Number, r.word()
	}
	r.charge(n.Position, n.Text, 0)
}

func (r *jsonReader) collection(n *Node, depth int) {
	n.Kind = List
	if r.take(1)[0] == '{' {
		n.Kind = Map
	}
	r.charge(n.Position, "", depth)
	for !r.stopped {
		if c := r.next(); c == ']' || c == '}' {
			r.take(1)
			break
		}
		key, at := "", r.at
		if n.Kind == Map {
			key = r.quoted()
			r.charge(at, key, 0)
		}
		r.read(n.add(key, at), depth+1)
	}
	if n.Kind == Map {
		r.dropDuplicates(n)
	}
}

func (r *jsonReader) word() string {
	end := bytes.IndexAny(r.text, " \t\n,]}")
	if end < 0 {
		end = len(r.text)
	}
	return string(r.take(end))
}

func (r *jsonReader) quoted() string {
	end, escaped := 1, false
	for ; r.text[end] != '"'; end++ {
		if r.text[end] == '\\' {
			escaped = true
			end++
		}
	}
	raw := r.take(end + 1)
	if !escaped {
		return string(raw[1:end])
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		r.stop(r.at, code.Syntax, err.Error(), "")
	}
	return text
}
