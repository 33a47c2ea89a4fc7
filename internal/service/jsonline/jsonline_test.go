package jsonline

import (
	"strings"
	"testing"

	"github.com/postern/postern/runner"
)

func TestControlCharactersAreEscaped(t *testing.T) {
	var got strings.Builder
	err := Write(&got, "<é>\x1b\u009b\u202e")
	if want := `"<é>\u001b\u009b\u202e"` + "\n"; err != nil || got.String() != want {
		t.Errorf("got %s, %v", got.String(), err)
	}
}

func TestAResultWrittenInPiecesIsTheSameJSON(t *testing.T) {
	result := runner.Refusal("id")
	result.Stdout.Text = strings.Repeat("€\u009b{\"text\":\"", 10_000)
	result.Stderr.Text, result.Stderr.Base64 = "\ufffd", []byte{0xff}
	var whole, pieces strings.Builder
	wholeErr, piecesErr := Write(&whole, result), WriteResult(&pieces, result)
	if wholeErr != nil || piecesErr != nil || whole.String() != pieces.String() {
		t.Errorf("%d bytes (%v) differ from %d bytes (%v)", pieces.Len(), piecesErr, whole.Len(), wholeErr)
	}
}
