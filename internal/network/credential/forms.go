package credential

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"html"
	"slices"
	"strings"

	"github.com/postern/postern/internal/text/spelling"
)

// shortestFragment keeps the last line of a wrapped encoding from matching unrelated data, which it would corrupt.
const shortestFragment = 16

// gramSize is how many bytes the search reads at each position that it samples.
const gramSize = 4

// form is one spelling of a secret, and the same spelling of its placeholder at the same length.
type form struct{ text, replacement []byte }

// match is a form and where it begins.
type match struct {
	*form
	at int
}

// forms finds all spellings of all secrets in one pass. It reads only one gram in every stride bytes: no
// form is short enough to fit between two of them.
type forms struct {
	all     []*form
	longest int
	stride  int
	// grams has the first stride grams of each form, with their offsets in it.
	grams map[uint32][]match
	// maybe is indexed by a gram's hash, and spares nearly all look-ups in grams.
	maybe [1 << 16]bool
}

func newForms(secrets []entry) *forms {
	f := &forms{stride: 32, grams: map[uint32][]match{}}
	seen := map[string]bool{}
	for _, secret := range secrets {
		if secret.Value == "" {
			continue
		}
		replacements := spellings(secret.placeholder)
		for i, text := range spellings(secret.Value) {
			if seen[text] || len(text) < min(shortestFragment, len(secret.Value)) {
				continue
			}
			seen[text] = true
			f.all = append(f.all, &form{[]byte(text), []byte(fill(replacements[i], "0", len(text)))})
			f.longest, f.stride = max(f.longest, len(text)), min(f.stride, len(text)-gramSize+1)
		}
	}
	for _, one := range f.all {
		for offset := range f.stride {
			gram := binary.LittleEndian.Uint32(one.text[offset:])
			f.grams[gram] = append(f.grams[gram], match{one, offset})
			f.maybe[hash(gram)] = true
		}
	}
	return f
}

func hash(gram uint32) uint16 { return uint16(gram * 0x9e3779b1 >> 16) }

// spellings returns lists that match index by index, for values of one length.
func spellings(value string) []string {
	inHex := hex.EncodeToString([]byte(value))
	all := []string{value, strings.ToLower(value), strings.ToUpper(value), inHex, strings.ToUpper(inHex), html.EscapeString(value)}
	for _, text := range spelling.Escaped(value) {
		all = append(all, text, strings.ReplaceAll(text, "/", `\/`)) // PHP escapes slashes in JSON.
	}
	encoded := append(spelling.Base64(value), base64.RawURLEncoding.EncodeToString([]byte(value)))
	// The characters at a value's ends also encode its neighbours. In Basic authentication those are
	// known, so a header that comes back is restored to exactly what the command sent.
	encoded = append(encoded, spelling.Base64Inside(base64.StdEncoding, value+":")[0])
	for offset := range 3 {
		text := base64.StdEncoding.EncodeToString([]byte(strings.Repeat(" ", offset) + ":" + value))
		encoded = append(encoded, text[(offset*8+5)/6:])
	}
	inJSON, inURL := strings.NewReplacer("/", `\/`), strings.NewReplacer("/", "%2F", "+", "%2B", "=", "%3D")
	for _, text := range encoded {
		all = append(all, text, inJSON.Replace(text), inURL.Replace(text))
	}
	return all
}

// find returns every occurrence of a form in data, ordered by position and then by length.
func (f *forms) find(data []byte) (found []match) {
	for i := 0; i+gramSize <= len(data); i += f.stride {
		gram := binary.LittleEndian.Uint32(data[i:])
		if !f.maybe[hash(gram)] {
			continue
		}
		for _, candidate := range f.grams[gram] {
			if at := i - candidate.at; at >= 0 && bytes.HasPrefix(data[at:], candidate.text) {
				found = append(found, match{candidate.form, at})
			}
		}
	}
	slices.SortFunc(found, func(a, b match) int { return cmp.Or(a.at-b.at, len(a.text)-len(b.text)) })
	return found
}

// unfinished returns the first position from which data could go on to become a form, or else its length.
func (f *forms) unfinished(data []byte) int {
	first := len(data)
	for _, one := range f.all {
		for at := max(0, len(data)-len(one.text)+1); at < first; at++ {
			skip := bytes.IndexByte(data[at:first], one.text[0])
			if skip < 0 {
				break
			}
			at += skip
			if bytes.HasPrefix(one.text, data[at:]) {
				first = at
			}
		}
	}
	return first
}
