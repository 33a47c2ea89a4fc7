package output

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

type flusher interface {
	io.Writer
	Flush() error
}

// feed writes text in pieces of the given sizes, over and over, and flushes.
func feed(w flusher, text string, sizes ...int) {
	for n := 0; text != ""; n++ {
		size := min(len(text), sizes[n%len(sizes)])
		_, _ = io.WriteString(w, text[:size])
		text = text[size:]
	}
	_ = w.Flush()
}

func masked(secret, text string, sizes ...int) string {
	var out strings.Builder
	feed(NewSecrets(map[string]string{"S": secret}).Mask(&out), text, sizes...)
	return out.String()
}

func TestEncodingsAreMasked(t *testing.T) {
	const secret = "p@ss word/+?~>>>"
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for _, text := range []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), strings.ToLower(url.QueryEscape(secret)),
		encode(secret), encode(secret + "\n"), base64.URLEncoding.EncodeToString([]byte(secret)),
	} {
		if got := masked(secret, "<"+text+">", 1); got != "<[masked:S]>" {
			t.Errorf("%q became %q", text, got)
		}
	}
	for _, user := range []string{"", "a", "ab"} {
		got := masked(secret, encode(user+":"+secret+"!"), 3)
		if len(strings.Replace(got, "[masked:S]", "", 1)) > 8 {
			t.Errorf("after %q: %q", user, got)
		}
	}
}

func TestJSONEscapesAreMasked(t *testing.T) {
	for _, text := range []string{`a\"\\<é`, `a\"\\\u003cé`, `a\"\\<\u00e9`} {
		if got := masked(`a"\<é`, text, 1); got != "[masked:S]" {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestWrappedBase64IsMasked(t *testing.T) {
	secret := strings.Repeat("0123456789", 4) + strings.Repeat("abcdefg", 9)
	text := base64.StdEncoding.EncodeToString([]byte(secret))
	if got := masked(secret, text[:76]+"\n"+text[76:], 7); len(strings.ReplaceAll(got, "[masked:S]", "")) > 4 {
		t.Error(got)
	}
}

func TestOnlyABeginningIsHeldBack(t *testing.T) {
	var out strings.Builder
	secrets := NewSecrets(map[string]string{"A": "topsecret", "B": "unused-value"})
	m := secrets.Mask(&out)
	for _, step := range [][2]string{{"Password: ", "Password: "}, {"a top", "a "}, {"ic; tops", "topic; "}, {"ecret", "[masked:A]"}} {
		out.Reset()
		if _, _ = io.WriteString(m, step[0]); out.String() != step[1] {
			t.Errorf("after %q: %q", step[0], out.String())
		}
	}
	if seen := secrets.Seen(); !slices.Equal(seen, []string{"A"}) {
		t.Error(seen)
	}
}

func TestTextIsMaskedInLowerCase(t *testing.T) {
	if got := NewSecrets(map[string]string{"S": "Tok3N"}).Text("tok3n.d.example"); got != "[masked:S].d.example" {
		t.Error(got)
	}
}

func checkMasking(t interface{ Fatalf(string, ...any) }, secret, text string, sizes []int) {
	whole := masked(secret, text, len(text))
	if split := masked(secret, text, sizes...); split != whole {
		t.Fatalf("whole %q, split %q", whole, split)
	}
	if !strings.Contains(text, "[masked:S]") && slices.ContainsFunc(strings.Split(whole, "[masked:S]"), func(part string) bool { return strings.Contains(part, secret) }) {
		t.Fatalf("%q is still in %q", secret, whole)
	}
}

func TestSplittingMakesNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkMasking(t, rapid.StringMatching(`[ab]{1,5}`).Draw(t, "secret"), rapid.StringMatching(`[abc]{0,60}`).Draw(t, "text"),
			rapid.SliceOfN(rapid.IntRange(1, 7), 1, 5).Draw(t, "sizes"))
	})
}

func FuzzMask(f *testing.F) {
	f.Add("abab", "xabababx", uint8(1))
	f.Add("a b\n", "a+b%0A YSBiCg== a b\r\n", uint8(2))
	f.Fuzz(func(t *testing.T, secret, text string, size uint8) {
		if secret != "" {
			checkMasking(t, secret, text, []int{int(size) + 1})
		}
	})
}

func TestClipKeepsHeadAndTail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, limit := rapid.StringMatching(`[a-zé世]{0,80}`).Draw(t, "text"), rapid.IntRange(1, 60).Draw(t, "limit")
		var out strings.Builder
		c := Clip(&out, int64(limit))
		feed(c, text, rapid.SliceOfN(rapid.IntRange(1, 50), 1, 4).Draw(t, "sizes")...)
		head, rest, cut := strings.Cut(out.String(), "\n[postern: ")
		_, tail, _ := strings.Cut(rest, " bytes omitted]\n")
		kept := len(head) + len(tail)
		switch {
		case cut != c.Truncated(), !cut && head != text, cut && len(text) <= limit:
			t.Fatalf("truncated %v: %q", c.Truncated(), out.String())
		case !strings.HasPrefix(text, head), !strings.HasSuffix(text, tail), !utf8.ValidString(out.String()):
			t.Fatalf("not the head and tail: %q", out.String())
		case kept > limit+3, cut && kept < limit-3:
			t.Fatalf("kept %d bytes", kept)
		}
	})
}

func TestClipNeedsConstantMemory(t *testing.T) {
	c, chunk := Clip(io.Discard, 4096), bytes.Repeat([]byte("x"), 3000)
	write := func() { _, _ = c.Write(chunk) }
	write()
	write()
	if n := testing.AllocsPerRun(1000, write); n != 0 {
		t.Errorf("%v allocations a write", n)
	}
}

func TestTooShort(t *testing.T) {
	got := TooShort(map[string]string{"SEVEN": "1234567", "EIGHT": "12345678", "PADDED": "  true  \n", "BLANK": " ", "EMPTY": ""})
	if want := []string{"BLANK", "PADDED", "SEVEN"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
