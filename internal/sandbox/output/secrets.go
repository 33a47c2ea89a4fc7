package output

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// shortestEncoding keeps fragments of base64 that would match ordinary words
// out of the search.
const shortestEncoding = 6

// Secrets is what to mask in one run, and which of it has been seen. It is
// safe for concurrent use.
type Secrets struct {
	forms []form
	// folded also has the forms in lower case, which is how they come out of a DNS name.
	folded []form

	mu   sync.Mutex
	seen map[string]bool
}

// form is one spelling of a secret.
type form struct {
	name string
	text []byte
}

// NewSecrets prepares to mask values, which are keyed by their variables' names.
func NewSecrets(values map[string]string) *Secrets {
	s := &Secrets{seen: map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		for _, text := range spellings(values[name]) {
			s.forms = append(s.forms, form{name, []byte(text)})
			s.folded = append(s.folded, form{name, []byte(text)}, form{name, []byte(strings.ToLower(text))})
		}
	}
	return s
}

// Seen returns the sorted names of the secrets that were masked. It is never nil.
func (s *Secrets) Seen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, slices.Sorted(maps.Keys(s.seen))...)
}

func (s *Secrets) note(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[name] = true
}

// Text masks one whole string, such as a host name that the command asked for.
func (s *Secrets) Text(text string) string {
	if len(s.forms) == 0 {
		return text
	}
	var out strings.Builder
	m := Masker{dst: &out, secrets: s, forms: s.folded, held: []byte(text)}
	_ = m.Flush() // a Builder takes everything
	return out.String()
}

func spellings(value string) []string {
	// A terminal turns each newline into two characters, and a shell drops the last one.
	all := []string{value, strings.TrimSpace(value), strings.ReplaceAll(value, "\n", "\r\n")}
	all = append(all, jsonSpellings(value)...)
	// Encoders disagree on what may stay as it is, on spaces, and on case.
	for _, safe := range []string{"", "/", "*", "!'()*", "$&+:=@", "!#$&'()*+,/:;=?@"} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			escaped := percentEncode(value, safe, format)
			all = append(all, escaped, strings.ReplaceAll(escaped, "%20", "+"))
		}
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for _, text := range base64Spellings(encoding, value) {
			if len(text) >= shortestEncoding {
				all = append(all, text)
			}
		}
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(text string) bool { return text == "" })
}

// jsonSpellings are the value inside a JSON string: as JavaScript, Go and Python write it.
func jsonSpellings(value string) []string {
	quoted, _ := json.Marshal(value) // a string always can be
	forHTML := string(quoted[1 : len(quoted)-1])
	plain := strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(forHTML)
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(plain)) {
		if unit < utf8.RuneSelf {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return []string{plain, forHTML, string(ascii)}
}

func percentEncode(value, safe, format string) string {
	var out strings.Builder
	for _, b := range []byte(value) {
		alphanumeric := 'a' <= b|0x20 && b|0x20 <= 'z' || '0' <= b && b <= '9'
		if alphanumeric || strings.IndexByte("-_.~"+safe, b) >= 0 {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, format, b)
		}
	}
	return out.String()
}

// base64Spellings covers the value encoded alone, and at each of the three
// offsets that it can have inside a longer text such as "user:value". There,
// only the characters that depend on the value alone are known.
func base64Spellings(encoding *base64.Encoding, value string) []string {
	all := []string{encoding.EncodeToString([]byte(value)), encoding.EncodeToString([]byte(value + "\n"))}
	for offset := range 3 {
		text := encoding.EncodeToString(append(make([]byte, offset), value...))
		first, end := (offset*8+5)/6, (offset+len(value))*8/6
		if first >= end {
			continue
		}
		all = append(all, text[first:end])
		if offset > 0 {
			continue
		}
		// The base64 and openssl commands break their lines.
		for _, width := range []int{76, 64} {
			for line := range slices.Chunk([]byte(text[:end]), width) {
				all = append(all, string(line))
			}
		}
	}
	return all
}
