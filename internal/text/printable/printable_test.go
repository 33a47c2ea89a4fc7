package printable

import "testing"

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"plain é 世": "plain é 世", "a\nb\x1b[2J": `a\nb\x1b[2J`, "\u009b\u202e": `\u009b\u202e`, "\xff\x7f": `\xff\x7f`,
	} {
		if got := Line(text); got != want {
			t.Errorf("%q became %s", text, got)
		}
	}
}

func TestWord(t *testing.T) {
	for text, want := range map[string]string{"a.example:80": "a.example:80", "": "''", "[::1]:80": "'[::1]:80'",
		"it's $x": `'it'\''s $x'`} {
		if got := Word(text); got != want {
			t.Errorf("%q became %s", text, got)
		}
	}
}
