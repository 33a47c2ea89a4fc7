// Package jsonline writes JSON as postern prints it: one value on a line, with
// no raw control characters.
package jsonline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"
)

// Write writes value as one line, with a single call of w.Write.
func Write(w io.Writer, value any) error {
	var encoded, line bytes.Buffer
	if err := newEncoder(&encoded).Encode(value); err != nil {
		return err
	}
	escapeControls(&line, encoded.Bytes())
	_, err := line.WriteTo(w)
	return err
}

func newEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// escapeControls copies JSON, and escapes the control characters that
// encoding/json leaves alone, so that it is safe in a log. It ignores w's errors.
func escapeControls(w io.Writer, encoded []byte) {
	control := func(r rune) bool { return r >= 0x7f && r <= 0x9f || r > 0xff && unicode.Is(unicode.Bidi_Control, r) }
	for at := bytes.IndexFunc(encoded, control); at >= 0; at = bytes.IndexFunc(encoded, control) {
		r, size := utf8.DecodeRune(encoded[at:])
		_, _ = w.Write(encoded[:at])
		fmt.Fprintf(w, `\u%04x`, r)
		encoded = encoded[at+size:]
	}
	_, _ = w.Write(encoded)
}
