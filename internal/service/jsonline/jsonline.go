// Package jsonline writes JSON as postern prints it: one value on a line, with
// no raw control characters.
package jsonline

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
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

// WriteList writes rows as one line, as they come. After an error it leaves the list
// unclosed, so that a part cannot pass for the whole. begun says that w may have got some of it.
func WriteList[Row any](w io.Writer, rows iter.Seq2[Row, error]) (begun bool, _ error) {
	out := bufio.NewWriter(w)
	var line bytes.Buffer
	start, end := "[", "[]\n"
	for row, err := range rows {
		line.Reset()
		line.WriteString(start)
		if err == nil {
			err = Write(&line, row)
		}
		if err == nil {
			begun = true
			_, err = out.Write(bytes.TrimSpace(line.Bytes()))
		}
		if err != nil {
			_ = out.Flush() // The first error is the one to report.
			return begun, err
		}
		start, end = ",", "]\n"
	}
	_, _ = out.WriteString(end) // Flush has the error.
	return true, out.Flush()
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
