package output

import (
	"bytes"
	"cmp"
	"io"
	"slices"
)

// Masker replaces secrets in one stream with "[masked:NAME]". What it writes
// does not depend on how the stream is split, and it holds back only bytes
// that could be the beginning of a secret.
type Masker struct {
	dst     io.Writer
	secrets *Secrets
	forms   []form
	held    []byte
	// covered is how much of held belongs to a secret whose mark is already
	// out. Secrets that overlap share one mark.
	covered int
	out     []byte
}

type match struct {
	start, end int
	name       string
}

// Mask returns a Masker that writes to dst.
func (s *Secrets) Mask(dst io.Writer) *Masker {
	return &Masker{dst: dst, secrets: s, forms: s.forms}
}

func (m *Masker) Write(p []byte) (int, error) {
	if len(m.forms) == 0 {
		return m.dst.Write(p)
	}
	m.held = append(m.held, p...)
	if err := m.release(m.undecided()); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Flush ends the stream, and writes what was held back.
func (m *Masker) Flush() error { return m.release(len(m.held)) }

// undecided returns where the earliest secret could begin whose end is still to come.
func (m *Masker) undecided() int {
	earliest := len(m.held)
	for _, f := range m.forms {
		for at := max(0, len(m.held)-len(f.text)+1); at < earliest; at++ {
			if m.held[at] == f.text[0] && bytes.HasPrefix(f.text, m.held[at:]) {
				earliest = at
			}
		}
	}
	return earliest
}

// release writes out held[:n].
func (m *Masker) release(n int) error {
	m.out = m.out[:0]
	next := m.covered
	for _, found := range m.matches(n) {
		m.secrets.note(found.name)
		if found.start >= next {
			m.out = append(m.out, m.held[next:found.start]...)
			m.out = append(m.out, "[masked:"+found.name+"]"...)
		}
		next = max(next, found.end)
	}
	if next < n {
		m.out = append(m.out, m.held[next:n]...)
	}
	m.covered = max(0, next-n)
	m.held = append(m.held[:0], m.held[n:]...)
	if len(m.out) == 0 {
		return nil
	}
	_, err := m.dst.Write(m.out)
	return err
}

// matches returns, in order, the secrets that begin in held[:n].
func (m *Masker) matches(n int) []match {
	var all []match
	for _, f := range m.forms {
		for at := 0; at < n; at++ {
			skip := bytes.Index(m.held[at:], f.text)
			at += skip
			if skip < 0 || at >= n {
				break
			}
			all = append(all, match{at, at + len(f.text), f.name})
		}
	}
	slices.SortStableFunc(all, func(a, b match) int { return cmp.Compare(a.start, b.start) })
	return all
}
