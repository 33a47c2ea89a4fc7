package document

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/postern/postern/internal/code"
)

// outline lists the scalars of a tree with their pointers.
func outline(n *Node) string {
	if n.Kind < List {
		return n.Pointer() + "=" + n.Text + " "
	}
	var text string
	for _, child := range n.Children {
		text += outline(child)
	}
	return text
}

func mustParse(t *testing.T, text string) *Node {
	t.Helper()
	root, problems := Parse([]byte(text))
	if problems != nil {
		t.Fatalf("Parse(%q): %+v", text, problems)
	}
	return root
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean, want = "a:\n  - é😀\n  - 2\nb/~: true\n", "/a/0=é😀 /a/1=2 /b~1~0=true "
	for name, text := range map[string]string{
		"clean":            clean,
		"BOM":              "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":         asUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE":         asUTF16("\ufeff"+clean, binary.BigEndian),
		"document markers": "---\n" + clean + "---\n",
		"tab on its own":   "\t\n" + clean + " \t\n",
		"JSON":             "{\n\t\"a\": [\"\\u00e9\\ud83d\\ude00\", 2],\n\t\"b\\/~\": true}",
		"JSON, last comma": `{"a": ["é😀", 2,], "b/~": true,}`,
	} {
		if got := outline(mustParse(t, text)); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestPositionsAndKinds(t *testing.T) {
	for _, text := range []string{"{\"é\": 1,\n  \"é2\": [null, true, 1.5, \"x\", {}]}", "é: 1\n\"é2\"  : [null, true, 1.5, \"x\", {}]"} {
		items := mustParse(t, text).Children[1].Children
		for i, want := range []Kind{Null, Bool, Number, String, Map} {
			if items[i].Kind != want {
				t.Errorf("%q: item %d has kind %d, want %d", text, i, items[i].Kind, want)
			}
		}
		if got, want := items[1].Position, (Position{2, 16}); got != want {
			t.Errorf("%q: position %v, want %v", text, got, want)
		}
	}
}

func TestAliasesAndMerges(t *testing.T) {
	got := outline(mustParse(t, "a: &a {x: 1, y: 2}\nb: *a\nc: {<<: *a, y: 3}\n"))
	if want := "/a/x=1 /a/y=2 /b/x=1 /b/y=2 /c/y=3 /c/x=1 "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCausesAreNamed(t *testing.T) {
	for _, c := range []struct {
		text, cause string
		at          Position
	}{
		{"a:\n  - b\n  - *.d.example\n", "starts with *", Position{3, 1}},
		{"a: [b, **.d.example]", "starts with *", Position{1, 1}},
		{"a: 1\nb: *nothing\n", "unknown anchor 'nothing'", Position{1, 1}},
		{"a: 1\nb: 2\na: 3\n", `duplicate key "a", first given on line 1`, Position{3, 1}},
		{`{"a": 1, "a": 2}`, "duplicate key", Position{1, 10}},
		{"a: 1\n---\nb: 2\n", "second YAML document", Position{2, 1}},
		{"a:\n\tb: 1\n", "indent with spaces", Position{2, 1}},
		{"a:\n  b: 1\n\tc: 1\n", "tab", Position{2, 1}},
		{"a:\n  - b\n  - [2001:db8::1]:443\n", "starts with * or [", Position{1, 1}},
		{"a: [!b c]\n", "tag", Position{1, 5}},
		{"a: 1\nb: caf\xe9\n", "not UTF-8", Position{2, 7}},
		{"a: 1\nb: c: d\n", "not valid YAML", Position{2, 1}},
		{"```yaml\na: 1\n```\n", "not valid YAML", Position{1, 1}},
		{"// note\n{\n\"a\": 1}", "not valid YAML", Position{3, 1}},
		{"a:\u00a01\nb: 2\n", "not valid YAML", Position{2, 1}},
		{asUTF16("a: 1\n", binary.LittleEndian), "save the file as UTF-8", Position{1, 2}},
		{"<<: 1\n", "merge", Position{1, 5}},
	} {
		_, problems := Parse([]byte(c.text))
		if len(problems) != 1 || problems[0].Code != code.Syntax || problems[0].Position != c.at ||
			!strings.Contains(problems[0].Message+problems[0].Hint, c.cause) {
			t.Errorf("%q: got %+v, want %q at %v", c.text, problems, c.cause, c.at)
		}
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }

func oversized() map[string]string {
	aliases := "l0: &l0 [a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 14; i++ {
		aliases += fmt.Sprintf("l%d: &l%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*l%d,", i-1), 8))
	}
	return map[string]string{
		"bytes":        strings.Repeat(" ", MaxSize+1),
		"deep JSON":    nested(MaxDepth + 1),
		"deep YAML":    "a: " + nested(MaxDepth),
		"very deep":    nested(100_000),
		"deep block":   strings.Repeat("- ", 100_000),
		"many in JSON": "[" + strings.Repeat("1,", 4_000_000) + "1]",
		"many in YAML": strings.Repeat("- a\n", 2_000_000),
		"many in flow": "{" + strings.Repeat("a,", 4_000_000) + "}",
		"aliases":      aliases,
		"alias cycle":  "a: &a [*a]",
		"merge cycle":  "a: &a {<<: *a}",
		"long alias":   "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 8) + "]",
	}
}

func TestLimits(t *testing.T) {
	mustParse(t, nested(MaxDepth))
	mustParse(t, "a: "+nested(MaxDepth-1))
	mustParse(t, strings.Repeat("# a, b, c, d\n", MaxValues/2))
	for name, text := range oversized() {
		if root, problems := Parse([]byte(text)); root != nil || len(problems) != 1 || problems[0].Code != code.TooLarge {
			t.Errorf("%s: got %+v, want %s", name, problems, code.TooLarge)
		}
	}
}

func BenchmarkRefuse(b *testing.B) {
	for name, text := range oversized() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Parse([]byte(text))
			}
		})
	}
}

func TestFields(t *testing.T) {
	var w Walker
	root := mustParse(t, "Grants: a\ngrnats: b\nzzzzzz: c\nGRANTS: d\n")
	if fields := w.Fields(root, "access", "grants"); len(fields) != 1 || fields["grants"].Text != "a" {
		t.Errorf("fields: %v", fields)
	}
	w.Missing(root, "access", "")
	var got []string
	for _, p := range w.Problems {
		got = append(got, fmt.Sprint(p.Line, " ", p.Pointer, " ", p.Message))
	}
	const want = `2 /grnats unknown field "grnats": did you mean "grants"?
3 /zzzzzz unknown field "zzzzzz"
4 /GRANTS duplicate key "GRANTS", first given on line 1
1 /access access is required`
	if got := strings.Join(got, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestItems(t *testing.T) {
	for text, want := range map[string]string{"a: b": "/a=b ", "a:": "", "a:\n-\n- ' '\n- c": "/a/2=c "} {
		got := ""
		for _, item := range Items(mustParse(t, text).Children[0]) {
			got += outline(item)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]int64{
		"4096": 4096, "64KiB": 64 << 10, "512m": 512 << 20, "1.5 GIB": 3 << 29, "2GB": 2e9, "1Gi": 1 << 30,
		"0": 0, "-1": 0, "1,5G": 0, "GiB": 0, "1x": 0, "1e3": 0, "99999999999TiB": 0, "": 0,
	} {
		var w Walker
		if got, ok := w.Size(&Node{Kind: String, Text: text}); got != want || ok != (want > 0) || ok != (w.Problems == nil) {
			t.Errorf("size %q: got %d, %v, %v", text, got, ok, w.Problems)
		}
	}
	for text, want := range map[string]time.Duration{"30s": 30 * time.Second, "1H 30M": 90 * time.Minute, "30": 0, "-1s": 0} {
		var w Walker
		if got, ok := w.Duration(&Node{Kind: String, Text: text}); got != want || ok != (want > 0) || ok != (w.Problems == nil) {
			t.Errorf("duration %q: got %v, %v, %v", text, got, ok, w.Problems)
		}
	}
}
