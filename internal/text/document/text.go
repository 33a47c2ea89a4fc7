package document

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postern/postern/internal/code"
)

// UTF8 decodes a file by its byte order mark, and drops that. A file without
// one is taken to be UTF-8 already, and is not checked.
func UTF8(data []byte) []byte {
	// There is no error: the decoder writes U+FFFD for what is not UTF-16.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text
}

// Text is [UTF8] with LF line ends and with nothing on blank lines, where the
// YAML library would refuse a tab.
func Text(data []byte) []byte {
	text := UTF8(data)
	if bytes.IndexByte(text, '\r') >= 0 {
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	if bytes.IndexByte(text, '\t') < 0 {
		return text
	}
	cleared := make([]byte, 0, len(text))
	for line := range bytes.Lines(text) {
		if len(bytes.Trim(line, " \t\n")) == 0 {
			line = []byte{'\n'}
		}
		cleared = append(cleared, line...)
	}
	return cleared
}

// checkCharacters stops at the first control character, or byte that is not UTF-8.
func (b *builder) checkCharacters(text []byte) {
	at := Position{1, 1}
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 || r < ' ' && r != '\n' && r != '\t' {
			b.stop(at, code.Syntax, fmt.Sprintf("byte 0x%02x is not UTF-8 text", text[0]), "save the file as UTF-8")
			return
		}
		at.advance(text[:size])
		text = text[size:]
	}
}
