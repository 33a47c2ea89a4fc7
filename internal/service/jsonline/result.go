package jsonline

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"unicode/utf8"

	"github.com/postern/postern/runner"
)

// WriteResult is Write for a result with captured output. encoding/json would
// hold several escaped copies of that in memory, so it is given a piece at a time.
func WriteResult(w io.Writer, result runner.Result) error {
	streams := []runner.Stream{result.Stdout, result.Stderr}
	result.Stdout.Text, result.Stdout.Base64, result.Stderr.Text, result.Stderr.Base64 = "", nil, "", nil
	var frame bytes.Buffer
	if err := Write(&frame, result); err != nil {
		return err
	}
	out, rest := bufio.NewWriterSize(w, 64<<10), frame.Bytes()
	for _, stream := range streams {
		// This cannot occur inside a JSON string, where quotes are escaped.
		const opening = `{"text":"`
		end := bytes.Index(rest, []byte(opening)) + len(opening)
		_, _ = out.Write(rest[:end]) // Flush has the first error.
		rest = rest[end:]
		writeEscaped(out, stream.Text)
		if len(stream.Base64) > 0 {
			_, _ = out.WriteString(`","base64":"`)
			encoder := base64.NewEncoder(base64.StdEncoding, out)
			_, _ = encoder.Write(stream.Base64)
			encoder.Close()
		}
	}
	_, _ = out.Write(rest)
	return out.Flush()
}

// writeEscaped writes the inside of a JSON string. The text must be valid UTF-8.
func writeEscaped(out *bufio.Writer, text string) {
	var quoted bytes.Buffer
	encoder := newEncoder(&quoted)
	for text != "" {
		size := min(len(text), 16<<10)
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size++
		}
		quoted.Reset()
		_ = encoder.Encode(text[:size]) // encoding a string cannot fail
		escapeControls(out, quoted.Bytes()[len(`"`):quoted.Len()-len("\"\n")])
		text = text[size:]
	}
}
